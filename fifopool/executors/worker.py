"""The processes behind `ProcessExecutor`: a fork server, and the workers that it forks.

The program forks once, in the thread that submits the first task. Every worker, replacements
included, then comes from the server, which has no other thread whose locks it could inherit.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
from collections.abc import Callable
from pickle import loads
from struct import Struct
from time import monotonic
from typing import Any, NoReturn

from ..client import nesting
from ..jobs import outcome
from ..jobs.child import Child
from ..store import linux

FRAME = Struct("qd")  # a message's length; and, from a worker, the seconds since its batch arrived
_NUMBER = Struct("q")
_FORK = 0


def send(fd: int, head: bytes, body: bytes) -> None:
    if len(body) < 65536:
        linux.write_all(fd, head + body)
    else:  # not worth a copy
        linux.write_all(fd, head)
        linux.write_all(fd, body)


class ForkServer:
    def __init__(self, initializer: Callable[..., object] | None, initargs: tuple[Any, ...]) -> None:
        self._initialize = lambda: initializer(*initargs) if initializer else None
        self._mutex = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        parent = linux.pidfd(os.getpid())
        try:
            pid = outcome.fork()
            if pid == 0:
                self._socket.close()
                _exit_after(_serve_forks, theirs, parent, self._initialize)
        except OSError:
            self._socket.close()
            raise
        finally:
            theirs.close()
            os.close(parent)
        self._process = Child(pid)

    def _ask(self, number: int, fds: list[int]) -> int | None:
        try:
            socket.send_fds(self._socket, [_NUMBER.pack(number)], fds)
            answer = self._socket.recv(_NUMBER.size)
        except ConnectionError:
            return None
        return _NUMBER.unpack(answer)[0] if answer else None

    def fork(self, fds: list[int]) -> int:
        """Start a worker on its three pipes. It stays a zombie until `reap`."""
        with self._mutex:
            while (pid := self._ask(_FORK, fds)) is None:  # the server was killed
                self.close()
                self._start()
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        return pid

    def reap(self, pid: int) -> int | None:
        with self._mutex:
            status = self._ask(pid, [])
        return None if status is None or status < 0 else os.waitstatus_to_exitcode(status)

    def close(self) -> None:
        self._socket.close()
        if self._process.fd >= 0:
            self._process.signal(signal.SIGKILL)
            self._process.reap()


def _exit_after(main: Callable[..., None], *args: Any) -> NoReturn:
    try:
        main(*args)
        outcome.before_exit()
    finally:
        os._exit(0)


def _waiter(fd: int, parent: int) -> Callable[[], bool]:
    """Waits until `fd` is readable, or says False once the program is dead."""
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    poll.register(parent, select.POLLIN)
    return lambda: all(ready != parent for ready, _ in poll.poll())


def _serve_forks(requests: socket.socket, parent: int, initialize: Callable[[], object]) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if number == signal.SIGCHLD or callable(signal.getsignal(number)):
            signal.signal(number, _interrupt if number == signal.SIGINT else signal.SIG_DFL)
    wait = _waiter(requests.fileno(), parent)
    while wait():
        message, fds, _, _ = socket.recv_fds(requests, _NUMBER.size, 3)
        (pid,) = _NUMBER.unpack(message)
        try:
            answer = outcome.fork() if pid == _FORK else os.waitpid(pid, 0)[1]
        except OSError as error:
            answer = -(error.errno or 1)
        if pid == _FORK and answer == 0:
            requests.close()
            _exit_after(_serve_tasks, *fds, parent, initialize)
        for fd in fds:
            os.close(fd)
        requests.send(_NUMBER.pack(answer))


_in_task = False


def _interrupt(number: int, frame: object) -> None:
    """Ctrl-C reaches the whole process group. Between tasks, it is for the program to act on."""
    if _in_task:
        raise KeyboardInterrupt


def _serve_tasks(tasks: int, results: int, tickets: int, parent: int, initialize: Callable[[], object]) -> None:
    global _in_task
    for fd in (tasks, results, tickets):
        os.set_inheritable(fd, False)
    pid = os.getpid()
    wait = _waiter(tasks, parent)
    inbox = open(tasks, "rb", closefd=False)
    while wait() and (size := FRAME.unpack(inbox.read(FRAME.size))[0]):
        env, function, sizes = loads(inbox.read(size))
        calls = [inbox.read(size) if size else None for size in sizes]
        began = monotonic()
        nesting.enter_job(env)
        fn = None
        for left, call in zip(range(len(calls) - 1, -1, -1), calls, strict=True):
            args = kwargs = None
            try:
                _in_task = True
                if call is None:
                    initialize()
                    result = outcome.pack_value(None)
                else:
                    own, args, kwargs = loads(call)
                    fn = own if function is None else fn or loads(function)
                    result = outcome.pack_value(fn(*args, **kwargs) if kwargs else fn(*args))
                _in_task = False
            except BaseException as error:
                _in_task = False
                unread = call is not None and (args is None or fn is None) and isinstance(error, Exception)
                result = outcome.pack_error(error, "cannot unpickle the task" if unread else None)
            # Each task after the first needs a ticket, which the program can take back. It is claimed
            # before this result is sent, or it could be one that was meant for the next batch.
            try:
                last = not (left and os.read(tickets, 1))
            except BlockingIOError:
                last = True
            if last:
                outcome.flush()
                if os.getpid() != pid:  # a fork of the task's own has come back here
                    os._exit(0)
            send(results, FRAME.pack(len(result), monotonic() - began), result)
            if last:
                break
        del calls, call, args, kwargs, result
