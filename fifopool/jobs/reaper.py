"""Watching running commands: their output, their time limits, their end, and then their tokens."""

from __future__ import annotations

import os
import select
import time

from ..store.linux import Bell, signals
from ..store.pipe import count
from . import family
from .child import Child
from .family import GRACE_SECONDS, Family

__all__ = ["GRACE_SECONDS", "Reaper", "Run"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..client.token import JobToken

_LOOK_SECONDS = 0.02
_LAST_OUTPUT_SECONDS = 0.15


class Run:
    """One try at one command."""

    def __init__(self, item: Any, number: int = 1, tries: int = 1) -> None:
        self.item, self.number, self.tries = item, number, tries
        self.token: JobToken
        self.child: Child | None = None
        self.pipes: dict[int, int] = {}  # our end of each, and the job's descriptor
        self.log_fd = -1  # see `JobLog.note_start`
        self.output: Any = None
        self.started, self.began = time.time(), time.monotonic()
        self.duration = 0.0
        self.returncode = 0
        self.problem = ""  # why it could not start
        self.timed_out = self.stopped = self.exited = False
        self.cancelled = False  # by `fifopool cancel`
        self.deadline = float("inf")  # of its time limit
        self.family: Family | None = None

    @property
    def status(self) -> int:
        """As a shell gives it."""
        return 124 if self.timed_out else self.returncode if self.returncode >= 0 else 128 - self.returncode

    @property
    def killed(self) -> bool:
        return self.returncode < 0 or self.cancelled

    def give_back(self, in_doubt: bool = False) -> None:
        """If the job was killed, what it started may run on, and the token stays out for that."""
        self.cancelled = self.token.cancelled
        self.token.finish(self.status, killed=in_doubt or self.killed)


class Reaper:
    """Other threads may call only `wake` and `stop_all`."""

    def __init__(self, timeout: float | None = None) -> None:
        self.running: dict[Run, None] = {}
        self.error: Exception | None = None  # from keeping some job's output
        self._timeout = timeout
        self._by_fd: dict[int, Run] = {}
        self._timed: dict[Run, None] = {}  # in order of deadline, as all have the same time limit
        self._exited: dict[Run, float] = {}  # whose pipes are still open, and until when to wait for them
        self._stopping: dict[Run, Family] = {}
        self._next_look = 0.0
        self._stop_at: float | None = None
        self._also, self._also_seconds = -1, float("inf")
        self._bell = Bell()
        self._poll = select.epoll()
        self._poll.register(self._bell.fd, select.EPOLLIN | select.EPOLLET)

    def add(self, run: Run) -> None:
        assert run.child
        self.running[run] = None
        for fd in (run.child.fd, *run.pipes):
            self._by_fd[fd] = run
            self._poll.register(fd, select.EPOLLIN)
        if self._timeout:
            run.deadline = run.began + self._timeout
            self._timed[run] = None

    def also_wait(self, fd: int, seconds: float) -> None:
        """Have the next step end as soon as this is readable, or after this long."""
        self._also, self._also_seconds = fd, seconds

    def wake(self) -> None:
        self._bell.ring()

    def stop_all(self, grace: float = GRACE_SECONDS) -> None:
        """TERM every job and its descendants, and KILL those that outlast the grace period."""
        self._stop_at = min(self._stop_at or float("inf"), time.monotonic() + grace)
        self.wake()

    def step(self, most: float = 3600) -> list[Run]:
        """Wait for something to happen, and return the jobs that ended. Their tokens are still held."""
        if self._stopping or self._exited:
            most = min(most, _LOOK_SECONDS)
        if self._timed:
            most = min(most, max(0, next(iter(self._timed)).deadline - time.monotonic()))
        ended = []
        for fd, events in self._wait(most):
            run = self._by_fd.get(fd)
            if run is None:  # the bell, a request, or a pipe that was closed in this round
                continue
            if fd in run.pipes:
                if run.exited and not (count(fd) or events & select.EPOLLHUP):
                    continue  # its end has emptied the pipe in this same round, and a read would block
                if events & select.EPOLLIN and (data := os.read(fd, 65536)):
                    self._put(run, fd, data)
                else:
                    self._close(run, fd)
                continue
            self._forget(fd)
            run.exited, run.duration = True, time.monotonic() - run.began
            self._timed.pop(run, None)
            self._next_look = 0.0
            if run.family is None:
                if run.pipes and self._read_rest(run):
                    self._exited[run] = time.monotonic() + _LAST_OUTPUT_SECONDS
                else:
                    ended.append(run)
        if self._timed or self._stopping or self._stop_at:
            ended += self._enforce()
        # A job ends with its exit, not with its pipes, which a daemon may keep open. But the `tee` of
        # `exec > >(tee log)` needs a moment to pass the last output on.
        for run, give_up in list(self._exited.items()):
            if not run.pipes or time.monotonic() > give_up:
                del self._exited[run]
                ended.append(run)
        for run in ended:
            self._finish(run)
        return ended

    def _wait(self, most: float) -> list[tuple[int, int]]:
        also, most = self._also, min(most, self._also_seconds)
        self._also, self._also_seconds = -1, float("inf")
        if also < 0:
            return self._poll.poll(most, 256)
        self._poll.register(also, select.EPOLLIN)
        try:
            return self._poll.poll(most, 256)
        finally:
            self._poll.unregister(also)

    def _read_rest(self, run: Run) -> bool:
        """Take what lies in a job's pipes, and say whether any is still open."""
        poll = select.poll()
        for fd in run.pipes:
            poll.register(fd, select.POLLIN)
        for fd, events in poll.poll(0):
            if events & select.POLLIN:
                self._put(run, fd, os.read(fd, count(fd)))
            if events & select.POLLHUP:
                self._close(run, fd)
        return bool(run.pipes)

    def _put(self, run: Run, fd: int, data: bytes) -> None:
        try:
            run.output.add(run.pipes[fd], data)
        except Exception as error:  # its output is lost, so it must not count as done
            run.stopped, self.error = True, self.error or error

    def _forget(self, fd: int) -> None:
        del self._by_fd[fd]
        self._poll.unregister(fd)  # closing is not enough while a fork has a copy

    def _close(self, run: Run, fd: int) -> None:
        self._forget(fd)
        del run.pipes[fd]
        os.close(fd)

    def _finish(self, run: Run) -> None:
        assert run.child
        if run.pipes and self._read_rest(run):
            for fd in list(run.pipes):
                self._close(run, fd)
        del self.running[run]
        returncode = run.child.reap()
        run.returncode = 255 if returncode is None else returncode
        if run.family and not run.returncode:
            run.returncode = -signals.SIGTERM

    def _enforce(self) -> list[Run]:
        now = time.monotonic()
        for run in list(self.running if self._stop_at else self._timed):
            if not self._stop_at and run.deadline > now:
                break
            if run.child and not (run.exited or run.family):
                run.family, self._next_look = Family([run.child.pid], run.token.trace()), 0.0
                run.stopped |= self._stop_at is not None
                run.timed_out = not run.stopped
                self._stopping[run] = run.family
                self._timed.pop(run, None)
        if not self._stopping or now < self._next_look:
            return []
        for each in self._stopping.values():
            each.kill_at = min(each.kill_at, self._stop_at or each.kill_at)
        looked = family.press(list(self._stopping.values()))
        self._next_look = time.monotonic() + _LOOK_SECONDS
        ended = [run for run, each in self._stopping.items() if looked and run.exited and not each.members]
        for run in ended:
            del self._stopping[run]
        return ended

    def close(self) -> None:
        self._poll.close()
        self._bell.close()
