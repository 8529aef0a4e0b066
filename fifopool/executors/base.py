"""The `Executor` contract, as both executors keep it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from math import ceil
from numbers import Real
from threading import current_thread, get_ident
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from ..client.nesting import thread_jobs
from ..errors import BadValue, time_limit, whole_number
from ..pool import Pool
from .results import Item, Mailbox, Results, Submitted, TaskFuture
from .service import Service, Workers
from .tasks import DEFAULT_PRIORITY, Parent, Weight

P = ParamSpec("P")
T = TypeVar("T")

PoolArgument = Pool | str | os.PathLike[str] | int | None
Initializer = Callable[..., object]


def by_position(second: Any, initializer: Any, initargs: Any) -> tuple[Any, Initializer | None, tuple[Any, ...]]:
    """Sort out `(4, mp_context, initializer, initargs)`, the standard order, and `(pool, initializer, initargs)`."""
    if callable(second):
        second, initializer, initargs = None, second, initializer or initargs
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")
    return second, initializer, tuple(initargs)


def _worker_count(value: Any) -> int:
    """As lenient as the standard executors, which take numpy's integers and `os.cpu_count() / 2`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise BadValue(f"bad max_workers {value!r}: max_workers must be greater than 0")
    return ceil(float(value))


class PoolExecutor(Executor):
    def __init__(
        self,
        pool: PoolArgument,
        workers: Workers,
        max_workers: int | None,
        default_limit: int | None,
        priority: int | None,
        paused: bool,
    ) -> None:
        if isinstance(pool, Real):
            if max_workers is not None:
                raise TypeError(f"max_workers was given twice: as {pool!r} and as {max_workers!r}")
            pool, max_workers = None, pool
        elif not (pool is None or isinstance(pool, (Pool, str, os.PathLike))):
            raise BadValue(f"bad pool {pool!r}: pass a Pool, a pool's name, or a number of workers")
        if priority is not None and (isinstance(priority, bool) or not isinstance(priority, int)):
            raise BadValue(f"bad priority {priority!r}: it must be a whole number")
        self._cap = None if max_workers is None else _worker_count(max_workers)
        if isinstance(pool, Pool):
            joined = pool
        elif pool is not None:
            joined = Pool(pool)
        else:
            in_job = get_ident() in thread_jobs or os.environ.get("FIFOPOOL")
            joined = Pool(None, self._cap or (None if in_job else default_limit))
        self._service = service = Service(joined, joined is not pool, workers, self._cap, priority)
        service.client.check_weight(1)
        service.dispatcher.paused = paused

    def __del__(self) -> None:
        if service := getattr(self, "_service", None):
            service.wind_down()

    @property
    def _max_workers(self) -> int | None:  # dask reads it
        limit = None if self._service.client.closed else self._service.client.limit
        return min(filter(None, (limit, self._cap)), default=None)

    def _parent(self) -> Parent | None:
        """The calling task, if what it submits should borrow its token at once.

        A task of this same executor often submits more and carries on, so it lends only when it waits for a result.
        """
        token, dispatcher = thread_jobs.get(get_ident()), self._service.dispatcher
        if token is None or (dispatcher.maker and dispatcher.maker.token is token):
            return None
        return None if current_thread() in list(dispatcher.lanes.values()) else dispatcher.backlog.caller()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._push(Submitted(fn, args, kwargs))

    def schedule(
        self,
        fn: Callable[..., T],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        priority: float = DEFAULT_PRIORITY,
        weight: Weight = 1,
        timeout: float | None = None,
    ) -> Future[T]:
        """Queue a call. A higher priority runs first, and equals run in order."""
        if not isinstance(priority, (int, float)) or priority != priority:
            raise BadValue(f"bad priority {priority!r}: it must be a number")
        if weight != 1 or not isinstance(weight, int):
            self._service.backlog.check()
            self._service.client.check_weight(weight)
        task = Submitted(fn, tuple(args), dict(kwargs or {}))
        task.priority, task.weight, task.timeout = priority, weight, self._time_limit(timeout)
        task.alone = timeout is not None
        return self._push(task)

    def _time_limit(self, timeout: float | None) -> float | None:
        return time_limit(timeout)

    def _push(self, task: Submitted) -> Future[Any]:
        service = self._service
        service.prepare()
        if thread_jobs:
            task.parent = self._parent()
        future = TaskFuture(task, service.backlog)
        service.backlog.push(task)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Results[T]:
        """Results in order. The input is read at once, or with `buffersize` only that many items ahead."""
        chunk = self._chunk(chunksize)
        if buffersize is not None:
            if not isinstance(buffersize, int):
                raise TypeError("buffersize must be an integer or None")
            buffersize = chunk * whole_number("buffersize", buffersize, 1)
        deadline = None if timeout is None else monotonic() + timeout
        service = self._service
        service.backlog.check()
        mailbox = Mailbox(service.report)
        items = self._queue_each(fn, zip(*iterables, strict=False), mailbox, lazy=buffersize is not None)
        return Results(service.backlog, mailbox, items, buffersize, deadline)

    def _chunk(self, chunksize: int) -> int:
        """How many items `buffersize` counts as one. Threads ignore `chunksize`, as the standard ones do."""
        return 1

    def _queue_each(
        self, fn: Callable[..., Any], inputs: Iterable[tuple[Any, ...]], mailbox: Mailbox, lazy: bool
    ) -> Iterator[Item]:
        push, parent = self._service.backlog.push, None
        for number, args in enumerate(inputs):
            if lazy or not number:  # the program has run since the last item, perhaps in another thread
                self._service.prepare()
                parent = self._parent()
            item = Item(fn, args, mailbox)
            item.parent = parent
            push(item)
            yield item

    def start(self) -> None:
        """Run the queue of an executor that was made with `paused=True`."""
        self._service.start()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept nothing more. The queue still runs, even if the executor was paused."""
        self._service.shutdown(wait, bool(cancel_futures))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._service.leave(error)
        self.shutdown(wait=True)  # a subclass may have overridden it
