"""One source of input: stdin, a file, or the values after `:::`."""

from __future__ import annotations

from collections.abc import Iterator

from .lines import Lines
from .rows import Row


class Source:
    """A source of one column. Its blank lines are skipped, unless it is `exact`."""

    def __init__(self, name: str, lines: Lines | list[bytes], exact: bool, header: bool) -> None:
        self.name = name
        self.width = 1  # its number of columns
        self.ragged = False  # whether its rows may have other widths
        self.names: list[bytes] = []  # from the header
        self._lines, self._exact, self._header = lines, exact, header
        self._unread = iter(lines)
        if header:
            self._read_header()

    def _read_header(self) -> None:
        self.names = [name] if (name := next(self._unread, None)) is not None else []

    @property
    def total(self) -> int | None:
        """About how many rows it has, once that is known."""
        lines = len(self._lines) if isinstance(self._lines, list) else self._lines.total
        return None if lines is None else max(0, lines - self._header)

    def rows(self, needed: int) -> Iterator[Row]:
        """Its rows, of which the command uses the first `needed` columns."""
        return zip(self._unread if self._exact else filter(bytes.strip, self._unread))
