"""The `Executor` contract, as both executors keep it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor, Future
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from ..errors import BadValue, time_limit, whole_number
from ..jobs.child import SIGNAL_SECONDS
from ..pool import Pool, client_of
from .dispatch import Dispatcher
from .lane import Lane
from .mapping import Feed, Results
from .tasks import DEFAULT_PRIORITY, TaskFuture

T = TypeVar("T")

_TEND_SECONDS = 0.1  # between looks at the limit
_live: set[PoolExecutor] = set()


class PoolExecutor(Executor):
    def __init__(
        self,
        pool: Pool,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        paused: bool = False,
    ) -> None:
        if not isinstance(pool, Pool):
            raise BadValue(f"bad pool {pool!r}: pass a Pool, such as fifopool.Pool(limit=4)")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        client = client_of(pool)
        client.check_weight(1, None)
        self._client, self._initializer, self._initargs = client, initializer, initargs
        self._feeds: set[Feed] = set()  # those that may still add tasks, or hide a failure
        self._unseen: BaseException | None = None
        self._input_error: Exception | None = None
        self._mail: SimpleQueue[Feed | None] = SimpleQueue()  # safe to use from `__del__`
        self._dispatcher = Dispatcher(client, self._new_lane, paused, lambda: self._mail.put(None))
        self._tender: threading.Thread | None = None
        self._shut_down = self._winding_down = self._aborted = False
        client.work[self] = None
        _live.add(self)

    def _new_lane(self, dispatcher: Dispatcher) -> Lane:
        raise NotImplementedError

    def _open(self) -> None:
        """Called for the first task, before this executor has any thread."""

    def _close(self) -> None:
        """Called after the last task."""

    @property
    def _max_workers(self) -> int | None:  # dask reads it
        return self._client.limit or None

    def _accept(self) -> None:
        """Called under the dispatcher's lock."""
        if self._shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._tender is None:
            self._open()
            self._tender = threading.Thread(target=self._tend, name="fifopool-executor", daemon=True)
            self._tender.start()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._push(TaskFuture(), fn, args, kwargs)

    def schedule(
        self,
        fn: Callable[..., T],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        priority: float = DEFAULT_PRIORITY,
        weight: int = 1,
        timeout: float | None = None,
    ) -> Future[T]:
        """Queue a call. A higher priority runs first, and equals run in order."""
        if not isinstance(priority, (int, float)) or priority != priority:
            raise BadValue(f"bad priority {priority!r}: it must be a number")
        if weight != 1 or not isinstance(weight, int):
            self._client.check_weight(weight, self._dispatcher.lender)
        future = TaskFuture()
        future.priority, future.weight, future.timeout = priority, weight, time_limit(timeout)
        future.alone = timeout is not None
        return self._push(future, fn, tuple(args), dict(kwargs or {}))

    def _push(
        self, future: TaskFuture, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[T]:
        future.dispatcher = dispatcher = self._dispatcher
        future.fn, future.args, future.kwargs = fn, args, kwargs
        with dispatcher.lock:
            self._accept()
            dispatcher.push(future)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Results in order. Batching is automatic, so `chunksize` and `buffersize` are only checked."""
        whole_number("chunksize", chunksize, 1)
        whole_number("buffersize", 1 if buffersize is None else buffersize, 1)
        deadline = None if timeout is None else monotonic() + timeout
        inputs = zip(*iterables, strict=False)
        with self._dispatcher.lock:
            self._accept()
            ahead = max(32, 4 * (self._client.limit or 16))
            feed = Feed(self._dispatcher, fn, inputs, ahead)
            self._feeds.add(feed)
        feed.read(None if any(isinstance(each, Sized) for each in iterables) else ahead)
        if feed.input_error:
            self._feeds.discard(feed)
            raise feed.input_error
        return Results(feed, deadline, self._mail.put)

    def start(self) -> None:
        """Run the queue of an executor that was made with `paused=True`."""
        self._dispatcher.paused = False
        self._dispatcher.adjust()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept nothing more. The queue still runs, even if the executor was paused."""
        with self._dispatcher.lock:
            self._shut_down = True
            feeds = list(self._feeds)
            in_own_lane = threading.current_thread() in self._dispatcher.lanes.values()
        if cancel_futures:
            for feed in feeds:
                feed.cancel()
            self._dispatcher.cancel()
        self.start()
        if self._tender is None:
            self._retire()
        elif wait and not in_own_lane and not self._aborted:
            try:
                for feed in feeds:
                    if feed.claim():  # in this thread, for the sake of inputs that are tied to it
                        self._drain(feed)
                self._wind_down()
                while self._tender.is_alive():
                    self._tender.join(SIGNAL_SECONDS)
            except KeyboardInterrupt:
                self._abort()
                raise
            error, self._input_error = self._input_error, None
            if error:
                raise error
        else:
            self._wind_down()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._abort()
            return
        if error:
            self._stop_half_read()
        self.shutdown()

    def finish(self, error: BaseException | None) -> None:
        self.__exit__(None, error, None)
        for feed in list(self._feeds):
            self._forget_if_spent(feed)
        unseen, self._unseen = self._unseen, None
        if unseen:
            raise unseen

    def _stop_half_read(self) -> None:
        """Their consumer will not be back, and their input may be endless."""
        for feed in list(self._feeds):
            if feed.iterated:
                feed.cancel()

    def _abort(self) -> None:
        """For Ctrl-C. Threads cannot be ended, and are not waited for."""
        self._aborted = True
        self.shutdown(wait=False, cancel_futures=True)
        if self._tender and self._kill_tasks():
            self._tender.join()

    def _kill_tasks(self) -> bool:
        """End the running tasks now, and say whether that is possible."""
        return False

    def _wind_down(self) -> None:
        self._winding_down = True
        self._mail.put(None)

    def _drain(self, feed: Feed) -> None:
        try:
            feed.drain()
            if not feed.iterated:
                self._input_error = self._input_error or feed.input_error
        finally:
            feed.reading = False
            self._mail.put(None)

    def _forget_if_spent(self, feed: Feed) -> None:
        if feed.discard():
            self._unseen = self._unseen or feed.unseen
            self._feeds.discard(feed)

    def _tend(self) -> None:
        """The thread that follows resizes, runs the maps that nobody reads, and cleans up at the end."""
        dispatcher = self._dispatcher
        while True:
            try:
                self._mail.get(timeout=_TEND_SECONDS)
            except Empty:
                pass
            feeds = list(self._feeds)
            for feed in feeds:
                if feed.dropped and feed.iterated:
                    feed.close()
                if feed.reading and (feed.dropped or self._winding_down) and feed.claim():
                    threading.Thread(target=self._drain, args=(feed,), name="fifopool-map", daemon=True).start()
                self._forget_if_spent(feed)
            dispatcher.draining = self._winding_down and not any(feed.reading for feed in feeds)
            over = dispatcher.adjust()
            dispatcher.join_ended()
            if over:
                break
        self._close()
        self._retire()

    def _retire(self) -> None:
        _live.discard(self)
        if not (self._unseen or self._input_error or any(not feed.iterated for feed in list(self._feeds))):
            self._client.work.pop(self, None)


def _finish_at_exit() -> None:
    error = getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None
    alone = all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate())
    for executor in list(_live):
        if alone:
            executor._stop_half_read()
        executor.__exit__(None, error, None)


# The standard executors' hook: it runs before `atexit` functions, and in multiprocessing's children too.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_live.clear)
