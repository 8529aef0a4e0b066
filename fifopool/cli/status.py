"""`fifopool status`."""

from __future__ import annotations

import json
import os
import textwrap
import time
from dataclasses import asdict

from ..client import registry
from ..client.status import Entry, Process, Status, status
from ..errors import NoSuchPool, PoolError
from ..store import places
from ..store.settings import Terms, spelled
from . import terminal
from .options import Command, flag
from .tables import Line, brief, columns, short

_SUMMARY_TITLES = "POOL", "LIMIT", "FREE", "HELD", "WAITING", "UNACCOUNTED"
_JOB_TITLES = "POOL", "STATE", "PID", "USER", "AGE", "WEIGHT", "SLOTS", "PRIORITY", "COMMAND"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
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
    notes = []
    if pool.group:
        notes.append(f"for the group {pool.group}")
    if pool.lasting:
        notes.append("lasts")
    notes += [f"{key} {short(spelled(key, value), 60)}" for key, value in pool.settings.items() if value is not None]
    if reason := pool.reason or ("paused" if pool.limit == 0 else None):
        notes.append(_REASONS[reason])
    if pool.unaccounted and pool.classic:
        notes.append(f"{pool.unaccounted} with classic scripts, or lost until they leave")
    elif pool.unaccounted:
        notes.append(f"{pool.unaccounted} with jobs of a removed pool, or lost")
    return notes


def _summary(pool: Status) -> Line:
    held = sum(entry.tokens for entry in pool.holders + pool.waiters)
    limit = "?" if pool.limit is None else pool.limit
    return pool.name or "-", limit, pool.free, held, len(pool.waiters), pool.unaccounted


def _jobs(pool: Status, width: int | None) -> list[Line]:
    def of_entry(state: str, entry: Entry) -> Line:
        slots = short(",".join(map(str, entry.slots))) or "-"
        details = entry.user, terminal.duration(entry.age), entry.weight, slots, entry.priority
        return pool.name or "-", state, entry.pid, *details, brief(entry.command, width)

    def of_process(state: str, process: Process, user: str) -> Line:
        return pool.name or "-", state, process.pid, user, "-", "-", "-", "-", brief(process.command, width)

    lines = []
    for entry in pool.holders:
        lines.append(of_entry("left" if entry.survivors else "holds", entry))
        lines += [of_process("left", process, entry.user) for process in entry.survivors[1:]]
    lines += [of_entry("waits", entry) for entry in pool.waiters]
    listed = {entry.pid for entry in pool.holders + pool.waiters}
    return lines + [of_process("classic", process, "-") for process in pool.classic if process.pid not in listed]


def _tables(pools: list[Status], width: int | None) -> list[str]:
    if not pools:
        return ["no pools"]
    notes, jobs = [], []
    for pool in pools:
        jobs += _jobs(pool, width)
        if said := _notes(pool):
            note = terminal.printable(f"{pool.name or '-'}: {'; '.join(said)}")
            notes += textwrap.wrap(note, width, subsequent_indent="  ") if width else [note]
    lines = columns([_SUMMARY_TITLES, *map(_summary, pools)], width, ("UNACCOUNTED", "FREE"))
    if notes:
        lines += ["", *notes]
    if jobs:
        expendable = ("WEIGHT", "PRIORITY", "SLOTS", "AGE", "USER")
        lines += ["", *columns([_JOB_TITLES, *jobs], width, expendable if pools[1:] else ("POOL", *expendable))]
    return lines


def _redraw(lines: list[str], rows: int) -> None:
    """Write over the last picture, as clearing the screen first would flicker."""
    room = max(2, rows - 1)  # the cursor has the last row
    if len(lines) > room:
        lines = [*lines[: room - 1], f"... and {len(lines) - room + 1} more"]
    terminal.say(_HOME + f"{_CLEAR_LINE}\n".join(lines) + _CLEAR_BELOW)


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
        on_screen = os.isatty(1) and not self.json
        while True:
            width, rows = terminal.size(1)
            lines = self._lines(max(width - 1, 8) if on_screen else None)
            if not self.watch:
                terminal.say("\n".join(lines))
                return 0
            if on_screen:
                _redraw(lines, rows)
            else:
                terminal.say("\n".join(lines if self.json else [*lines, ""]))
            time.sleep(1)

    def _lines(self, width: int | None) -> list[str]:
        try:
            pools = [_look(self.words[0])] if self.words else _look_at_all()
        except NoSuchPool:
            if not self.watch:
                raise
            return ["null" if self.json else "no such pool at the moment"]
        if self.json:
            return [json.dumps(asdict(pools[0]) if self.words else [asdict(pool) for pool in pools])]
        return _tables(pools, width)


COMMANDS = {"status": StatusCommand}
