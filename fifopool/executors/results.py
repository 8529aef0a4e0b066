"""What the program gets for its tasks: a future, or the results of `map`."""

from __future__ import annotations

import _thread
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Condition
from time import monotonic
from typing import Any, TypeVar

from ..client.nesting import thread_jobs
from ..jobs.child import SIGNAL_SECONDS
from .backlog import Backlog
from .tasks import Task

T = TypeVar("T")


class Submitted(Task):
    """A task with a future. It lets go of that when it ends, since a queue may still have the task."""

    __slots__ = ("future",)
    future: TaskFuture

    def end(self, value: Any, error: BaseException | None) -> None:
        future = self.future
        del self.future
        future.set_result(value) if error is None else future.set_exception(error)

    def end_cancelled(self) -> None:
        future = self.future
        del self.future
        futures.Future.cancel(future)
        future.set_running_or_notify_cancel()  # cancelling alone does not wake `concurrent.futures.wait`


class _Condition(_thread.RLock):  # type: ignore[misc]
    """As much of `threading.Condition` as a future uses. Making a real one takes longer than a brief task."""

    _waiters: Any = ()

    def wait(self, timeout: float | None = None) -> bool:
        self._waiters = self._waiters or []
        return Condition.wait(self, timeout)  # type: ignore[arg-type]

    def notify_all(self) -> None:
        if self._waiters:
            Condition.notify(self, len(self._waiters))  # type: ignore[arg-type]


class TaskFuture(futures.Future[Any]):
    """A task that a worker has been sent but has not begun still counts as queued, and can be cancelled."""

    def __init__(self, task: Submitted, backlog: Backlog) -> None:
        self._condition, self._waiters = _Condition(), []  # type: ignore[assignment]
        self._done_callbacks: list[object] = []
        self._state, self._result, self._exception = "PENDING", None, None
        self._task, self._backlog, task.future = task, backlog, self

    def cancel(self) -> bool:
        if not self.done():
            self._backlog.cancel([self._task])
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[futures.Future[Any]], object]) -> None:
        self._task.alone = True
        super().add_done_callback(fn)

    def running(self) -> bool:
        return not self.done() and self._backlog.has_started(self._task)

    def result(self, timeout: float | None = None) -> Any:
        if thread_jobs and timeout != 0:
            self._backlog.lend(self._task)
        try:
            return super().result(timeout)
        finally:
            del self  # or the exception's traceback and the future would keep each other alive

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if thread_jobs and timeout != 0:
            self._backlog.lend(self._task)
        return super().exception(timeout)


class Mailbox:
    """What the items of one `map` have in common with the reader of its results."""

    def __init__(self, report: Callable[[BaseException], object]) -> None:
        self.bell: SimpleQueue[None] = SimpleQueue()
        self.unread = True  # nobody has asked for a result yet
        self._report = report
        self._dropped = False
        self._failure: BaseException | None = None

    def note_failure(self, error: BaseException) -> None:
        if self.unread and self._failure is None:
            self._failure = error
            if self._dropped:
                self._report(error)

    def open(self) -> None:
        self.unread, self._failure = False, None

    def drop(self) -> None:
        self._dropped = True
        if self.unread and self._failure is not None:
            self._report(self._failure)


class Item(Task):
    """A task of `map`. It has no future, which would cost more than the rest of a brief task."""

    __slots__ = "awaited", "done", "error", "mailbox", "value"

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], mailbox: Mailbox) -> None:
        Task.__init__(self, fn, args)
        self.mailbox = mailbox
        self.done = self.awaited = False
        self.value: Any = None
        self.error: BaseException | None = None

    def end(self, value: Any, error: BaseException | None) -> None:
        self.value, self.error, self.done = value, error, True
        if error is not None and not isinstance(error, futures.CancelledError):
            self.mailbox.note_failure(error)
        if self.awaited:
            self.mailbox.bell.put(None)

    def end_cancelled(self) -> None:
        self.end(None, futures.CancelledError())

    def wait(self, deadline: float | None) -> None:
        self.awaited = True
        while not self.done:
            seconds = SIGNAL_SECONDS if deadline is None else min(SIGNAL_SECONDS, deadline - monotonic())
            if seconds <= 0:
                raise futures.TimeoutError
            with suppress(Empty):
                self.mailbox.bell.get(timeout=seconds)

    def take(self) -> Any:
        if self.error is not None:
            raise self.error
        value, self.value = self.value, None
        return value


def _in_order(backlog: Backlog, items: deque[Item], rest: Iterator[Item], deadline: float | None) -> Generator[Any]:
    try:
        while items:
            if following := next(rest, None):
                items.append(following)
            if not items[0].done:
                if thread_jobs:
                    backlog.lend(items[0])
                items[0].wait(deadline)
            yield items.popleft().take()
    finally:
        _discard(backlog, items)


def _discard(backlog: Backlog, items: deque[Item]) -> None:
    if not all(item.done for item in items):
        backlog.discard(items)
    items.clear()


class Results(Iterator[T]):
    """What `map` returns. Dropping it after the first result closes it; dropping it unread lets its tasks run."""

    def __init__(
        self, backlog: Backlog, mailbox: Mailbox, items: Iterator[Item], ahead: int | None, deadline: float | None
    ) -> None:
        self._backlog, self._mailbox = backlog, mailbox
        self._queued = deque(islice(items, ahead))
        self._values: Generator[T] = _in_order(backlog, self._queued, items, deadline)

    def __next__(self) -> T:
        if self._mailbox.unread:
            self._mailbox.open()
        return next(self._values)

    def close(self) -> None:
        """Read no more input, and cancel the items that have not started."""
        self._mailbox.open()
        self._values.close()
        _discard(self._backlog, self._queued)

    def __del__(self) -> None:
        self._mailbox.drop()
