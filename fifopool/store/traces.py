"""Finding the processes that a job started, even after the job is gone.

`subprocess` closes inherited descriptors, so on most children the only trace is in the environment:
the hold's id, or for a plain `acquire` the mark of the client. A fork has these in the name of a descriptor.

A search takes a while on a large host, so it is a generator that pauses after each process.
The keeper runs it between grants; others use `finish`.
"""

from __future__ import annotations

import os

from . import procs, rows
from .procs import Process
from .rows import Row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import TypeVar

    T = TypeVar("T")

HOLDS_VARIABLE = "FIFOPOOL_HOLDS"
CLIENTS_VARIABLE = "FIFOPOOL_CLIENTS"
_FORK_LABEL = "fifopool-fork"
_SETTLE_SECONDS = 0.1  # for a new process to get from its fork to its program

# Start times, by the name and inode of each folder in /proc. A new process with an old pid has a new inode.
_start_times: dict[tuple[str, int], float] = {}


def finish(search: Generator[None, None, T]) -> T:
    while True:
        try:
            next(search)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


class Trace:
    """The processes that started after `since`, and have one of these names in their environment or files."""

    def __init__(self, names: set[str], since: float, in_files: bool = False) -> None:
        self.names, self.since, self.in_files = names - {""}, since - procs.TICK, in_files
        self.group = 0  # of the client, whose orphans count if their environment cannot tell
        self.found: dict[int, Process] = {}

    @classmethod
    def of(cls, row: Row, in_files: bool = False) -> Trace:
        """A job that is a process of its own is known by its id. The client's mark would take in its siblings."""
        bridged = bool(row.flags & rows.BRIDGED)
        trace = cls(
            {row.id, row.ticket, row.mark if bridged or row.is_clients_own else ""}, row.since, in_files or bridged
        )
        trace.group = row.group if row.namespace == procs.namespace() else 0
        return trace


def newcomers(since: float) -> Generator[Process | None, None, None]:
    """Each process that started after `since`, with None for a pause.

    A process can start another and end while we look, so the list is read until it has nothing new.
    """
    seen: dict[tuple[str, int], float] = {}
    for _ in range(20 if procs.USABLE else 0):
        with os.scandir("/proc") as entries:
            new = [
                key for entry in entries if entry.name.isdigit() and (key := (entry.name, entry.inode())) not in seen
            ]
        ended = False
        for key in new:
            seen[key] = _start_times.get(key, since)
            if seen[key] >= since:
                process = Process(int(key[0]))
                seen[key] = process.started if process.state else float("inf")
                yield process if process.runs and process.started >= since else None
                ended = ended or (seen[key] >= since and not (process.runs and process.still_runs()))
        if not ended:
            break
    _start_times.clear()
    _start_times.update(seen)


def _names_in(environment: bytes) -> set[str]:
    names: set[str] = set()
    for variable in (HOLDS_VARIABLE, CLIENTS_VARIABLE):
        value = (b"\0" + environment).partition(f"\0{variable}=".encode())[2].partition(b"\0")[0]
        names.update(value.decode(errors="replace").replace(",", " ").split())
    return names


def _nameless_file(label: str) -> int:
    """A file that is in no folder, and that /proc lists under this label."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    fd = os.open(path := f"/tmp/{label} {os.urandom(4).hex()}", os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return fd


def fork_label() -> int:
    """A fork shows the environment that its program began with. This descriptor, or -1, is named after the present."""
    names = os.environ.get(CLIENTS_VARIABLE, "").split()[:4]
    for entry in os.environ.get(HOLDS_VARIABLE, "").split()[:4]:
        names += entry.split(",")[1:2]
    try:
        return _nameless_file(" ".join([_FORK_LABEL, *filter(rows.is_name, names)])) if names else -1
    except OSError:  # descriptors have run out
        return -1


def _names_in_files(pid: int, wanted: tuple[str, ...]) -> set[str]:
    paths = (procs.readable_files(pid, wanted) or {}).values()
    return {name for path in paths for name in path.replace("/fifopool-bridge-", "/").replace("/", " ").split()}


def _between_programs(process: Process, environment: bytes) -> bool:
    """Whether a process may be about to show an environment that it does not show yet."""
    if not environment:
        return not procs.read(process.pid, "cmdline") or bool(procs.read(process.pid, "environ"))
    if not process.forked or procs.now() - process.started > _SETTLE_SECONDS:
        return False
    return Process(process.parent).name != process.name  # a fork whose parent is gone


def _is_orphan(process: Process) -> bool:
    """A parent that is dying has closed its ticket, but has yet to give up its children."""
    parent = Process(process.parent)
    return process.parent <= 1 or parent.ended or not parent.state or parent.session != process.session


def search(traces: list[Trace]) -> Generator[None, None, list[Process]]:
    """Fill in each trace's `found`, and return all the processes that are young enough to matter."""
    by_name: dict[str, list[Trace]] = {}
    for trace in traces:
        trace.found = {}
        for name in trace.names:
            by_name.setdefault(name, []).append(trace)
    in_files = any(trace.in_files for trace in traces)
    young = []
    for process in newcomers(min(trace.since for trace in traces)):
        yield
        if process is None or process.pid == os.getpid():
            continue
        young.append(process)
        give_up = procs.now() + _SETTLE_SECONDS
        while _between_programs(process, environment := procs.read(process.pid, "environ")):
            if procs.now() > give_up or not (process := Process(process.pid)).runs:
                break
            os.sched_yield()
            yield
        names = _names_in(environment)
        if process.forked:
            names |= _names_in_files(process.pid, (_FORK_LABEL,))
        owners = [trace for name in by_name.keys() & names for trace in by_name[name]]
        if in_files and not owners:
            names = _names_in_files(process.pid, ("/life-", "/fifopool-bridge-"))
            owners = [trace for name in by_name.keys() & names for trace in by_name[name] if trace.in_files]
        # An environment that we may not read, or one that was made from nothing, as by `subprocess.run(env={...})`.
        if not (names or owners) and b"\0PWD=" not in b"\0" + environment:
            owners += [trace for trace in traces if 0 < trace.group == process.group and _is_orphan(process)]
        for trace in owners:
            if process.runs and process.started >= trace.since:
                trace.found[process.pid] = process
    return young
