"""Starting the keeper, under a small shell process that starts it again whenever it is killed.

The two share one `flock` on the life's folder, so a client that can take that lock knows that
both are gone. The lock also keeps systemd-tmpfiles out of the folder.
"""

from __future__ import annotations

import fcntl
import os
import sys

from ..errors import PoolError
from ..store import linux, procs
from ..store.linux import signals
from . import carry
from .life import MINTED, Life

# The descriptors that the standby and the keeper inherit. The keeper writes a line to the last when
# it ends in good order; a standby that is the keeper's parent has /dev/null there.
LOCK, STATE, ANCHOR, CARRY, LIFELINE = range(3, 8)

# The keeper's command comes through the environment, so that `pkill -f` does not take the two for one.
_STANDBY = """
cd /; read -r _ <&7 && exit
until "$FIFOPOOL_0" -IS "$FIFOPOOL_1" "$FIFOPOOL_2" "$FIFOPOOL_3" $$; do [ $? -gt 128 ] || exit; done
"""
MAIN = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "__main__.py")


def spawn(life: Life, fds: list[int], detach: bool) -> int:
    """Start a standby with `fds` as its descriptors from 3 on, and nothing else of ours."""
    env = {name: value for name, value in os.environ.items() if name != procs.HOLDS_VARIABLE}
    env.update((f"FIFOPOOL_{n}", word) for n, word in enumerate((sys.executable, MAIN, "_keeper", life.path)))
    argv = ["sh", "-c", _STANDBY, "fifopool-standby"]
    if detach:
        argv = ["sh", "-c", '/bin/sh "$@" &', *argv]
    copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for fd in fds]
    try:
        actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(copies, LOCK)]
        actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        actions += [(os.POSIX_SPAWN_CLOSE, int(fd)) for fd in os.listdir("/proc/self/fd") if int(fd) > LIFELINE]
        reset = (signals.SIGCHLD,)
        try:
            return os.posix_spawn("/bin/sh", argv, env, file_actions=actions, setsigdef=reset, setsid=True)
        except NotImplementedError:  # conda's builds
            return os.posix_spawn("/bin/sh", argv, env, file_actions=actions, setsigdef=reset, setpgroup=0)
    finally:
        for fd in copies:
            os.close(fd)


def _take_lock(life: Life) -> int | None:
    fd = os.open(life.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def is_kept(life: Life) -> bool:
    fd = _take_lock(life)
    if fd is not None:
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)
    return fd is None


def ensure_keeper(life: Life) -> None:
    """Start the keeper unless it runs. Nobody needs to wait for it: tokens do not pass through it."""
    lock = _take_lock(life)
    if lock is None:
        return
    fds = [lock]
    try:
        fds.append(linux.reopen(life.state, os.O_RDWR))
        fds.append(linux.reopen(life.anchor, os.O_PATH if life.foreign else os.O_RDWR | os.O_NONBLOCK))
        fds.append(root := os.open("/", os.O_RDONLY))
        fds.append(os.open(os.devnull, os.O_RDONLY))
        carry.publish(root, life, life.words[MINTED])
        pid = spawn(life, fds, detach=True)
    finally:
        for fd in fds:
            os.close(fd)
    try:
        failed = os.waitpid(pid, 0)[1]
    except ChildProcessError:  # the program ignores SIGCHLD
        failed = 0
    if os.WIFEXITED(failed) and os.WEXITSTATUS(failed):
        raise PoolError(f"cannot start the keeper of {life.label}: no process can be made; see `ulimit -u`")
