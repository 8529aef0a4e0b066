"""Holding jobs' output until it can be shown, in memory while it is small and on disk after that."""

from __future__ import annotations

import os
import threading
from _struct import Struct
from collections.abc import Iterable, Iterator

from ...errors import PoolError
from ...store.linux import write_all

_BLOCK = 1 << 17
_PER_STREAM = 1 << 18
_IN_MEMORY = 4 << 20
_SEGMENT = 64 << 20


class TempFile:
    """An unnamed file that is only appended to. Its space is freed with the last reference to it."""

    fd = -1

    def __init__(self) -> None:
        self.size = 0
        self._folder = os.environ.get("TMPDIR") or "/tmp"
        path = f"{self._folder}/fifopool-output-{os.urandom(8).hex()}"
        try:
            self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(path)
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> PoolError:
        return PoolError(f"cannot keep output in {self._folder}: {error.strerror}; set TMPDIR, or use -u")

    def append(self, data: bytes) -> None:
        try:
            write_all(self.fd, data)
        except OSError as error:
            raise self._failure(error) from error
        self.size += len(data)

    def read(self, start: int, end: int) -> Iterator[bytes]:
        for at in range(start, end, _BLOCK):
            yield os.pread(self.fd, min(_BLOCK, end - at), at)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)


Piece = bytes | tuple[TempFile, int, int]


class Spool:
    """What all streams share: a memory budget, and one file, so that no job needs a descriptor more."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.in_memory = 0
        self._file: TempFile | None = None
        self._segments = 0

    def store(self, data: bytes) -> tuple[TempFile, int, int]:
        if self._file is None or self._file.size > _SEGMENT * (1 + self._segments // 8):
            self._file = TempFile()
            self._segments += 1
        self._file.append(data)
        return self._file, self._file.size - len(data), self._file.size


class Stream:
    """One job's stdout or stderr. The reaper appends, and the printing thread takes."""

    size = _in_memory = 0
    _whole = 0  # how many pieces end in a whole line

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._pieces: list[Piece] = []

    def append(self, data: bytes, by_line: bool = False) -> None:
        with self._spool.mutex:
            if by_line and (end := data.rfind(b"\n") + 1):
                self.append(data[:end])
                self._whole = len(self._pieces)
                data = data[end:]
            if not data:
                return
            self.size += len(data)
            cost = len(data) + 48
            if self._in_memory + cost <= _PER_STREAM and self._spool.in_memory + cost <= _IN_MEMORY:
                self._in_memory += cost
                self._spool.in_memory += cost
                self._pieces.append(data)
                return
            file, start, end = self._spool.store(data)
            last = self._pieces[-1] if len(self._pieces) > self._whole else b""
            if isinstance(last, tuple) and last[0] is file and last[2] == start:
                start = last[1]
                self._pieces.pop()
            self._pieces.append((file, start, end))

    def take(self, whole_lines: bool = False) -> Iterator[bytes]:
        with self._spool.mutex:
            count = self._whole if whole_lines else len(self._pieces)
            pieces, self._whole = self._pieces[:count], 0
            del self._pieces[:count]
            freed = sum(len(piece) + 48 for piece in pieces if isinstance(piece, bytes))
            self._in_memory -= freed
            self._spool.in_memory -= freed
        for piece in pieces:
            if isinstance(piece, bytes):
                yield piece
            else:
                yield from piece[0].read(piece[1], piece[2])

    def __del__(self) -> None:  # of a try that was repeated
        if self._in_memory:
            with self._spool.mutex:
                self._spool.in_memory -= self._in_memory


class Shelf:
    """Under -k, the output and log rows of jobs that ended before their turn. Even its index is on disk."""

    _PLACE = Struct("qqqq")  # 1 + where stdout starts; then where stdout, stderr and the rows end

    def __init__(self, first_turn: int) -> None:
        self.count = 0
        self._first_turn = first_turn
        self._data, self._index = TempFile(), TempFile()

    def put(self, turn: int, stdout: Iterable[bytes], stderr: Iterable[bytes], rows: bytes) -> None:
        places = [self._data.size + 1]
        for blocks in (stdout, stderr, [rows]):
            for block in blocks:
                self._data.append(block)
            places.append(self._data.size)
        os.pwrite(self._index.fd, self._PLACE.pack(*places), (turn - self._first_turn) * self._PLACE.size)
        self.count += 1

    def take(self, turn: int) -> tuple[Iterable[bytes], Iterable[bytes], bytes] | None:
        place = os.pread(self._index.fd, self._PLACE.size, (turn - self._first_turn) * self._PLACE.size)
        start, out, err, end = self._PLACE.unpack(place.ljust(self._PLACE.size, b"\0"))
        if not start:
            return None
        self.count -= 1
        return self._data.read(start - 1, out), self._data.read(out, err), b"".join(self._data.read(err, end))
