"""Looking at the host to learn which holds are dead."""

from __future__ import annotations

import time

from ..store import life, procs, rows, traces
from ..store.folder import Folder
from ..store.procs import Process
from .chore import Chore
from .holds import Hold, Holds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


class Sweep(Chore):
    """Ends each suspect hold once nothing is left of its job."""

    longest, share = 0.15, 0.05

    def __init__(self, folder: Folder, holds: Holds, read_requests: Callable[[], None]) -> None:
        self._folder, self._holds, self._read_requests = folder, holds, read_requests
        self._namespace = procs.namespace()
        self._survivors: dict[Hold, list[Process]] = {}
        holds.on_suspect = self._begin

    def _begin(self) -> None:
        self.shortest = 0.0005
        self.hurry()

    def work(self) -> Iterator[None]:
        holds = self._holds
        self._survivors = {hold: found for hold, found in self._survivors.items() if not hold.over}
        # A job that was killed just now is gone in a moment, and one that has run on may run for days.
        self.shortest = min(1.5 * self.shortest, 0.1) if holds.suspects else float("inf")
        dead: dict[Hold, traces.Trace] = {}
        for hold in list(holds.suspects):
            yield
            if not hold.over and not self._lives(hold):
                dead[hold] = traces.Trace.of(hold.row)
        if dead:
            yield from traces.search(list(dead.values()))
        for hold, trace in dead.items():
            self._survivors[hold] = list(trace.found.values())
            if not trace.found and not hold.over:
                hold.row.step = rows.KILLED
                holds.end(hold)

    def _lives(self, hold: Hold) -> bool:
        survivors = self._survivors.get(hold, [])
        while survivors and not survivors[-1].still_runs():
            survivors.pop()
        if survivors or life.lives(self._folder, hold.row, self._namespace):
            return True
        known = hold.row.pid, hold.row.ticket
        self._read_requests()  # its last words may have come while we looked
        if not hold.over:
            self._holds.follow(hold)
        return hold.over or known != (hold.row.pid, hold.row.ticket)

    def forgive(self) -> None:
        """After `remove --force`, a daemon of a job that is gone keeps no token from the next pool."""
        for hold in list(self._holds.known.values()):
            row = hold.row
            if row.namespace == self._namespace and (hold in self._holds.suspects or not procs.alive(row.client)):
                self._holds.refresh(hold)
                known = row.pid or row.mark  # if not, its launcher may have died before it could give the job's pid
                if known and not life.process_lives(row, self._namespace):
                    self._holds.end(hold)


class Forks(Chore):
    """A fork that dies in its parent's row causes no event, as the parent lives on. So we look."""

    longest = 0.15

    def __init__(self, folder: Folder, holds: Holds) -> None:
        self._folder, self._holds, self._namespace = folder, holds, procs.namespace()
        holds.clients.on_forks = self._wake

    def _wake(self) -> None:
        self.due = min(self.due, time.monotonic() + self.longest)

    def work(self) -> Iterator[None]:
        clients = [client for client in self._holds.clients.known.values() if client.forks]
        self.shortest = self.longest if clients else float("inf")
        for client in clients:
            for row in (row for row in client.rows() if row.flags & rows.DETACHED):
                self.shortest = 0.02
                if not life.lives(self._folder, row, self._namespace):
                    self._holds.lose_row(client, rows.read_one(client.file, row.at), row.id)
            self._holds.clients.forget_if_spent(client)
            yield
