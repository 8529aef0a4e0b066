"""The recount: making good the tokens whose loss left no record. `recover` has the reasoning."""

from __future__ import annotations

import os

from ..store import pipe, procs, scripts
from ..store.folder import CLIENTS, Folder
from ..store.scripts import Census, Link, Watch
from ..store.state import REMOVED
from . import recover
from .chore import Chore
from .holds import Holds
from .queue import Queue
from .reserve import Reserve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_KEPT_LINKS, _KEPT_SECONDS = 32, 3600  # of scripts that have ended: one may have passed its path on
_URGENT_SECONDS, _URGENT_SHARE = 0.02, 0.03


class Recount(Chore):
    """Writes off the tokens that classic scripts have lost, and those of a kill in mid-release."""

    longest = 0.45

    def __init__(self, folder: Folder, holds: Holds, reserve: Reserve, queue: Queue) -> None:
        self._folder, self._state, self._holds, self._reserve, self._queue = folder, folder.state, holds, reserve, queue
        self.links = scripts.links(folder)
        self._watch = Watch(folder.path)
        self._balanced_at = -1  # the pipe's length when it was last known to have only bare tokens
        self._blameless = False  # requests were waiting at the last count, and no script had a token

    @property
    def census(self) -> Census:
        """The latest."""
        return self._watch.census

    def follow_links(self) -> None:
        if not (self._folder.foreign or self._state.ended):
            self.links = scripts.links(self._folder)
            self._state.scripts = len(self.links)
            self._queue.scripts = max(bool(self.links), sum(link.script_lives() for link in self.links))

    def urge(self) -> None:
        """Requests wait, perhaps for a token that a script has lost. That causes no event, so look more often."""
        if self.links and not self._blameless:
            self.rest_less(_URGENT_SECONDS, _URGENT_SHARE)

    def scripts_present(self) -> bool:
        """As of the latest census."""
        if not self.links:
            return False
        return bool(self.census.processes) or not self.census.complete or self._a_script_lives()

    def _a_script_lives(self) -> bool:
        return any(link.script_lives() for link in self.links)

    def _count(self, exactly: bool) -> recover.Count:
        """An exact count empties the pipe for a moment, so it is made only when the cheap one looks wrong."""
        clients, minted = self._holds.clients, self._state.minted
        before = clients.reading()
        forgotten = clients.forgotten  # a client that comes and goes in between is in neither reading
        in_hand = self._reserve.take_all() if exactly else self._reserve.at_most()
        after = clients.reading()
        if before is None or after is None or clients.forgotten != forgotten:
            return recover.Count(0, {}, 0, {})
        return recover.Count(minted, before, in_hand, after)

    def work(self) -> Iterator[None]:
        self.shortest = Chore.shortest if self.links else self.longest
        self._holds.follow_left_rows()
        if self._folder.foreign:
            return
        count = self._count(exactly=False)
        may_have_words = self.links and pipe.count(self._reserve.fd) not in (0, self._balanced_at)
        if count.surplus or may_have_words:
            count = self._count(exactly=True)
            self._state.minted += count.surplus
            self._balanced_at = self._reserve.spare
        self._blameless = bool(self._queue.waiters.line) and not count.missing
        if not self.links:
            if count.missing and (missing := self._count(exactly=True).missing):
                self.follow_links()  # a script may have come, and taken a token, since we last heard of one
                self._state.minted -= 0 if self.links else missing
        elif self._needs_census(count.missing):
            yield from self._judge_scripts(count.missing)

    def _needs_census(self, missing: int) -> bool:
        if self._state.ended or len(self._stale_links()) > _KEPT_LINKS:
            return True
        gathering = self._reserve.spare and self._queue.waiters.line
        may_retire = not (self._folder.lasts or self._folder.has_reader(CLIENTS) or self._a_script_lives())
        return bool(missing or gathering or may_retire or self._stale_links()) and not self._watch.a_job_still_runs()

    def _judge_scripts(self, missing: int) -> Iterator[None]:
        """A token is lost only if it is missing both before and after a census that finds nobody to have it."""
        state, reserve, links = self._state, self._reserve, self.links
        census = yield from self._watch.look(links, {waiter.row.client for waiter in self._queue.waiters.line})
        empty = not pipe.count(reserve.fd)
        count = self._count(exactly=True)
        unchanged = self._watch.unchanged(os.fstat(reserve.fd).st_mtime_ns, count.missing)
        doing = list(census.doing.values())
        if state.ended:
            self._watch.end_readers()
            if state.stage == REMOVED and not census.shells():
                doing = []  # only daemons are left, and they keep no token from the next pool
        new_links = {link.name for link in scripts.links(self._folder)} - {link.name for link in links}
        if new_links or not census.complete:
            return
        all_still = empty and unchanged and not (count.held or self._holds.known)
        if all_still and reserve.spare and recover.at_standstill(doing) and not state.ended:
            reserve.give(reserve.spare)  # a heavy request was gathering tokens that a script needs to get on
        else:
            state.minted -= recover.lost(min(missing, count.missing), doing, all_still)
        self._drop_stale_links()

    def _stale_links(self) -> list[Link]:
        newest_first = sorted((link for link in self.links if link.pid), key=lambda link: -link.started)
        old = procs.now() - _KEPT_SECONDS
        return [
            link
            for n, link in enumerate(newest_first)
            if (n >= _KEPT_LINKS or link.started < old) and not link.script_lives()
        ]

    def _drop_stale_links(self) -> None:
        """One stays while a process that its script may have left behind could still open it."""
        if stale := self._stale_links():
            askers = {link.pid for link in self.links}
            left_behind = [self.census.processes[pid] for pid in self.census.clients() if pid not in askers]
            for link in stale:
                if not any(each.session == link.session and each.started >= link.started for each in left_behind):
                    link.remove(self._folder)
            self.follow_links()
