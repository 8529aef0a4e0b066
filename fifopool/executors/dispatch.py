"""Matching queued tasks with tokens.

There are at most as many lanes as the limit. One idle lane at a time waits for a token, and only then picks its task.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from time import monotonic, sleep

from ..client.client import Client
from ..client.nesting import thread_jobs
from ..client.token import TURN_SECONDS, JobToken
from ..errors import BadValue, Cancelled
from ..jobs.child import PATIENCE_SECONDS, is_shortage
from .lane import Lane, deliver, log
from .tasks import Task, TaskQueue

_ANY_NUMBER = 1 << 16


class Dispatcher:
    def __init__(
        self,
        client: Client,
        new_lane: Callable[[Dispatcher], Lane],
        paused: bool,
        on_lane_end: Callable[[], None],
    ) -> None:
        self.lock = threading.RLock()
        self.paused = paused
        self.draining = False  # no more tasks will come, so idle lanes end
        self.broken: BaseException | None = None
        self.lanes: dict[Lane, threading.Thread] = {}
        self.lender = client.lender()
        self._client, self._new_lane, self._on_lane_end = client, new_lane, on_lane_end
        self._threads: list[threading.Thread] = []  # of lanes that are ending
        self._queue = TaskQueue()
        self._changed = threading.Condition(self.lock)
        self._idle = 0  # lanes that are not running a task
        self._sleeping = 0
        self._wanted = 0  # the weight that a lane is waiting for
        self._batched: float | None = None  # the priority of the tasks that may wait inside a batch
        self._most = 1  # lanes
        self._room = _ANY_NUMBER  # the lanes that descriptors and processes have been found to allow
        self._short_since = 0.0
        self.adjust()

    def push(self, task: Task) -> None:
        with self.lock:
            if self.broken:
                raise self.broken
            self._queue.level(task.priority).append(task)
            if self._batched is not None and task.priority > self._batched:
                self._recall_all()
            if self._wanted:
                if task.weight != self._wanted:
                    self._client.wake()
            elif self._sleeping or len(self.lanes) < self._most:
                self._rouse()

    def adjust(self) -> bool:
        """Follow the limit, `paused` and `draining`. Says whether all work is over."""
        with self.lock:
            if not self._client.closed:
                limit = self._client.limit
                self._most = self._room if limit is None else max(1, min(limit, self._room))
            if self.draining or len(self.lanes) > self._most:
                self._sleeping = 0
                self._changed.notify_all()
            self._rouse()
            return self.draining and not self.lanes and not self._queue.head()

    def _rouse(self) -> None:
        if self._wanted or self.paused or not self._queue.head():
            return
        if self._sleeping:
            self._sleeping -= 1
            self._changed.notify()
        elif not self._idle and len(self.lanes) < self._most:
            lane = self._new_lane(self)
            thread = threading.Thread(target=self._drive, args=(lane,), name="fifopool-lane", daemon=True)
            self.lanes[lane] = thread
            self._idle += 1
            try:
                thread.start()
            except RuntimeError:  # no thread to be had; `adjust` tries again
                del self.lanes[lane]
                self._idle -= 1

    def put_back(self, lane: Lane, count: int) -> None:
        """Queue the last tasks of a lane's batch again."""
        with self.lock:
            if count:
                tasks = lane.batch[-count:]
                del lane.batch[-count:]
                for task in tasks:
                    task.lane = None
                self._queue.put_back(tasks)
                self._client.wake()
                self._rouse()

    def recall(self, lane: Lane) -> None:
        with self.lock:
            self.put_back(lane, lane.unstarted())

    def _recall_all(self) -> None:
        self._batched = None
        for lane in list(self.lanes):
            self.recall(lane)

    def has_started(self, task: Task) -> bool:
        with self.lock:
            if task.lane and task in task.lane.batch:
                self.recall(task.lane)
            return task.lane is not None

    def _drop(self, tasks: list[Task] | None) -> list[Task]:
        with self.lock:
            if self._batched is not None and (tasks is None or any(task.lane for task in tasks)):
                self._recall_all()
            found = self._queue.all() if tasks is None else tasks
            dropped = [task for task in found if not (task.lane or task.dropped)]
            self._queue.drop(dropped)
            if self._wanted and self._outdated():
                self._client.wake()
            return dropped

    def cancel(self, tasks: list[Task] | None = None) -> None:
        """Cancel those of these tasks, or of all, that have not started."""
        for task in self._drop(tasks):
            task.cancelled_in_queue()

    def _outdated(self) -> bool:
        with self.lock:
            head = self._queue.head()
            return head is None or head.weight != self._wanted

    def _take(self, lane: Lane, weight: int) -> bool:
        """Give a lane that has a token its next batch. Called under the lock."""
        head = self._queue.head()
        if head and self._batched not in (None, head.priority):
            self._recall_all()
            head = self._queue.head()
        if head is None or head.weight != weight:
            return False
        debug = log.isEnabledFor(logging.DEBUG)
        lane.batch = self._queue.take(head, 1 if debug else lane.stride)
        for task in lane.batch:
            task.lane = lane
        if len(lane.batch) > 1:
            self._batched = head.priority
        if debug:
            log.debug("task started: %s, priority %s", head.name, head.priority)
        return True

    def _await_work(self, lane: Lane) -> int:
        """Become the lane that waits for a token, and return the weight. 0 means that this lane should end."""
        with self.lock:
            while True:
                head = self._queue.head()
                if len(self.lanes) > self._most or (self.draining and not head):
                    self._threads.append(self.lanes.pop(lane))
                    self._idle -= 1
                    self._rouse()
                    return 0
                if head and not (self._wanted or self.paused):
                    self._wanted = head.weight
                    return head.weight
                if not head:
                    lane.stride, self._room = 1, _ANY_NUMBER
                self._sleeping += 1
                self._changed.wait()

    def _drive(self, lane: Lane) -> None:
        while weight := self._await_work(lane):
            token = None
            try:
                try:
                    token = self._client.acquire_for_job(weight, self.lender, None, self._outdated)
                finally:
                    with self.lock:
                        self._wanted = 0
                        busy = token is not None and self._take(lane, weight)
                        self._idle -= busy
                        self._rouse()
                if busy:
                    self._work(lane, token, weight)
            except Cancelled:
                pass
            except BadValue as error:  # a shrink has made this weight impossible
                with self.lock:
                    heavy = self._drop([task for task in self._queue.all() if task.weight == weight])
                self._fail(heavy, error)
            except BaseException as error:
                if not self._make_do(lane, error):
                    self._break(lane, error)
            finally:
                if token:
                    token.__exit__(None, None, None)
        self._on_lane_end()
        lane.close()

    def join_ended(self) -> None:
        while self._threads:
            self._threads.pop().join()

    def _work(self, lane: Lane, token: JobToken, weight: int) -> None:
        turn_ends = monotonic() + TURN_SECONDS
        thread_jobs[threading.get_ident()] = token
        try:
            while True:
                endings = lane.run(token)
                lane.batch, self._short_since = [], 0.0
                # Brief tasks share a token for one turn, as brief holds do in `acquire`.
                with self.lock:
                    more = self._queue.head() and monotonic() < turn_ends and not token.exposed
                if not more:
                    break
                deliver(endings)
                endings = []
                with self.lock:
                    if token.exposed or not self._take(lane, weight):
                        break
            del thread_jobs[threading.get_ident()]
            token.release()  # first, so that whoever sees the last result finds the pool whole
            deliver(endings)
        finally:
            thread_jobs.pop(threading.get_ident(), None)
            with self.lock:
                self._idle += 1

    def _make_do(self, lane: Lane, error: BaseException) -> bool:
        """When descriptors or processes run out, go on with one lane fewer. The last one keeps trying for a while."""
        with self.lock:
            self._short_since = self._short_since or monotonic()
            if not is_shortage(error) or (len(self.lanes) == 1 and monotonic() > self._short_since + PATIENCE_SECONDS):
                return False
            self._most = self._room = max(1, len(self.lanes) - 1)
            self.put_back(lane, len(lane.batch))
        sleep(0.02)
        return True

    def _break(self, lane: Lane, error: BaseException) -> None:
        with self.lock:
            self.broken = self.broken or error
            tasks, lane.batch = lane.batch, []
        self._fail(tasks + self._drop(None), error)

    @staticmethod
    def _fail(tasks: list[Task], error: BaseException) -> None:
        deliver((task, None, error) for task in tasks)
