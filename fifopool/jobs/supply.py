"""The two things that a runner may have to wait for, input and tokens, each fetched by a thread of its own."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from ..client.client import Client
from ..client.search import Cancelled
from ..client.token import JobToken
from ..errors import PoolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_AHEAD = 64
_BRISK_SECONDS = 0.02


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"fifopool-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise PoolError(f"cannot run commands: {error}; see `ulimit -u`") from error
    return thread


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


class Tokens:
    """Gives a token if one can be had at once. If not, its thread stands in the pool's queue for the next."""

    def __init__(self, client: Client, weight: int, wake: Callable[[], None]) -> None:
        self._client, self._weight, self._wake = client, weight, wake
        self._lender = client.lender()
        client.check_weight(weight, self._lender)
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._answers: deque[JobToken | Exception] = deque()
        self.asked = self._closed = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = start_thread("acquire", self._wait)

    def take(self) -> JobToken | None:
        if self._answers:
            self.asked = False
            if isinstance(answer := self._answers.pop(), Exception):
                raise answer
            return answer
        if not self.asked:
            try:
                return self._client.acquire_for_job(self._weight, self._lender, 0)
            except TimeoutError:
                self.asked = True
                self._requests.put(True)
        return None

    def close(self) -> None:
        if self._thread and not self._closed:
            self._closed = True
            self._requests.put(False)
            self._client.wake()
            self._thread.join()
            if self._answers and isinstance(token := self._answers.pop(), JobToken):
                token.release()

    def _wait(self) -> None:
        while self._requests.get():
            try:
                self._answers.append(
                    self._client.acquire_for_job(self._weight, self._lender, None, lambda: self._closed)
                )
            except Cancelled:
                return
            except Exception as error:
                self._answers.append(error)
            self._wake()
