"""Drawing a pool's use and queue over time."""

from __future__ import annotations

import time

Span = tuple[float, float, int]  # a start, an end, and how many tokens or waiters

_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", " ...:::##"
_HEIGHTS = 6, 3


def averages(spans: list[Span], begin: float, end: float, count: int) -> list[float]:
    """The mean level in each of `count` equal parts of the time."""
    scale = count / (end - begin)
    partial, steps = [0.0] * (count + 1), [0.0] * (count + 2)
    for start, stop, size in spans:
        for moment, change in ((start, size), (stop, -size)):
            at = min(max((moment - begin) * scale, 0), count)
            partial[int(at)] += change * (int(at) + 1 - at)
            steps[int(at) + 1] += change
    levels, level = [], 0.0
    for index in range(count):
        level += steps[index]
        levels.append(max(0.0, round(level + partial[index], 6)))
    return levels


def _bars(levels: list[float], top: int, height: int, margin: int, blocks: str) -> list[str]:
    eighths = [max(round(level / top * height * 8), int(level > 0)) for level in levels]
    lines = []
    for row in reversed(range(height)):
        label = top if row == height - 1 else 0 if row == 0 else ""
        lines.append(f"{label:>{margin}} |" + "".join(blocks[min(max(each - row * 8, 0), 8)] for each in eighths))
    return [line.rstrip() for line in lines]


def _axis(begin: float, end: float, count: int) -> str:
    form = "%H:%M:%S" if end - begin < 1800 else "%H:%M" if end - begin < 86400 * 0.9 else "%m-%d %H:%M"
    size = len(time.strftime(form))
    gaps = max(1, (count - size) // (size + 8))
    line = ""
    for tick in range(gaps + 1):
        label = time.strftime(form, time.localtime(begin + (end - begin) * tick / gaps))
        line = line.ljust(max(round((count - size) * tick / gaps), len(line) + bool(line))) + label
    return line


def draw(
    held: list[Span], waited: list[Span], limit: int, begin: float, end: float, width: int, encoding: str
) -> list[str]:
    blocks = _BLOCKS if encoding.lower().startswith("utf") else _PLAIN_BLOCKS
    margin = len(str(max(limit, len(waited), 1)))
    count = max(8, width - margin - 2)
    use, queue = averages(held, begin, end, count), averages(waited, begin, end, count)
    lines = []
    for title, levels, least, height in (
        ("tokens in use", use, limit, _HEIGHTS[0]),
        ("waiting", queue, 1, _HEIGHTS[1]),
    ):
        top = max(least, 1, -int(-max(levels) // 1))
        lines += [f"{title}, {sum(levels) / count:.1f} on average", *_bars(levels, top, height, margin, blocks)]
    return [*lines, " " * margin + " +" + "-" * count, " " * (margin + 2) + _axis(begin, end, count)]
