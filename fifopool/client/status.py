"""A picture of a pool at one moment. Taking it blocks nobody and changes nothing."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ..core import books, claims, records, registry
from ..core.life import CARRIED, LIMIT, Life
from ..core.records import CLOSING, HELD, LEFT, RELEASING, WAITING, Hold
from ..store import pipe, procs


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


@dataclass(frozen=True)
class Status:
    name: str | None
    limit: int | None  # None for a script's own pipe
    free: int
    holders: list[Entry]
    waiters: list[Entry]
    unaccounted: int  # tokens that are out with no record: held by classic clients, or lost
    classic: list[Process]  # while tokens are unaccounted for, the classic clients that bar a recount

    @classmethod
    def of(cls, life: Life) -> Status:
        unaccounted = 0
        if life.foreign:
            fd = pipe.connect(life.anchor)
            with open(fd, "rb"):
                free, holds = pipe.count(fd), records.read_all(life)
        else:
            count = books.Count(life)
            if count.missing:  # perhaps only because the keeper was at work
                count = min(books.Count(life), count, key=lambda count: count.missing)
            free, holds, unaccounted = count.free, count.holds, count.missing
        classic = registry.classic_users(life) if unaccounted else []
        holds.sort(key=lambda hold: -hold.age)
        return cls(
            name=life.name,
            limit=None if life.foreign else life.words[LIMIT],
            free=free,
            holders=[_entry(life, h) for h in holds if h.tokens and h.step in (HELD, CLOSING, RELEASING, LEFT)],
            waiters=[_entry(life, h) for h in holds if h.step == WAITING],
            unaccounted=unaccounted + min(life.words[CARRIED], max(0, life.words[LIMIT])),
            classic=[Process(pid, procs.command(pid)) for pid in classic if pid != os.getpid() or len(classic) == 1],
        )


def _entry(life: Life, hold: Hold) -> Entry:
    job = hold
    while job.step == LEFT and (child := claims.borrower(life, job.id)):
        job = child
    pid = job.pid or job.owner
    return Entry(pid, job.command or procs.command(pid), round(hold.age, 3), hold.weight, hold.tokens)
