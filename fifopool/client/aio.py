"""Acquiring from asyncio. Coroutines queue on a lock, and one thread waits for the first of them."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from ..errors import Cancelled
from .token import Token

if TYPE_CHECKING:
    from .client import Client

# One queue for each weight, so that a request that must wait for a resize holds up no other.
_queues: weakref.WeakValueDictionary[tuple[object, ...], asyncio.Lock] = weakref.WeakValueDictionary()


class Acquisition:
    """What `acquire_async` returns: `await` it for a Token, or use it in `async with`."""

    def __init__(self, client: Client, weight: int, timeout: float | None) -> None:
        self._client, self._weight, self._timeout = client, weight, timeout
        self._lender = client.lender()
        self._coroutine: Any = None
        self._tokens: dict[object, list[Token]] = {}  # several tasks may be inside one `async with`

    # With these three it is a coroutine, which `asyncio.create_task` requires.
    def send(self, value: None) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        return self._started().throw(*error)

    def close(self) -> None:
        self._started().close()

    def __await__(self) -> Generator[Any, None, Token]:
        return self._acquire().__await__()

    def _started(self) -> Any:
        self._coroutine = self._coroutine or self._acquire()
        return self._coroutine

    async def __aenter__(self) -> Token:
        token = await self._acquire()
        self._tokens.setdefault(asyncio.current_task(), []).append(token)
        return token

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        task: object = asyncio.current_task()
        task = task if task in self._tokens else next(iter(self._tokens))  # a generator may end in another
        self._tokens[task].pop().__exit__(kind, error, traceback)
        if not self._tokens[task]:
            del self._tokens[task]

    async def _acquire(self) -> Token:
        loop = asyncio.get_running_loop()
        key = (loop, self._client, self._weight)
        if self._timeout is not None and self._timeout <= 0:
            return self._try()
        if key not in _queues:
            try:
                return self._try()
            except TimeoutError:
                pass
        queue = _queues.setdefault(key, asyncio.Lock())
        if self._timeout is None:
            return await self._in_turn(queue)
        # Not `wait_for`: before Python 3.12 it can drop a result that comes with the timeout.
        task = loop.create_task(self._in_turn(queue))
        try:
            await asyncio.wait([task], timeout=self._timeout)
            if task.done():
                return task.result()
            raise TimeoutError(f"no token of {self._client.member.life.label} came in time")
        except BaseException:
            task.cancel()
            task.add_done_callback(_release_unwanted)
            raise

    def _try(self) -> Token:
        return self._client.acquire_for_job(self._weight, self._lender, timeout=0)

    async def _in_turn(self, queue: asyncio.Lock) -> Token:
        async with queue:
            try:
                return self._try()
            except TimeoutError:
                pass
            return await self._from_thread()

    async def _from_thread(self) -> Token:
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        outcome: list[Token | Exception] = []
        unwanted = threading.Event()

        def wait() -> None:
            try:
                outcome.append(self._client.acquire_for_job(self._weight, self._lender, None, unwanted.is_set))
            except Cancelled:
                return
            except Exception as error:
                outcome.append(error)
            try:
                loop.call_soon_threadsafe(arrived.set)
            except RuntimeError:  # the loop was closed under its task
                discard()

        def discard() -> None:
            if outcome and isinstance(token := outcome.pop(), Token):
                token.release()

        thread = threading.Thread(target=wait, name="fifopool-acquire", daemon=True)
        thread.start()
        try:
            await arrived.wait()
        except BaseException:
            unwanted.set()
            self._client.wake()
            thread.join()
            discard()
            raise
        thread.join()
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


def _release_unwanted(task: asyncio.Task[Token]) -> None:
    if not task.cancelled() and not task.exception():
        task.result().release()
