"""Classic scripts: the link to the pipe that each one gets, and what its processes are doing.

A classic script leaves no record of its tokens. All that we can know is whether any of its processes might hold one.
"""

from __future__ import annotations

import os

from . import procs, traces
from .directory import Directory
from .folder import PIPE, SCRIPT_PREFIX
from .linux import signals
from .procs import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator

_REAL = ".d"
_STILL_SECONDS = 0.15
_NEVER, _EARLIER = 0, 1  # access times that we give a link


class Link:
    """`script-VIEW-PID-START-SESSION/pipe`, a name of the pipe for one script, which may therefore delete it.

    The folder is reached through a symbolic link, whose access time tells whether the path has been used.
    """

    def __init__(self, parent: str, name: str) -> None:
        self.name, self.folder = name, f"{parent}/{name}"
        self.path = f"{self.folder}/{PIPE}"
        self.view, self.pid, ticks, self.session = (int(part, 16) for part in name.split("-")[1:5])
        self.started = ticks * procs.TICK

    @classmethod
    def make(cls, parent: str, pid: int, suffix: str = "") -> Link:
        """With a pid of 0, the link belongs to no script in particular."""
        script = Process(pid)
        numbers = (procs.view(), pid, round(script.started / procs.TICK), script.session)
        link = cls(parent, SCRIPT_PREFIX + "-".join(f"{number:x}" for number in numbers) + suffix)
        os.makedirs(link.folder + _REAL, 0o700, exist_ok=True)
        try:
            os.symlink(link.name + _REAL, link.folder)
            link._stamp(_NEVER)
        except FileExistsError:
            pass
        return link

    def connect(self, pipe: str) -> None:
        target = f"{self.folder}{_REAL}/{PIPE}"
        if os.path.isfile(target):  # the script wrote to the path after it had deleted it
            os.unlink(target)
        try:
            os.link(pipe, target)
        except FileExistsError:
            pass

    def _stamp(self, accessed: int) -> None:
        os.utime(self.folder, (accessed, os.lstat(self.folder).st_mtime), follow_symlinks=False)

    def accessed(self) -> float:
        try:
            return (
                _EARLIER if os.statvfs(self.folder + _REAL).f_flag & os.ST_NOATIME else os.lstat(self.folder).st_atime
            )
        except FileNotFoundError:
            return _EARLIER

    def rearm(self) -> None:
        """Make the next use change the access time, which the kernel otherwise does once a day."""
        try:
            if self.accessed() > _EARLIER:
                self._stamp(_EARLIER)
        except FileNotFoundError:
            pass

    def script_lives(self) -> bool:
        return bool(self.pid) and procs.alive(self.pid, self.started + procs.TICK / 2)

    def remove(self, parent: Directory) -> None:
        parent.remove(self.name)
        parent.remove(self.name + _REAL)


def links(folder: Directory) -> list[Link]:
    """A group's pool has none: there each script gets a bridge."""
    names = () if folder.shared else folder.names()
    return [Link(folder.path, name) for name in {n.removesuffix(_REAL) for n in names if n.startswith(SCRIPT_PREFIX)}]


# What a classic process is doing.
BUSY = "busy"  # anything that could be a job
BLOCKED = "blocked"  # a shell that reads the pool's pipe
READING = "reading"  # a shell that reads some pipe, perhaps the pool's
WAITING = "waiting"  # a script that waits for its children
STUCK = "stuck"  # a subshell that waits for its children, or a program that cannot write, like the `cat` of a loop


class Census:
    """The classic processes of a pool at one moment."""

    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        self.doing: dict[int, str] = {}
        self.complete = procs.USABLE  # False if a script may be out of our sight, or came while we looked

    def shells(self) -> list[int]:
        return [pid for pid in self.processes if procs.is_shell(pid)]

    def clients(self) -> list[int]:
        """The processes that are not merely children of the others."""
        return sorted(pid for pid, process in self.processes.items() if process.parent not in self.processes)


def _doing(process: Process, ours: dict[int, str]) -> str:
    pid = process.pid
    where = procs.read(pid, "wchan").decode() if process.state == "S" else ""
    if "pipe_write" in where:
        return STUCK
    if not procs.is_shell(pid):
        return BUSY
    if "do_wait" in where or "sigsuspend" in where:
        return STUCK if process.forked else WAITING
    if "pipe_read" not in where or not ours:
        return BUSY
    if len(call := procs.read(pid, "syscall").split()) > 1:  # many hosts hide this
        return BLOCKED if int(call[1], 16) in ours else BUSY
    files = (procs.readable_files(pid, ("",)) or {}).keys() - ours.keys()
    return READING if any(_is_pipe(pid, fd) for fd in files) else BLOCKED


def _has_job(parent: str, process: Process) -> bool:
    ours = procs.readable_files(process.pid, (_marker(parent),))
    again = Process(process.pid)
    return bool(ours) and again.started == process.started and _doing(again, ours or {}) == BUSY


def _marker(parent: str) -> str:
    return f"{os.path.basename(parent)}/{SCRIPT_PREFIX}"


def _is_pipe(pid: int, fd: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}/fd/{fd}").st_mode >> 12 == 1
    except OSError:
        return True


def _is_interactive(pid: int) -> bool:
    words = procs.command(pid).split()[1:]
    at_terminal = procs.link(pid, "fd/0").startswith(("/dev/pts", "/dev/tty"))
    return "-i" in words or (at_terminal and all(word.startswith("-") and word != "-c" for word in words))


def _is_classic(process: Process, marker: str, used: dict[int, list[Link]], hidden: bool) -> bool:
    """For a process with no link open. A script that opens the path for each token holds it with nothing open."""
    pid = process.pid
    asked = [link for link in used.get(process.session, ()) if process.started >= link.started]
    if hidden:
        return bool(asked) and procs.owner(pid) == os.geteuid()
    if not procs.is_shell(pid):
        return False
    if any(link.pid == pid for link in asked):
        return not _is_interactive(pid)
    if process.forked and any(Process(process.parent).name != process.name or process.parent == a.pid for a in asked):
        return True
    return any(marker.encode() in procs.read(pid, name) for name in ("cmdline", "environ"))


def census(parent: str, known: list[Link], spared: set[int]) -> Generator[None, None, Census]:
    """Look at every process of the host. `spared` has pids that are certainly not classic jobs."""
    result, marker = Census(), _marker(parent)
    for link in known:
        link.rearm()
    before = [link.accessed() for link in known]
    used: dict[int, list[Link]] = {}
    for link, accessed in zip(known, before, strict=True):
        if link.pid and accessed != _NEVER:
            used.setdefault(link.session, []).append(link)
    children: dict[int, list[Process]] = {}
    found: list[tuple[Process, dict[int, str]]] = []
    for process in traces.newcomers(0):
        yield
        if process and process.pid != os.getpid():
            children.setdefault(process.parent, []).append(process)
            ours = procs.readable_files(process.pid, (marker,))
            if ours or _is_classic(process, marker, used, hidden=ours is None):
                if ours is None or ours or process.pid not in spared:
                    found.append((process, ours or {}))
    for process, ours in found:
        result.processes[process.pid], result.doing[process.pid] = process, _doing(process, ours)
    for pid, doing in list(result.doing.items()):
        if doing != BUSY and any(child.pid not in result.doing for child in children.get(pid, ())):
            result.doing[pid] = BUSY  # its job has closed the pipe
    for link in (link for asked in used.values() for link in asked if link.pid not in result.doing):
        # At a prompt, `read <$pipe; job; echo >$pipe` holds a token for as long as the job runs.
        if link.script_lives() and procs.is_shell(link.pid):
            if any(child.pid not in spared and child.session == link.session for child in children.get(link.pid, ())):
                result.processes[link.pid], result.doing[link.pid] = Process(link.pid), BUSY
    view = procs.view()
    result.complete &= before == [link.accessed() for link in known] and all(link.view == view for link in known)
    return result


class Watch:
    """One census after another of a pipe's scripts. The keeper has one, and so has the relay of each bridge."""

    def __init__(self, parent: str) -> None:
        self._parent = parent
        self.census = self._earlier = Census()
        self._signs: object = None
        self._since = 0.0

    def a_job_still_runs(self) -> bool:
        """Whether a job of the latest census goes on. No token can then be written off, which spares a new census."""
        busy = [self.census.processes[pid] for pid, doing in self.census.doing.items() if doing == BUSY]
        return any(_has_job(self._parent, process) for process in busy[-3:])

    def look(self, known: list[Link], spared: set[int]) -> Generator[None, None, Census]:
        latest = yield from census(self._parent, known, spared)
        self._earlier, self.census = self.census, latest
        return latest

    def unchanged(self, *signs: int) -> bool:
        """Call once after each look: whether the scripts, and these signs of traffic, have stood still for a while."""
        if self._signs != signs or self._earlier.doing != self.census.doing:
            self._signs, self._since = signs, procs.now()
        return procs.now() - self._since > _STILL_SECONDS

    def end_readers(self) -> None:
        """For a pool that has ended. A script has the pipe open for writing too, so it never sees an end of file."""
        for pid, doing in self.census.doing.items():
            still_waits = doing in (BLOCKED, READING) and self._earlier.doing.get(pid) == doing
            if still_waits and self.census.processes[pid].still_runs():
                try:
                    os.kill(pid, signals.SIGTERM)
                except OSError:
                    pass
