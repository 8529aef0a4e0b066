"""`fifopool status`."""

from __future__ import annotations

import json
import os
import re
import time
from dataclasses import asdict

from ..client.status import Status
from ..core import registry
from ..errors import NoSuchPool
from . import terminal
from .options import Command, flag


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


def _columns(rows: list[tuple[object, ...]], width: int | None, expendable: tuple[str, ...]) -> list[str]:
    """A table that fits `width` if leaving out the expendable columns, in their order, can make it."""
    columns = {str(column[0]): [terminal.printable(str(cell)) for cell in column] for column in zip(*rows, strict=True)}
    widths = {title: max(map(len, cells)) for title, cells in columns.items()}
    for title in expendable if width else ():
        if width and sum(min(widths[each], 24) + 2 for each in columns) - 2 > width:
            del columns[title]
    padded = [
        [(str.ljust if title in ("POOL", "STATE", "COMMAND") else str.rjust)(cell, widths[title]) for cell in cells]
        for title, cells in columns.items()
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return [terminal.clip(line, width) for line in lines] if width else lines


def _table(pools: list[Status], width: int | None) -> list[str]:
    if not pools:
        return ["no pools"]

    def brief(command: str) -> str:
        """Without the folders of the program, and of the script that it may be running."""
        return re.sub(r"^(?:\S*/)?(\S+ )(?:/\S*/)?", r"\1", command) if width else command

    summary: list[tuple[object, ...]] = [("POOL", "LIMIT", "FREE", "HELD", "WAITING", "UNACCOUNTED")]
    jobs: list[tuple[object, ...]] = [("POOL", "STATE", "PID", "AGE", "WEIGHT", "COMMAND")]
    notes = []
    for pool in pools:
        name, held = pool.name or "-", sum(entry.tokens for entry in pool.holders + pool.waiters)
        limit = "?" if pool.limit is None else pool.limit
        summary.append((name, limit, pool.free, held, len(pool.waiters), pool.unaccounted))
        for state, entries in (("holds", pool.holders), ("waits", pool.waiters)):
            jobs += [(name, state, e.pid, terminal.duration(e.age), e.weight, brief(e.command)) for e in entries]
        jobs += [(name, "classic", process.pid, "-", "-", brief(process.command)) for process in pool.classic]
        if pool.unaccounted:
            why = "with classic clients, or lost until they leave"
            notes.append(
                f"{name}: {pool.unaccounted} {why if pool.classic else 'with jobs of a removed pool, or lost'}"
            )
    lines = _columns(summary, width, ("UNACCOUNTED", "FREE"))
    if jobs[1:]:
        lines += ["", *_columns(jobs, width, ("WEIGHT", *(["POOL"] * (len(pools) == 1)), "PID"))]
    return lines + [terminal.clip(note, width) if width else note for note in notes]


class StatusCommand(Command):
    usage = "status [NAME] [--json] [--watch]"
    about = """
Show a pool, or all named pools, with the jobs that hold or wait for tokens.
UNACCOUNTED tokens are out with no record: classic scripts hold them, or they are lost and will be recounted.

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
            columns, rows = terminal.size(1)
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
                    lines = _table(pools, columns - 1 if on_screen else None)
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
