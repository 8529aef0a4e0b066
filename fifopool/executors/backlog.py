"""An executor's tasks that have not started.

The program's side takes no lock: it appends to an inbox, sets flags and rings a bell, each in one step. So Ctrl-C
inside `submit`, or a `shutdown` from a signal handler or the garbage collector, never finds anything half done.
The executor's own threads sort the inbox into queues, under the lock.

Every task joins the main queue. One that a running task needs also joins a queue for that parent, whose lane
borrows the parent's token. Whichever queue gets a token first runs it.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable
from math import inf
from queue import SimpleQueue
from threading import RLock, get_ident

from ..client.client import Client
from ..client.nesting import thread_jobs
from ..jobs.child import SIGNAL_SECONDS
from .tasks import Lane, Parent, Task, TaskQueue, Weight, log


class Backlog:
    def __init__(self, client: Client) -> None:
        self.lock = RLock()
        self.main = TaskQueue()
        self.lent: dict[object, TaskQueue] = {}  # by the parent's token
        self.sleepers: list[SimpleQueue[None]] = []  # the bells of idle lanes
        self.bell: SimpleQueue[None] = SimpleQueue()  # of the thread that starts lanes
        self.closed = False  # to new tasks
        self.cancelling = False  # no more tasks may start
        self.over = False  # the last task has ended
        self.broken: BaseException | None = None
        self._client = client
        self._inbox: deque[Task] = deque()
        self._floor = -inf  # a new task of no higher priority waits behind others, so nobody need be told of it
        self._bundled: float | None = None  # the priority of the tasks that may wait inside a bundle
        self._bundlers: set[Lane] = set()

    def check(self) -> None:
        if self.broken:
            raise self.broken.with_traceback(None)
        if self.closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def push(self, task: Task) -> None:
        if self.closed or self.broken:
            self.check()
        self._inbox.append(task)
        if self.closed:  # since the first look, so the lanes may be gone
            try:
                self._inbox.remove(task)
            except (ValueError, IndexError, RuntimeError):  # one of them is sorting it in
                return
            self.check()
        if task.priority > self._floor or task.parent:
            self.ring()

    def ring(self) -> None:
        """Have one of the executor's threads look at what has changed."""
        self._floor = inf
        try:
            self.sleepers.pop().put(None)
        except IndexError:
            self.bell.put(None)

    def caller(self) -> Parent | None:
        """The task that the calling thread runs, if it has a token to lend."""
        token = thread_jobs.get(get_ident())
        lender = token and self._client.lender()
        return Parent(get_ident(), token, lender) if lender else None

    def lend(self, task: Task) -> None:
        """The calling thread is about to wait for this task, so its own token is free to run it."""
        lent = task.parent and task.parent.token is thread_jobs.get(get_ident())
        if not (lent or task.lane or task.dropped) and task.weight == 1 and (parent := self.caller()):
            task.parent = parent
            self._inbox.append(task)
            self.ring()

    def discard(self, tasks: Iterable[Task]) -> None:
        """Skip those of these tasks that are still queued, when nobody is left to tell."""
        for task in tasks:
            task.dropped = True
        # The garbage collector may call this in a thread that has this lock, or a lock that its holder needs.
        if not self.locked_here() and self.lock.acquire(timeout=SIGNAL_SECONDS):
            try:
                self._recall_all()
            finally:
                self.lock.release()
        self.ring()

    def locked_here(self) -> bool:
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def has_more(self, queue: TaskQueue) -> bool:
        """A quick guess, which needs no lock."""
        return bool(queue.levels or self._inbox)

    def has_started(self, task: Task) -> bool:
        with self.lock:
            if task.lane and task in task.lane.bundle:
                self.recall(task.lane)
            return task.lane is not None

    def drop(self, tasks: list[Task] | None = None) -> list[Task]:
        """Take those of these tasks, or of all, that have not started. The caller must end them."""
        with self.lock:
            if tasks is None or any(task.lane for task in tasks):
                self._recall_all()
            if tasks is None:
                self.head()
            dropped = []
            for task in self.main.all() if tasks is None else tasks:
                if not (task.lane or task.dropped):
                    task.dropped = True
                    dropped.append(task)
            self.main.note_skipped(len(dropped))
            if dropped and (self.main.wanted or self.lent or self.closed):
                self.ring()
            return dropped

    def cancel(self, tasks: list[Task] | None = None) -> None:
        for task in self.drop(tasks):
            task.forget_call()
            task.end_cancelled()

    def recall(self, lane: Lane) -> None:
        with self.lock:
            self.put_back(lane, lane.unstarted())

    # The rest is called under the lock.

    def head(self) -> Task | None:
        """Sort the inbox, and return the main queue's next task."""
        self._floor = -inf  # first, so that a task which comes too late for this sorting rings
        inbox, main = self._inbox, self.main
        for _ in range(0 if self.over else len(inbox)):
            try:
                task = inbox.popleft()
            except IndexError:  # `push` has taken it back
                break
            if task.dropped:
                continue
            main.level(task.priority).append(task)
            if task.parent:
                self._queue_of(task.parent).level(task.priority).append(task)
        head = main.head()
        if head:
            if self._bundled is not None and head.priority > self._bundled:
                self._recall_all()
            self._floor = head.priority
        return head

    def _queue_of(self, parent: Parent) -> TaskQueue:
        return self.lent.get(parent.token) or self.lent.setdefault(parent.token, TaskQueue(parent))

    def take(self, queue: TaskQueue, lane: Lane, weight: Weight) -> bool:
        """Give a lane that has a token of this weight its next bundle."""
        head = self.head() if queue is self.main else queue.head()
        if head and self._bundled not in (None, head.priority):  # or it would overtake the tasks inside bundles
            self._recall_all()
            head = queue.head()
        if head is None or head.weight != weight or self.cancelling:
            return False
        debug = log.isEnabledFor(logging.DEBUG)
        lane.bundle = queue.take(head, lane, 1 if debug or self._client.paced else lane.stride)
        if len(lane.bundle) > 1:
            self._bundled = head.priority
            self._bundlers.add(lane)
        if queue is not self.main:
            self.main.note_skipped(len(lane.bundle))
        if debug:
            log.debug("task started: %s, priority %s", head.name, head.priority)
        following = self.main.head()
        if not following or following.priority != self._floor:
            self.head()
        return True

    def put_back(self, lane: Lane, count: int) -> None:
        """Queue the last tasks of a lane's bundle again."""
        for _ in range(count):
            task = lane.bundle.pop()
            task.lane = None
            self.main.level(task.priority).appendleft(task)
            if task.parent:
                self._queue_of(task.parent).level(task.priority).appendleft(task)
        if count > 0:
            self.ring()

    def _recall_all(self) -> None:
        self._bundled = None
        while self._bundlers:
            self.recall(self._bundlers.pop())
