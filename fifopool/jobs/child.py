"""Starting, signalling and reaping one child. Its pid stays ours, and safe to signal, until `reap`."""

from __future__ import annotations

import errno
import os
import time

from ..errors import PoolError
from ..store import linux
from ..store.linux import signals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from subprocess import Popen
    from typing import Any

GUARD_FD = 251  # where a job inherits its guard: above what scripts use, below the lowest usual `ulimit -n`
PATIENCE_SECONDS = 10  # with a shortage that no job of ours can relieve
INTERRUPT_SECONDS = 0.25  # start nothing for this long after a signal has ended a job: ours may be on its way
SIGNAL_SECONDS = 0.1  # the longest wait on a lock, since a signal that another thread receives does not end it
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_IGNORED_BY_PYTHON = (signals.SIGPIPE, signals.SIGXFSZ)


def is_shortage(error: BaseException) -> bool:
    """Whether descriptors, processes or memory ran out, which may pass when another job ends."""
    return any(isinstance(each, OSError) and each.errno in _SHORTAGES for each in (error, error.__cause__))


def watch(pid: int) -> int:
    """A descriptor that is readable once the child has ended."""
    while True:
        try:
            return linux.pidfd(pid)
        except ProcessLookupError:  # something else has reaped it
            return os.eventfd(1, os.EFD_CLOEXEC)
        except OSError as error:  # the child runs already, so giving up would lose it
            if not is_shortage(error):
                raise
            time.sleep(0.01)


def has_ended(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def reap(pid: int) -> int | None:
    """The return code in the style of `subprocess`, or None if something else took it."""
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:
        return None


class Child:
    def __init__(self, pid: int, process: Popen[Any] | None = None) -> None:
        self.pid, self.process = pid, process
        self.fd = watch(pid)

    def signal(self, number: int) -> None:
        try:
            if self.fd >= 0:
                os.kill(self.pid, number)
        except (PermissionError, ProcessLookupError):
            pass

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        os.close(fd)

    def reap(self) -> int | None:
        self.close()
        return self.process.wait() if self.process else reap(self.pid)


def check_statuses_come() -> None:
    if signals.getsignal(signals.SIGCHLD) == signals.SIG_IGN:
        raise PoolError("cannot run commands: this program ignores SIGCHLD, which discards their exit statuses")


def guard_fd() -> int:
    return min(GUARD_FD, os.sysconf("SC_OPEN_MAX") - 1)


def spawn(program: bytes, argv: list[bytes], env: Mapping[bytes, bytes], fds: Mapping[int, int]) -> int:
    """Start a program with the signal state of a fresh process. `fds` maps the child's descriptors to ours."""
    if not program:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in fds.items()]
    return os.posix_spawnp(program, argv, env, file_actions=actions, setsigdef=_IGNORED_BY_PYTHON, setsigmask=())


def start_failure(error: OSError | ValueError) -> tuple[int, str]:
    """The exit status that a shell gives a command that cannot start, and the reason."""
    if isinstance(error, ValueError):
        return 126, "it contains a NUL byte"
    if error.errno == errno.E2BIG:
        return 126, "it is too long (one argument may have 128 KiB)"
    if error.errno != errno.ENOENT:
        return 126, error.strerror or str(error)
    name = os.fsdecode(error.filename or "")
    if name and any(
        os.path.isfile(os.path.join(folder, name)) for folder in ([""] if "/" in name else os.get_exec_path())
    ):
        return 127, "the interpreter in its #! line is not found (or the line ends in CRLF)"
    return 127, "command not found"
