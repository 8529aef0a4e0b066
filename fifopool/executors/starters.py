"""The two ways to start a worker: from a fork of the program, or as a multiprocessing context does it."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from itertools import count
from multiprocessing import reduction, spawn
from struct import Struct
from typing import Any, NoReturn

from ..jobs import outcome
from ..jobs.child import Child, reap
from ..store import linux
from . import worker
from .definitions import Definitions

_NUMBER = Struct("q")
_FORK = 0
_WORKER_FDS = 4


class Starter:
    generation = 0  # a worker of an earlier one has outdated code
    may_fail = False  # a new worker runs the program's imports, so it must say that it is ready

    def prepare(self) -> None:
        """Called in the program's own thread before each task is queued."""

    def start(self, fds: list[int]) -> int:
        """Start a worker on these descriptors, and return its pid."""
        raise NotImplementedError

    def reap(self, pid: int) -> int | None:
        """The return code of a worker that has ended, if it can be had."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class _Server:
    """A fork of the program that forks the workers. It has no other thread, whose locks they could inherit."""

    def __init__(self, setup: worker.Setup) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(None)  # whatever default the program has set
        program, owner = -1, os.getpid()
        forked: list[int] = []
        try:
            program = linux.pidfd(owner)
            if outcome.fork(forked) == 0:
                self._socket.close()
                _exit_after(_serve_forks, theirs, program, setup)
        except BaseException:
            if os.getpid() != owner:  # Ctrl-C reached the child before its work began
                os._exit(1)
            self._socket.close()
            for pid in forked:
                os.kill(pid, signal.SIGKILL)
                reap(pid)
            raise
        finally:
            theirs.close()
            if program >= 0:
                os.close(program)
        self._process = Child(forked[0])

    def ask(self, number: int, fds: list[int]) -> int | None:
        """None if the server was killed."""
        try:
            socket.send_fds(self._socket, [_NUMBER.pack(number)], fds)
            answer = self._socket.recv(_NUMBER.size)
        except ConnectionError:
            return None
        return _NUMBER.unpack(answer)[0] if answer else None

    def close(self) -> None:
        self._socket.close()
        self._process.signal(signal.SIGKILL)
        self._process.reap()


def _exit_after(main: Callable[..., None], *args: Any) -> NoReturn:
    try:
        main(*args)
        outcome.before_exit()
    finally:
        os._exit(0)


def _serve_forks(requests: socket.socket, program: int, setup: worker.Setup) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if number == signal.SIGCHLD or callable(signal.getsignal(number)):
            signal.signal(number, worker.interrupt if number == signal.SIGINT else signal.SIG_DFL)
    requests.settimeout(None)
    wait, numbers = worker.waiter(requests.fileno(), program), count(1)
    while wait():
        message, fds, _, _ = socket.recv_fds(requests, _NUMBER.size, _WORKER_FDS)
        (pid,) = _NUMBER.unpack(message)
        name = f"ForkProcess-{next(numbers)}" if pid == _FORK else ""
        try:
            answer = outcome.fork([]) if pid == _FORK else os.waitpid(pid, 0)[1]
        except OSError as error:
            answer = -(error.errno or 1)
        if pid == _FORK and answer == 0:
            requests.close()
            multiprocessing.current_process().name = name  # as in a standard worker; log lines show it
            _exit_after(worker.serve, setup, *fds, program)
        for fd in fds:
            os.close(fd)
        requests.send(_NUMBER.pack(answer))


class Forker(Starter):
    """The program forks in the thread that submits the first task, and again only when its code has changed."""

    def __init__(self, setup: worker.Setup) -> None:
        self._setup = setup
        self._mutex = threading.RLock()
        self._server: _Server | None = None
        self._definitions: Definitions | None = None
        self._parents: dict[int, _Server] = {}  # of the workers that have not been reaped

    def prepare(self) -> None:
        if (seen := self._definitions) is None or seen.changed():
            with self._mutex:
                if self._definitions not in (None, seen):  # another thread was quicker
                    return
                self._definitions = None  # so that Ctrl-C in here leaves it to the next task
                definitions = Definitions()
                self._replace(_Server(self._setup))
                self.generation += 1
                self._definitions = definitions

    def _replace(self, server: _Server | None) -> None:
        old, self._server = self._server, server
        self._close_if_unused(old)

    def _close_if_unused(self, server: _Server | None) -> None:
        if server and server is not self._server and server not in self._parents.values():
            server.close()

    def start(self, fds: list[int]) -> int:
        with self._mutex:
            while not self._server or (pid := self._server.ask(_FORK, fds)) is None:
                self._replace(_Server(self._setup))
            if pid < 0:
                raise OSError(-pid, os.strerror(-pid))
            self._parents[pid] = self._server
        return pid

    def reap(self, pid: int) -> int | None:
        with self._mutex:
            server = self._parents.pop(pid)
            status = server.ask(pid, [])
            self._close_if_unused(server)
        return None if status is None or status < 0 else os.waitstatus_to_exitcode(status)

    def close(self) -> None:
        with self._mutex:
            self._replace(None)


class _OnArrival:
    """Unpickles as the value of a call. The arguments are made while multiprocessing pickles the new process."""

    def __init__(self, fn: Callable[..., object], arguments: Callable[[], tuple[object, ...]]) -> None:
        self._fn, self._arguments = fn, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._fn, self._arguments()


def _detach(duplicate: Any) -> int:
    return int(duplicate.detach())


def _passed(fd: int) -> _OnArrival:
    return _OnArrival(_detach, lambda: (reduction.DupFd(fd),))


def _serve_in_context(main: None, forked: bool, setup: worker.Setup, *fds: int) -> None:
    if forked:
        outcome.reseed_numpy()
    worker.serve(setup, *fds)


class ContextStarter(Starter):
    may_fail = True
    _mutex = threading.Lock()  # starting a process also reaps multiprocessing's others, which is not thread-safe

    def __init__(self, setup: worker.Setup, context: Any) -> None:
        self._setup, self._context, self._method = setup, context, context.get_start_method()
        self._processes: dict[int, Any] = {}
        self._main: _OnArrival | None = None
        # Python forgets the script's path once its last line has run, and a worker may start later than that.
        if self._method in ("spawn", "forkserver"):
            if path := spawn.get_preparation_data("").get("init_main_from_path"):
                self._main = _OnArrival(spawn.import_main_path, lambda: (path,))

    def start(self, fds: list[int]) -> int:
        program = linux.pidfd(os.getpid())
        try:
            arguments = (self._main, self._method == "forkserver", self._setup, *map(_passed, (*fds, program)))
            process = self._context.Process(target=_serve_in_context, args=arguments)
            with self._mutex:
                process.start()
        finally:
            os.close(program)
        self._processes[process.pid] = process
        return int(process.pid)

    def reap(self, pid: int) -> int | None:
        process = self._processes.pop(pid)
        with self._mutex:
            process.join()
            returncode: int | None = process.exitcode
        return returncode


os.register_at_fork(after_in_child=lambda: setattr(ContextStarter, "_mutex", threading.Lock()))
