"""Tables for a terminal of any width."""

from __future__ import annotations

import re

from . import terminal

Line = tuple[object, ...]

_LEFT = ("POOL", "STATE", "USER", "SLOTS", "COMMAND", "STARTED", "ENDED")
_ENOUGH_OF_A_COMMAND = 20
_GAP = "  "


def columns(rows: list[Line], width: int | None, expendable: tuple[str, ...]) -> list[str]:
    """A table whose first row has the titles. To fit `width` it leaves out expendable columns, then cuts its lines.

    Those that say the same in every row go first, and then the others in their order.
    """
    cells = {str(column[0]): [terminal.printable(str(cell)) for cell in column] for column in zip(*rows, strict=True)}
    widths = {title: max(map(len, column)) for title, column in cells.items()}
    if width:
        needs = {**widths, "COMMAND": min(widths.get("COMMAND", 0), max(_ENOUGH_OF_A_COMMAND, width // 3))}
        for title in sorted(expendable, key=lambda title: len(set(cells[title][1:])) > 1):
            if sum(needs[each] + len(_GAP) for each in cells) - len(_GAP) > width:
                del cells[title]
    padded = [
        [cell.ljust(widths[title]) if title in _LEFT else cell.rjust(widths[title]) for cell in column]
        for title, column in cells.items()
    ]
    lines = [_GAP.join(row).rstrip() for row in zip(*padded, strict=True)]
    return [terminal.clip(line, width) for line in lines] if width else lines


def brief(command: str, width: int | None) -> str:
    """On a screen, without the folders of the program and of its script, or an interpreter that a #! line added."""
    if not width:
        return command
    command = re.sub(r"^/\S*/(?:python[\d.]*|bash|sh) (?=\S*/)", "", command)
    return re.sub(r"^(?:/\S*/)?(\S+ ?)(?:/\S*/(?=\S+\.(?:py|sh)\b))?", r"\1", command)


def short(text: str, most: int = 16) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
