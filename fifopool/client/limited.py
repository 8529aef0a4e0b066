"""`@pool.limited`. A call lends its token to the limited calls inside it, or nesting them could deadlock."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..errors import BadValue
from .client import Client
from .token import Token, hold_id

if TYPE_CHECKING:
    from .request import Weight

F = TypeVar("F", bound=Callable[..., Any])

_around: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("fifopool", default=())  # each call's pool and hold


class Limiter:
    def __init__(self, client: Client, weight: Weight, timeout: float | None, priority: int | None) -> None:
        client.check_weight(weight)
        self._client, self._terms = client, (weight, timeout, priority)

    def _caller(self) -> str:
        """The hold of the innermost limited call around this one, on the same pool."""
        return next((hold for pool, hold in _around.get() if pool == self._client.connection.folder.id), "")

    @contextmanager
    def _lending(self, token: Token) -> Iterator[None]:
        entry = self._client.connection.folder.id, hold_id(token)
        _around.set((entry, *_around.get()))
        try:
            yield
        finally:  # not `reset`: generators may end in any order, and in any thread
            _around.set(tuple(each for each in _around.get() if each != entry))

    def wrap(self, fn: F) -> F:
        if not callable(fn):
            raise BadValue(f"cannot limit {fn!r}: it is not a function; for a weight, write @pool.limited(weight=2)")
        if inspect.isasyncgenfunction(fn):
            raise BadValue(f"cannot limit {fn!r}: write `async with pool.acquire_async():` inside the generator")
        client, terms = self._client, self._terms

        def call(*args: Any, **kwargs: Any) -> Any:
            with client.acquire(*terms, self._caller()) as token, self._lending(token):
                return fn(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            # Its body runs while it is iterated. It lends to its reader too, who would otherwise wait for it.
            with client.acquire(*terms, self._caller()) as token, self._lending(token):
                return (yield from fn(*args, **kwargs))

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            from .aio import Acquisition

            async with Acquisition(client, *terms, self._caller()) as token:
                with self._lending(token):
                    return await fn(*args, **kwargs)

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
            wrapper = await_call
        elif inspect.isgeneratorfunction(fn):
            wrapper = generate
        return cast(F, functools.wraps(fn)(wrapper))
