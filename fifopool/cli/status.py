"""`fifopool status`."""

from __future__ import annotations

import json
import os
import time
from dataclasses import asdict
from typing import Any

from ..client.status import Status
from ..core import registry
from ..errors import NoSuchPool
from . import terminal
from .options import Command, Option


def _look(name: str) -> Status:
    life = registry.join(name, None)  # anew each time, or watching would keep the pool in being
    try:
        return Status.of(life)
    except FileNotFoundError:
        raise life.gone() from None
    finally:
        life.close()


def _look_at_all() -> list[Status]:
    found = []
    for name in registry.names():
        try:
            found.append(_look(name))
        except NoSuchPool:
            pass
    return found


def _columns(rows: list[tuple[object, ...]], left: tuple[int, ...]) -> list[str]:
    cells = [[terminal.printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join((str.ljust if n in left else str.rjust)(cell, widths[n]) for n, cell in enumerate(row)).rstrip()
        for row in cells
    ]


def _table(pools: list[Status]) -> list[str]:
    if not pools:
        return ["no pools"]
    summary: list[tuple[object, ...]] = [("POOL", "LIMIT", "FREE", "HELD", "WAITING", "UNACCOUNTED")]
    jobs: list[tuple[object, ...]] = [("POOL", "STATE", "PID", "AGE", "WEIGHT", "COMMAND")]
    notes = []
    for pool in pools:
        name, held = pool.name or "-", sum(holder.weight for holder in pool.holders)
        limit = "?" if pool.limit is None else pool.limit
        summary.append((name, limit, pool.free, held, len(pool.waiters), pool.unaccounted))
        for state, entries in (("holds", pool.holders), ("waits", pool.waiters)):
            jobs += [(name, state, e.pid, terminal.duration(e.age), e.weight, e.command) for e in entries]
        jobs += [(name, "classic", process.pid, "-", "-", process.command) for process in pool.classic]
        if pool.classic:
            notes.append(f"{name}: classic clients hold or have lost {pool.unaccounted}; recounted when they leave")
    return _columns(summary, (0,)) + (["", *_columns(jobs, (0, 1, 5))] if jobs[1:] else []) + notes


def _status(options: dict[str, Any], words: list[str]) -> int:
    redraw = options["watch"] and not options["json"] and os.isatty(1)
    while True:
        pools = [_look(words[0])] if words else _look_at_all()
        if options["json"]:
            lines = [json.dumps(asdict(pools[0]) if words else [asdict(pool) for pool in pools])]
        else:
            lines = _table(pools)
            if os.isatty(1):
                columns, rows = terminal.size(1)
                if redraw and len(lines) >= rows:
                    lines[rows - 2 :] = [f"... and {len(lines) - rows + 2} more"]
                lines = [terminal.clip(line, columns - 1) for line in lines]
        if redraw:
            terminal.say("\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J")
        else:
            terminal.say("\n".join(lines) + "\n" * bool(options["watch"] and not options["json"]))
        if not options["watch"]:
            return 0
        time.sleep(1)


COMMANDS = {
    "status": Command(
        "status [NAME] [--json] [--watch]",
        """
Show a pool, or all named pools, with the jobs that hold or wait for tokens.
UNACCOUNTED tokens are out with no record: classic scripts hold them, or they are lost and will be recounted.

examples:
  fifopool status
  fifopool status db --json | jq .free
""",
        [Option("--json", "one line of JSON"), Option("-w, --watch", "show it again every second")],
        range(2),
        _status,
    )
}
