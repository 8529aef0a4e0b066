"""Reading the input, as it arrives and in bounded memory."""

from __future__ import annotations

import os
import select
import stat
from collections import deque
from collections.abc import Iterator

from ...errors import BadValue

LONGEST = 256 << 10  # twice what the kernel allows one argument; of a longer line only the start is kept
_ENDLESS = 64 << 20
_CHUNK = 1 << 16
_AHEAD_CHUNKS, _AHEAD_ITEMS = 64, 50_000
_BOM = b"\xef\xbb\xbf"


class Lines:
    """Yields blank lines too, so that lines can be numbered.

    With `counted`, `total` becomes the number of items that are not blank, as soon as that can be known cheaply.
    """

    def __init__(self, fd: int, name: str, null: bool, counted: bool) -> None:
        self.total: int | None = None
        self._fd, self._name, self._null, self._counted = fd, name, null, counted
        self.is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        self._ready = select.poll()
        self._ready.register(fd, select.POLLIN)

    def __iter__(self) -> Iterator[bytes]:
        if self._counted and self.is_file:
            start = os.lseek(self._fd, 0, os.SEEK_CUR)
            self.total = sum(map(self._count, self._chunks()))
            os.lseek(self._fd, start, os.SEEK_SET)
        chunks = self._chunks()
        ahead: deque[list[bytes]] = deque()
        count = 0
        while True:
            while not ahead or self._may_look_ahead(ahead):
                items = next(chunks, None)
                if items is None:
                    self.total = count
                    break
                count += self._count(items)
                ahead.append(items)
            if not ahead:
                return
            yield from ahead.popleft()

    def _count(self, items: list[bytes]) -> int:
        return len(items) if self._null else sum(map(bool, map(bytes.strip, items)))

    def _may_look_ahead(self, ahead: deque[list[bytes]]) -> bool:
        """A list that was piped in has usually arrived whole, so a little reading finds its end."""
        if not self._counted or self.total is not None:
            return False
        return len(ahead) < _AHEAD_CHUNKS and sum(map(len, ahead)) < _AHEAD_ITEMS and bool(self._ready.poll(20))

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._fd, _CHUNK)
            except BlockingIOError:  # whoever shares the descriptor made it so
                self._ready.poll()
            except OSError as error:
                raise BadValue(f"cannot read {self._name}: {error.strerror}") from None

    def _chunks(self) -> Iterator[list[bytes]]:
        end = b"\0" if self._null else b"\n"
        rest, length, first = b"", 0, not self._null
        while data := self._read():
            *items, tail = data.split(end)
            if first:
                self._check_encoding(rest + (items[0] if items else tail))
            if items:
                items[0] = rest + items[0]
                rest, length, first = b"", 0, False
            rest, length = (rest + tail)[: LONGEST + 8], length + len(tail)
            if length > _ENDLESS:
                fix = "is it a list?" if self._null else "for items that end in NUL, use -0"
                raise BadValue(f"cannot read {self._name}: it has no line end in {_ENDLESS >> 20} MiB; {fix}")
            yield self._clean(items)
        if rest:  # a list with no LF at all may have CR for its line end
            yield self._clean(rest.split(b"\r") if first and length <= LONGEST else [rest])

    def _clean(self, items: list[bytes]) -> list[bytes]:
        if self._null:
            return items
        # A byte-order mark can start any line of `cat a b`.
        return [item.removeprefix(_BOM).rstrip(b"\r") for item in items]

    def _check_encoding(self, line: bytes) -> None:
        if line.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise BadValue(f"cannot read {self._name}: it is UTF-16; save it as UTF-8, or use `iconv -f UTF-16`")
        if 0 < line.count(0) < len(line):
            raise BadValue(
                f"cannot read {self._name}: its first line has a NUL byte; "
                "for items that end in NUL use -0, and save UTF-16 as UTF-8"
            )
