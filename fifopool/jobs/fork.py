"""`Pool.fork`. The child releases its own token, so the parent needs no thread and may be busy or dead.

After a fork, each page that Python touches costs a fault on both sides. So the usual path is kept short, with no
closure or comprehension, and ended workers are collected several at a time. Each page that is merely loaded slows
a fork too, so this module does without `typing` and `re`.
"""

from __future__ import annotations

import os
import select
from _thread import RLock

from ..client import nesting
from ..errors import WorkerDied
from ..store import linux
from ..store.linux import signals
from . import child, outcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Generic, NoReturn, TypeVar

    from ..client.client import Client
    from ..client.token import ForkToken

    T = TypeVar("T")
    Call = tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]
else:
    T = object

    class Generic:
        __class_getitem__ = classmethod(type(list[T]))


_COLLECT_EVERY = 16


class Worker(Generic[T]):
    """A function that runs in a forked child."""

    pid: int
    _forks: Forks
    _value: T
    _error: BaseException | None = None

    def result(self, timeout: float | None = None) -> T:
        """The function's value. Raises its exception, WorkerDied, or TimeoutError if it is still running."""
        if not self._forks.wait(self, timeout):
            raise TimeoutError(f"worker {self.pid} is still running")
        if self._error:
            self._forks.unseen.pop(self, None)
            raise self._error
        return self._value


class Forks:
    """The workers of one pool in one process."""

    def __init__(self, client: Client) -> None:
        self.unseen: dict[Worker[Any], None] = {}  # failures that no `result` has raised
        self._client, self._parent = client, os.getpid()
        self._unreaped: dict[Worker[Any], int] = {}  # with the file for each one's result
        self._collect_at = _COLLECT_EVERY
        self._mutex = RLock()

    def start(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Worker[T]:
        if len(self._unreaped) >= self._collect_at:
            self._collect_ended()
        worker: Worker[T] = Worker()
        worker._forks = self
        token = self._client.acquire_for_fork()
        result_file = -1
        pids: list[int] = []
        try:
            result_file, env = linux.memfd(), token.env
            if outcome.fork(pids) == 0:
                _work(token, env, result_file, (fn, args, kwargs), self._client)
        except BaseException:
            if os.getpid() != self._parent:  # Ctrl-C reached the child before its work began
                os._exit(1)
            raise
        finally:
            if pids:
                worker.pid, self._unreaped[worker] = pids[0], result_file
            elif result_file >= 0:
                os.close(result_file)
            token.leave_to_fork()  # if there is none, the keeper finds that out
        return worker

    def _collect_ended(self) -> None:
        """Reap as we go, or 10,000 workers would leave as many zombies and descriptors."""
        with self._mutex:
            for worker in list(self._unreaped):
                if child.has_ended(worker.pid):
                    self._collect(worker)
            self._collect_at = len(self._unreaped) * 5 // 4 + _COLLECT_EVERY

    def _collect(self, worker: Worker[Any]) -> None:
        returncode = child.reap(worker.pid)
        with open(self._unreaped[worker], "rb", buffering=0, closefd=False) as file:
            file.seek(0)
            data = file.read()
            if returncode or not data:
                worker._error = WorkerDied.of(worker.pid, returncode)
            else:
                worker._value, worker._error = outcome.unpack(data)
            if worker._error:
                self.unseen[worker] = None
        os.close(self._unreaped.pop(worker))

    def wait(self, worker: Worker[Any], timeout: float | None) -> bool:
        with self._mutex:
            if worker not in self._unreaped:
                return True
            fd = child.watch(worker.pid)
        try:
            poll = select.poll()
            poll.register(fd, select.POLLIN)
            if not poll.poll(None if timeout is None else min(max(0, timeout), 2e6) * 1000):
                return False
        finally:
            os.close(fd)
        with self._mutex:
            if worker in self._unreaped:  # unless another thread was quicker
                self._collect(worker)
        return True

    def finish(self, error: BaseException | None) -> None:
        with self._mutex:
            workers = list(self._unreaped)
            for worker in workers if isinstance(error, KeyboardInterrupt) else ():
                if not child.has_ended(worker.pid):
                    os.kill(worker.pid, signals.SIGTERM)
        for worker in workers:
            self.wait(worker, None)
        for worker in list(self.unseen):
            if not isinstance(worker._error, KeyboardInterrupt):
                worker.result()
            else:  # raising it here would pass for a new Ctrl-C
                del self.unseen[worker]
                raise WorkerDied(f"worker {worker.pid} gave no result: it was interrupted") from worker._error


def _work(token: ForkToken, env: dict[str, str], result_file: int, call: Call, client: Client) -> NoReturn:
    status = 1
    try:
        pid = os.getpid()
        token.note_pid(pid)
        nesting.enter_job(env)
        try:
            fn, args, kwargs = call
            value = fn(*args, **kwargs)
            client.wind_up()  # what the function itself started on the pool
            result = outcome.pack_value(value)
        except SystemExit as request:  # raising it in the parent would end that too
            code = request.code
            died = WorkerDied.of(pid, code if isinstance(code, int) else 1)
            result = outcome.pack_error(died) if code else outcome.pack_value(None)
        except BaseException as error:
            result = outcome.pack_error(error)
        outcome.before_exit()
        if os.getpid() == pid:  # and not a fork of the function's own
            linux.write_all(result_file, result)
            token.release_in_fork()
        status = 0
    finally:
        os._exit(status)
