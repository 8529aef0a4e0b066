"""Kernel facilities that the standard library wraps thinly or not at all."""

from __future__ import annotations

import fcntl
import os
from _struct import Struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# `signal` imports `enum`, which takes longer than all of `fifopool run`'s own work.
if TYPE_CHECKING:
    import signal as signals
else:
    import _signal as signals

__all__ = ["signals"]

_FLOCK = Struct("hhqqi4x")
_libc: Any = None


def libc(function: str, *args: int | bytes) -> int:
    """Call a C function that sets errno and returns -1 on failure."""
    global _libc
    import ctypes

    if _libc is None:
        _libc = ctypes.CDLL(None, use_errno=True)
    result: int = getattr(_libc, function)(*args)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


# Pythons built against old headers, such as conda's, lack the next two calls.


def pidfd(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else libc("syscall", 434, pid, 0)


def memfd() -> int:
    """An anonymous file in memory."""
    return os.memfd_create("fifopool") if hasattr(os, "memfd_create") else libc("memfd_create", b"fifopool", 1)


def reopen(fd: int, flags: int) -> int:
    """A new description of an open file, deleted or not. Unlike a `dup`, it shares no flag and no lock."""
    return os.open(f"/proc/self/fd/{fd}", flags)


def write_all(fd: int, data: bytes | bytearray) -> None:
    done = os.write(fd, data)
    while done < len(data):
        done += os.write(fd, memoryview(data)[done:])


def mark(fd: int, start: int, length: int = 1) -> None:
    """Take a shared lock on a range. It lasts while any process has this description open."""
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, start, length, 0))


def unmark(fd: int, start: int, length: int = 1) -> None:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, 0, start, length, 0))


def find_mark(fd: int, start: int, length: int = 1) -> tuple[int, int] | None:
    """The start and length of some mark in the range, made through any other description."""
    found = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0)))
    return None if found[0] == fcntl.F_UNLCK else (found[2], found[3])


def has_writer(fd: int) -> bool:
    """Whether any process has this file open for writing. Close `fd` soon: writers wait until then."""
    # A writer that arrives meanwhile raises a signal here. SIGURG is ignored by default; SIGIO would kill.
    fcntl.fcntl(fd, fcntl.F_SETSIG, signals.SIGURG)
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    return False


class Bell:
    """A descriptor by which one thread ends another's poll."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def close(self) -> None:
        os.close(self.fd)


class Locked:
    """An exclusive `flock` on a folder, for a `with` block."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __enter__(self) -> None:
        while True:
            self._fd = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(self._fd), os.stat(self._folder)):  # not replaced meanwhile
                    return
            except BaseException:
                self.__exit__()
                raise
            self.__exit__()

    def __exit__(self, *exc: object) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)  # closing is not enough if another thread has forked
        os.close(self._fd)
