"""Tokens in a pipe, and the queue for them. Every descriptor here is non-blocking and our own.

The kernel wakes a pipe's blocked readers one at a time, in arrival order. An exclusive epoll
entry stands in that same queue, so a Python waiter takes fair turns with bash readers and can
still time out or be cancelled.
"""

from __future__ import annotations

import fcntl
import os
import select
import time
from _thread import LockType, RLock
from termios import FIONREAD

from . import linux
from .linux import Bell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

TOKEN = b"\n"
MAX_LIMIT = 61441  # a default pipe less one page: with more tokens, a write-back could block
IN_TURN = select.EPOLLIN | select.EPOLLET | 1 << 28  # EPOLLEXCLUSIVE, which some builds do not name
_HAND_OVER_SECONDS = 0.005
_ALONE_SECONDS = 0.002  # for which finding no waiter holds good


def connect(anchor: int) -> int:
    return linux.reopen(anchor, os.O_RDWR | os.O_NONBLOCK)


def count(fd: int) -> int:
    return memoryview(fcntl.ioctl(fd, FIONREAD, b"\0\0\0\0")).cast("i")[0]


def put(fd: int, tokens: int) -> None:
    for _ in range(tokens):  # a write wakes one waiter, however long it is
        os.write(fd, TOKEN)


def drain(fd: int, most: int) -> int:
    """Take out up to `most` tokens, and say how many there were. Other bytes are dropped."""
    taken = 0
    try:
        while taken < most:
            taken += os.read(fd, most - taken).count(TOKEN)
    except BlockingIOError:
        pass
    return taken


def wake_readers(fd: int) -> None:
    """Blocked readers of an ended pool see no end of file, so send them bytes that are not tokens."""
    os.write(fd, b"!" * 4096)


class Line:
    """The threads of one client that wait for tokens. Only the first stands in the kernel's queue."""

    def __init__(self, fd: int) -> None:
        self.places: list[LockType] = []
        self._fd = fd
        self._mutex = RLock()  # a signal handler may call `wake`
        self._queued = self._gives_way = False
        self._bell = Bell()
        self.job_ended = Bell()  # forked workers ring it too
        self._turn = select.epoll()
        for bell in (self._bell, self.job_ended):
            self._turn.register(bell.fd, select.EPOLLIN | select.EPOLLET)
        self._probe = select.epoll()
        self._alone_until = 0.0

    def enter(self, place: LockType) -> None:
        with self._mutex:
            if place not in self.places:
                self.places.append(place)

    def is_first(self, place: LockType) -> bool:
        return self.places[:1] == [place]

    def wait(self, place: LockType, seconds: float) -> bool:
        """Sleep until it is worth looking again, and say whether our turn has come.

        `place` is a lock that the caller has taken.
        """
        if not self.is_first(place):
            place.acquire(timeout=seconds)
            return False
        if not self._queued:
            self._queued = True
            self._turn.poll(0, 3)  # the jobs that ended before we came
            self._turn.register(self._fd, IN_TURN)
            return False
        ready = [fd for fd, _ in self._turn.poll(seconds, 3)]
        if ready == [self.job_ended.fd]:
            # Bash often loses its place when a job of its own ends, as SIGCHLD restarts its read.
            # Losing ours every other time evens the shares out.
            self.hand_over()
            self._gives_way = not self._gives_way
            if self._gives_way:
                self.give_way()
        return self._fd in ready

    def give_way(self) -> None:
        """Leave the kernel's queue. The next wait joins it at the back."""
        if self._queued:
            self._queued = False
            self._turn.unregister(self._fd)

    def leave(self, place: LockType) -> None:
        with self._mutex:
            if place not in self.places:
                return
            if self.is_first(place):
                self.give_way()
                self._nudge(self.places[1:2])
            self.places.remove(place)

    def wake(self) -> None:
        """Make every waiter look again."""
        with self._mutex:
            if self.places:
                self._bell.ring()
                self._nudge(self.places[1:])

    @staticmethod
    def _nudge(places: list[LockType]) -> None:
        for place in places:
            if place.locked():
                place.release()

    def wakes_waiter(self, write: Callable[[], None]) -> bool:
        """Have `write` put tokens back, and say whether that woke a waiter.

        An entry at the very end of the kernel's queue fires only if nobody stands before it.
        """
        if (now := time.monotonic()) < self._alone_until:
            write()
            return False
        with self._mutex:
            self._probe.register(self._fd, IN_TURN)
            try:
                write()
                alone = bool(self._probe.poll(0, 1))
                self._alone_until = now + _ALONE_SECONDS * alone
                return not alone
            finally:
                self._probe.unregister(self._fd)

    def hand_over(self) -> None:
        """Let the waiter just woken take its token. A client that read again at once would jump the queue."""
        give_up = time.monotonic() + _HAND_OVER_SECONDS
        while count(self._fd) and time.monotonic() < give_up:
            time.sleep(20e-6)

    def close(self) -> None:
        self._probe.close()
        self._turn.close()
        self._bell.close()
        self.job_ended.close()
