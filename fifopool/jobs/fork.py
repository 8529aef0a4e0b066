"""`Pool.fork`. The child releases its own token, so the parent needs no thread and may be busy or dead."""

from __future__ import annotations

import os
import select
from _thread import RLock
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from ..client.client import Client
from ..client.token import JobToken
from ..core import kernel
from ..core.kernel import signals
from ..errors import WorkerDied
from . import outcome
from .child import Child

T = TypeVar("T")


class Worker(Generic[T]):
    """A function that runs in a forked child."""

    def __init__(self, forks: Forks, child: Child, result_file: int) -> None:
        self.pid = child.pid
        self._forks, self._child, self._file = forks, child, result_file
        self._value: T
        self._error: BaseException | None = None

    def result(self, timeout: float | None = None) -> T:
        """The function's value. Raises its exception, WorkerDied, or TimeoutError if it is still running."""
        if not self._forks.wait(self, timeout):
            raise TimeoutError(f"worker {self.pid} is still running")
        if self._error:
            self._forks.unseen.pop(self, None)
            raise self._error
        return self._value

    def _collect(self) -> None:
        returncode = self._child.reap()
        with open(self._file, "rb", buffering=0) as file:
            file.seek(0)
            data = file.read()
        if returncode or not data:
            self._error = WorkerDied.of(self.pid, returncode)
        else:
            self._value, self._error = outcome.unpack(data)


class Forks:
    """The workers of one pool in one process."""

    def __init__(self, client: Client) -> None:
        self.unseen: dict[Worker[Any], None] = {}  # failures that no `result` has raised
        self._client = client
        self._running: dict[int, Worker[Any]] = {}  # by pidfd
        self._ended = select.epoll()
        self._mutex = RLock()

    def start(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Worker[T]:
        token = self._client.acquire_for_job(1, self._client.lender())
        fds: list[int] = []
        try:
            self._collect_ended()
            fds.append(kernel.memfd())
            fds.append(token.guard(wakes_keeper=True))
            env = token.env
            token.detach()
            pid = outcome.fork()
        except OSError:
            token.release()
            for fd in fds:
                os.close(fd)
            raise
        except BaseException:  # the child may exist, so let the keeper judge
            token.detach()
            token.forget()
            for fd in fds:
                os.close(fd)
            raise
        if pid == 0:
            _work(token, env, fds[0], fn, args, kwargs)
        os.close(fds[1])
        token.forget()
        worker: Worker[T] = Worker(self, Child(pid), fds[0])
        with self._mutex:
            self._running[worker._child.fd] = worker
            self._ended.register(worker._child.fd, select.EPOLLIN)
        return worker

    def _collect_ended(self) -> None:
        """Reap as we go, or 10,000 workers would leave as many zombies and descriptors."""
        with self._mutex:
            for fd, _ in self._ended.poll(0, 64) if self._running else ():
                self._collect(self._running[fd])

    def _collect(self, worker: Worker[Any]) -> None:
        self._ended.unregister(worker._child.fd)
        del self._running[worker._child.fd]
        worker._collect()
        if worker._error:
            self.unseen[worker] = None

    def wait(self, worker: Worker[Any], timeout: float | None) -> bool:
        with self._mutex:
            if worker._child.fd < 0:
                return True
            fd = os.dup(worker._child.fd)  # another thread may collect the worker meanwhile
        try:
            poll = select.poll()
            poll.register(fd, select.POLLIN)
            if not poll.poll(None if timeout is None else min(max(0, timeout), 2e6) * 1000):
                return False
        finally:
            os.close(fd)
        with self._mutex:
            if worker._child.fd >= 0:
                self._collect(worker)
        return True

    def finish(self, error: BaseException | None) -> None:
        with self._mutex:
            workers = list(self._running.values())
            if isinstance(error, KeyboardInterrupt):
                for worker in workers:
                    worker._child.signal(signals.SIGTERM)
        for worker in workers:
            self.wait(worker, None)
        self._ended.close()
        for worker in list(self.unseen):
            worker.result()


def _work(
    token: JobToken,
    env: dict[str, str],
    result_file: int,
    fn: Callable[..., object],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> NoReturn:
    status = 1
    try:
        pid = os.getpid()
        token.note_pid(pid)
        outcome.enter_job(env)
        try:
            result = outcome.pack_value(fn(*args, **kwargs))
        except SystemExit as request:  # raising it in the parent would end that too
            code = request.code
            died = WorkerDied.of(pid, code if isinstance(code, int) else 1)
            result = outcome.pack_error(died) if code else outcome.pack_value(None)
        except BaseException as error:
            result = outcome.pack_error(error)
        outcome.flush()
        if os.getpid() == pid:  # and not a fork of the function's own
            kernel.write_all(result_file, result)
            token.release_in_child()
        status = 0
    finally:
        os._exit(status)
