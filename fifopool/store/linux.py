"""Kernel facilities that the standard library wraps thinly or not at all."""

from __future__ import annotations

import _thread
import errno
import fcntl
import os
import sys
import time

from . import procs

# `signal` imports `enum`, which takes longer than all of `fifopool run`'s own work.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signals
else:
    import _signal as signals

__all__ = ["signals"]

_PIDFD_OPEN = 434
_OFD_GETLK, _OFD_SETLK = 36, 37  # which some builds of Python do not name

private: set[int] = set()  # descriptors that must close when this process dies, and so in each of its forks


def close_private(fd: int) -> None:
    if fd in private:
        private.remove(fd)
        os.close(fd)


def pidfd(pid: int) -> int:
    """A descriptor that polls as ready once the process has ended."""
    try:
        return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _libc("syscall", _PIDFD_OPEN, pid, 0)
    except ImportError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):  # as in gVisor, or under a seccomp filter
            raise
    return _watch_in_thread(pid)


def _libc(function: str, *arguments: int | bytes) -> int:
    """For calls that Pythons built against old headers, such as conda's, lack."""
    import ctypes

    fd: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _watch_in_thread(pid: int) -> int:
    def watch() -> None:
        try:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        except ChildProcessError:
            while procs.alive(pid):
                time.sleep(0.01)
        close_private(write_end)

    read_end, write_end = os.pipe()
    private.add(write_end)
    if pid != os.getpid():  # our own end closes the pipe by itself
        _thread.start_new_thread(watch, ())
    return read_end


def memfd() -> int:
    """An anonymous file, in memory where possible."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("fifopool")
    try:
        return _libc("memfd_create", b"fifopool", 1)  # MFD_CLOEXEC
    except (ImportError, AttributeError):
        return os.open("/tmp", os.O_TMPFILE | os.O_RDWR, 0o600)


def reopen(fd: int, flags: int) -> int:
    """A new description of an open file, deleted or not. Unlike a `dup`, it shares no flag and no lock."""
    return os.open(f"/proc/self/fd/{fd}", flags)


def write_all(fd: int, data: bytes | bytearray | memoryview) -> None:
    done = os.write(fd, data)
    while done < len(data):
        done += os.write(fd, memoryview(data)[done:])


def try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(fd: int) -> bool:
    """Whether some other description of this file has it locked."""
    if not try_lock(fd, fcntl.LOCK_SH):
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False


def mark_file(fd: int, marked: bool) -> None:
    """Set or lift a shared lock that is apart from `flock`. It lasts while any process has this description open."""
    fcntl.fcntl(fd, _OFD_SETLK, _whole_file(fcntl.F_RDLCK if marked else fcntl.F_UNLCK))


def is_marked(fd: int) -> bool:
    return not fcntl.fcntl(fd, _OFD_GETLK, _whole_file(fcntl.F_WRLCK)).startswith(_whole_file(fcntl.F_UNLCK)[:2])


def _whole_file(kind: int) -> bytes:
    """A `struct flock`, in which all but the first field is 0."""
    return kind.to_bytes(2, sys.byteorder).ljust(64, b"\0")


class Bell:
    """A descriptor by which one thread ends another's poll."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def close(self) -> None:
        os.close(self.fd)
