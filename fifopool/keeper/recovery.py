"""Looking at the host on behalf of `recover`: which holds are dead, and which tokens are lost."""

from __future__ import annotations

import os
import time

from ..store import life, pipe, procs, rows, scripts, traces
from ..store.folder import CLIENTS, Folder
from ..store.linux import signals
from ..store.procs import Process
from ..store.scripts import Census
from ..store.state import REMOVED
from . import recover
from .chore import Chore
from .holds import Hold, Holds
from .queue import Queue
from .reserve import Reserve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_KEPT_LINKS, _KEPT_SECONDS = 32, 3600  # of scripts that have ended: one may have passed its path on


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
                if not life.process_lives(row, self._namespace) and procs.now() - max(row.noted, row.since) > 0.1:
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
        self.shortest = 0.02 if clients else float("inf")
        for client in clients:
            for row in client.rows():
                if row.flags & rows.DETACHED and not life.lives(self._folder, row, self._namespace):
                    self._holds.lose_row(client, rows.read_one(client.file, row.at), row.id)
            self._holds.clients.forget_if_spent(client)
            yield


class Recount(Chore):
    """Writes off tokens whose loss left no record: those of classic scripts, and of a kill in mid-release."""

    longest = 0.45

    def __init__(self, folder: Folder, holds: Holds, reserve: Reserve, queue: Queue) -> None:
        self._folder, self._state, self._holds, self._reserve, self._queue = folder, folder.state, holds, reserve, queue
        self.links = scripts.links(folder)
        self.census = Census()  # the latest
        self._last_look: object = None
        self._balanced_at = -1  # the pipe's length when it was last known to have only bare tokens

    def follow_links(self) -> None:
        if not (self._folder.foreign or self._state.ended):
            self.links = scripts.links(self._folder)
            self._state.scripts = len(self.links)
            self._queue.scripts = max(bool(self.links), sum(link.script_lives() for link in self.links))

    def _count(self, exactly: bool) -> recover.Count:
        clients, minted = self._holds.clients, self._state.minted
        before = clients.reading()
        in_hand = self._reserve.take_all() if exactly else self._reserve.at_most()
        after = clients.reading()
        if before is None or after is None:
            return recover.Count(0, {}, 0, {})
        return recover.Count(minted, before, in_hand, after)

    def work(self) -> Iterator[None]:
        if self._folder.foreign:
            return
        count = self._count(exactly=False)
        if count.surplus or (self.links and pipe.count(self._reserve.fd) not in (0, self._balanced_at)):
            count = self._count(exactly=True)
            self._state.minted += count.surplus
            self._balanced_at = self._reserve.spare
        if not self.links:
            if count.missing and (missing := self._count(exactly=True).missing):
                self.follow_links()  # a script may have come, and taken a token, since we last heard of one
                self._state.minted -= 0 if self.links else missing
        elif count.missing or self._needs_census():
            if not any(scripts.has_job(self._folder.path, each) for each in self._witnesses()):
                yield from self._judge_scripts(count.missing)

    def _needs_census(self) -> bool:
        state = self._state
        stuck = self._reserve.spare and self._queue.waiters.line
        needed = self._folder.lasts or self._folder.has_reader(CLIENTS)
        may_end = not (needed or any(link.script_lives() for link in self.links))
        return bool(stuck or may_end or state.ended or self._stale_links())

    def _witnesses(self) -> list[Process]:
        if self._state.ended or len(self.links) > 2 * _KEPT_LINKS:
            return []
        return [self.census.processes[pid] for pid, doing in self.census.doing.items() if doing == scripts.BUSY][-3:]

    def _judge_scripts(self, missing: int) -> Iterator[None]:
        """A token is lost only if it is missing both before and after a census that finds nobody to have it."""
        state, reserve, links = self._state, self._reserve, self.links
        spared = {waiter.row.client for waiter in self._queue.waiters.line}
        self.census = census = yield from scripts.census(self._folder.path, links, spared)
        empty = not pipe.count(reserve.fd)
        count = self._count(exactly=True)
        look, last_look = (census.doing, os.fstat(reserve.fd).st_mtime_ns, count.missing), self._last_look
        self._last_look = look
        doing = list(census.doing.values())
        if state.ended:
            if look[0] == (last_look[0] if isinstance(last_look, tuple) else None):
                census.end_readers(signals.SIGTERM)
            doing = doing if census.shells() or state.stage != REMOVED else []
        if not census.complete or {link.name for link in scripts.links(self._folder)} - {link.name for link in links}:
            return
        all_still = empty and look == last_look and not (count.held or self._holds.known)
        if all_still and reserve.spare and recover.at_standstill(doing) and not state.ended:
            reserve.give(reserve.spare)  # a heavy request was gathering tokens that a script needs to get on
        else:
            state.minted -= recover.lost(min(missing, count.missing), doing, all_still)
        if stale := self._stale_links():
            sessions = {process.session for process in census.processes.values()}
            for link in stale:
                if link.session not in sessions and not (census.processes and not link.pid):
                    link.remove(self._folder)
            self.follow_links()

    def _stale_links(self) -> list[scripts.Link]:
        by_age = sorted((link for link in self.links if link.pid), key=lambda link: -link.started)
        old = procs.now() - _KEPT_SECONDS
        return [
            link
            for n, link in enumerate(by_age)
            if (n >= _KEPT_LINKS or link.started < old) and not link.script_lives()
        ]

    def scripts_present(self) -> bool:
        """As of the latest census."""
        if not self.links:
            return False
        return (
            bool(self.census.processes) or not self.census.complete or any(each.script_lives() for each in self.links)
        )
