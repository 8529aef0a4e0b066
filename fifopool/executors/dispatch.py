"""Matching queued tasks with tokens.

Each lane has a thread. For each queue, one idle lane at a time requests a token, and picks its task only once it
has one. So a task that comes late can still overtake, and an executor has one request in the pool's queue.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from threading import Thread, current_thread, get_ident
from time import monotonic, sleep
from typing import Any

from ..client.client import Client
from ..client.nesting import thread_jobs
from ..client.request import Wish
from ..client.token import TURN_SECONDS, JobToken
from ..errors import BadValue, Cancelled
from ..jobs.child import PATIENCE_SECONDS, is_shortage
from .backlog import Backlog
from .placeholder import Placeholder
from .tasks import Ending, Lane, Parent, Task, TaskQueue, Weight, deliver

_ANY_NUMBER = 1 << 16
_REST_SECONDS = 1.0  # without a task, before a lane gives back memory, or ends if it is one too many


class _LaneThread(Thread):
    """A daemon, so that Ctrl-C need not wait for its task. To the task it denies that.

    A new thread copies this flag from its starter, and a task's threads must not be cut off at exit.
    """

    _running = False

    def run(self) -> None:
        self._running = True
        super().run()

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        return not (self._running and current_thread() is self)


class Dispatcher:
    def __init__(
        self, client: Client, new_lane: Callable[[Backlog], Lane], name: str, cap: int | None, priority: int | None
    ) -> None:
        self.backlog = backlog = Backlog(client)
        self.paused = False
        self.lanes: dict[Lane, Thread] = {}
        self.maker = backlog.caller()  # the task that made this executor, if it runs in a thread
        self._client, self._new_lane, self._priority = client, new_lane, priority
        self._making_thread = get_ident()  # it may hold tokens while it waits for the tasks
        self._names = (f"{name}_{number}" for number in count())
        self._unstarted: list[Lane] = []
        self._ending: list[Thread] = []  # until they are joined
        self._idle = 0  # lanes that have neither a request nor a task
        self._limit = 1
        self._cap = cap or _ANY_NUMBER
        self._room = self._cap  # lowered when descriptors or processes run out
        self._short_since = 0.0
        self._placeholder = Placeholder(client, backlog)

    def tend(self) -> bool:
        """Follow the limit and the flags. Says whether all work is over."""
        backlog = self.backlog
        if backlog.cancelling:
            backlog.cancel()
        if backlog.broken:
            self._fail(backlog.drop(), backlog.broken)
        with backlog.lock:
            closed = backlog.closed
            if not self._client.closed:
                limit = self._client.limit
                self._limit = _ANY_NUMBER if limit is None else max(1, limit)
            self._show_backlog()
            self._review()
        started = self._start_lanes()
        with backlog.lock:
            waiting = backlog.head()
            while closed and not waiting and backlog.sleepers:
                backlog.ring()
            backlog.over = closed and not (waiting or self.lanes)
            # When no thread can be started, as in Python 3.12.1 once the program is ending, this one does the work.
            stand_in = self._add_lane(current_thread()) if not (started or self.lanes) and self._unserved() else None
        if stand_in:
            self._drive(stand_in)
        while self._ending:
            if (thread := self._ending[0]) is not current_thread():
                thread.join()
            with backlog.lock, suppress(ValueError):  # after Ctrl-C there may be a second tender
                self._ending.remove(thread)
        return backlog.over

    def threads(self) -> list[Thread]:
        return [*self.lanes.values(), *self._ending]

    def _show_backlog(self) -> None:
        main = self.backlog.main
        if main.wanted or main.lanes < self._limit or not main.head() or self.paused or self._client.closed:
            self._placeholder.withdraw()
        else:
            self._placeholder.stand(Wish(self._lender(None), 1, self._priority))

    def _lender(self, parent: Parent | None) -> Any:
        """Whose token to borrow: the parent's, the maker's, or that of the job which this whole process is."""
        parent = parent or self.maker
        return parent.lender if parent and parent.running else self._client.lender(self._making_thread)

    def _add_lane(self, thread: Thread) -> Lane:
        lane = self._new_lane(self.backlog)
        self.lanes[lane] = thread
        self._idle += 1
        return lane

    def _unserved(self) -> TaskQueue | None:
        """A queue that needs a lane to make a request. A parent's comes first, since its token lies idle."""
        backlog, main = self.backlog, self.backlog.main
        if self.paused or backlog.cancelling or backlog.broken:
            return None
        for queue in backlog.lent.values():
            if not queue.wanted and self._next_weight(queue):
                return queue
        return main if not main.wanted and main.lanes < self._limit and main.head() else None

    @staticmethod
    def _next_weight(queue: TaskQueue) -> Weight:
        head = queue.head()
        return head.weight if head and (queue.parent is None or queue.parent.running) else 0

    def _outdated(self, queue: TaskQueue) -> bool:
        """Whether the queue's request should be withdrawn."""
        with self.backlog.lock:
            if self._next_weight(queue) != queue.wanted:
                return True
            no_other_lane = not self._idle and len(self.lanes) >= self._room
            return queue.parent is None and no_other_lane and self._unserved() is not None

    def _review(self) -> None:
        """Withdraw outdated requests, and find a lane for a queue that has none. Called under the lock."""
        backlog = self.backlog
        if not (backlog.head() or backlog.lent or backlog.main.wanted):
            return
        for token, queue in list(backlog.lent.items()):
            if not (queue.wanted or self._next_weight(queue)):
                del backlog.lent[token]
        for queue in (backlog.main, *backlog.lent.values()):
            if queue.wanted and self._outdated(queue):
                self._client.wake()
        if self._idle > len(backlog.sleepers) or not self._unserved():  # in the first case, a lane is on its way
            return
        if self._idle:
            backlog.ring()
        elif len(self.lanes) < self._room:
            thread = _LaneThread(target=lambda: self._drive(lane), name=next(self._names), daemon=True)
            self._unstarted.append(lane := self._add_lane(thread))

    def _start_lanes(self) -> bool:
        """False if one could not start.

        Call it after `_review`, and without the lock: a `__del__` may want that in a thread that we wait to start.
        """
        started = True
        while self._unstarted:
            try:
                self.lanes[lane := self._unstarted.pop()].start()
            except IndexError:  # another thread has taken it
                pass
            except RuntimeError:  # no thread to be had; `tend` tries again
                with self.backlog.lock:
                    del self.lanes[lane]
                    self._idle -= 1
                started = False
        return started

    def _await_work(self, lane: Lane, bell: SimpleQueue[None]) -> TaskQueue | None:
        """The queue to make a request for, or None when this lane should end."""
        backlog, rested, stand_in = self.backlog, False, not isinstance(self.lanes[lane], _LaneThread)
        while True:
            with backlog.lock:
                closed, waiting = backlog.closed, backlog.head()
                queue = self._unserved()
                spare = not queue and (stand_in or (rested and len(self.lanes) > self._limit))
                if spare or len(self.lanes) > self._room or (closed and not waiting):
                    self._ending.append(self.lanes[lane])
                    del self.lanes[lane]
                    self._idle -= 1
                    return None
                if queue and (weight := self._next_weight(queue)):
                    queue.wanted = weight
                    queue.lanes += 1
                    self._idle -= 1
                    if backlog.lent:
                        self._review()
                    return queue
                if not waiting:
                    lane.stride, self._room = 1, self._cap
                backlog.sleepers.append(bell)
                self._review()
            self._start_lanes()
            try:
                bell.get(timeout=_REST_SECONDS)
                rested = False
            except Empty:
                rested = True
                with suppress(ValueError):  # it was rung just now
                    backlog.sleepers.remove(bell)
                lane.rest()

    def _drive(self, lane: Lane) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        while queue := self._await_work(lane, bell):
            weight = queue.wanted
            self._start_lanes()
            try:
                deliver(self._serve(lane, queue, weight))
            except Cancelled:
                pass
            except BadValue as error:  # a shrink has made this weight impossible
                with self.backlog.lock:
                    heavy = self.backlog.drop([task for task in queue.all() if task.weight == weight])
                self._fail(heavy, error)
            except BaseException as error:
                if not self._make_do(lane, error):
                    self.backlog.broken = self.backlog.broken or error
                    tasks, lane.bundle = lane.bundle, []
                    self._fail(tasks + self.backlog.drop(), error)
            with self.backlog.lock:
                self._placeholder.withdraw()
                queue.lanes -= 1
                self._idle += 1
        self.backlog.bell.put(None)
        lane.close()

    def _serve(self, lane: Lane, queue: TaskQueue, weight: Weight) -> list[Ending]:
        """Get a token and use it. It is back before the last results go out, so their reader finds the pool whole."""
        backlog, token, busy = self.backlog, None, False
        try:
            try:
                lender, outdated = self._lender(queue.parent), partial(self._outdated, queue)
                token = self._client.acquire_for_job(weight, lender, None, outdated, self._priority)
            finally:
                with backlog.lock:
                    queue.wanted = 0
                    if token:
                        busy = backlog.take(queue, lane, weight)
                        self._review()
            self._start_lanes()
            return self._work(lane, queue, token, weight) if busy else []
        finally:
            thread_jobs.pop(get_ident(), None)
            if token:
                with backlog.lock:
                    self._placeholder.withdraw()
                killed, lane.killed = lane.killed, False
                token.abandon() if killed else token.release()

    def _work(self, lane: Lane, queue: TaskQueue, token: JobToken, weight: Weight) -> list[Ending]:
        """Brief tasks share a token for one turn, as brief holds do in `acquire`."""
        backlog, turn_ends = self.backlog, monotonic() + TURN_SECONDS
        thread_jobs[get_ident()] = token
        while True:
            endings = lane.run(token)
            lane.bundle, self._short_since = [], 0.0
            if token.exposed or monotonic() >= turn_ends or not backlog.has_more(queue):
                return endings
            deliver(endings)
            with backlog.lock:
                if token.exposed or monotonic() >= turn_ends or not backlog.take(queue, lane, weight):
                    return []

    def _make_do(self, lane: Lane, error: BaseException) -> bool:
        """When descriptors or processes run out, go on with one lane fewer. The last one keeps trying for a while."""
        with self.backlog.lock:
            self._short_since = self._short_since or monotonic()
            if not is_shortage(error) or (len(self.lanes) == 1 and monotonic() > self._short_since + PATIENCE_SECONDS):
                return False
            self._room = max(1, len(self.lanes) - 1)
            self.backlog.put_back(lane, len(lane.bundle))
        sleep(0.02)
        return True

    @staticmethod
    def _fail(tasks: list[Task], error: BaseException) -> None:
        deliver([(task, None, error) for task in tasks])
