"""What a resume learns from the job log."""

from __future__ import annotations

from _struct import Struct
from collections import defaultdict
from collections.abc import Iterable

from .joblog import LogRow

_KEY, _ENTRY = Struct("<q"), Struct("<qi")
_BUCKETS = 1 << 13
_MOST_NUMBER = (1 << 30) - 1


class Stacks:
    """A stack of 32-bit numbers for each key. Only a key's hash is kept, so an entry takes 12 bytes."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def push(self, key: object, value: int) -> None:
        code = hash((key,))  # in a tuple, as a small number is its own hash
        self._buckets[code % _BUCKETS] += _ENTRY.pack(code, value)

    def pop(self, key: object) -> int | None:
        code = hash((key,))
        bucket = self._buckets.get(code % _BUCKETS)
        if not bucket or (at := bucket.rfind(_KEY.pack(code))) < 0:
            return None
        value: int = _ENTRY.unpack_from(bucket, at)[1]
        del bucket[at : at + _ENTRY.size]
        return value

    def get(self, key: object) -> int | None:
        if (value := self.pop(key)) is not None:
            self.push(key, value)
        return value


class History:
    """The jobs of earlier runs. Each row accounts for one job of the input, so duplicates count.

    A command's newest row is used first, so an old success cannot hide a newer failure. A failure stands until a
    later row has the same command and number. So whoever tries it again must log it under the number that it had.
    With `by_number`, a row accounts only for a job that has its number.
    """

    def __init__(self, rows: Iterable[LogRow], by_number: bool = False) -> None:
        self.empty = True
        self._by_number = by_number
        self._rows = Stacks()  # by command: twice the number, plus one for a failure
        self._failures = Stacks()  # by command and number: the return code, while the failure stands
        self._any_failed = False
        for number, _, returncode, command in rows:
            self.empty = False
            number &= _MOST_NUMBER
            if self._any_failed:
                self._failures.pop((command, number))
            if returncode:
                self._any_failed = True
                self._failures.push((command, number), max(-255, min(returncode, 255)))
            self._rows.push((command, number) if by_number else command, 2 * number + bool(returncode))

    def take(self, command: bytes, number: int = 0) -> tuple[int, int] | None:
        """Use up the row that accounts for this job, if there is one, and return its number and return code."""
        if self._any_failed and (returncode := self._failures.pop((command, number))):
            return number, returncode
        while (entry := self._rows.pop((command, number) if self._by_number else command)) is not None:
            logged_as, failed = divmod(entry, 2)
            if not failed:
                return logged_as, 0
            if returncode := self._failures.pop((command, logged_as)):
                return logged_as, returncode
        return None
