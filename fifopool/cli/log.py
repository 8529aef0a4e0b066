"""`fifopool log`."""

from __future__ import annotations

import json
import os
import sys
import time
from functools import cache

from ..client import control, registry
from ..client.groups import user_name
from ..client.status import Status, status
from ..errors import BadValue, PoolError
from ..store import history
from ..store.history import Record
from ..store.settings import Terms
from . import terminal, timeline
from .options import Command, flag, optional, seconds
from .tables import Line, brief, columns, short

_TITLES = "STARTED", "USER", "PID", "WAITED", "RAN", "SLOTS", "ENDED", "COMMAND"
_NOTHING = "no holds of a second or more"
_user_name = cache(user_name)


def _as_json(record: Record) -> dict[str, object]:
    return {"user": _user_name(record.uid), **vars(record), "slots": record.slots.split(",") if record.slots else []}


def _line(record: Record, width: int | None) -> Line:
    form = "%m-%d %H:%M" if width and width < 100 else "%Y-%m-%d %H:%M:%S"
    started = time.strftime(form, time.localtime(record.started))
    times = terminal.duration(record.waited), terminal.duration(record.duration)
    if record.ended == "exited":
        ended = f"failed {record.status}" if record.status else "ok"
    else:
        ended = f"killed {record.status}" if record.ended == "killed" else short(record.ended)
    slots = short(record.slots) or "-"
    return started, _user_name(record.uid), record.pid, *times, slots, ended, brief(record.command, width)


def _table(records: list[Record], width: int | None) -> list[str]:
    if not records:
        return [_NOTHING]
    lines = [_line(record, width) for record in records]
    return columns([_TITLES, *lines], width, ("PID", "SLOTS", "WAITED", "USER", "RAN"))


def _timeline(records: list[Record], pool: Status, since: float | None, width: int) -> list[str]:
    now = time.time()
    held = [(record.started, record.started + record.duration, record.weight) for record in records]
    held += [(now - entry.age, now, entry.weight) for entry in pool.holders]
    waited = [(record.started - record.waited, record.started, 1) for record in records if record.waited >= 0.01]
    waited += [(now - entry.age, now, 1) for entry in pool.waiters]
    if not (held or waited):
        return [_NOTHING]
    begin = now - since if since else min(start for start, _, _ in held + waited)
    return timeline.draw(held, waited, pool.limit or 0, min(begin, now - 1), now, width, sys.stdout.encoding)


class LogCommand(Command):
    usage = "log NAME [--since SECS] [--json] [--timeline]"
    about = """
Show who has held a created pool: from when, how long they waited and ran, and how they ended.
Holds of under a second are left out unless they were killed, and the oldest go once there are about 8 MB.

examples:
  fifopool log gpus --since 12h
  fifopool log gpus --since 1d --timeline
"""
    counts = range(1, 2)

    since = optional("--since SECS", "only holds that ended this recently: 30m, 12h or 2d", seconds)
    json = flag("--json", "a JSON list")
    timeline = flag("--timeline", "draw the tokens in use and the queue over time")

    def main(self) -> int:
        if self.json and self.timeline:
            raise BadValue("bad options: give --json or --timeline, not both")
        connection = registry.join(self.words[0], Terms(), timeout=0)
        if not connection.state.created:
            raise PoolError(
                f"cannot show the log of {connection.folder.label}: only a pool from `fifopool create` has one"
            )
        connection.call("sync")
        earliest = 0 if self.since is None else time.time() - self.since
        with control.place_of(connection).open_saved(create=True) as saved:
            records = [record for record in history.read(saved) if record.started + record.duration >= earliest]
        records.sort(key=lambda record: record.started)
        width = terminal.size(1)[0] - 1
        if self.json:
            lines = [json.dumps([_as_json(record) for record in records])]
        elif self.timeline:
            lines = _timeline(records, status(connection), self.since, width)
        else:
            lines = _table(records, width if os.isatty(1) else None)
        terminal.say("\n".join(lines))
        return 0


COMMANDS = {"log": LogCommand}
