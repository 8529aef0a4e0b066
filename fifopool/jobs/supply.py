"""A runner's input, which a thread of its own reads, as that may block."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from ..errors import PoolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_AHEAD = 64
_BRISK_SECONDS = 0.02


def start_thread(name: str, work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work, name=f"fifopool-{name}", daemon=True).start()
    except RuntimeError as error:
        raise PoolError(f"cannot run commands: {error}; see `ulimit -u`") from error


def is_this_thread(thread: threading.Thread) -> bool:
    """A `__del__` may run in a thread that is starting or ending, which `threading` takes for a foreign one."""
    this = threading.current_thread()
    return this is thread or (isinstance(this, threading._DummyThread) and this.ident == thread.ident)


class Input:
    """Reads one item ahead, and more only while jobs start faster than threads can hand items over."""

    def __init__(self, items: Iterable[Any], wake: Callable[[], None]) -> None:
        self.ready: deque[Any] = deque()
        self.exhausted = False
        self.error: BaseException | None = None
        self._items, self._wake = items, wake
        self._ahead = 1
        self._wanted: SimpleQueue[bool] = SimpleQueue()
        self._resting = self._closed = False
        start_thread("input", self._read)

    def take(self) -> Any:
        item = self.ready.popleft()
        if self._resting and len(self.ready) <= self._ahead // 4:
            self._resting = False
            self._wanted.put(True)
        return item

    def close(self) -> None:
        self._closed = True
        self._wanted.put(False)

    def _read(self) -> None:
        try:
            for item in self._items:
                self.ready.append(item)
                if len(self.ready) == 1:
                    self._wake()
                if len(self.ready) >= self._ahead:
                    self._resting, began = True, time.monotonic()
                    if len(self.ready) > self._ahead // 4:
                        self._wanted.get()
                    brisk = time.monotonic() - began < _BRISK_SECONDS
                    self._ahead = min(2 * self._ahead, _MOST_AHEAD) if brisk else max(1, self._ahead // 2)
                if self._closed:
                    return
        except BaseException as error:
            self.error = error
        self.exhausted = True
        self._wake()
