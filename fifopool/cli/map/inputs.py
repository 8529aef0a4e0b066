"""Combining the sources into one stream of rows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from ...errors import BadValue
from .lines import Lines
from .options import MapOptions
from .rows import Replay, Row, joined
from .source import Source

_MARKS = (":::", ":::+", "::::", "::::+")


def _crossed(slow: Iterable[Row], fast: Replay) -> Iterator[Row]:
    for left in slow:
        for right in fast:
            yield joined(left, right)


def _paired(lefts: Iterable[Row], rights: Iterable[Row], name: str) -> Iterator[Row]:
    for left, right in zip_longest(lefts, rights):
        if left is None or right is None:
            how = "more" if left is None else "fewer"
            raise BadValue(f"cannot pair the sources: {name} has {how} values than the one before it")
        yield joined(left, right)


class Inputs:
    """Splits the words into the command and its sources. Their columns stand side by side, in that order."""

    def __init__(self, options: MapOptions) -> None:
        self._options = options
        self.command: list[bytes] = []
        # Each source is a path or a list of values, and may be paired with the one before it.
        self._given: list[tuple[str | list[bytes], bool]] = []
        if options.arg_file is not None:
            self._given.append((options.arg_file, False))
        values, mark = self.command, ""
        for word, following in zip_longest(options.words, options.words[1:], fillvalue=":::"):
            if word in _MARKS:
                mark, values = word, []
                if not mark.startswith("::::"):
                    self._given.append((values, mark.endswith("+")))
                elif following in _MARKS:
                    raise BadValue(f"cannot use {mark}: name a file after it, or - for stdin")
            elif mark.startswith("::::"):
                self._given.append((word, mark.endswith("+")))
            else:
                values.append(os.fsencode(word))
        self._given = self._given or [("-", False)]
        from_stdin = sum(given == "-" for given, _ in self._given)
        if from_stdin > 1:
            raise BadValue("cannot read stdin twice: put one of the lists in a file")
        self.typed = bool(from_stdin) and os.isatty(0)
        self._sources: list[Source] = []

    def open(self, counted: bool) -> None:
        """Open the sources, and read their headers. With `counted`, `total` is worth some reading ahead."""
        self._sources = sources = [self._open(n, given, counted) for n, (given, _) in enumerate(self._given, 1)]
        self.names = [name for source in sources for name in source.names]
        self.width, self.ragged = sum(source.width for source in sources), sources[-1].ragged
        self.empty = any(not (source.names if self._options.header else source.width) for source in sources)

    def _open(self, position: int, given: str | list[bytes], counted: bool) -> Source:
        options = self._options
        lines: Lines | list[bytes]
        if isinstance(given, list):
            name, lines = f"source {position}", given
        else:
            name, fd = ("the input", 0) if given == "-" else (given, os.open(given, os.O_RDONLY))
            lines = Lines(fd, name, options.null, counted)
        if options.csv or options.colsep is not None or (options.header and isinstance(lines, Lines)):
            from .sheet import Sheet

            return Sheet(name, lines, options, last=position == len(self._given))
        return Source(name, lines, options.null or isinstance(lines, list), options.header)

    @property
    def total(self) -> int | None:
        """About how many rows there are, once that is known."""
        total = 1
        for position, (source, (_, paired)) in enumerate(zip(self._sources, self._given, strict=True)):
            if not (paired and position):
                if (count := source.total) is None:
                    return None
                total *= count
        return total

    def rows(self, used: set[int]) -> Iterable[Row]:
        """Every combination, the last source fastest. `used` has the columns that the command needs, from 1."""
        streams: list[Iterable[Row]] = []
        before = 0
        for source, (_, paired) in zip(self._sources, self._given, strict=True):
            own = [column - before for column in used if source.ragged or column - before <= source.width]
            rows = source.rows(max(own, default=0))
            streams.append(_paired(streams.pop(), rows, source.name) if paired and streams else rows)
            before += source.width
        combined = streams[0]
        for stream in streams[1:]:
            combined = _crossed(combined, Replay(stream))
        return combined
