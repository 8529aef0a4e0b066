"""Acquiring from asyncio. Coroutines queue on a lock, and the first of them has a request with the keeper."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any

from .client import Client
from .request import Request, Wish
from .token import Token

if TYPE_CHECKING:
    from .request import Weight

# One queue for each kind of request, so that one which must wait for a resize holds up no other.
_queues: weakref.WeakValueDictionary[tuple[object, ...], asyncio.Lock] = weakref.WeakValueDictionary()


class Acquisition(Coroutine[Any, Any, Token]):
    """What `acquire_async` returns: `await` it for a Token, or use it in `async with`."""

    def __init__(
        self, client: Client, weight: Weight, timeout: float | None, priority: int | None, within: str = ""
    ) -> None:
        self._client, self._weight, self._timeout, self._priority = client, weight, timeout, priority
        self._within = within
        self._coroutine: Any = None
        self._tokens: dict[object, list[Token]] = {}  # several tasks may be inside one `async with`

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
        token = (await self._acquire()).__enter__()
        self._tokens.setdefault(asyncio.current_task(), []).append(token)
        return token

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        task: object = asyncio.current_task()
        task = task if task in self._tokens else next(iter(self._tokens))  # a generator may end in another
        self._tokens[task].pop().__exit__(kind, error, traceback)
        if not self._tokens[task]:
            del self._tokens[task]

    async def _acquire(self) -> Token:
        client, task, token = self._client, asyncio.current_task(), Token()
        loop = asyncio.get_running_loop()
        key = (loop, client, self._weight, self._priority, self._within)
        plain = self._weight == 1 and self._priority is None
        if plain and key not in _queues and client.take_free(token, task):
            return token
        timeout = self._timeout
        deadline = loop.time() + timeout if isinstance(timeout, (int, float)) else None
        # A task that has a token already must not queue behind those that wait for that token.
        alone = (deadline is not None and deadline <= loop.time()) or bool(
            key in _queues and client.holds.of_thread(task)
        )
        queue = asyncio.Lock() if alone else _queues.setdefault(key, asyncio.Lock())
        await self._enter(queue, timeout if deadline else None)
        try:
            if not (plain and client.take_free(token, task)):
                left = timeout if deadline is None else deadline - loop.time()
                wish = Wish(client.lender(task, self._within), self._weight, self._priority)
                await _fill(token, client.request(wish, left))
                assert token._hold
                token._hold.thread = task
            return token
        finally:
            queue.release()

    async def _enter(self, queue: asyncio.Lock, timeout: float | None) -> None:
        if timeout is None or not queue.locked():
            await queue.acquire()
            return
        # Not `wait_for`: before Python 3.12 it can drop a result that comes with the timeout.
        entering = asyncio.ensure_future(queue.acquire())
        try:
            await asyncio.wait([entering], timeout=timeout)
            if not entering.done():
                raise TimeoutError(f"no token of {self._client.connection.folder.label} came in time")
        except BaseException:
            if not (entering.cancel() or entering.cancelled()):  # the end of the loop cancels every task
                queue.release()
            raise


async def _fill(token: Token, request: Request) -> None:
    loop = asyncio.get_running_loop()
    try:
        while (hold := request.poll()) is None:
            ready, fd = asyncio.Event(), request.fd
            timer = loop.call_later(request.seconds, ready.set)
            if fd >= 0:
                loop.add_reader(fd, ready.set)
            try:
                await ready.wait()
            finally:
                timer.cancel()
                if fd >= 0:
                    loop.remove_reader(fd)
        token._hold = hold
    finally:
        request.cancel()
