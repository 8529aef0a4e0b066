"""`fifopool status`."""

from __future__ import annotations

import json
import os
import textwrap
import time
from dataclasses import asdict

from ..client import registry
from ..client.status import Entry, Status, status
from ..errors import NoSuchPool, PoolError
from ..store import places
from ..store.settings import Terms, spelled
from . import terminal
from .options import Command, flag
from .tables import brief, columns, short

_REASONS = {
    "full": "full",
    "paused": "paused until it is resized",
    "rate": "waiting for the rate",
    "memory": "waiting for memory",
    "load": "waiting for the load to fall",
    "keeper": "nothing moves: its keeper does not answer, and may be stopped",
}


def _look(name: str) -> Status:
    connection = registry.join(name, Terms(), timeout=0)  # anew each time, or watching would keep the pool in being
    try:
        return status(connection)
    finally:
        connection.close()


def _look_at_all() -> list[Status]:
    found = []
    for name in places.names():
        try:
            found.append(_look(name))
        except NoSuchPool:
            pass
        except (PoolError, TimeoutError) as error:  # one pool's trouble must not hide the others
            terminal.complain(str(error))
    return found


def _notes(pool: Status) -> list[str]:
    notes = [f"for the group {pool.group}"] * bool(pool.group) + ["lasts"] * pool.lasting
    notes += [f"{key} {spelled(key, value)}" for key, value in pool.settings.items() if value is not None]
    if reason := pool.reason or "paused" * (pool.limit == 0):
        notes.append(_REASONS[reason])
    if pool.unaccounted:
        why = (
            "with classic scripts, or lost until they leave" if pool.classic else "with jobs of a removed pool, or lost"
        )
        notes.append(f"{pool.unaccounted} {why}")
    return notes


def _rows(pool: Status, width: int | None) -> list[tuple[object, ...]]:
    def row(state: str, entry: Entry) -> tuple[object, ...]:
        slots = short(",".join(map(str, entry.slots))) or "-"
        numbers = entry.pid, entry.user, terminal.duration(entry.age), entry.weight, slots, entry.priority
        return name, state, *numbers, brief(entry.command, width)

    name, found = pool.name or "-", []
    for entry in pool.holders:
        found.append(row("left" if entry.survivors else "holds", entry))
        found += [
            (name, "left", each.pid, entry.user, *"----", brief(each.command, width)) for each in entry.survivors[1:]
        ]
    found += [row("waits", entry) for entry in pool.waiters]
    listed = {entry.pid for entry in pool.holders + pool.waiters}
    return found + [
        (name, "classic", each.pid, *"-----", brief(each.command, width))
        for each in pool.classic
        if each.pid not in listed
    ]


def _table(pools: list[Status], width: int | None) -> list[str]:
    if not pools:
        return ["no pools"]
    summary: list[tuple[object, ...]] = [("POOL", "LIMIT", "FREE", "HELD", "WAITING", "UNACCOUNTED")]
    jobs: list[tuple[object, ...]] = [("POOL", "STATE", "PID", "USER", "AGE", "WEIGHT", "SLOTS", "PRIORITY", "COMMAND")]
    notes = []
    for pool in pools:
        name, held = pool.name or "-", sum(entry.tokens for entry in pool.holders + pool.waiters)
        summary.append(
            (name, "?" if pool.limit is None else pool.limit, pool.free, held, len(pool.waiters), pool.unaccounted)
        )
        jobs += _rows(pool, width)
        if said := _notes(pool):
            note = terminal.printable(f"{name}: {'; '.join(said)}")
            notes += textwrap.wrap(note, width, subsequent_indent="  ") if width else [note]
    lines = columns(summary, width, ("UNACCOUNTED", "FREE")) + ["", *notes] * bool(notes)
    if jobs[1:]:
        lines += [
            "",
            *columns(jobs, width, (*["POOL"] * (len(pools) == 1), "WEIGHT", "PRIORITY", "AGE", "SLOTS", "USER")),
        ]
    return lines


class StatusCommand(Command):
    usage = "status [NAME] [--json] [--watch]"
    about = """
Show a pool, or all named pools, with the jobs that hold or wait for tokens.
Waiters are in the order of the queue. A process in the state `left` was started by a job that was killed, and keeps
its token out. UNACCOUNTED tokens are out with no record: classic scripts hold them, or they are lost.

examples:
  fifopool status
  fifopool status db --json | jq .free
"""
    counts = range(2)

    json = flag("--json", "one line of JSON")
    watch = flag("-w, --watch", "show it again every second")

    def main(self) -> int:
        watch, on_screen = self.watch, os.isatty(1) and not self.json
        while True:
            width, rows = terminal.size(1)
            try:
                pools = [_look(self.words[0])] if self.words else _look_at_all()
            except NoSuchPool:
                if not watch:
                    raise
                lines = ["null" if self.json else "no such pool at the moment"]
            else:
                if self.json:
                    lines = [json.dumps(asdict(pools[0]) if self.words else [asdict(pool) for pool in pools])]
                else:
                    lines = _table(pools, width - 1 if on_screen else None)
            if watch and on_screen:
                if len(lines) >= rows:
                    lines[rows - 2 :] = [f"... and {len(lines) - rows + 2} more"]
                terminal.say("\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J")
            else:
                terminal.say("\n".join(lines) + "\n" * bool(watch and not self.json))
            if not watch:
                return 0
            time.sleep(1)


COMMANDS = {"status": StatusCommand}
