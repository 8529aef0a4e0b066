"""Drawing a pool's use and queue over time."""

from __future__ import annotations

import math
import time

Span = tuple[float, float, int]  # a start, an end, and how many tokens or waiters

_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", " ...:::##"
_USE_ROWS, _QUEUE_ROWS = 6, 3
_FEWEST_COLUMNS = 8


def averages(spans: list[Span], begin: float, end: float, count: int) -> list[float]:
    """The mean level in each of `count` equal parts of the time.

    A change of level counts for the rest of the part in which it falls, and in full for all later parts.
    """
    scale = count / (end - begin)
    within, after = [0.0] * (count + 1), [0] * (count + 1)
    for start, stop, size in spans:
        for moment, change in ((start, size), (stop, -size)):
            at = min(max((moment - begin) * scale, 0), count)
            within[int(at)] += change * (int(at) + 1 - at)
            after[int(at)] += change
    levels, level = [], 0
    for index in range(count):
        levels.append(max(0.0, round(level + within[index], 6)))
        level += after[index]
    return levels


def _top(levels: list[float], least: int) -> int:
    """A hold's times are rounded, so one that follows another may overlap it by a hair."""
    return max(1, least, math.ceil(max(levels) - 0.1))


def _chart(title: str, levels: list[float], top: int, height: int, margin: int, blocks: str) -> list[str]:
    eighths = [max(1, round(level / top * height * 8)) if level else 0 for level in levels]
    labels = {0: 0, height - 1: top}
    lines = [f"{title}, {sum(levels) / len(levels):.1f} on average"]
    for row in reversed(range(height)):
        bars = "".join(blocks[min(max(each - row * 8, 0), 8)] for each in eighths)
        lines.append(f"{labels.get(row, ''):>{margin}} |{bars}".rstrip())
    return lines


def _axis(begin: float, end: float, count: int) -> str:
    """Times, evenly spaced from the first column to the last."""
    if end - begin < 1800:
        form = "%H:%M:%S"
    elif end - begin < 20 * 3600:
        form = "%H:%M"
    else:
        form = "%m-%d %H:%M"
    size = len(time.strftime(form))
    if count <= 2 * size:
        return time.strftime(form, time.localtime(begin))
    gaps = max(1, (count - size) // (size + 8))
    line = ""
    for tick in range(gaps + 1):
        label = time.strftime(form, time.localtime(begin + (end - begin) * tick / gaps))
        line = line.ljust(round((count - size) * tick / gaps)) + label
    return line


def draw(
    held: list[Span], waited: list[Span], limit: int, begin: float, end: float, width: int, encoding: str
) -> list[str]:
    blocks = _BLOCKS if encoding.lower().startswith("utf") else _PLAIN_BLOCKS
    margin = 0
    while True:  # the scales' labels take room from the columns, whose levels in turn give the scales
        count = max(_FEWEST_COLUMNS, width - margin - 2)
        use, queue = averages(held, begin, end, count), averages(waited, begin, end, count)
        tops = _top(use, limit), _top(queue, 1)
        if len(str(max(tops))) <= margin:
            break
        margin = len(str(max(tops)))
    return [
        *_chart("tokens in use", use, tops[0], _USE_ROWS, margin, blocks),
        *_chart("waiting", queue, tops[1], _QUEUE_ROWS, margin, blocks),
        " " * margin + " +" + "-" * count,
        " " * (margin + 2) + _axis(begin, end, count),
    ]
