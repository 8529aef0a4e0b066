"""`ProcessExecutor`. A lane sends brief tasks to its worker in batches, and takes back those that wait too long."""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pickle import HIGHEST_PROTOCOL, dumps
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..client.token import TURN_SECONDS, JobToken
from ..errors import WorkerDied, whole_number
from ..jobs import family, outcome
from ..jobs.child import INTERRUPT_SECONDS, Child
from .base import PoolExecutor
from .dispatch import Dispatcher
from .lane import Ending, Lane, deliver
from .worker import FRAME, ForkServer, send

if TYPE_CHECKING:
    from ..pool import Pool

_MOST_TASKS = 1024  # in one batch
_MOST_BYTES = 1 << 18
_RECALL_SECONDS = 0.01


class _Worker:
    """The program's end of one worker process."""

    def __init__(self, server: ForkServer) -> None:
        self._server = server
        self._fds: list[int] = []
        try:
            for flags in (0, 0, os.O_NONBLOCK):
                self._fds += os.pipe2(flags | os.O_CLOEXEC)
            inbox, self._tasks, self._results, outbox, self.tickets, self.new_tickets = self._fds
            pid = server.fork([inbox, outbox, self.tickets])
            for fd in (inbox, outbox):
                self._fds.remove(fd)
                os.close(fd)
            self.process = Child(pid)
        except BaseException:
            for fd in self._fds:
                os.close(fd)
            raise
        self._poll = select.poll()
        self._poll.register(self._results, select.POLLIN)
        self._poll.register(self.process.fd, select.POLLIN)
        self._buffer = bytearray()
        self.ended = False
        self.busy_seconds = 0.0
        self.tasks_done = 0

    def send(self, env: dict[str, str], function: bytes | None, calls: list[bytes]) -> None:
        """An empty call stands for the initializer, and no calls tell the worker to exit."""
        head = dumps((env, function, [*map(len, calls)])) if calls else b""
        try:
            send(self._tasks, FRAME.pack(len(head), 0) + head, b"".join(calls))
        except BrokenPipeError:  # `receive` finds it dead
            pass

    def receive(self, seconds: float | None) -> list[tuple[Any, BaseException | None]]:
        """The outcomes that arrive within this time, if any. Sets `ended` when no more can."""
        ready = dict(self._poll.poll(None if seconds is None else min(max(0, seconds), 2e6) * 1000))
        data = os.read(self._results, 65536) if self._results in ready else b""
        self.ended = bool(ready) and not data
        buffer, at, outcomes = self._buffer, 0, []
        buffer += data
        end = len(buffer)
        with memoryview(buffer) as view:
            while at + FRAME.size <= end:
                size, seconds = FRAME.unpack_from(buffer, at)
                if at + FRAME.size + size > end:
                    break
                at += FRAME.size + size
                outcomes.append(outcome.unpack(view[at - size : at]))
                self.busy_seconds = seconds
        del buffer[:at]
        return outcomes

    def close(self) -> int | None:
        if self.ended:  # a task may have closed the pipe and gone on
            self.process.signal(signal.SIGKILL)
        else:
            self.send({}, None, [])
        self.process.close()
        for fd in self._fds:
            os.close(fd)
        return self._server.reap(self.process.pid)


class _ProcessLane(Lane):
    def __init__(self, dispatcher: Dispatcher, executor: ProcessExecutor) -> None:
        super().__init__(dispatcher)
        self._executor = executor
        self.worker: _Worker | None = None
        self._sent = False

    def unstarted(self) -> int:
        if len(self.batch) < 2:
            return 0
        if not self._sent:
            return len(self.batch) - 1
        try:
            return len(os.read(self.worker.tickets, _MOST_TASKS)) if self.worker else 0
        except BlockingIOError:
            return 0

    def run(self, token: JobToken) -> list[Ending]:
        try:
            worker = self._ready_worker(token)
            try:
                function, calls = self._pickle(self._executor._max_tasks - worker.tasks_done)
            except Exception as error:
                self.dispatcher.recall(self)
                return [(self.batch[0], None, error)]
            with self.dispatcher.lock:
                self.dispatcher.put_back(self, max(0, len(self.batch) - len(calls)))
                del calls[len(self.batch) :]
                if len(calls) > 1:
                    os.write(worker.new_tickets, bytes(len(calls) - 1))
                self._sent = True
            worker.send(token.env, function, calls)
            del calls
            return self._collect(worker, token)
        finally:
            with self.dispatcher.lock:
                if self._sent:
                    self.batch, self._sent = [], False

    def _ready_worker(self, token: JobToken) -> _Worker:
        if self.worker:
            self.worker.receive(0)
            if self.worker.ended or self.worker.tasks_done >= self._executor._max_tasks:
                self.close()
        if self.worker is None:
            self.dispatcher.recall(self)  # others need not wait for a worker to start
            self.worker = worker = _Worker(self._executor._server)
            token.note_pid(worker.process.pid)
            if self._executor._initializer:
                worker.send(token.env, None, [b""])
                while not ((outcomes := worker.receive(None)) or worker.ended):
                    pass
                failure = outcomes[0][1] if outcomes else WorkerDied.of(worker.process.pid, self.close())
                if failure:
                    raise BrokenProcessPool(f"the initializer failed: {failure!r}") from failure
        if self._executor._aborted:
            self.worker.process.signal(signal.SIGKILL)
        token.note_pid(self.worker.process.pid)
        return self.worker

    def _pickle(self, most: int) -> tuple[bytes | None, list[bytes]]:
        """Each call apart, so that none sees what another did to an argument. Raises only for the first."""
        tasks = self.batch[:most]
        fn = tasks[0].fn
        stateless = isinstance(fn, FunctionType) or (
            isinstance(fn, BuiltinFunctionType) and isinstance(fn.__self__, ModuleType)
        )
        function, own = (dumps(fn, HIGHEST_PROTOCOL), None) if stateless else (None, fn)
        calls: list[bytes] = []
        size = 0
        try:
            for task in tasks:
                calls.append(call := dumps((own, task.args, task.kwargs), HIGHEST_PROTOCOL))
                size += len(call)
                if size > _MOST_BYTES:
                    break
        except Exception:
            if not calls:
                raise
        return function, calls

    def _collect(self, worker: _Worker, token: JobToken) -> list[Ending]:
        batch, done = self.batch, 0
        timeout = batch[0].timeout
        patience = _RECALL_SECONDS if len(batch) > 1 else timeout
        deadline = None if patience is None else time.monotonic() + patience
        while True:
            outcomes = worker.receive(None if deadline is None else deadline - time.monotonic())
            endings = [(task, *each) for task, each in zip(batch[done : done + len(outcomes)], outcomes, strict=True)]
            done += len(outcomes)
            if endings and isinstance(endings[-1][2], KeyboardInterrupt):
                self.dispatcher.recall(self)
                time.sleep(INTERRUPT_SECONDS)
            overdue = deadline is not None and time.monotonic() >= deadline
            if worker.ended or (overdue and timeout is None):
                self.dispatcher.recall(self)
                deadline = None
            with self.dispatcher.lock:
                if done == len(batch):
                    break
                if worker.ended:
                    self.dispatcher.put_back(self, len(batch) - done - 1)
            if worker.ended:
                return [(batch[done], None, WorkerDied.of(worker.process.pid, self.close()))]
            if overdue and timeout is not None:
                family.Family(worker.process.pid, token.id).end(grace=0)
                self.close()
                return [(batch[0], None, TimeoutError(f"the task was killed after {timeout} s"))]
            deliver(endings)
        worker.tasks_done += done
        fit = int(done * TURN_SECONDS / (worker.busy_seconds + 1e-7))
        self.stride = max(1, min(fit, 4 * done, _MOST_TASKS))
        return endings

    def close(self) -> int | None:
        with self.dispatcher.lock:
            worker, self.worker = self.worker, None
        return worker.close() if worker else None


class ProcessExecutor(PoolExecutor):
    """Runs each task in a reused worker process, under one of the pool's tokens."""

    def __init__(
        self,
        pool: Pool,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
        paused: bool = False,
    ) -> None:
        most = 1 << 62 if max_tasks_per_child is None else max_tasks_per_child
        self._max_tasks = whole_number("max_tasks_per_child", most, 1)
        super().__init__(pool, initializer, initargs, paused=paused)

    def _new_lane(self, dispatcher: Dispatcher) -> Lane:
        return _ProcessLane(dispatcher, self)

    def _open(self) -> None:
        self._server = ForkServer(self._initializer, self._initargs)

    def _close(self) -> None:
        self._server.close()

    def _kill_tasks(self) -> bool:
        with self._dispatcher.lock:
            for lane in self._dispatcher.lanes:
                if isinstance(lane, _ProcessLane) and lane.worker:
                    lane.worker.process.signal(signal.SIGKILL)
        return True
