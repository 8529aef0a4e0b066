"""Tables for a terminal of any width."""

from __future__ import annotations

import re

from . import terminal

_LEFT = ("POOL", "STATE", "USER", "SLOTS", "COMMAND", "STARTED", "ENDED", "NOTE")


def columns(rows: list[tuple[object, ...]], width: int | None, expendable: tuple[str, ...]) -> list[str]:
    """A table that fits `width` if leaving out the expendable columns, in their order, can make it."""
    found = {str(column[0]): [terminal.printable(str(cell)) for cell in column] for column in zip(*rows, strict=True)}
    widths = {title: max(map(len, cells)) for title, cells in found.items()}
    for title in expendable if width else ():
        if width and sum(min(widths[each], 20) + 2 for each in found) - 2 > width:
            del found[title]
    padded = [
        [(str.ljust if title in _LEFT else str.rjust)(cell, widths[title]) for cell in cells]
        for title, cells in found.items()
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return [terminal.clip(line, width) for line in lines] if width else lines


def brief(command: str, width: int | None) -> str:
    """On a screen, without the folders of the program, and of the script that it may be running."""
    return re.sub(r"^(?:\S*/)?(\S+ )(?:/\S*/)?", r"\1", command) if width else command


def short(text: str, most: int = 16) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
