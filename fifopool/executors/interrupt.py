"""Keeping a thread from starting its next task after Ctrl-C.

Ctrl-C also reaches a task's subprocess, so the task ends at once. Only the main thread learns of the signal, and
it needs a moment to reach the end of the `with` block, or of the program, where the queue is cancelled.
"""

from __future__ import annotations

import signal
import sys
import threading
from time import monotonic, sleep

from ..jobs.child import INTERRUPT_SECONDS

BRIEF_SECONDS = 0.005  # a task that ends sooner is not worth the look, and would have ended anyway
_PAUSE_SHARE, _LONGEST_PAUSE = 0.02, 0.01
_latest = (0, 0.0)  # the id of the last KeyboardInterrupt that was seen, and until when tasks wait for it


def _undelivered() -> bool:
    """Whether the signal has come, but the main thread has had no CPU since. `sigpending` would take it away."""
    try:
        with open("/proc/self/status", "rb", buffering=0) as file:
            pending = file.read().partition(b"ShdPnd:")[2].split()[0]
    except (OSError, IndexError):
        return False
    return bool(int(pending, 16) >> (signal.SIGINT - 1) & 1)


def _unwinding() -> BaseException | None:
    """The KeyboardInterrupt that the main thread is handling, or has ended with."""
    handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    for error in (handled[1] if isinstance(handled, tuple) else handled, getattr(sys, "last_value", None)):
        if isinstance(error, KeyboardInterrupt):
            return error
    return None


def give_way(task_seconds: float, failure: BaseException | None) -> None:
    """Called after a task. If Ctrl-C may be what ended it, wait for the program to act, but not for ever."""
    global _latest
    likely = getattr(failure, "returncode", None) in (-signal.SIGINT, 128 + signal.SIGINT) or _undelivered()
    sleep(INTERRUPT_SECONDS if likely else min(task_seconds * _PAUSE_SHARE, _LONGEST_PAUSE))
    if error := _unwinding():
        if _latest[0] != id(error):
            _latest = id(error), monotonic() + INTERRUPT_SECONDS
        sleep(max(0, _latest[1] - monotonic()))
