"""Taking over a pool of format 1, which fifopool 0.1.0 made. Call these under the lock on the pool's name."""

from __future__ import annotations

import fcntl
import os
from _struct import Struct

from . import procs, traces
from .directory import Directory
from .settings import Settings, Terms

_STATE = Struct("8q8xq")  # format, gate, limit, first limit, minted, carried, lasting, ended, boot
_ENDED_AT, _GATE_AT = 56, 8
_ROW = Struct("Q16xI4x")  # not 0 while the row is in use; the job's pid


def _job_pids(folder: Directory) -> list[int]:
    pids = []
    with folder.enter("holds") as holds:
        for name in holds.names():
            try:
                data = holds.read(name)
            except FileNotFoundError:
                continue
            if name.startswith("p"):
                pids += [pid for used, pid in _ROW.iter_unpack(data[: len(data) - len(data) % _ROW.size]) if used]
            elif not (notes := b"".join(data.split(b"\0")[::2])).endswith(b"D"):  # a command stands between two NULs
                pids.append(int(bytes(filter(b"0123456789".__contains__, notes))[:20] or 0))
    return [pid for pid in pids if pid]


def _numbers(folder: Directory) -> tuple[int, ...]:
    return _STATE.unpack(folder.read("state", _STATE.size).ljust(_STATE.size, b"\0"))


def _is_of_this_boot(folder: Directory) -> bool:
    """The pids in the records of an earlier boot now belong to other processes."""
    boot = procs.read_file("/proc/sys/kernel/random/boot_id")[:18].replace(b"-", b"")
    return not boot or _numbers(folder)[-1] == int(boot, 16) >> 1


def in_use(folder: Directory) -> bool:
    """Whether any process but its keeper has one of its files open, or a job in its records lives."""
    if _is_marked(folder):
        return True
    if folder.has("holds") and _is_of_this_boot(folder) and any(map(procs.alive, _job_pids(folder))):
        return True
    marker = f"{os.path.basename(folder.path)}/"
    for process in traces.newcomers(0):
        if process and process.pid != os.getpid() and not _is_keeper(process.pid):
            try:
                fds = os.listdir(f"/proc/{process.pid}/fd")
            except OSError:
                continue
            if any(marker in procs.link(process.pid, f"fd/{fd}") for fd in fds):
                return True
    return False


def _is_marked(folder: Directory) -> bool:
    """Python clients and their jobs lock bytes of `state`, which shows even if we may not inspect them."""
    fd = folder.open("state", os.O_RDWR)
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    finally:
        os.close(fd)
    return False


def _is_keeper(pid: int) -> bool:
    return b"\0FIFOPOOL_2=_keeper\0" in b"\0" + procs.read(pid, "environ")


def lasting_settings(folder: Directory) -> Settings | None:
    _, _, limit, first, _, _, lasting, ended, _ = _numbers(folder)
    return Settings(Terms(limit), Terms(first), created=True) if lasting and not ended else None


def end(folder: Directory) -> None:
    """Its keeper sees this, and leaves."""
    fd = folder.open("state", os.O_WRONLY)
    os.pwrite(fd, Struct("q").pack(1), _ENDED_AT)
    os.pwrite(fd, bytes(8), _GATE_AT)
    os.close(fd)
    folder.remove("state")
