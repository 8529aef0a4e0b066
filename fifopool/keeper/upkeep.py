"""The pool's own life: repairing its folder, ending it when nobody uses it, and winding it up after a removal."""

from __future__ import annotations

import time

from ..store import folder as folders
from ..store import pipe, rows
from ..store.directory import Directory
from ..store.folder import Folder
from ..store.state import DELETED, LIVE, REMOVED, RETIRED, RETIRING
from . import standby
from .chore import Chore
from .chronicle import Chronicle
from .holds import Holds
from .neighbours import Neighbours
from .queue import Queue
from .recount import Recount
from .recovery import Sweep
from .tickets import Tickets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_LINGER_SECONDS = 1.0  # an unused named pool keeps its keeper this long, for the next of a series of commands
_TIDY_SECONDS = 5.0


class Upkeep(Chore):
    def __init__(
        self,
        folder: Folder,
        tickets: Tickets,
        holds: Holds,
        queue: Queue,
        sweep: Sweep,
        recount: Recount,
        serve: Callable[[], None],
    ) -> None:
        self._folder, self._state, self._tickets, self._holds = folder, folder.state, tickets, holds
        self._queue, self._sweep, self._recount, self._serve = queue, sweep, recount, serve
        self._chronicle = Chronicle(folder, holds)
        self._neighbours: Neighbours | None = None
        self._used_at = self._tidied_at = time.monotonic()
        self.done = False

    def work(self) -> Iterator[None]:
        folder, state, now = self._folder, self._state, time.monotonic()
        if not state.ended and not folder.intact():
            state.end(DELETED)
        self._tickets.restock()
        if state.ended:
            self._wind_up()
            return
        if state.carried:
            self._follow_neighbours()
        if state.revision and not folder.has(folders.SETTINGS):  # a cleaner of /tmp has taken it
            self._queue.settings.write(folder)
        if state.created:
            self._chronicle.note_commands()
        yield
        if now > self._tidied_at + _TIDY_SECONDS:
            self._tidied_at = now
            self._tickets.tidy(self._is_needed)
            self._recount.follow_links()
        if self._in_use():
            self._used_at = now
        elif now - self._used_at >= (_LINGER_SECONDS if folder.name else 0):
            self.retire()

    def _is_needed(self, name: str) -> bool:
        of_client = rows.is_guard(name) or name == rows.key_of(name)
        return name in self._holds.known or (of_client and rows.key_of(name) in self._holds.clients.known)

    def _follow_neighbours(self) -> None:
        if self._neighbours is None:
            with Directory(self._folder.parent) as parent:
                self._neighbours = Neighbours(parent, self._folder.id)
        self._state.carried = min(self._state.carried, self._neighbours.tokens())
        if not self._state.carried:
            self._neighbours.close()

    def _in_use(self) -> bool:
        state = self._state
        waits_out_rate = self._folder.name and state.paced and time.monotonic() < state.next_start / 1e9
        busy = (
            self._holds.known
            or self._holds.clients.known
            or self._queue.waiters.line
            or self._folder.has_reader(folders.CLIENTS)
        )
        return bool(self._folder.lasts or busy or waits_out_rate or self._recount.scripts_present())

    def retire(self) -> None:
        """End the pool unless it is in use.

        A client opens `clients` and then looks at the stage; we set the stage and then look at `clients`.
        However the two interleave, at least one sees the other.
        """
        state = self._state
        self._sweep.complete()
        self._recount.complete()
        if state.stage != LIVE or self._in_use():
            return
        state.stage = RETIRING
        deserted = not self._folder.has_reader(folders.CLIENTS)
        self._holds.clients.meet_all()  # one may have come and gone, and left a job or a script
        self._recount.follow_links()
        self._serve()
        if deserted and not (self._in_use() or self._holds.clients.known):
            state.minted = 0
            state.end(RETIRED)
            self._folder.discard()
            self.done = True
        elif state.stage == RETIRING:
            state.stage = LIVE

    def _wind_up(self) -> None:
        """Turn everyone away from an ended pool, and account for its tokens until its last job is over."""
        folder, state, recount = self._folder, self._state, self._recount
        self.shortest = self.longest = 0.05
        self._queue.refuse_all(folder.gone())
        for link in recount.links:
            folder.remove(link.name)
        if state.stage == REMOVED:
            self._sweep.forgive()
        self._serve()
        state.wound_up = 1
        if recount.links:
            pipe.announce_end(standby.PIPE)
            pipe.await_empty(standby.PIPE, 0.01)
        if state.minted <= 0 and not self._holds.known:
            if not recount.census.shells():
                recount.complete()
            folder.discard()
            self.done = not recount.census.shells()  # which we stay to end, should they ask for a token
