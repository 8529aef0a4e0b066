"""What a fork of a client keeps. It shows no environment of its own, so it is known by its descriptors."""

from __future__ import annotations

import os
from _thread import get_ident

from ..store import linux, traces
from .holds import Hold, everyone
from .nesting import current_task

_inherited: dict[int, list[int]] = {}  # by the thread that forks
_labels: dict[int, int] = {}


def _holds_around(thread: int) -> list[Hold]:
    task, found = current_task(), []
    for holds in list(everyone):
        found += holds.of_thread(thread)
        if task:
            found += holds.of_thread(task)
    return found


def _before() -> None:
    """It takes with it the tickets of the holds that it starts inside, and a label for those of other threads."""
    thread = get_ident()
    _inherited[thread] = tickets = []
    try:
        for hold in _holds_around(thread):
            tickets.append(hold.guard())
    except OSError:  # the pool is gone, or descriptors have run out
        pass
    if (label := traces.fork_label()) >= 0:
        _labels[thread] = label


def _in_parent() -> None:
    if (fd := _labels.pop(get_ident(), None)) is not None:
        os.close(fd)


def _in_child() -> None:
    for fd in linux.private.difference(_inherited.get(get_ident(), ())):
        os.close(fd)
    linux.private.clear()
    _labels.clear()
    while everyone:
        everyone.pop().disown()


def watch() -> None:
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
