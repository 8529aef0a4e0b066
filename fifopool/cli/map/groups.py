"""Several lines a job: `-n`, `-N`, `-m` and `-X`."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from .rows import BadRow, Row, bad_row, footprint
from .template import Template

_COMMAND_BYTES = 128 << 10  # as for xargs: a job can still pass its arguments on
_SPARE_BYTES = 4096  # for the variables that a job is given, and a wrapper
_MOST_WAITING = 6 << 20  # bytes of memory for rows that are read ahead to be spread


def _size(words: Iterable[bytes]) -> int:
    """What the kernel counts: each word, its NUL and a pointer."""
    return sum([len(word) + 9 for word in words])


def folded(rows: Iterable[Row], count: int, needed: int) -> Iterator[Row]:
    """For `-n 2 cp {1} {2}`: each `count` lines are the columns of one row."""
    rows = iter(rows)
    while values := [row[0] for row in islice(rows, count)]:
        enough = len(values) >= needed
        yield tuple(values) if enough else bad_row(values, f"the input ends without a line for {{{needed}}}")


class Grouping:
    """Up to `most` rows a job, or as many as fit. The last rows are spread over `spread` jobs."""

    def __init__(self, template: Template, most: int | None, spread: int) -> None:
        self.most, self.spread, self._template = most, spread, template
        environment = _size(name + b"=" + value for name, value in os.environb.items())
        self._shared = _size(template.fixed_words)
        self._room = min(_COMMAND_BYTES, os.sysconf("SC_ARG_MAX") - environment - _SPARE_BYTES) - self._shared

    def groups(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        """In the order of the rows. A bad row is a job of its own, so that it fails alone."""
        waiting: deque[Row] = deque()
        sizes: deque[int] = deque()
        size = memory = 0
        enough = self.most * self.spread if self.most else float("inf")
        for row in rows:
            if isinstance(row, BadRow):
                yield from self._drain(waiting, sizes)
                yield [row]
                size = memory = 0
                continue
            waiting.append(row)
            sizes.append(_size(self._template.argv((row,))) - self._shared)
            size, memory = size + sizes[-1], memory + footprint(row)
            while waiting and (len(waiting) >= enough or size > self._room * self.spread or memory > _MOST_WAITING):
                group, taken = self._take(waiting, sizes, self._share(waiting))
                size, memory = size - taken, memory - sum(map(footprint, group))
                yield group
        yield from self._drain(waiting, sizes)

    def _share(self, waiting: deque[Row]) -> int:
        return min(-(-len(waiting) // self.spread), self.most or len(waiting))

    def _drain(self, waiting: deque[Row], sizes: deque[int]) -> Iterator[list[Row]]:
        share = self._share(waiting)
        while waiting:
            yield self._take(waiting, sizes, share)[0]

    def _take(self, waiting: deque[Row], sizes: deque[int], count: int) -> tuple[list[Row], int]:
        group, size = [waiting.popleft()], sizes.popleft()
        while waiting and len(group) < count and size + sizes[0] <= self._room:
            group.append(waiting.popleft())
            size += sizes.popleft()
        return group, size
