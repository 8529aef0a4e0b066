"""An executor's life, from its first task to the end of its last thread.

Nothing here refers to the executor itself, so one that the program drops is collected, and winds down.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import Empty

from ..errors import PoolError
from ..jobs.child import SIGNAL_SECONDS
from ..jobs.supply import is_this_thread
from ..pool import Pool, client_of
from .backlog import Backlog
from .dispatch import Dispatcher
from .tasks import Lane

_TEND_SECONDS = 0.1  # between looks at the limit
_live: dict[Service, None] = {}
_exited = False


class Workers:
    """Where an executor's tasks run."""

    name: str  # of its threads

    def new_lane(self, backlog: Backlog) -> Lane:
        raise NotImplementedError

    def prepare(self) -> None:
        """Called in the program's own thread before each task is queued, and first before any thread of ours."""

    def signal(self, number: int) -> bool:
        """Signal every worker from now on, and say whether that is possible."""
        return False

    def close(self) -> None:
        """Called after the last task, perhaps more than once."""


class Service:
    def __init__(self, pool: Pool, owned: bool, workers: Workers, cap: int | None, priority: int | None) -> None:
        self._pool, self._owned, self._workers = pool, owned, workers
        self.client = client_of(pool)
        self.dispatcher = Dispatcher(self.client, workers.new_lane, workers.name, cap, priority)
        self.backlog = self.dispatcher.backlog
        self._tender: threading.Thread | None = None
        self._opening = threading.RLock()
        self._aborted = self._inherited = False
        self._unseen: BaseException | None = None

    def prepare(self) -> None:
        """Be ready for a task."""
        if self._tender is None:
            self._open()
        elif not self.backlog.closed:
            self._workers.prepare()

    def _open(self) -> None:
        with self._opening:
            if self.client.closed:
                self.backlog.closed = True
            self.backlog.check()
            if _exited:
                raise RuntimeError("cannot schedule new futures after interpreter shutdown")
            if self._tender is None:
                _live[self] = None
                self.client.work[self] = None
                self._workers.prepare()
                # After Ctrl-C in `start`, the next task starts a second thread, which does no harm.
                tender = threading.Thread(target=self._tend, name="fifopool-executor", daemon=True)
                tender.start()
                self._tender = tender

    def _tend(self) -> None:
        """The thread that starts lanes, follows resizes, and cleans up at the end."""
        try:
            while not self.dispatcher.tend():
                with suppress(Empty):
                    self.backlog.bell.get(timeout=_TEND_SECONDS)
                    while True:  # one look answers every ring so far
                        self.backlog.bell.get_nowait()
        finally:
            self._retire()

    def _retire(self) -> None:
        self._workers.close()
        if self._owned or not self._unseen:
            self.client.work.pop(self, None)
        if self._owned:
            self._pool.close()
        _live.pop(self, None)

    def wind_down(self) -> None:
        """Accept nothing more, and let the queue run out. Safe at any instant, in any thread."""
        self.backlog.closed = True
        self.start()

    def start(self) -> None:
        self.dispatcher.paused = False
        self.backlog.bell.put(None)

    def shutdown(self, wait: bool, cancel: bool) -> None:
        if self._inherited:
            return
        backlog = self.backlog
        backlog.cancelling |= cancel
        self.wind_down()
        if backlog.locked_here():
            return  # a signal handler has interrupted this thread's `cancel`, and the lanes need that to end first
        if cancel:
            backlog.cancel()
        with self._opening:
            if self._tender is None:
                self._retire()
        if wait and not self._aborted:
            try:
                self._join()
            except KeyboardInterrupt:
                self._abort()
                raise

    def _join(self) -> None:
        if self._tender and not any(map(is_this_thread, (self._tender, *self.dispatcher.threads()))):
            while self._tender.is_alive():
                self._tender.join(SIGNAL_SECONDS)

    def stop(self, number: int) -> bool:
        """Cancel the queue and signal the workers. Says whether there are any to signal."""
        self.shutdown(wait=False, cancel=True)
        return not self._inherited and self._workers.signal(number)

    def _abort(self) -> None:
        """For Ctrl-C. Threads cannot be ended, and are not waited for."""
        self._aborted = True
        if self.stop(signal.SIGKILL):
            self._join()

    def leave(self, error: BaseException | None) -> None:
        """The block, pool or program that has the executor is ending, perhaps because of `error`."""
        self._abort() if isinstance(error, KeyboardInterrupt) else self.shutdown(wait=True, cancel=False)

    def finish(self, error: BaseException | None) -> None:
        """Called by the pool as it closes."""
        self.leave(error)
        unseen, self._unseen = self._unseen, None
        if unseen:
            raise unseen

    def report(self, error: BaseException) -> None:
        """Keep a failure that nobody can ask for, to raise it when the pool closes."""
        if not (self._owned or self._inherited or self._unseen):
            self._unseen = error
            self.client.work[self] = None

    def disown(self) -> None:
        self._inherited = self.backlog.closed = True
        self.backlog.broken = PoolError("cannot use an executor in a fork of the process that runs it: make a new one")


def _finish_at_exit() -> None:
    error = getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None
    while services := list(_live):  # oldest first, since its tasks may still submit to the newer ones
        services[0].leave(error)
        _live.pop(services[0], None)


def _finish_for_good() -> None:
    """For executors that a thread has made since the main one ended. Nothing would wait for any later ones."""
    global _exited
    _finish_at_exit()
    _exited = True


def _disown_all() -> None:
    while _live:
        _live.popitem()[0].disown()


# The standard executors' hook runs before `atexit` functions, and in multiprocessing's children too.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]
atexit.register(_finish_for_good)
os.register_at_fork(after_in_child=_disown_all)
