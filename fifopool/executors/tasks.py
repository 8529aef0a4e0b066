"""Tasks, and the queue that orders them."""

from __future__ import annotations

from bisect import insort
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dispatch import Dispatcher
    from .lane import Lane

DEFAULT_PRIORITY = 10


class Task:
    """`lane` and `dropped` change only under the dispatcher's lock."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None = None
    priority: float = DEFAULT_PRIORITY
    weight = 1
    timeout: float | None = None
    alone = False  # never sent in a batch: its timeout or callbacks need the token to be its own
    lane: Lane | None = None  # that has taken it from the queue
    dropped = False  # cancelled; the queue skips it

    @property
    def name(self) -> str:
        return getattr(self.fn, "__qualname__", None) or repr(self.fn)

    def end(self, value: Any, error: BaseException | None) -> None:
        raise NotImplementedError

    def cancelled_in_queue(self) -> None:
        raise NotImplementedError


class TaskFuture(Task, Future[Any]):
    """A task that a worker has been sent but has not begun still counts as queued, and can be cancelled."""

    dispatcher: Dispatcher

    def cancel(self) -> bool:
        self.dispatcher.cancel([self])
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        self.alone = True
        super().add_done_callback(fn)

    def running(self) -> bool:
        return not self.done() and self.dispatcher.has_started(self)

    def cancelled_in_queue(self) -> None:
        del self.args, self.kwargs
        super().cancel()
        self.set_running_or_notify_cancel()  # cancelling alone does not wake `concurrent.futures.wait`

    def end(self, value: Any, error: BaseException | None) -> None:
        del self.args, self.kwargs
        self.set_result(value) if error is None else self.set_exception(error)


class TaskQueue:
    """Highest priority first, and equals in order."""

    def __init__(self) -> None:
        self._levels: dict[float, deque[Task]] = {}
        self._priorities: list[float] = []  # ascending
        self._until_sweep = 0

    def level(self, priority: float) -> deque[Task]:
        try:
            return self._levels[priority]
        except KeyError:
            insort(self._priorities, priority)
            return self._levels.setdefault(priority, deque())

    def head(self) -> Task | None:
        while self._priorities:
            level = self._levels[self._priorities[-1]]
            while level:
                if not level[0].dropped:
                    return level[0]
                level.popleft()
            del self._levels[self._priorities.pop()]
        return None

    def take(self, head: Task, most: int) -> list[Task]:
        """The head, and up to `most - 1` tasks behind it that are like it."""
        level = self._levels[head.priority]
        batch = [level.popleft()]
        fn, weight = head.fn, head.weight
        for _ in range(min(most - 1, len(level)) if not head.alone else 0):
            task = level[0]
            if task.fn is not fn or task.weight != weight or task.alone or task.dropped:
                break
            batch.append(level.popleft())
        return batch

    def drop(self, tasks: list[Task]) -> None:
        """Mark queued tasks to be skipped, and sweep such tasks out before they outnumber the rest."""
        for task in tasks:
            task.dropped = True
        self._until_sweep -= len(tasks)
        if self._until_sweep < 0:
            kept = [task for task in self.all() if not task.dropped]
            self._levels, self._priorities, self._until_sweep = {}, [], len(kept)
            for task in kept:
                self.level(task.priority).append(task)

    def put_back(self, tasks: list[Task]) -> None:
        if tasks:
            self.level(tasks[0].priority).extendleft(reversed(tasks))

    def all(self) -> list[Task]:
        return [task for level in self._levels.values() for task in level]
