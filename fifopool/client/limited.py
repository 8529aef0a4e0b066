"""`@pool.limited`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..errors import BadValue
from .client import Client

if TYPE_CHECKING:
    from .request import Weight

F = TypeVar("F", bound=Callable[..., Any])


class Limiter:
    def __init__(self, client: Client, weight: Weight, timeout: float | None, priority: int | None) -> None:
        client.check_weight(weight)
        self._client, self._terms = client, (weight, timeout, priority)

    def wrap(self, fn: F) -> F:
        if not callable(fn):
            raise BadValue(f"cannot limit {fn!r}: it is not a function; for a weight, write @pool.limited(weight=2)")
        if inspect.isasyncgenfunction(fn):
            raise BadValue(f"cannot limit {fn!r}: write `async with pool.acquire_async():` inside the generator")
        client, terms = self._client, self._terms

        def call(*args: Any, **kwargs: Any) -> Any:
            with client.acquire(*terms):
                return fn(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with client.acquire(*terms):  # its body runs while it is iterated, not when it is called
                return (yield from fn(*args, **kwargs))

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            from .aio import Acquisition

            async with Acquisition(client, *terms):
                return await fn(*args, **kwargs)

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
            wrapper = await_call
        elif inspect.isgeneratorfunction(fn):
            wrapper = generate
        return cast(F, functools.wraps(fn)(wrapper))
