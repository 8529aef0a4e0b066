"""A client's descriptors in a pool's folder, and the calls that it makes to the keeper."""

from __future__ import annotations

import fcntl
import os
import select
from _thread import RLock
from time import monotonic

from ..errors import PoolError
from ..keeper import standby
from ..store import folder as folders
from ..store import linux, messages, procs
from ..store.folder import Folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..keeper.schedule import Slot

CHECK_SECONDS = 0.25  # between a waiter's looks for a removed pool or a missing keeper
_ANSWER_SECONDS = 2.0  # for a keeper that is starting, or slow to get a CPU


class Connection:
    """It owns `folder`. `own_pipe` is a descriptor of a script's own pipe, if the pool is one."""

    def __init__(self, folder: Folder, own_pipe: int = -1) -> None:
        self.folder, self.state = folder, folder.state
        self.pipe = self._requests = self._presence = -1
        self.namespace = procs.namespace()
        self._started_keeper = False
        self._opened_by = os.getpid()
        self.renew()
        try:
            if folder.foreign:
                self.pipe = linux.reopen(own_pipe, os.O_RDWR | os.O_NONBLOCK)
            else:
                self.pipe = folder.open_fifo(folders.PIPE, os.O_RDWR)
            self._requests = folder.open_fifo(folders.REQUESTS, os.O_RDWR)
        except BaseException:
            self.close()
            raise

    def renew(self) -> None:
        """Become a client of its own, as a forked child must."""
        self.key, self._serial, self.mutex = os.urandom(6).hex(), 0, RLock()
        self.pid = os.getpid()

    def new_name(self) -> str:
        with self.mutex:
            self._serial += 1
            return f"{self.key}-{self._serial:x}"

    def enter(self) -> None:
        """Count as a user of the pool, which keeps it in being."""
        self._presence = self.folder.open_fifo(folders.CLIENTS, os.O_RDONLY)

    def leave(self) -> None:
        fd, self._presence = self._presence, -1
        if fd >= 0:
            os.close(fd)

    def descriptors(self) -> tuple[int, int, int]:
        return self.pipe, self._requests, self._presence

    def send(self, verb: str, name: str, fields: str = "", text: str = "") -> bool:
        """False if the FIFO is full, as the keeper has long been stopped."""
        while True:
            try:
                os.write(self._requests, messages.request(verb, name, fields, text))
            except BlockingIOError:
                if verb in ("ask", "sync") or not self._make_room():  # those are sent again, but a job's end is not
                    return False
            else:
                return True

    def _make_room(self) -> bool:
        try:
            fcntl.fcntl(self._requests, fcntl.F_SETPIPE_SZ, 2 * fcntl.fcntl(self._requests, fcntl.F_GETPIPE_SZ))
        except OSError:
            return False
        return True

    def check(self) -> None:
        """Raise unless the pool can be used, and start its keeper if need be."""
        if self.state.ended or not self.folder.intact():
            raise self.folder.gone()
        self.ensure_keeper()

    def ensure_keeper(self) -> None:
        try:
            if self._presence >= 0:
                os.read(self._presence, 1)  # only the keeper and its standby have it open for writing
        except BlockingIOError:
            return
        if self._started_keeper and not linux.is_locked(self.folder.state_fd) and (why := standby.failure(self.folder)):
            self._started_keeper = False
            raise PoolError(f"cannot start the keeper of {self.folder.label}: {why}")
        try:
            self._started_keeper = standby.start(self.folder, self.pipe) or self._started_keeper
        except FileNotFoundError:
            if self.folder.intact():
                raise
            raise self.folder.gone() from None

    def keeper_sees_us(self) -> bool:
        return not self.folder.shared and self.state.keeper_view == procs.view()

    def patience(self) -> float:
        """How long to wait for an answer that the keeper should give at once."""
        stopped = self.state.keeper_view == procs.view() and procs.Process(self.state.keeper_pid).state in ("T", "t")
        return 0.1 if stopped else _ANSWER_SECONDS

    def call(self, verb: str, fields: str = "", patient: bool = False) -> list[Slot] | None:
        """Ask something that needs no waiting in the queue. None if the keeper does not answer."""
        call, began = Call(self, verb), monotonic()
        call.fields = lambda: fields
        try:
            while (answer := call.answer(0.1)) is None:
                if not patient and monotonic() > began + self.patience():
                    break
            return answer
        finally:
            call.close()

    def close(self) -> None:
        self.leave()
        if self._opened_by != os.getpid():  # a worker has yet to give back the token that its parent took
            return
        fds, self.pipe, self._requests = (self.pipe, self._requests), -1, -1
        for fd in fds:
            if fd >= 0:
                os.close(fd)
        self.folder.close()


class Call:
    """One question to the keeper. It is asked again, on a new ticket, whenever a keeper's death voids it."""

    def __init__(self, connection: Connection, verb: str, text: str = "") -> None:
        self._connection, self._verb, self._text = connection, verb, text
        self.fields: Callable[[], str] = str
        self.name, self.fd = "", -1
        self._received = b""

    def send(self) -> None:
        connection = self._connection
        if connection.state.ended and self._verb != "sync":
            raise connection.folder.gone()
        connection.ensure_keeper()
        self.name, self._received, self._check_at = connection.new_name(), b"", monotonic() + CHECK_SECONDS
        try:
            self.fd = connection.folder.make_fifo(self.name)
        except FileNotFoundError:  # a new keeper has voided it already, or the folder is gone
            connection.check()
            return
        linux.private.add(self.fd)
        self._sent = connection.send(self._verb, self.name, self.fields(), self._text)

    def answer(self, seconds: float, bell: int = -1) -> list[Slot] | None:
        """The answer, if it comes within this time and before `bell` rings."""
        if self.fd < 0:
            self.send()
        # A read would give an end of file until the keeper has opened the ticket, so we ask `poll` first.
        if self.fd >= 0 and wait_for(self.fd, min(seconds, CHECK_SECONDS), bell):
            try:
                data = os.read(self.fd, 1 << 20 if self._received else 4096)
            except BlockingIOError:
                return None
            self._received += data
            line, whole, _ = self._received.partition(b"\n")
            if whole and (slots := messages.answer(line)) is not None:
                return slots
            if whole or not data:
                self.close()
                self.send()
        elif self.fd >= 0 and monotonic() > self._check_at:
            self._check_at = monotonic() + CHECK_SECONDS
            if not (self._sent and self._connection.folder.has(self.name)) and not wait_for(self.fd, 0):
                self.close()
            if self._verb == "sync":  # the keeper of an ended pool still answers that
                self._connection.ensure_keeper()
            else:
                self._connection.check()
        return None

    def close(self) -> None:
        """Withdraw the question, and give back whatever was granted."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            if self._verb == "ask":
                self._connection.send("exit", self.name, "unused=1")
            linux.close_private(fd)


def wait_for(fd: int, seconds: float, bell: int = -1) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    if bell >= 0:
        poll.register(bell, select.POLLIN)
    return any(ready == fd for ready, _ in poll.poll(max(0.0, seconds) * 1000))
