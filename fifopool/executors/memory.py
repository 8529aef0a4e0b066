"""The memory that the program shares with one worker, which carries every call and result.

It is a file with no name, so the kernel frees it when both processes are gone, however they ended.
A pickle is written straight into it and loaded straight out of it: a large value is copied once at each end.

A huge array lies behind its pickle, and not in it, so that the reader can copy it into huge pages, which is five
times as quick. Such a pickle is followed by its arrays, their sizes, and their number.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from pickle import STOP, PickleBuffer, Pickler, loads
from struct import Struct
from typing import Any

PROTOCOL = 5  # the first in which an array is pickled without a copy
SPAN = Struct("qqd")  # what the pipes carry: where a pickle starts and ends, and how long the worker has been busy
_SIZE = Struct("<q")
_HUGE = 4 << 20
_KEPT = 1 << 16  # bytes that are never given back

NewPickler = Callable[[Any, Callable[[PickleBuffer], bool] | None], Pickler]


def standard_pickler(file: Any, buffer_callback: Callable[[PickleBuffer], bool] | None) -> Pickler:
    """That of the standard executor, which can also pass sockets and connections."""
    return ForkingPickler(file, PROTOCOL, True, buffer_callback)


class Memory:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.end = 0  # where the next write goes
        self._view = memoryview(b"")
        self._arrays: list[memoryview] = []

    def _map(self) -> mmap.mmap:
        self._view = memoryview(b"")  # first, since each mapping keeps a descriptor
        mapping = mmap.mmap(self.fd, 0)
        self._view = memoryview(mapping)
        return mapping

    def write(self, data: Any) -> None:
        if type(data) is not bytes:
            data = PickleBuffer(data).raw()
        start, end = self.end, self.end + len(data)
        if end <= len(self._view):
            self._view[start:end] = data
        else:  # this grows the file without a fault for each page, and raises if memory is short
            while start < end:
                start += os.pwrite(self.fd, memoryview(data)[start - self.end :], start)
        self.end = end

    def pickler(self, new_pickler: NewPickler) -> Pickler:
        """One for `dump`."""
        return new_pickler(self, self._stays_inside)

    def _stays_inside(self, buffer: PickleBuffer) -> bool:
        if len(array := buffer.raw()) >= _HUGE:
            self._arrays.append(array)
        return len(array) < _HUGE

    def dump(self, pickler: Pickler, value: object) -> int:
        """Append a pickle that stands alone, and return where it ends."""
        start, arrays = self.end, self._arrays
        try:
            pickler.dump(value)
            if arrays:
                for data in (*arrays, *map(_SIZE.pack, [*map(len, arrays), len(arrays)])):
                    self.write(data)
        except BaseException:
            self.end = start
            raise
        finally:
            pickler.clear_memo()
            arrays.clear()
        return self.end

    def read(self, start: int, end: int) -> memoryview:
        if end > len(self._view):
            try:
                self._map()
            except OSError:  # short of descriptors or addresses
                return memoryview(os.pread(self.fd, end - start, start))
        return self._view[start:end]

    def shrink(self) -> None:
        """Free what large values have used. The size stays, since the other side may have it mapped."""
        status = os.fstat(self.fd)
        if min(status.st_blocks * 512, status.st_size) > _KEPT:
            self._map().madvise(mmap.MADV_REMOVE, _KEPT)

    def close(self) -> None:
        """Called once the worker has ended. Forks of the program have the file open too, so empty it."""
        self._view = memoryview(b"")
        os.ftruncate(self.fd, 0)
        os.close(self.fd)


def load(data: Any) -> Any:
    """The value that `Memory.dump` wrote. It shares no memory with `data`."""
    if data[-1] == STOP[0]:
        return loads(data)
    end = len(data) - _SIZE.size * (_SIZE.unpack(data[-_SIZE.size :])[0] + 1)
    arrays = []
    for (size,) in reversed([*_SIZE.iter_unpack(data[end : -_SIZE.size])]):
        array = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # this Python or this kernel has no huge pages
            array.madvise(mmap.MADV_HUGEPAGE)
        array[:] = data[end - size : end]
        arrays.append(memoryview(array))
        end -= size
    return loads(data, buffers=reversed(arrays))
