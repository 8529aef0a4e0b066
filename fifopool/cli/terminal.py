"""What the command says to people, and how it ends on a signal."""

from __future__ import annotations

import os
import sys

from ..store.linux import signals, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

STOP_SIGNALS = (signals.SIGINT, signals.SIGTERM, signals.SIGHUP)


def printable(text: str | bytes) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive a terminal."""
    text = os.fsdecode(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else _spelled(c) for c in text)


def _spelled(character: str) -> str:
    return f"\\x{ord(character) & 0xFF:02x}" if "\udc80" <= character <= "\udcff" else ascii(character)[1:-1]


def clip(text: str, columns: int) -> str:
    from unicodedata import east_asian_width

    used = 0
    for at, character in enumerate(text):
        used += 2 if east_asian_width(character) in "WF" else 1
        if used > columns:
            return text[:at]
    return text


def size(fd: int) -> tuple[int, int]:
    try:
        columns, lines = os.get_terminal_size(fd)
    except OSError:
        columns = lines = 0
    return columns or 80, lines or 24


def in_foreground(fd: int) -> bool:
    """False only if another process group has this terminal."""
    try:
        return os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:
        return True


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def message(text: str) -> bytes:
    return os.fsencode(f"fifopool: {printable(text)}\n")


def complain(text: str) -> None:
    if sys.stderr:
        try:
            os.write(2, message(text))
        except OSError:
            pass


def say(text: str) -> None:
    write_all(1, os.fsencode(f"{text}\n"))


def catch(numbers: tuple[int, ...], handler: Callable[[int, object], None]) -> None:
    for number in numbers:
        if signals.getsignal(number) != signals.SIG_IGN:  # as under nohup
            signals.signal(number, handler)


def die_by(number: int) -> NoReturn:
    """A shell stops its script only if the command died by the signal."""
    signals.signal(number, signals.SIG_DFL)
    signals.pthread_sigmask(signals.SIG_UNBLOCK, (number,))
    os.kill(os.getpid(), number)
    os._exit(128 + number)
