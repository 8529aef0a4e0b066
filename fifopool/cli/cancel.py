"""`fifopool cancel`.

In a group's pool any member can forge a row. So a pid in a row is never signalled on the row's word: the process
must itself show the hold, or descend from one that has its ticket open.
"""

from __future__ import annotations

import contextlib
import os
import time

from ..client import control
from ..client.connection import Connection
from ..client.groups import user_name
from ..client.picture import Picture
from ..errors import BadValue, PoolError
from ..jobs.family import GRACE_SECONDS, Family
from ..store import procs, rows, traces
from ..store.rows import Row
from .options import Command, integer

_NEXT_REQUEST_SECONDS = 2


def _belongs(pid: int, row: Row, connection: Connection) -> bool:
    tickets = tuple(f"{connection.folder.id}/{name}" for name in (row.ticket, rows.key_of(row.id or row.key)) if name)
    for _ in range(4):  # a worker descends from its program through a fork server
        if any(path.endswith(tickets) for path in (procs.readable_files(pid, tickets) or {}).values()):
            return True
        pid = procs.Process(pid).parent
    return False


def _family(row: Row, picture: Picture, connection: Connection) -> Family:
    client, job = picture.local(row, row.client), picture.local(row, row.pid or row.client)
    gone = row in picture.survivors
    trace = traces.Trace.of(row, in_files=True) if gone or row.pid else traces.Trace({row.id, row.mark}, row.since)
    trace.group = 0
    leaders = [job] if job and not gone and _belongs(job, row, connection) else []
    return Family(leaders, trace, spared=client if client != job else 0)


def _turn_away(row: Row, connection: Connection) -> None:
    """A client with a backlog may have gone on to its next request since we looked."""
    give_up = time.monotonic() + _NEXT_REQUEST_SECONDS
    names = [row.id]
    while time.monotonic() < give_up:
        for name in names:
            with contextlib.suppress(BadValue):
                connection.call("cancel", f"of={name}")
                return
        waiting = (each for each in rows.read_all(connection.folder) if each.step == rows.WAITING)
        names = [each.id for each in waiting if (each.client, each.namespace) == (row.client, row.namespace)]
    raise PoolError(f"cannot cancel {row.client}: it no longer waits; see `fifopool status`")


class CancelCommand(Command):
    usage = "cancel NAME PID..."
    about = """
Stop a job and all that it started, with no retry, or turn a waiter away with status 75.
Give the pids that `fifopool status` shows. Only root may cancel another user's.

examples:
  fifopool cancel gpus 4101
"""
    counts = range(2, 1 << 20)

    def main(self) -> int:
        try:
            pids = list(map(integer, self.words[1:]))
        except ValueError as why:
            raise BadValue(f"bad pid: {why}") from None
        connection = control.connect(self.words[0])
        picture = Picture(connection)
        chosen = [row for pid in pids for row in self._rows(pid, picture, connection)]
        for row in chosen:  # waiters first, or one would get the token of a job that we stop
            if row.step == rows.WAITING:
                _turn_away(row, connection)
        # All are found before any is stopped, as one process may have several holds.
        families = [self._mark(row, picture, connection) for row in chosen if row.step != rows.WAITING]
        for family in filter(None, families):
            family.kill_at = time.monotonic() + GRACE_SECONDS
            family.end()
        connection.call("sync")
        return 0

    @staticmethod
    def _rows(pid: int, picture: Picture, connection: Connection) -> list[Row]:
        label = connection.folder.label
        found = [
            row for row in picture.held + picture.waiting if pid in (picture.pid(row), *picture.survivors.get(row, ()))
        ]
        if not found and len(launched := [row for row in picture.held if picture.local(row, row.client) == pid]) == 1:
            found = launched  # as in `fifopool run ... & fifopool cancel NAME $!`
        if not found:
            raise BadValue(f"cannot cancel {pid}: no job or waiter of {label} has that pid; see `fifopool status`")
        own = [row for row in found if os.geteuid() in (0, row.uid)]
        if not own:
            raise PoolError(f"cannot cancel {pid}: it belongs to {user_name(found[0].uid)}, and you are not root")
        return own

    @staticmethod
    def _mark(row: Row, picture: Picture, connection: Connection) -> Family | None:
        """Tell the job's launcher not to try again, and return the processes to stop."""
        family = _family(row, picture, connection)
        traces.finish(traces.search([family.trace]))
        if not (family.members or family.trace.found):
            if row in picture.survivors and row.namespace == connection.namespace:
                return None  # it has ended by itself
            raise PoolError(f"cannot cancel {picture.pid(row)}: no process that we can see shows that job")
        if row.id:
            connection.state.cancels = 1
            with contextlib.suppress(FileExistsError):
                os.close(connection.folder.make_file(row.id + rows.CANCELLED))
        return family


COMMANDS = {"cancel": CancelCommand}
