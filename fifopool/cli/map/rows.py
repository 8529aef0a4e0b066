"""A row is the values for one job: a line alone, a sheet's columns, or one value from each source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .spool import TempFile

Row = tuple[bytes, ...]
_IN_MEMORY = 1 << 20


class BadRow(tuple[bytes, ...]):
    """A row whose job fails without running."""

    problem: str


def bad_row(values: Iterable[bytes], problem: str) -> BadRow:
    row = BadRow(values)
    row.problem = problem
    return row


def joined(left: Row, right: Row) -> Row:
    for row in (left, right):
        if isinstance(row, BadRow):
            return bad_row(left + right, row.problem)
    return left + right


def footprint(row: Row) -> int:
    """Roughly the bytes of memory that a row takes."""
    return sum(map(len, row)) + 50 * (len(row) + 1)


class Replay:
    """Rows that can be gone through again, one pass at a time. They are read only once, and most wait on disk."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._unread = iter(rows)
        self._stored: list[tuple[TempFile, int, int]] = []
        self._recent: list[Row] = []
        self._size = 0

    def __iter__(self) -> Iterator[Row]:
        for file, start, end in self._stored:
            import pickle

            yield from pickle.loads(b"".join(file.read(start, end)))
        yield from self._recent
        for row in self._unread:
            self._recent.append(row)
            self._size += footprint(row)
            if self._size > _IN_MEMORY:
                self._store()
            yield row

    def _store(self) -> None:
        import pickle

        file = self._stored[0][0] if self._stored else TempFile()
        start = file.size
        file.append(pickle.dumps(self._recent))
        self._stored.append((file, start, file.size))
        self._recent, self._size = [], 0
