"""The Python clients that read tokens themselves. Each has a file of rows, and a ticket for as long as it lives."""

from __future__ import annotations

import os
from _struct import Struct

from ..store import pipe, rows
from ..store.folder import Folder
from .tickets import Ticket, Tickets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_STEP_AND_STAMP = Struct(f"BB{rows.span('since').start - 2}xd{rows.SIZE - rows.span('since').stop}x")


class Client:
    def __init__(self, key: str, ticket: Ticket | None) -> None:
        self.key, self.ticket = key, ticket
        self.file = -1  # we keep it open, so that a cleaner of /tmp cannot hide a hold
        self.forks = False  # whether some of its rows may be left to forks
        self.adopted = 0  # rows that the keeper has yet to erase

    def rows(self, steps: tuple[int, ...] = ()) -> list[rows.Row]:
        return rows.read(self.file, steps=steps) if self.file >= 0 else []


class Clients:
    def __init__(self, folder: Folder, tickets: Tickets, on_death: Callable[[Client], None]) -> None:
        self._folder, self._tickets, self._on_death = folder, tickets, on_death
        self.on_forks: Callable[[], object] = tuple
        self.forgotten = 0
        self.known: dict[str, Client] = {}

    def meet(self, key: str) -> Client | None:
        """Start to watch a client, which may be dead already."""
        client = self.known.get(key)
        if client is None:
            had_rows = self._folder.has(key + rows.SUFFIX)  # first: a client makes them only once its ticket is open
            if not (had_rows or self._folder.has(key)):
                return None
            client = Client(key, self._tickets.open(key))
            if client.ticket is None and not had_rows:
                return None  # it is dead, or has yet to open its ticket
            self.known[key] = client
            self._tickets.reserved += 1
            if client.ticket:
                client.ticket.on_close = lambda: self._lose(client)
        if client.file < 0:
            self._open_rows(client)
            if client.ticket is None:
                self._lose(client)
        return client

    def _open_rows(self, client: Client) -> None:
        try:
            client.file = self._folder.open(client.key + rows.SUFFIX, os.O_RDWR)
        except OSError:
            pass

    def meet_all(self) -> None:
        for key in {name.removesuffix(rows.SUFFIX) for name in self._folder.names()}:
            if key == rows.key_of(key) and rows.is_name(key):
                self.meet(key)

    def _lose(self, client: Client) -> None:
        if client.ticket:
            self._tickets.close(client.ticket)
            client.ticket = None
        if client.file < 0:
            self._open_rows(client)
        client.adopted += 1  # so that it is not forgotten halfway
        self._on_death(client)
        self.let_go(client)

    def let_go(self, client: Client) -> None:
        """One of its adopted rows has been erased."""
        client.adopted -= 1
        self.forget_if_spent(client)

    def forget_if_spent(self, client: Client) -> None:
        if client.ticket is None and not client.adopted and client.key in self.known:
            if any(row.flags & rows.DETACHED for row in client.rows()):
                client.forks = True
                self.on_forks()
                return
            del self.known[client.key]
            self.forgotten += 1
            self._tickets.reserved -= 1
            self._folder.remove(client.key + rows.SUFFIX)
            if client.file >= 0:
                for index in range(min(os.fstat(client.file).st_size // rows.SIZE, pipe.MAX_LIMIT)):
                    self._folder.remove(rows.guard_name(client.key, index))
                os.close(client.file)
                client.file = -1

    def reading(self) -> dict[object, tuple[int, float]] | None:
        """For the recount. None if some live client's rows have been deleted."""
        self.meet_all()
        found: dict[object, tuple[int, float]] = {}
        for key, client in self.known.items():
            if client.file < 0:
                return None
            for index, (token, step, stamp) in enumerate(_STEP_AND_STAMP.iter_unpack(rows.read_bytes(client.file))):
                found[key, index] = step or (rows.HELD if token == pipe.TOKEN[0] else rows.IDLE), stamp
        return found
