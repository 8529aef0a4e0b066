"""Starting the keeper, under a small shell process that starts it again whenever it is killed.

The two share one lock on `state`, so whoever can take that lock knows that both are gone.
"""

from __future__ import annotations

import fcntl
import os
import posix  # gevent replaces these calls in `os` with ones that can miss a brief child
import sys

from .. import MAIN
from ..errors import PoolError
from ..store import folder as folders
from ..store import linux, procs, traces
from ..store.folder import Folder
from ..store.linux import signals

# The descriptors that the standby and the keeper inherit. They keep what is in the FIFOs while one of the two is
# dead. The keeper writes a line to the last when it ends in good order; its parent has /dev/null there.
FOLDER, STATE, PIPE, CLIENTS, REQUESTS, STOCK, NOTICE = range(3, 10)
TITLES = (b"fifopool-standby", b"_keeper")  # in a command line, the folder follows

# The keeper's command comes through the environment, so that `pkill -f` does not take the two for one.
_STANDBY = """
cd /; read -r _ <&9 && exit
until eval "$FIFOPOOL_KEEPER $$"; do s=$?; [ $s -gt 128 ] || { echo "status $s" >&2; exit; }; done
"""
_FROM_ARCHIVE = "import sys; sys.path.append(sys.argv.pop(1)); from fifopool.cli.main import main; main()"


def own_command() -> list[str]:
    """How to run `fifopool`. In a frozen or embedded program, `sys.executable` would start that program again."""
    python = sys.executable or ""
    package = os.path.dirname(MAIN)
    if getattr(sys, "frozen", False) or not os.path.basename(python).lower().startswith(("python", "pypy")):
        python = os.environ.get("FIFOPOOL_PYTHON", "") if os.path.exists(MAIN) else ""
    if python:
        return [python, "-IS", *([MAIN] if os.path.isdir(package) else ["-c", _FROM_ARCHIVE, os.path.dirname(package)])]
    for folder in os.get_exec_path():
        if os.path.isabs(path := f"{folder}/fifopool") and os.path.isfile(path) and os.access(path, os.X_OK):
            return [path]
    raise PoolError(
        "cannot start the pool's keeper: this program has no Python; put the `fifopool` command on the PATH"
    )


def spawn_shell(arguments: list[str], env: dict[str, str], fds: dict[int, int]) -> int:
    """Start /bin/sh in a session of its own. `fds` maps its descriptors to ours, and it gets no others."""
    copies = {theirs: fcntl.fcntl(ours, fcntl.F_DUPFD_CLOEXEC, NOTICE + 1) for theirs, ours in fds.items()}
    try:
        actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in copies.items()]
        actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3) if fd not in fds]
        others = set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *fds}
        actions += [(os.POSIX_SPAWN_CLOSE, fd) for fd in others if fd < os.sysconf("SC_OPEN_MAX")]
        argv, reset = ["sh", *arguments], (signals.SIGCHLD,)
        try:
            return posix.posix_spawn(
                "/bin/sh", argv, env, file_actions=actions, setsigdef=reset, setsigmask=(), setsid=True
            )
        except NotImplementedError:  # conda's builds
            return posix.posix_spawn(
                "/bin/sh", argv, env, file_actions=actions, setsigdef=reset, setsigmask=(), setpgroup=0
            )
    finally:
        for fd in copies.values():
            os.close(fd)


def spawn(folder: Folder, fds: dict[int, int], detach: bool) -> int:
    env = {key: text for key, text in os.environ.items() if key not in (traces.HOLDS_VARIABLE, traces.CLIENTS_VARIABLE)}
    words = (*own_command(), "_keeper", folder.path, folder.saved)
    env["FIFOPOOL_KEEPER"] = " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)
    arguments = ["-c", _STANDBY, "fifopool-standby", folder.path, "."]
    return spawn_shell(["-c", '/bin/sh "$@" &', "sh", *arguments] if detach else arguments, env, fds)


def start(folder: Folder, pipe: int) -> bool:
    """Start the keeper unless it runs, and say whether we did. Nobody needs to wait for it."""
    fds: dict[int, int] = {}

    def hand(number: int, fd: int) -> None:
        fds[number] = fd
        linux.private.add(fd)  # a fork that kept it would pass for a keeper, and no real one could start

    try:
        hand(STATE, linux.reopen(folder.state_fd, os.O_RDWR))
        if not linux.try_lock(fds[STATE]):
            return False
        hand(FOLDER, linux.reopen(folder.fd, os.O_RDONLY))
        linux.try_lock(fds[FOLDER], fcntl.LOCK_SH)  # keeps systemd-tmpfiles out
        hand(PIPE, linux.reopen(pipe, os.O_RDWR | os.O_NONBLOCK))
        hand(REQUESTS, folder.open_fifo(folders.REQUESTS, os.O_RDWR))
        hand(STOCK, folder.open_fifo(folders.STOCK, os.O_RDWR))
        hand(NOTICE, folder.open_fifo(folders.CLIENTS, os.O_RDONLY))  # a FIFO opens for writing only beside a reader
        hand(CLIENTS, folder.open_fifo(folders.CLIENTS, os.O_WRONLY))
        linux.close_private(fds.pop(NOTICE))
        hand(NOTICE, os.open(os.devnull, os.O_RDONLY))
        folder.remove(folders.ERRORS)
        hand(2, folder.make_file(folders.ERRORS, os.O_WRONLY | os.O_APPEND))
        folder.state.keeper_view, folder.state.keeper_niceness = procs.view(), os.nice(0)
        pid = spawn(folder, fds, detach=True)
    finally:
        for fd in fds.values():
            linux.close_private(fd)
    try:
        failed = posix.waitpid(pid, 0)[1]
    except ChildProcessError:  # the program ignores SIGCHLD
        failed = 0
    if os.WIFEXITED(failed) and os.WEXITSTATUS(failed):
        raise PoolError(f"cannot start the keeper of {folder.label}: no process can be made; see `ulimit -u`")
    return True


def failure(folder: Folder) -> str:
    """Why the last keeper ended by itself, if it did."""
    try:
        *said, last = folder.read(folders.ERRORS, 1 << 16).decode(errors="replace").strip().split("\n")
    except OSError:
        return ""
    why = (said or [f"it ended with {last}"])[-1][:300] if last.startswith("status ") else ""
    return "".join(filter(str.isprintable, why))  # in a group's pool, another user may have written it


class Standby:
    """The keeper's side: it replaces a standby that has been killed."""

    def __init__(self, folder: Folder, pid: int) -> None:
        self._folder, self._pid, self._since = folder, pid, procs.now()
        self._notice = -1

    def ensure(self) -> None:
        if self._notice < 0:
            if self._pid == os.getppid() or (self._pid and procs.alive(self._pid, self._since)):
                return
        elif not os.waitpid(self._pid, os.WNOHANG)[0]:
            return
        else:
            os.close(self._notice)
        self._pid, self._notice = 0, -1
        theirs, ours = os.pipe()
        try:
            self._pid = spawn(self._folder, {2: 2, **{fd: fd for fd in range(FOLDER, NOTICE)}, NOTICE: theirs}, False)
            self._notice = ours
        except (OSError, PoolError):  # recovery matters most when processes run short, so go on without
            os.close(ours)
        finally:
            os.close(theirs)

    def dismiss(self) -> None:
        if self._notice >= 0:
            try:
                os.write(self._notice, b"\n")
            except BrokenPipeError:
                pass
