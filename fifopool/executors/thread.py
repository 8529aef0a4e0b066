"""`ThreadExecutor`."""

from __future__ import annotations

import os
from concurrent.futures.thread import BrokenThreadPool, ThreadPoolExecutor
from itertools import count
from time import monotonic
from typing import Any

from ..client.token import JobToken
from ..errors import BadValue
from . import interrupt
from .backlog import Backlog
from .base import Initializer, PoolArgument, PoolExecutor, by_position
from .service import Workers
from .tasks import Ending, Lane

_numbers = count()


class _ThreadLane(Lane):
    def __init__(self, backlog: Backlog, initializer: Initializer | None, initargs: tuple[Any, ...]) -> None:
        super().__init__()
        self._backlog, self._initializer, self._initargs = backlog, initializer, initargs

    def run(self, token: JobToken) -> list[Ending]:
        if self._initializer:
            try:
                self._initializer(*self._initargs)
            except BaseException as error:
                raise BrokenThreadPool(f"the initializer failed: {error!r}") from error
            self._initializer = None
        task, began = self.bundle[0], monotonic()
        endings: list[Ending] = []
        try:
            endings.append((task, task.fn(*task.args, **(task.kwargs or {})), None))
        except BaseException as error:
            endings.append((task, None, error))
        seconds = monotonic() - began
        if seconds > interrupt.BRIEF_SECONDS and self._backlog.has_more(self._backlog.main):
            interrupt.give_way(seconds, endings[0][2])
        return endings


class _Threads(Workers):
    def __init__(self, prefix: str | None, initializer: Initializer | None, initargs: tuple[Any, ...]) -> None:
        self.name = prefix or f"ThreadExecutor-{next(_numbers)}"
        self._initializer, self._initargs = initializer, initargs

    def new_lane(self, backlog: Backlog) -> Lane:
        return _ThreadLane(backlog, self._initializer, self._initargs)


class ThreadExecutor(PoolExecutor, ThreadPoolExecutor):  # type: ignore[misc]
    """A `ThreadPoolExecutor` whose every task holds one of a pool's tokens.

    `pool` is a `Pool` or a pool's name. A number in its place, or `max_workers` alone, makes a private pool.
    It inherits no behaviour from the standard class, only the type, on which asyncio's default executor depends.
    """

    def __init__(
        self,
        pool: PoolArgument = None,
        thread_name_prefix: str | Initializer = "",
        initializer: Initializer | tuple[Any, ...] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_workers: int | None = None,
        priority: int | None = None,
        paused: bool = False,
    ) -> None:
        threads = _Threads(*by_position(thread_name_prefix, initializer, initargs))
        standard_size = min(32, len(os.sched_getaffinity(0)) + 4)
        super().__init__(pool, threads, max_workers, standard_size, priority, paused)

    def _time_limit(self, timeout: float | None) -> None:
        if timeout is not None:
            raise BadValue("cannot give a thread a timeout: a thread cannot be killed; use ProcessExecutor")
