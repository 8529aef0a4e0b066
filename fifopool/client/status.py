"""A picture of a pool at one moment, from its rows. Taking it blocks nobody."""

from __future__ import annotations

import pwd
from dataclasses import dataclass

from ..store import life, pipe, procs, rows, traces
from ..store.places import group_name
from ..store.rows import Row
from ..store.settings import Settings
from ..store.state import FULL, REASONS
from . import control
from .connection import Connection

KEEPER_SILENT = "keeper"


@dataclass(frozen=True)
class Process:
    pid: int
    command: str


@dataclass(frozen=True)
class Entry(Process):
    """A job that holds or waits for `weight` tokens, and has done so for `age` seconds."""

    age: float
    weight: int
    tokens: int  # those that it has now: a heavy waiter may have gathered some
    user: str
    slots: list[int] | list[str]  # labels, if the pool has them
    priority: int
    survivors: list[Process]  # if the job is gone, what it started, which keeps its tokens out


@dataclass(frozen=True)
class Status:
    name: str | None
    limit: int | None  # None for a script's own pipe
    free: int
    holders: list[Entry]
    waiters: list[Entry]  # in the order of the queue
    unaccounted: int  # tokens that are out with no record: held by classic scripts, or lost
    classic: list[Process]
    reason: str | None  # why the queue waits: full, paused, rate, memory, load, or a keeper that does not answer
    settings: dict[str, object]
    lasting: bool
    group: str | None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


class Picture:
    """The rows of a pool, each with the processes that stand for it here."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.answered = connection.call("sync") is not None
        found = rows.read_all(connection.folder)
        self.waiting = sorted(
            (row for row in found if row.step == rows.WAITING), key=lambda row: (-row.priority, row.place, row.since)
        )
        self.held = sorted(
            (row for row in found if row.step not in (rows.WAITING, rows.SLOT)), key=lambda row: row.since
        )
        self.slots: dict[str, list[Row]] = {}
        for row in found:
            if row.step == rows.SLOT:
                self.slots.setdefault(row.id, []).append(row)
        self._loans = {row.lender: row for row in self.held if row.lender}
        self._translated = self._translate(
            {row.namespace for row in found if row.step != rows.SLOT} - {connection.namespace, 0}
        )
        orphaned = {row: traces.Trace.of(row, in_files=True) for row in self.held if not self._runs(row)}
        if orphaned:
            traces.finish(traces.search(list(orphaned.values())))
        self.survivors = {row: sorted(trace.found) for row, trace in orphaned.items()}

    @staticmethod
    def _translate(namespaces: set[int]) -> dict[tuple[int, int], int]:
        """Our pids for those of containers that we can see into."""
        found = {}
        for pid in procs.pids() if namespaces else ():
            if (namespace := procs.namespace(pid)) in namespaces:
                if numbers := procs.read(pid, "status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split():
                    found[namespace, int(numbers[-1])] = pid
        return found

    def local(self, row: Row, pid: int) -> int:
        """0 if the process is out of our sight."""
        return pid if row.namespace == self._connection.namespace else self._translated.get((row.namespace, pid), 0)

    def _runs(self, row: Row) -> bool:
        if row.namespace != self._connection.namespace:
            return bool(self.local(row, row.pid or row.client))
        return life.process_lives(row, row.namespace) or (not row.pid and procs.alive(row.client, row.since))

    def job(self, row: Row) -> Row:
        """A job that has exited is stood for by the child that still has its token."""
        for _ in self._loans:
            if row.step != rows.EXITED or row.id not in self._loans:
                break
            row = self._loans[row.id]
        return row

    def pid(self, row: Row) -> int:
        own = row.pid or row.client
        return (self.survivors.get(row) or [self.local(row, own) or own])[0]

    def entry(self, row: Row, tokens: int, labelled: bool) -> Entry:
        job = self.job(row)
        survivors = [Process(pid, procs.command(pid)) for pid in self.survivors.get(job, ())]
        seen = "" if job.flags & rows.NAMED else procs.command(self.local(job, job.pid or job.client))
        slots = sorted(self.slots.get(row.id, ()) if tokens else (), key=lambda slot: slot.place)
        return Entry(
            pid=self.pid(job),
            command=survivors[0].command if survivors else seen or job.command,
            age=round(min(max(0.0, procs.now() - row.since), 1e10), 3) if row.since > 0 else 0.0,
            weight=row.weight or self._connection.state.limit,
            tokens=tokens,
            user=user_name(row.uid),
            slots=[slot.command for slot in slots] if labelled else [slot.place for slot in slots],
            priority=row.priority,
            survivors=survivors,
        )


def status(connection: Connection) -> Status:
    try:
        found = _status(connection)
        return min(_status(connection), found, key=lambda each: each.unaccounted) if found.unaccounted else found
    except FileNotFoundError:
        raise connection.folder.gone() from None


def _status(connection: Connection) -> Status:
    folder, state, picture = connection.folder, connection.state, Picture(connection)
    in_pipe, terms = pipe.count(connection.pipe), Settings.of(folder).present
    labelled = bool(terms.slots or folder.foreign)
    holders = [picture.entry(row, row.weight, labelled) for row in picture.held if not row.lender]
    granted = sum(row.weight for row in picture.held if not (row.lender or row.token))
    spare = 0 if folder.foreign else max(0, (state.taken >> 8) - granted)
    reason = REASONS[state.reason % len(REASONS)] if picture.answered else KEEPER_SILENT
    waiters, free = [], in_pipe
    for row in picture.waiting:
        gathers = reason == FULL and spare < (row.weight or state.limit) <= state.limit
        waiters.append(picture.entry(row, spare * gathers, labelled))
        spare -= spare * gathers
    out = sum(entry.tokens for entry in holders + waiters) + spare
    if not folder.foreign:
        free = max(0, min(in_pipe, state.minted - out)) + spare * (
            not any(row.flags & rows.WHOLE for row in picture.held)
        )
    classic = {pid: procs.command(pid) for pid in control.census(connection).clients()}
    classic |= {picture.pid(row): row.command for row in picture.held + picture.waiting if row.flags & rows.CLASSIC}
    missing = 0 if folder.foreign else max(0, state.minted - out - in_pipe) + min(state.carried, state.limit)
    return Status(
        name=folder.name,
        limit=terms.limit,
        free=free,
        holders=holders,
        waiters=waiters,
        unaccounted=missing,
        classic=[Process(pid, command) for pid, command in classic.items()],
        reason=reason or None,
        settings={
            "slots": terms.slots and list(terms.slots),
            "rate": terms.rate,
            "memfree": terms.memfree,
            "load": terms.load,
        },
        lasting=folder.lasts,
        group=group_name(folder.info.st_gid) if folder.shared else None,
    )
