"""`ProcessExecutor`. A lane sends brief tasks to its worker in bundles, and takes back those that wait too long."""

from __future__ import annotations

import multiprocessing
import signal
import threading
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.context import BaseContext
from typing import Any

from ..client.token import TURN_SECONDS, JobToken
from ..errors import BadValue, WorkerDied, whole_number
from ..jobs import family
from ..jobs.child import INTERRUPT_SECONDS
from .backlog import Backlog
from .base import Initializer, PoolArgument, PoolExecutor, by_position
from .memory import standard_pickler
from .remote import MOST_TASKS, Remote
from .service import Workers
from .starters import ContextStarter, Forker
from .tasks import Ending, Lane, deliver
from .worker import Setup

_RECALL_SECONDS = 0.01


class TaskWorkerDied(WorkerDied, BrokenProcessPool):
    """Also what a standard executor raises, so that a program's `except` still catches it."""


class _Processes(Workers):
    name = "fifopool-lane"

    def __init__(self, setup: Setup, context: Any, max_tasks: int) -> None:
        forked = context is None or context.get_start_method() == "fork"
        self.starter = Forker(setup) if forked else ContextStarter(setup, context)
        self.setup, self.max_tasks = setup, max_tasks
        self._mutex = threading.RLock()
        self._live: set[Remote] = set()
        self._signal = 0

    def new_lane(self, backlog: Backlog) -> Lane:
        return _ProcessLane(backlog, self)

    def prepare(self) -> None:
        self.starter.prepare()

    def start(self) -> Remote:
        worker = Remote(self.starter)
        with self._mutex:
            self._live.add(worker)
            if self._signal:
                worker.signal(self._signal)
        return worker

    def end(self, worker: Remote) -> int | None:
        worker.await_exit()
        with self._mutex:
            self._live.remove(worker)
        return worker.close()

    def signal(self, number: int) -> bool:
        with self._mutex:
            self._signal = number
            for worker in self._live:
                worker.signal(number)
        return True

    def close(self) -> None:
        self.starter.close()


class _ProcessLane(Lane):
    def __init__(self, backlog: Backlog, processes: _Processes) -> None:
        super().__init__()
        self._backlog, self._processes = backlog, processes
        self._worker: Remote | None = None
        self._sent = False

    def unstarted(self) -> int:
        if len(self.bundle) < 2:
            return 0
        if not self._sent:
            return len(self.bundle) - 1
        return self._worker.revoke() if self._worker else 0

    def run(self, token: JobToken) -> list[Ending]:
        backlog, processes = self._backlog, self._processes
        worker = self._ready_worker(token)
        try:
            edges = worker.pickle(self.bundle[: processes.max_tasks - worker.tasks_done], processes.setup.new_pickler)
        except Exception as error:
            backlog.recall(self)
            return [(self.bundle[0], None, error)]
        with backlog.lock:
            backlog.put_back(self, len(self.bundle) + 1 - len(edges))
            del edges[len(self.bundle) + 1 :]
            worker.permit(len(self.bundle) - 1)
            self._sent = True
        try:
            worker.send(token.env, edges)
            return self._collect(worker, token)
        except BaseException as error:  # nobody can say what has run, so nothing may run again
            worker.ended = self.killed = True
            self.close()
            return [(task, None, error) for task in self.bundle if not task.ended]
        finally:
            with backlog.lock:
                self.bundle, self._sent = [], False

    def _ready_worker(self, token: JobToken) -> Remote:
        processes = self._processes
        if worker := self._worker:
            worker.receive(0)
            outdated = worker.generation != processes.starter.generation
            if not (worker.ended or outdated or worker.tasks_done >= processes.max_tasks):
                token.note_pid(worker.pid)
                return worker
        self._backlog.recall(self)  # others need not wait for a worker to start
        self.close()
        self._worker = worker = processes.start()
        token.note_pid(worker.pid)
        if processes.setup.initializer or processes.starter.may_fail:
            worker.send(token.env, [])
            while not ((outcomes := worker.receive(None)) or worker.ended):
                pass
            if (failure := outcomes[0][1] if outcomes else self._death(worker)) is not None:
                what = "the initializer" if outcomes else "starting a worker"
                raise BrokenProcessPool(f"{what} failed: {failure!r}") from failure
        return worker

    def _death(self, worker: Remote) -> WorkerDied:
        self.killed = True
        return TaskWorkerDied.of(worker.pid, self.close())

    def _collect(self, worker: Remote, token: JobToken) -> list[Ending]:
        backlog, bundle, done = self._backlog, self.bundle, 0
        timeout = bundle[0].timeout
        patience = _RECALL_SECONDS if len(bundle) > 1 else timeout
        deadline = None if patience is None else time.monotonic() + patience
        while True:
            outcomes = worker.receive(None if deadline is None else deadline - time.monotonic())
            endings = [(bundle[number], *each) for number, each in enumerate(outcomes, done)]
            done += len(outcomes)
            del outcomes
            if endings and isinstance(endings[-1][2], KeyboardInterrupt):
                backlog.recall(self)
                time.sleep(INTERRUPT_SECONDS)
            overdue = deadline is not None and time.monotonic() >= deadline
            if worker.ended or (overdue and timeout is None):
                backlog.recall(self)
                deadline = None
            with backlog.lock:
                if done == len(bundle):
                    break
                if worker.ended:
                    backlog.put_back(self, len(bundle) - done - 1)
            if worker.ended:
                return [(bundle[done], None, self._death(worker))]
            if overdue and timeout is not None:
                family.Family([worker.pid], token.trace(), grace=0).end()
                self.close()
                return [(bundle[0], None, TimeoutError(f"the task was killed after {timeout} s"))]
            deliver(endings)
        worker.tasks_done += done
        fit = int(done * TURN_SECONDS / (worker.busy_seconds + 1e-7))
        self.stride = max(1, min(fit, 4 * done, MOST_TASKS))
        return endings

    def rest(self) -> None:
        if self._worker:
            with suppress(OSError):  # short of descriptors; the next rest tries again
                self._worker.memory.shrink()

    def close(self) -> int | None:
        with self._backlog.lock:
            worker, self._worker = self._worker, None
        return self._processes.end(worker) if worker else None


class ProcessExecutor(PoolExecutor, ProcessPoolExecutor):
    """A `ProcessPoolExecutor` whose every task holds one of a pool's tokens.

    `pool` is a `Pool` or a pool's name. A number in its place, or `max_workers` alone, makes a private pool.
    """

    _new_pickler = staticmethod(standard_pickler)

    def __init__(
        self,
        pool: PoolArgument = None,
        mp_context: BaseContext | Initializer | None = None,
        initializer: Initializer | tuple[Any, ...] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_workers: int | None = None,
        max_tasks_per_child: int | None = None,
        priority: int | None = None,
        paused: bool = False,
    ) -> None:
        context, initializer, initargs = by_position(mp_context, initializer, initargs)
        if context is None and multiprocessing.get_start_method(allow_none=True):
            context = multiprocessing.get_context()
        if not (context is None or hasattr(context, "get_start_method")):
            raise BadValue(
                f"bad mp_context {context!r}: pass a multiprocessing context; for a limit, pass Pool(NAME, N)"
            )
        most = 1 << 62 if max_tasks_per_child is None else whole_number("max_tasks_per_child", max_tasks_per_child, 1)
        processes = _Processes(Setup(initializer, initargs, self._new_pickler), context, most)
        super().__init__(pool, processes, max_workers, None, priority, paused)

    def _chunk(self, chunksize: int) -> int:
        """Brief tasks are bundled anyway, so this only multiplies `buffersize`."""
        if chunksize < 1:
            raise BadValue(f"bad chunksize {chunksize!r}: it must be at least 1")
        return int(chunksize)

    def terminate_workers(self) -> None:
        """Cancel the queue, send SIGTERM to every worker, and shut down without waiting."""
        self._service.stop(signal.SIGTERM)

    def kill_workers(self) -> None:
        """Cancel the queue, send SIGKILL to every worker, and shut down without waiting."""
        self._service.stop(signal.SIGKILL)
