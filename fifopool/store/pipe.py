"""All reading and writing of tokens. Every descriptor here is non-blocking and our own.

A token is a newline, whatever comes before it: classic scripts write `echo token` as well as `echo`.

The kernel wakes a pipe's blocked readers one at a time, in order of arrival. An exclusive epoll entry
stands in that same line, which is how we take turns with classic scripts without ever blocking.
"""

from __future__ import annotations

import fcntl
import os
import select
import time
from termios import FIONREAD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

TOKEN = b"\n"
TOKEN_BYTE = TOKEN[0]
MAX_LIMIT = 61441  # a default pipe less one page: with more tokens, a write-back could block
IN_TURN = 1 | 1 << 31 | 1 << 28  # EPOLLIN, EPOLLET and EPOLLEXCLUSIVE, which some builds do not name
_HAND_OVER_SECONDS = 0.01


def count(fd: int) -> int:
    """The bytes in a pipe, which is the most tokens that it can have."""
    return memoryview(fcntl.ioctl(fd, FIONREAD, b"\0\0\0\0")).cast("i")[0]


def count_lines(fd: int) -> int:
    """The tokens in a pipe whose tokens may be words, without reading them. With no ctypes, it is `count`."""
    try:
        import ctypes
    except ImportError:
        return count(fd)
    copy, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        ctypes.CDLL(None).tee(fd, write_end, ctypes.c_size_t(1 << 20), 2)  # 2 is SPLICE_F_NONBLOCK
        return drain(copy).count(TOKEN)
    finally:
        os.close(copy)
        os.close(write_end)


def take(fd: int, cell: memoryview) -> bool:
    """Read one token into a byte of a mapped file, so that no kill can come between the read and its record."""
    try:
        while os.readv(fd, (cell,)):
            if cell[0] == TOKEN_BYTE:
                return True
    except BlockingIOError:
        pass
    return False


def drain(fd: int) -> bytes:
    try:
        return os.read(fd, 1 << 20 if count(fd) > 4096 else 4096)
    except BlockingIOError:
        return b""


def put(fd: int, tokens: bytes = TOKEN) -> None:
    os.write(fd, tokens)


def hand_over(fd: int, write: Callable[[], object]) -> bool:
    """Have `write` put tokens back. If that woke a classic script, say so, and give it time to read.

    Whoever read again at once would take the token first, and the script would starve.
    """
    try:
        probe = select.epoll()
    except (AttributeError, OSError):  # gevent takes it away, or descriptors have run out
        write()
        return False
    with probe:
        probe.register(fd, IN_TURN)  # at the end of the line, it fires only if nobody stands before it
        write()
        if probe.poll(0, 1):
            return False
    await_empty(fd, _HAND_OVER_SECONDS)
    return True


def await_empty(fd: int, seconds: float) -> bool:
    give_up = time.monotonic() + seconds
    while count(fd):
        if time.monotonic() > give_up:
            return False
        time.sleep(20e-6)
    return True


def announce_end(fd: int) -> None:
    """Readers of an ended pool see no end of file, so send them bytes that are not tokens."""
    if not count(fd):
        os.write(fd, b"!" * 512)
