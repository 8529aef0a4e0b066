"""The keeper's end of tickets and of `requests`.

A ticket is a FIFO that a client reads and only the keeper writes. It carries the answer to a request, and then
stands for the hold: the kernel tells us when its last reader is gone, whatever user or namespace that was.
"""

from __future__ import annotations

import errno
import fcntl
import os
import select

from ..store import messages, pipe, rows
from ..store.folder import Folder
from ..store.messages import Message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

NAME_LENGTH = 24  # of a name in stock: bash reads a fixed length in one call, so two shells cannot tear one
_IN_STOCK = 12
_PAGE = 4096
_SPARE_FDS = 24


def _nothing() -> None:
    pass


class Ticket:
    def __init__(self, name: str, fd: int) -> None:
        self.name, self.fd = name, fd
        self.on_close: Callable[[], object] = _nothing  # called once no process reads it any more

    def write(self, line: bytes) -> None:
        try:
            if len(line) > _PAGE:
                fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, len(line))
            os.write(self.fd, line)
        except (BrokenPipeError, BlockingIOError):  # `on_close` follows, or the client was not listening
            pass

    @property
    def unread(self) -> bool:
        return pipe.count(self.fd) > 0


class Tickets:
    def __init__(self, folder: Folder, poll: select.epoll, stock: int) -> None:
        self._folder, self._poll, self._stock = folder, poll, stock
        self.watched: dict[int, Ticket] = {}
        self._stocked: dict[str, Ticket] = {}  # in order of age, until a request comes
        self._dismissed: list[int] = []
        self._doubted: set[str] = set()
        self._key, self._serial = os.urandom(6).hex(), 0
        self.reserved = 0  # descriptors that others keep open
        self._most = os.sysconf("SC_OPEN_MAX") - _SPARE_FDS
        pipe.drain(stock)  # the names of an earlier keeper

    @property
    def room(self) -> bool:
        return len(self.watched) + len(self._stocked) + len(self._dismissed) + self.reserved < self._most

    def new_name(self) -> str:
        self._serial += 1
        return f"{self._key}-{self._serial:011x}"

    def in_stock(self, name: str) -> bool:
        return name in self._stocked

    def open(self, name: str) -> Ticket | None:
        """None if nobody reads it."""
        ticket = self._stocked.pop(name, None)
        if ticket is None:
            try:
                ticket = Ticket(name, self._folder.open_fifo(name, os.O_WRONLY))
            except OSError as error:
                if error.errno in (
                    errno.EMFILE,
                    errno.ENFILE,
                ):  # out of descriptors, which says nothing about the client
                    raise
                return None
            self._shrink(ticket)
        self._poll.register(ticket.fd, 0)
        self.watched[ticket.fd] = ticket
        return ticket

    @staticmethod
    def _shrink(ticket: Ticket) -> None:
        """A user's pipes share an allowance of pages."""
        try:
            fcntl.fcntl(ticket.fd, fcntl.F_SETPIPE_SZ, _PAGE)
        except OSError:
            pass

    def close(self, ticket: Ticket, keep_name: bool = False) -> None:
        if ticket.fd >= 0:
            if not keep_name:
                self._folder.remove(ticket.name)
            self.watched.pop(ticket.fd, None)
            os.close(ticket.fd)
            ticket.fd, ticket.on_close = -1, _nothing

    def answer(self, ticket: Ticket, line: bytes) -> None:
        """The last word on a ticket. It stays readable after we close."""
        ticket.write(line)
        self.close(ticket)

    def take_back(self, ticket: Ticket) -> bool:
        """Take an answer out again. We get its line end exactly if the client has not, so it is void for both."""
        try:
            fd = self._folder.open_fifo(ticket.name, os.O_RDONLY)
        except OSError:
            return False
        try:
            return bool(pipe.drain(fd).replace(messages.AGAIN, b""))
        finally:
            os.close(fd)

    def restock(self) -> None:
        """Several at a time, as the same steps are much cheaper the second time."""
        left = pipe.count(self._stock) // NAME_LENGTH
        for _ in range(_IN_STOCK - left if left < _IN_STOCK // 3 else 0):
            if not self.room and self._stocked:
                return
            name = self.new_name()
            try:
                if not self._folder.state.ended:
                    self._stock_ticket(name)
            except OSError:  # a name with no ticket tells a shell to find out why
                self._folder.remove(name)
            os.write(self._stock, name.encode())

    def _stock_ticket(self, name: str) -> None:
        """We open it before its name goes out, or its client would read an end of file."""
        reader = self._folder.make_fifo(name)
        try:
            self._stocked[name] = Ticket(name, self._folder.open_fifo(name, os.O_WRONLY))
        finally:
            os.close(reader)
        self._shrink(self._stocked[name])

    def dismiss(self, name: str) -> None:
        """Tell the client of an earlier keeper's ticket to ask again. It may still be opening it, so we linger."""
        try:
            fd = self._folder.open_fifo(name, os.O_RDWR)
        except OSError:
            fd = -1
        self._folder.remove(name)
        if fd >= 0:
            Ticket(name, fd).write(messages.AGAIN)
            self._dismissed.append(fd)
            if not self.room:
                os.close(self._dismissed.pop())

    def tidy(self, is_needed: Callable[[str], bool]) -> None:
        """Delete what has had no use both now and at the last call: its client died before it could ask."""
        while self._dismissed:
            os.close(self._dismissed.pop())
        waiting = list(self._stocked)[len(self._stocked) - pipe.count(self._stock) // NAME_LENGTH :]
        known = {ticket.name for ticket in self.watched.values()}.union(waiting)
        doubted = set()
        for file in self._folder.names():
            name = file.partition(".")[0]
            if rows.is_name(name) and name not in known and not is_needed(name):
                if name in self._stocked or not self._folder.has_reader(name):
                    doubted.add(file)
        for file in doubted & self._doubted:
            if file in self._stocked:
                self.close(self._stocked.pop(file))
            self._folder.remove(file)
        self._doubted = doubted


class Inbox:
    """Requests are read straight into `state`, and wiped only once they are dealt with.

    So a successor finds what a killed keeper had read. Without that, a job's exit could be taken for a kill.
    """

    def __init__(self, folder: Folder, fd: int) -> None:
        self._fd, self._memory = fd, folder.state.inbox
        self._length = len(bytes(self._memory).rstrip(b"\0"))

    def read(self) -> Iterator[Message]:
        memory = self._memory
        while True:
            try:
                self._length += os.readv(self._fd, (memory[self._length :],))
            except BlockingIOError:
                if not self._length:
                    return
            length = self._length
            *lines, rest = bytes(memory[:length]).split(b"\n")
            for line in filter(None, lines):
                try:
                    message = Message(line)
                except ValueError:
                    continue
                if rows.is_name(message.name):
                    yield message
            full = length == len(memory)
            rest = rest if full and lines else b""  # a write is never split, except by our own read
            memory[:length], self._length = rest.ljust(length, b"\0"), len(rest)
            if not full:
                return
