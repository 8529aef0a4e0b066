"""Running a stream of commands on a pool, for `Pool.run` and `fifopool map`.

One thread reads the input, waits for a token and starts the job. Another reaps and releases.
The caller only collects results, so none of the three can hold up the others' work.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..client.client import Client
from ..client.search import Cancelled
from ..errors import PoolError, time_limit, whole_number
from .child import is_shortage
from .launch import Launcher
from .reaper import GRACE_SECONDS, Reaper, Run

if TYPE_CHECKING:
    from .launch import Start

_SPARE_FDS = 40  # for ledgers, temporary files and the caller
_PATIENCE_SECONDS = 10  # with a shortage that no job of ours can relieve


class Rules(NamedTuple):
    capture: bool = False
    timeout: float | None = None
    retries: int = 0
    weight: int = 1
    slot_var: str | None = None


class Output(Protocol):
    def stdout(self, data: bytes) -> object: ...
    def stderr(self, data: bytes) -> object: ...


class Runner:
    """`results()` yields each Run after its last try, and whatever else is passed to `post`."""

    def __init__(self, client: Client, rules: Rules, start: Start, new_output: Callable[[Run], Output]) -> None:
        self._client, self._rules, self._new_output = client, rules, new_output
        self._lender = client.lender()
        client.check_weight(rules.weight, self._lender)
        time_limit(rules.timeout)
        whole_number("number of retries", rules.retries, 0)
        self.launcher = Launcher(start, rules.slot_var)
        self.halt_on_failure: float | None = None  # the grace that running jobs then get; infinite to finish
        self._events: SimpleQueue[Any] = SimpleQueue()
        self._retries: SimpleQueue[Run | None] = SimpleQueue()
        self._progress = threading.Event()
        self._launching = threading.Lock()
        self._mutex = threading.RLock()
        self._unfinished = 0
        self._reading = True
        self._halted = self._over = False
        self._null = -1  # open while the batch runs
        self._error: BaseException | None = None
        self.post = self._events.put

    def start(self, items: Iterable[tuple[int, Any]]) -> None:
        """Begin with numbered items, which another thread will read."""
        self._reaper = Reaper(self._rules.timeout)
        self._null = os.open(os.devnull, os.O_RDONLY)
        free_fds = os.sysconf("SC_OPEN_MAX") - len(os.listdir("/proc/self/fd")) - _SPARE_FDS
        self._room = max(1, int(free_fds / (3.1 if self._rules.capture else 1.1)))
        self._backlog = max(8, 2 * (self._client.limit or 0))
        self._reaping = threading.Thread(target=self._reap, name="fifopool-reap", daemon=True)
        try:
            self._reaping.start()
            if self._rules.retries:
                threading.Thread(target=self._retry, name="fifopool-retry", daemon=True).start()
            threading.Thread(target=self._feed, args=(items,), name="fifopool-start", daemon=True).start()
        except RuntimeError as error:
            self.halt()
            raise PoolError(f"cannot run commands: {error}; see `ulimit -u`") from error

    @property
    def running(self) -> int:
        return len(self._reaper.running)

    def results(self, tick: float | None = None) -> Iterator[Any]:
        """With `tick`, yields None whenever that many seconds pass quietly."""
        while not self._over:
            try:
                event = self._events.get(timeout=tick)
            except Empty:
                event = None
            if event is self:
                self._over = True
                self._reaping.join()
                break
            if self._events.qsize() == self._backlog - 1:
                self._progress.set()
            yield event
        error, self._error = self._error, None
        if error:
            raise error

    def halt(self, grace: float = float("inf"), error: BaseException | None = None) -> None:
        """Start nothing more. With a finite `grace`, also stop the running jobs."""
        with self._mutex:
            self._halted = True
            self._error = self._error or error
            if self._null < 0:
                return
            self._progress.set()
            self._client.wake()
            if grace < float("inf"):
                self._reaper.stop_all(grace)
            self._reaper.wake()

    def stop(self) -> list[Any]:
        """Stop everything, wait until it is over, and return what was not collected."""
        self.halt(GRACE_SECONDS)
        self._reaping.join()
        return [self._events.get() for _ in range(self._events.qsize())][:-1]

    def _feed(self, items: Iterable[tuple[int, Any]]) -> None:
        try:
            for number, item in items:
                with self._mutex:
                    if self._halted:
                        return
                    self._unfinished += 1
                if not self._launch(Run(item, number)):
                    self._settle(None)
                    return
        except BaseException as error:
            self.halt(error=error)
        with self._mutex:
            self._reading = False
            if self._null >= 0:
                self._reaper.wake()

    def _retry(self) -> None:
        while failed := self._retries.get():
            if not self._launch(Run(failed.item, failed.number, failed.tries + 1)):
                self._settle(failed)

    def _launch(self, run: Run) -> bool:
        """False if the batch was halted first."""
        try:
            with self._launching:
                give_up = float("inf")
                while not self._halted:
                    if self.running >= self._room or self._events.qsize() >= self._backlog:
                        self._await_progress()
                        continue
                    try:
                        self._try_launch(run)
                        return True
                    except (OSError, PoolError) as error:
                        if not is_shortage(error):
                            raise
                        now = time.monotonic()
                        give_up = float("inf") if self.running else min(give_up, now + _PATIENCE_SECONDS)
                        if now > give_up:
                            raise PoolError(f"cannot start a job: {error}; see `ulimit -a`") from error
                        self._await_progress()
        except Cancelled:
            pass
        except BaseException as error:
            self.halt(error=error)
        return False

    def _await_progress(self) -> None:
        self._progress.wait(0.05)
        self._progress.clear()

    def _try_launch(self, run: Run) -> None:
        rules = self._rules
        run.token = self._client.acquire_for_job(rules.weight, self._lender, None, lambda: self._halted)
        fds = {0: self._null}
        try:
            if self._halted:
                raise Cancelled
            if rules.capture:
                run.output = output = self._new_output(run)
                for target, put in ((1, output.stdout), (2, output.stderr)):
                    ours, fds[target] = os.pipe()
                    run.pipes[ours] = put
            self.launcher.launch(run, fds)
        finally:
            for target in (1, 2):
                if target in fds:
                    os.close(fds[target])
            if run.child is None:
                while run.pipes:
                    os.close(run.pipes.popitem()[0])
                run.token.release()
        if run.child:
            self._reaper.add(run)
            if self._halted:
                self._reaper.wake()
        else:
            self._judge(run)
            self._settle(run)

    def _judge(self, run: Run) -> None:
        if run.returncode and self.halt_on_failure is not None:
            self.halt(self.halt_on_failure)

    def _settle(self, run: Run | None) -> None:
        with self._mutex:
            if run:
                self._events.put(run)
            self._unfinished -= 1
            if not self._unfinished and (self._halted or not self._reading):
                self._reaper.wake()

    def _reap(self) -> None:
        while self._unfinished or (self._reading and not self._halted) or not self._wind_up():
            try:
                ended = self._reaper.step()
            except Exception as error:
                self.halt(GRACE_SECONDS, error)
                continue
            for run in ended:
                again = run.returncode and run.tries <= self._rules.retries and not self._halted
                if not again:
                    self._judge(run)  # before the token can start another job
                run.token.release()
                self._retries.put(run) if again else self._settle(run)
            if ended and self.running + len(ended) >= self._room:
                self._progress.set()

    def _wind_up(self) -> bool:
        with self._mutex:
            if self._unfinished:
                return False
            self._reaper.close()
            os.close(self._null)
            self._null = -1
            self._retries.put(None)
            self._events.put(self)
            return True
