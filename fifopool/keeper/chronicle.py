"""Writing the history of a created pool."""

from __future__ import annotations

import time

from ..errors import PoolError
from ..store import history, procs, rows
from ..store.folder import Folder
from ..store.places import Place
from ..store.rows import Row
from .holds import Holds

_KILLED_UNSEEN = 137  # the status of a job whose launcher died with it, and so could not tell
_LONGEST_TEXT = 312


class Chronicle:
    def __init__(self, folder: Folder, holds: Holds) -> None:
        self._folder, self._holds = folder, holds
        self._place = Place(folder.parent, folder.saved, folder.shared)
        self._namespace = procs.namespace()
        self._commands: dict[int, str] = {}
        holds.on_end = self._record

    def note_commands(self) -> None:
        """A job's command can be read only while it runs."""
        running = [hold.row for hold in self._holds.known.values()]
        running += [row for client in self._holds.clients.known.values() for row in client.rows()]
        pids = {row.pid for row in running if self._is_unnamed(row)}
        self._commands = {pid: procs.command(pid)[:_LONGEST_TEXT] or self._commands.get(pid, "") for pid in pids}

    def _is_unnamed(self, row: Row) -> bool:
        """Whether the row has only its launcher's command, and we can look up the job's own."""
        return bool(row.pid) and row.namespace == self._namespace and not row.flags & rows.NAMED

    def _record(self, row: Row, slots: list[Row]) -> None:
        state, killed = self._folder.state, row.step == rows.KILLED
        if not state.created or state.ended:
            return
        record = history.Record()
        record.duration = round(max(0.0, procs.now() - row.since), 3)
        if not killed and record.duration + row.waited < rows.MEMORABLE_SECONDS:
            return
        ended = "killed" if killed else "exited"
        if self._folder.has(row.id + rows.CANCELLED):
            ended = "cancelled"
        record.started, record.waited = round(time.time() - record.duration, 3), round(row.waited, 3)
        record.status = row.status or _KILLED_UNSEEN * killed
        record.ended = ended
        record.uid, record.pid = row.uid, row.pid or row.client
        record.weight = 0 if row.lender else row.weight
        record.slots = ",".join(dict.fromkeys(slot.command for slot in slots))[:_LONGEST_TEXT]
        record.command = row.command
        if self._is_unnamed(row):
            record.command = self._commands.get(row.pid) or row.command
        try:
            with self._place.open_saved(create=False) as directory:
                history.append(directory, record)
        except (OSError, PoolError):  # the pool matters more than its history
            pass
