"""`@pool.limited`. A call lends its token to the limited calls inside it, or nesting them could deadlock."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..errors import BadValue
from .client import Client
from .nesting import current_task
from .token import Token, lendable

if TYPE_CHECKING:
    from .request import Weight

F = TypeVar("F", bound=Callable[..., Any])


class Limiter:
    def __init__(self, client: Client, weight: Weight, timeout: float | None, priority: int | None) -> None:
        client.check_weight(weight)
        self._client, self._terms = client, (weight, timeout, priority)

    def _caller(self) -> str:
        """The hold of the innermost limited call that waits for this one, and has enough tokens of this pool.

        Only a call on our own stack is certain to wait. One that has yielded may go on, and so may one that started
        us as a task: an eager task begins on its creator's stack.
        """
        client, weight, task = self._client, self._terms[0], current_task()
        needed = weight if isinstance(weight, int) else client.limit or 0
        frame, root = sys._getframe(1), task and getattr(task.get_coro(), "cr_frame", None)
        while frame is not root and frame.f_back:
            frame = frame.f_back
            if frame.f_globals is globals() and isinstance(token := frame.f_locals.get("_token"), Token):
                if hold := lendable(token, client.connection.folder.id, needed):
                    return hold
        return ""

    def wrap(self, fn: F) -> F:
        if not callable(fn):
            raise BadValue(f"cannot limit {fn!r}: it is not a function; for a weight, write @pool.limited(weight=2)")
        if inspect.isasyncgenfunction(fn):
            raise BadValue(f"cannot limit {fn!r}: write `async with pool.acquire_async():` inside the generator")
        client, terms = self._client, self._terms  # `_caller` finds each wrapper's `_token`

        def call(*args: Any, **kwargs: Any) -> Any:
            with client.acquire(*terms, self._caller()) as _token:
                return fn(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            # Its body runs while it is iterated, not when it is called.
            with client.acquire(*terms, self._caller()) as _token:
                return (yield from fn(*args, **kwargs))

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            from .aio import Acquisition

            async with Acquisition(client, *terms, self._caller()) as _token:
                return await fn(*args, **kwargs)

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
            wrapper = await_call
        elif inspect.isgeneratorfunction(fn):
            wrapper = generate
        return cast(F, functools.wraps(fn)(wrapper))
