"""`ThreadExecutor`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.thread import BrokenThreadPool
from typing import Any, TypeVar

from ..client.token import JobToken
from ..errors import BadValue
from .base import PoolExecutor
from .dispatch import Dispatcher
from .lane import Ending, Lane
from .tasks import TaskFuture

T = TypeVar("T")


class _ThreadLane(Lane):
    def __init__(self, dispatcher: Dispatcher, initializer: Callable[..., object] | None, initargs: Any) -> None:
        super().__init__(dispatcher)
        self._initializer, self._initargs = initializer, initargs

    def run(self, token: JobToken) -> list[Ending]:
        if self._initializer:
            try:
                self._initializer(*self._initargs)
            except BaseException as error:
                raise BrokenThreadPool(f"the initializer failed: {error!r}") from error
            self._initializer = None
        task = self.batch[0]
        try:
            return [(task, task.fn(*task.args, **(task.kwargs or {})), None)]
        except BaseException as error:
            return [(task, None, error)]


class ThreadExecutor(PoolExecutor):
    """Runs each task in a thread, under one of the pool's tokens."""

    def _new_lane(self, dispatcher: Dispatcher) -> Lane:
        return _ThreadLane(dispatcher, self._initializer, self._initargs)

    def _push(
        self, future: TaskFuture, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[T]:
        if future.timeout is not None:
            raise BadValue("cannot give a thread a timeout: a thread cannot be killed; use ProcessExecutor")
        return super()._push(future, fn, args, kwargs)
