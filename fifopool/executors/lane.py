"""A lane is a thread that runs one task at a time, itself or in a worker process, and delivers the results."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..client.token import JobToken
from .tasks import Task

if TYPE_CHECKING:
    from .dispatch import Dispatcher

log = logging.getLogger("fifopool")

Ending = tuple[Task, Any, "BaseException | None"]


class Lane:
    stride = 1  # how many tasks it would like at once

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.batch: list[Task] = []

    def run(self, token: JobToken) -> list[Ending]:
        """Run the batch, and return the endings not yet delivered. An exception breaks the executor."""
        raise NotImplementedError

    def unstarted(self) -> int:
        """Keep the tasks at the batch's end from starting, and say how many. Called under the lock."""
        return 0

    def close(self) -> object:
        return None


def deliver(endings: Iterable[Ending]) -> None:
    debug = log.isEnabledFor(logging.DEBUG)
    for task, value, error in endings:
        if debug:
            log.debug("task ended: %s%s", task.name, "" if error is None else f", with {error!r}")
        try:
            task.end(value, error)
        except BaseException:  # a callback's SystemExit must not cost the other tasks their results
            log.exception("a callback of %s failed", task.name)
