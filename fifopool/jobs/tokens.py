"""A runner's tokens."""

from __future__ import annotations

import threading
from collections import deque
from queue import SimpleQueue

from ..client.client import Client
from ..client.token import JobToken
from ..errors import Cancelled
from .reaper import Reaper, Run
from .supply import start_thread


class Tokens:
    """Gives a token if one can be had at once. If not, its thread stands in the pool's queue for the next."""

    def __init__(self, client: Client, weight: int, priority: int | None) -> None:
        self._client, self._weight, self._priority = client, weight, priority
        self._lender = client.lender()
        client.check_weight(weight, self._lender)
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._answers: deque[JobToken | Exception] = deque()
        self.asked = self._closed = False
        self._thread: threading.Thread | None = None

    def start(self, reaper: Reaper) -> None:
        self._wake = reaper.wake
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

    def give_back(self, run: Run) -> None:
        run.token.release()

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
