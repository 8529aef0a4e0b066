"""The program's end of one worker process."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pickle import dumps
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..jobs import child, outcome
from ..store import linux
from .memory import SPAN, Memory, NewPickler, load
from .starters import Starter
from .tasks import Task

MOST_TASKS = 1024  # in one bundle
_MOST_BYTES = 1 << 18  # beyond this, a task's own bytes cost more than its trip


class Remote:
    def __init__(self, starter: Starter) -> None:
        self._starter, self.generation = starter, starter.generation
        with ExitStack() as ours, ExitStack() as theirs:
            inbox, self._bundles = _pipe(theirs, ours)
            self._results, outbox = _pipe(ours, theirs)
            self._permits = linux.reopen(_pipe(theirs, theirs)[0], os.O_RDWR | os.O_NONBLOCK)  # both ends in one
            ours.callback(os.close, self._permits)
            self.memory = Memory(linux.memfd())
            ours.callback(self.memory.close)
            self.memory.write(bytes(4096))
            self.pid = starter.start([inbox, outbox, self._permits, self.memory.fd])
            theirs.close()
            self._exit = self._watch()
            ours.callback(os.close, self._exit)
            self._opened = ours.pop_all()
        self._poll = select.poll()
        self._poll.register(self._results, select.POLLIN)
        self._poll.register(self._exit, select.POLLIN)
        self.ended = False
        self.busy_seconds = 0.0
        self.tasks_done = 0

    def _watch(self) -> int:
        """Short of descriptors, give this worker up: the other workers would keep theirs for ever."""
        try:
            return linux.pidfd(self.pid)
        except ProcessLookupError:  # it has ended already, and multiprocessing has reaped it
            return child.watch(self.pid)
        except OSError:
            self.signal(signal.SIGKILL)
            self._starter.reap(self.pid)
            raise

    def signal(self, number: int) -> None:
        with suppress(PermissionError, ProcessLookupError):
            os.kill(self.pid, number)

    def pickle(self, tasks: Sequence[Task], new_pickler: NewPickler) -> list[int]:
        """Write as many calls as are worth one trip, and return their edges. Raises only for the first.

        Each is a pickle of its own, so that none sees what another did to an argument.
        """
        memory, fn = self.memory, tasks[0].fn
        memory.end, pickler = 0, memory.pickler(new_pickler)
        stateless = isinstance(fn, FunctionType) or (
            isinstance(fn, BuiltinFunctionType) and isinstance(fn.__self__, ModuleType)
        )
        edges, own = ([memory.dump(pickler, fn)], None) if stateless else ([0], fn)
        try:
            for task in tasks:
                edges.append(memory.dump(pickler, (own, task.args, task.kwargs)))
                if edges[-1] > _MOST_BYTES:
                    break
        except Exception:
            if len(edges) == 1:
                raise
        return edges

    def permit(self, count: int) -> None:
        """Let this many tasks after the bundle's first one start."""
        if count:
            os.write(self._permits, bytes(count))

    def revoke(self) -> int:
        """Take back the permits that are still unused, and say how many."""
        try:
            return len(os.read(self._permits, MOST_TASKS))
        except BlockingIOError:
            return 0

    def send(self, env: dict[str, str], edges: list[int]) -> None:
        """Have the worker run these calls, or with no edges the initializer."""
        start = self.memory.end
        self.memory.write(dumps((env, edges)))
        self._tell(start, self.memory.end)

    def _tell(self, start: int, end: int) -> None:
        with suppress(BrokenPipeError):  # `receive` finds it dead
            os.write(self._bundles, SPAN.pack(start, end, 0))

    def receive(self, seconds: float | None) -> list[tuple[Any, BaseException | None]]:
        """The outcomes that arrive within this time, if any. Sets `ended` when no more can."""
        ready = dict(self._poll.poll(None if seconds is None else min(max(0, seconds), 2e6) * 1000))
        data = os.read(self._results, SPAN.size * MOST_TASKS) if self._results in ready else b""
        self.ended = bool(ready) and not data
        outcomes = []
        for start, end, self.busy_seconds in SPAN.iter_unpack(data):
            outcomes.append(outcome.unpack(self.memory.read(start, end), load))
        return outcomes

    def await_exit(self) -> None:
        """A worker that is told to exit first waits for the threads that its tasks started."""
        if self.ended:  # a task may have closed the pipe and gone on
            self.signal(signal.SIGKILL)
        else:
            self._tell(0, 0)
        self._poll.unregister(self._results)
        self._poll.poll()

    def close(self) -> int | None:
        self._opened.close()
        return self._starter.reap(self.pid)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """A pipe whose ends these two stacks close."""
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends
