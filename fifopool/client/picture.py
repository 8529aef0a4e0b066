"""The rows of a pool at one moment, each with the processes that stand for it here. Taking them blocks nobody."""

from __future__ import annotations

from ..store import life, procs, rows, traces
from ..store.rows import Row
from .connection import Connection


def _local_pids(namespaces: set[int]) -> dict[tuple[int, int], int]:
    """Our pids for the processes of containers that we can see into, by their namespace and their pid in it."""
    found = {}
    for pid in procs.pids() if namespaces else ():
        if (namespace := procs.namespace(pid)) in namespaces:
            if numbers := procs.read(pid, "status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split():
                found[namespace, int(numbers[-1])] = pid
    return found


class Picture:
    def __init__(self, connection: Connection) -> None:
        self._namespace = connection.namespace
        self.answered = connection.call("sync") is not None  # so the keeper has noted all that was sent to it
        found = rows.read_all(connection.folder)
        self.moment = procs.now()
        self.held: list[Row] = []  # the oldest first, loans included
        self.waiting: list[Row] = []  # in the order of the queue
        self.slots: dict[str, list[Row]] = {}  # by hold
        for row in sorted(found, key=lambda row: (row.place, row.since)):
            if row.step == rows.SLOT:
                self.slots.setdefault(row.id, []).append(row)
            elif row.step == rows.WAITING:
                self.waiting.append(row)
            else:
                self.held.append(row)
        self.held.sort(key=lambda row: row.since)
        self.waiting.sort(key=lambda row: -row.priority)
        self._loans = {row.lender: row for row in self.held if row.lender}
        self._local_pids = _local_pids({row.namespace for row in self.held + self.waiting} - {self._namespace, 0})
        self.survivors = self._find_survivors()

    def _find_survivors(self) -> dict[Row, list[int]]:
        """For each hold whose job is gone, the pids of what it has left running."""
        orphaned = {row: traces.Trace.of(row, in_files=True) for row in self.held if not self._runs(row)}
        if orphaned:
            traces.finish(traces.search(list(orphaned.values())))
        return {row: sorted(trace.found) for row, trace in orphaned.items()}

    def _runs(self, row: Row) -> bool:
        if row.namespace != self._namespace:
            return bool(self.local(row, row.pid or row.client))
        return life.process_lives(row, row.namespace) or (not row.pid and procs.alive(row.client, row.since))

    def local(self, row: Row, pid: int) -> int:
        """Our number for a pid in this row, or 0 if the process is out of our sight."""
        return pid if row.namespace == self._namespace else self._local_pids.get((row.namespace, pid), 0)

    def job(self, row: Row) -> Row:
        """A job that has exited is stood for by the child that still has its token."""
        for _ in self._loans:  # bounded, as forged rows could lend to each other
            if row.step != rows.EXITED or row.id not in self._loans:
                break
            row = self._loans[row.id]
        return row

    def pid(self, row: Row) -> int:
        """The pid that `status` shows and `cancel` takes."""
        if survivors := self.survivors.get(row):
            return survivors[0]
        own = row.pid or row.client
        return self.local(row, own) or own

    def command(self, row: Row) -> str:
        """A row has its launcher's command unless it is NAMED, so the process knows better."""
        if row.flags & rows.NAMED:
            return row.command
        return procs.command(self.local(row, row.pid or row.client)) or row.command
