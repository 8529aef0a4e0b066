"""The one test of whether a hold's job may still run, once its launcher can no longer say."""

from __future__ import annotations

from . import procs, rows
from .directory import Directory
from .rows import Row


def process_lives(row: Row, namespace: int) -> bool:
    """For a job that closes what it inherits, as ssh and sudo do. A pid counts only in its own namespace.

    With no pid, the job is the client itself, which may have closed its ticket by an `exec`.
    """
    if not namespace or row.namespace != namespace:
        return False
    if row.pid > 0:
        return procs.alive(row.pid, row.noted)
    return (
        row.is_clients_own
        and bool(row.mark)
        and row.client > 0
        and row.step != rows.KILLED
        and procs.alive(row.client, row.since)
    )


def lives(folder: Directory, row: Row, namespace: int) -> bool:
    """If not, only what the job started can be left, which `traces` can find."""
    tickets = (row.ticket, row.mark) if row.flags & rows.BRIDGED else (row.ticket,)
    return any(name and folder.has_reader(name) for name in tickets) or process_lives(row, namespace)
