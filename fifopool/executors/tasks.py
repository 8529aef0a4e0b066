"""Tasks, the queues that order them, and the lanes that run them."""

from __future__ import annotations

import logging
from bisect import insort
from collections import deque
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ..client.nesting import thread_jobs
from ..client.token import JobToken

DEFAULT_PRIORITY = 10
Weight = int | Literal["all"]

log = logging.getLogger("fifopool")


class Parent(NamedTuple):
    """A task in a thread of this process that needs other tasks to run, and so lends them its token."""

    thread: int
    token: object
    lender: Any  # what the client takes to borrow that token

    @property
    def running(self) -> bool:
        return thread_jobs.get(self.thread) is self.token


class Task:
    """One call. It may stand in several queues at once: each skips it once it has a lane or is dropped.

    Tasks have slots because two threads write to them. Python 3.11 can crash when both give an object a new
    attribute at once: each makes a `__dict__` around the same values, if the garbage collector runs in between.
    """

    __slots__ = "alone", "args", "dropped", "ended", "fn", "kwargs", "lane", "parent", "priority", "timeout", "weight"

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        self.fn, self.args, self.kwargs = fn, args, kwargs
        self.priority: float = DEFAULT_PRIORITY
        self.weight: Weight = 1
        self.timeout: float | None = None
        self.parent: Parent | None = None
        self.alone = False  # never sent in a bundle: its timeout or callbacks need the token to be its own
        self.lane: Lane | None = None
        self.dropped = self.ended = False

    @property
    def name(self) -> str:
        return getattr(self.fn, "__qualname__", None) or repr(self.fn)

    def forget_call(self) -> None:
        self.fn, self.args, self.kwargs, self.ended = tuple, (), None, True

    def end(self, value: Any, error: BaseException | None) -> None:
        raise NotImplementedError

    def end_cancelled(self) -> None:
        raise NotImplementedError


Ending = tuple[Task, Any, BaseException | None]


def deliver(endings: list[Ending]) -> None:
    """Hand over the results, and empty the list, so that no frame of ours keeps one alive."""
    debug = log.isEnabledFor(logging.DEBUG)
    for task, value, error in endings:
        if debug:
            log.debug("task ended: %s%s", task.name, "" if error is None else f", with {error!r}")
        task.forget_call()
        try:
            task.end(value, error)
        except BaseException:  # a callback's SystemExit must not cost the other tasks their results
            log.exception("a future's callback failed")
    endings.clear()


class Lane:
    """Runs one task at a time for one thread: in that thread, or in a worker process."""

    stride = 1  # how many tasks it would like at once
    killed = False  # its last task was killed, and may have left processes running

    def __init__(self) -> None:
        self.bundle: list[Task] = []  # the tasks that it has taken, to run under one token

    def run(self, token: JobToken) -> list[Ending]:
        """Run the bundle, and return the endings not yet delivered. An exception breaks the executor."""
        raise NotImplementedError

    def unstarted(self) -> int:
        """Keep the tasks at the bundle's end from starting, and say how many. Called under the backlog's lock."""
        return 0

    def rest(self) -> None:
        """Give back memory, after a while without a task."""

    def close(self) -> object:
        return None


class TaskQueue:
    """Highest priority first, and equals in order."""

    def __init__(self, parent: Parent | None = None) -> None:
        self.parent = parent
        self.wanted: Weight = 0  # the weight that a lane is requesting for the head
        self.lanes = 0  # those that serve it, from a request until the results are delivered
        self.levels: dict[float, deque[Task]] = {}
        self._priorities: list[float] = []  # ascending
        self._until_sweep = 0

    def level(self, priority: float) -> deque[Task]:
        if priority not in self.levels:
            insort(self._priorities, priority)  # first: `head` copes with Ctrl-C between these two lines
            self.levels[priority] = deque()
        return self.levels[priority]

    def head(self) -> Task | None:
        while self._priorities:
            level = self.levels.get(self._priorities[-1])
            while level:
                task = level[0]
                if not (task.dropped or task.lane):
                    return task
                level.popleft()
            self.levels.pop(self._priorities[-1], None)
            self._priorities.pop()
        return None

    def take(self, head: Task, lane: Lane, most: int) -> list[Task]:
        """The head, and up to `most - 1` tasks behind it that are like it."""
        level = self.levels[head.priority]
        bundle = [level.popleft()]
        head.lane = lane
        while len(bundle) < most and level and not head.alone:
            task = level[0]
            if task.fn is not head.fn or task.weight != head.weight or task.alone or task.dropped or task.lane:
                break
            task.lane = lane
            bundle.append(level.popleft())
        return bundle

    def note_skipped(self, count: int) -> None:
        """Sweep out the tasks that are to be skipped, before they outnumber the rest."""
        self._until_sweep -= count
        if self._until_sweep < 0:
            levels = {
                priority: kept
                for priority, level in self.levels.items()
                if (kept := deque(task for task in level if not (task.dropped or task.lane)))
            }
            self.levels, self._priorities = levels, sorted(levels)
            self._until_sweep = sum(map(len, levels.values()))

    def all(self) -> list[Task]:
        return [task for level in self.levels.values() for task in level]
