"""Running a stream of commands on a pool, for `Pool.run` and `fifopool map`.

One thread starts jobs, reaps them and releases their tokens. It never waits for the input, for
a token or for the caller, who only collects results.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from heapq import heappop, heappush
from queue import Empty, SimpleQueue

from ..client.client import Client
from ..client.request import Wish
from ..client.token import JobToken
from ..errors import PoolError, time_limit, whole_number
from ..store.linux import signals
from .child import INTERRUPT_SECONDS, PATIENCE_SECONDS, SIGNAL_SECONDS, is_shortage
from .launch import Launcher
from .reaper import GRACE_SECONDS, Reaper, Run
from .supply import Input, is_this_thread, start_thread
from .tokens import Tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from ..client.request import Weight
    from .joblog import JobLog
    from .launch import Start

    class Output(Protocol):
        def add(self, fd: int, data: bytes) -> None: ...


_SPARE_FDS = 40  # for rows, temporary files and the caller
_LOOK_SECONDS = 0.05  # for a resize, or the end of a shortage
_INTERRUPTED = {code for n in (signals.SIGINT, signals.SIGTERM, signals.SIGHUP) for code in (-n, 128 + n)}
_MOST_RESTING = 5000  # failed jobs that wait to be tried again; more would only fill the memory
_GATHER_SECONDS = 0.01  # results that come faster than this reach the caller together


class Rules:
    """`capture` has those of the descriptors 1 and 2 whose output is collected."""

    def __init__(
        self,
        capture: tuple[int, ...],
        timeout: float | None,
        retries: int,
        weight: Weight,
        slot_var: str | None,
        priority: int | None,
        delay: float = 0,
        retry_delay: float = 0,
    ) -> None:
        self.delay, self.retry_delay = delay, retry_delay
        self.capture, self.weight, self.slot_var, self.priority = capture, weight, slot_var, priority
        self.timeout = time_limit(timeout)
        self.retries = whole_number("number of retries", retries, 0)


class Runner:
    """`results()` yields each Run after its last try, and whatever its Output passes to `post`."""

    def __init__(self, client: Client, rules: Rules, start: Start, new_output: Callable[[Run], Output]) -> None:
        self._rules, self._new_output = rules, new_output
        self._client = client
        client.check_weight(rules.weight)
        wish = Wish(client.lender(), rules.weight, rules.priority)
        wish.for_variable(rules.slot_var)
        self._tokens = Tokens(client, wish)
        self._launcher = Launcher(client, start, rules.slot_var)
        self.on_failure: Callable[[Run], None] | None = None  # called before another job can start, so it can halt
        self._again: deque[tuple[Run, Run | None]] = deque()  # next tries, each with the one that failed
        self._resting: list[tuple[float, int, Run]] = []  # a heap of failed tries, by when the next is due
        self._gathered: list[Any] = []
        self._posted_at = self._next_start = 0.0
        self._events: SimpleQueue[list[Any] | None] = SimpleQueue()
        self._uncollected: deque[Any] = deque()
        self._posted = self._taken = 0
        self._short_since: float | None = None
        self._mutex = threading.RLock()  # keeps the reaper open while another thread wakes it
        self._reaper: Reaper | None = None
        self._thread: threading.Thread | None = None  # it sets this itself, as Ctrl-C can cut `start` short
        self.halted = self._stopping = self._stalled = False
        self._error: BaseException | None = None
        self.running = 0

    def start(self, items: Iterable[tuple[int, Any]], log: JobLog | None) -> None:
        """Begin with numbered items, which another thread will read."""
        self._log = log
        free_fds = os.sysconf("SC_OPEN_MAX") - len(os.listdir("/proc/self/fd")) - _SPARE_FDS
        self._room = max(1, int(free_fds / (2.1 + len(self._rules.capture) + bool(log))))
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._reaper = Reaper(self._rules.timeout)
        self._input = Input(items, self._wake)
        start_thread("runner", self._work)

    @property
    def needs_this_thread(self) -> bool:
        """Whether `stop` would wait for its own caller. The garbage collector may call it in any thread."""
        in_wake: bool = self._mutex._is_owned()  # type: ignore[attr-defined]
        return in_wake or (self._thread is not None and is_this_thread(self._thread))

    def post(self, event: object) -> None:
        self._gathered.append(event)

    def results(self, tick: float | None = None) -> Iterator[Any]:
        """With `tick`, yields None whenever that many seconds pass quietly."""
        while True:
            try:
                events = self._events.get(timeout=tick or SIGNAL_SECONDS)
            except Empty:
                if tick:
                    yield None
                continue
            if events is None:
                break
            self._taken += len(events)
            if self._stalled:
                self._wake()
            self._uncollected += events
            while self._uncollected:
                yield self._uncollected.popleft()
        if self._thread:
            self._thread.join()
        if self._error:
            raise self._error

    def halt(self, grace: float = float("inf"), error: BaseException | None = None) -> None:
        """Start nothing more. With a finite `grace`, also stop the running jobs."""
        with self._mutex:
            self.halted = True
            self._error = self._error or error
            if self._reaper and grace < float("inf"):
                self._stopping = True
                self._reaper.stop_all(grace)
            self._wake()

    def stop(self) -> list[Any]:
        """Stop everything, wait until it is over, and return what was not collected."""
        self.halt(GRACE_SECONDS)
        if self._thread:
            self._thread.join()
        with suppress(Empty):
            while True:
                self._uncollected += self._events.get_nowait() or ()
        self._events.put(None)  # for a reader in another thread, or one that a signal handler has interrupted
        return list(self._uncollected)

    def _wake(self) -> None:
        with self._mutex:
            if self._reaper:
                self._reaper.wake()

    def _work(self) -> None:
        reaper, self._thread = self._reaper, threading.current_thread()
        assert reaper
        while True:
            try:
                wait = self._start_jobs(reaper)
                self.running = len(reaper.running)
                if not self.running and self._all_started():
                    break
                for run in reaper.step(min(wait, self._deliver())):
                    self._conclude(run)
                if reaper.error and not self._error:
                    raise reaper.error
            except BaseException as error:
                self.halt(GRACE_SECONDS, error)
        self._tokens.close()
        self._input.close()
        self._error = self._error or self._input.error
        with self._mutex:
            self._reaper = None
        reaper.close()
        os.close(self._null)
        for failed in [failed for _, failed in self._again] + [failed for _, _, failed in self._resting]:
            if failed:
                failed.stopped = self._stopping  # it had tries left, so it was interrupted
                self._gathered.append(failed)
        self._events.put(self._gathered)
        self._events.put(None)

    def _all_started(self) -> bool:
        return self.halted or (self._input.exhausted and not (self._input.ready or self._again or self._resting))

    def _deliver(self) -> float:
        """Pass results on, unless some just were. Returns how soon to call again."""
        if self._gathered:
            now = time.monotonic()
            if now < self._posted_at + _GATHER_SECONDS:
                return self._posted_at + _GATHER_SECONDS - now
            self._posted += len(self._gathered)
            self._events.put(self._gathered)
            self._gathered, self._posted_at = [], now
        return 3600

    def _start_jobs(self, reaper: Reaper) -> float:
        """Start what can be started. Returns how soon to call again, if nothing else happens."""
        for _ in range(16):  # then see to the jobs that have ended
            if self.halted:
                self._tokens.close()
                return 3600
            # A token is asked for only when a job could start, so none is held or requested during a delay.
            until_retry = self._queue_retries() if self._resting else 3600
            if not (self._again or (self._input.ready and (self._tokens.asked or len(self._resting) < _MOST_RESTING))):
                return until_retry
            if (pause := self._next_start - time.monotonic()) > 0:
                self._tokens.close()
                return min(pause, 3600)
            try:
                if not (self._tokens.asked or self._may_start(len(reaper.running))):
                    return _LOOK_SECONDS
                if not (token := self._tokens.take(reaper)):
                    return 3600
                if not self._again:
                    number, item = self._input.take()
                    self._again.append((Run(item, number), None))
                self._launch(reaper, self._again[0][0], token)
                self._again.popleft()
                self._short_since = None
                if self._rules.delay:
                    self._next_start = time.monotonic() + self._rules.delay
            except Exception as error:
                now = time.monotonic()
                self._short_since = now if reaper.running else self._short_since or now
                if not is_shortage(error):
                    self.halt(error=error)
                elif now > self._short_since + PATIENCE_SECONDS:
                    self.halt(error=PoolError(f"cannot start a job: {error}; see `ulimit -a`"))
                return _LOOK_SECONDS
        return 0

    def _queue_retries(self) -> float:
        """Queue the tries whose delay is over. Returns how soon the next is due."""
        while self._resting:
            if (wait := self._resting[0][0] - time.monotonic()) > 0:
                return min(wait, 3600)
            failed = heappop(self._resting)[2]
            self._again.append((Run(failed.item, failed.number, failed.tries + 1), failed))
        return 3600

    def _may_start(self, running: int) -> bool:
        limit = self._client.limit or 0
        self._stalled = self._events.qsize() > 1 and self._posted - self._taken >= max(8, limit)  # a busy caller
        return running < self._room and not self._stalled

    def _launch(self, reaper: Reaper, run: Run, token: JobToken) -> None:
        run.token = token
        fds = {0: self._null}
        try:
            if self._rules.capture:
                run.output = self._new_output(run)
            for target in self._rules.capture:
                ours, fds[target] = os.pipe()
                run.pipes[ours] = target
            if self._log:
                run.log_fd = self._log.note_start()
            self._launcher.launch(run, fds)
        finally:
            for target in (1, 2):
                if target in fds:
                    os.close(fds[target])
            if run.child is None:
                while run.pipes:
                    os.close(run.pipes.popitem()[0])
                self._note_end(run)
                token.release()
        if run.child:
            reaper.add(run)
        else:
            self._report(run)

    def _note_end(self, run: Run) -> None:
        fd, run.log_fd = run.log_fd, -1
        if self._log and fd >= 0:
            self._log.note_end(fd, run.killed)

    def _conclude(self, run: Run) -> None:
        try:
            run.give_back()
        finally:
            self._note_end(run)
        if run.cancelled:
            run.returncode = run.returncode or -signals.SIGTERM  # it may have caught the signal and exited with 0
        elif run.returncode in _INTERRUPTED and not run.timed_out:
            self._next_start = max(self._next_start, time.monotonic() + INTERRUPT_SECONDS)
        if run.returncode and run.tries <= self._rules.retries and not (self.halted or run.cancelled):
            delay = self._rules.retry_delay * 2 ** min(run.tries - 1, 64)
            heappush(self._resting, (time.monotonic() + delay, id(run), run))
        else:
            self._report(run)

    def _report(self, run: Run) -> None:
        if run.returncode and self.on_failure:
            self.on_failure(run)
        self._gathered.append(run)
