"""Who holds a pool's tokens, who waits and why, and where every other token is."""

from __future__ import annotations

from dataclasses import dataclass

from ..store import pipe, procs, rows
from ..store.places import group_name
from ..store.rows import Row
from ..store.settings import Settings, Terms
from ..store.state import FULL, REASONS
from . import control
from .connection import Connection
from .groups import user_name
from .picture import Picture

KEEPER_SILENT = "keeper"
_OLDEST_SECONDS = 1e10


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


def status(connection: Connection) -> Status:
    try:
        first = _status(connection)
        if not first.unaccounted:
            return first
        # A token on its way between the pipe and a row is in neither, so a loss counts only if it is seen twice.
        return min(_status(connection), first, key=lambda each: each.unaccounted)
    except FileNotFoundError:
        raise connection.folder.gone() from None


def _status(connection: Connection) -> Status:
    folder, state, picture = connection.folder, connection.state, Picture(connection)
    in_pipe, terms = pipe.count(connection.pipe), Settings.of(folder).present
    reason = REASONS[state.reason % len(REASONS)] if picture.answered else KEEPER_SILENT
    held = [row for row in picture.held if not row.lender]  # a loan takes no token from the pool

    def entry(row: Row, tokens: int) -> Entry:
        return _entry(picture, row, row.weight or state.limit, tokens, labelled=bool(terms.slots or folder.foreign))

    if folder.foreign:  # a script's own pipe has no known number of tokens
        gathered, free, unaccounted = [0] * len(picture.waiting), pipe.count_lines(connection.pipe), 0
    else:
        granted = sum(row.weight for row in held if not row.token)
        with_keeper = max(0, (state.taken >> 8) - granted)  # the low byte of `taken` is no part of the count
        gathered = _gathered(picture.waiting, with_keeper if reason == FULL else 0, state.limit)
        due_in_pipe = state.minted - sum(row.weight for row in held) - with_keeper
        free = max(0, min(in_pipe, due_in_pipe))
        if not any(row.flags & rows.WHOLE for row in held):
            free += with_keeper - sum(gathered)
        unaccounted = max(0, due_in_pipe - in_pipe) + min(state.carried, state.limit)
    return Status(
        name=folder.name,
        limit=terms.limit,
        free=free,
        holders=[entry(row, row.weight) for row in held],
        waiters=list(map(entry, picture.waiting, gathered)),
        unaccounted=unaccounted,
        classic=_classic(picture, connection),
        reason=reason or None,
        settings=_settings(terms),
        lasting=folder.lasts,
        group=group_name(folder.info.st_gid) if folder.shared else None,
    )


def _gathered(waiting: list[Row], spare: int, limit: int) -> list[int]:
    """For each waiter, the tokens that the keeper is saving for it. They all go to the first that needs more."""
    found = [0] * len(waiting)
    for index, row in enumerate(waiting):
        if spare < (row.weight or limit) <= limit:
            found[index] = spare
            break
    return found


def _entry(picture: Picture, row: Row, weight: int, tokens: int, labelled: bool) -> Entry:
    job = picture.job(row)
    survivors = [Process(pid, procs.command(pid)) for pid in picture.survivors.get(job, ())]
    slots = picture.slots.get(row.id, [])
    age = picture.moment - row.since if row.since > 0 else 0.0
    return Entry(
        pid=picture.pid(job),
        command=survivors[0].command if survivors else picture.command(job),
        age=round(min(max(0.0, age), _OLDEST_SECONDS), 3),
        weight=weight,
        tokens=tokens,
        user=user_name(row.uid),
        slots=[slot.command for slot in slots] if labelled else [slot.place for slot in slots],
        priority=row.priority,
        survivors=survivors,
    )


def _classic(picture: Picture, connection: Connection) -> list[Process]:
    """The scripts that have the pool's own pipe, and those that are served through a bridge."""
    commands = {pid: procs.command(pid) for pid in control.census(connection).clients()}
    commands |= {picture.pid(row): row.command for row in picture.held + picture.waiting if row.flags & rows.CLASSIC}
    return [Process(pid, command) for pid, command in commands.items()]


def _settings(terms: Terms) -> dict[str, object]:
    slots = list(terms.slots) if terms.slots else None
    return {"slots": slots, "rate": terms.rate, "memfree": terms.memfree, "load": terms.load}
