"""A client's holds. It gets one in two ways: by reading a free token into a row of its own, or by a grant."""

from __future__ import annotations

import mmap
import os
from _thread import get_ident
from time import CLOCK_BOOTTIME, clock_gettime

from ..errors import PoolError
from ..keeper import standby
from ..store import linux, pipe, procs, rows, traces
from ..store.rows import EXITED, KILLED, MEMORABLE_SECONDS, RELEASING, Row
from . import nesting
from .connection import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..keeper.schedule import Slot

_CHECK_SECONDS = 0.1


class Hold:
    holds: Holds
    weight = 1
    priority = 0
    thread: object = None  # or the asyncio task, if it holds the token for itself and not for a job
    exposed = False  # whether anyone may know its id, and so may have borrowed from it
    left = False  # to a fork or the keeper, which ends it
    slots: list[Slot] | None = None
    ticket = -1
    id = ticket_name = ""
    since = 0.0

    def expose(self) -> str:
        self.exposed = True
        return self.id

    def guard(self) -> int:
        """A ticket for the job to inherit."""
        return self.ticket

    def note_pid(self, pid: int) -> None:
        raise NotImplementedError

    def end(self, killed: bool = False, status: int = 0) -> None:
        """After a kill, the keeper ends the hold once all that the job started has ended. It is safe to call again."""
        if not self.holds.forked:
            self.give_back(killed, status)

    def give_back(self, killed: bool = False, status: int = 0) -> None:
        raise NotImplementedError

    def prepare_fork(self) -> None:
        self.thread = get_ident()  # so that the fork inherits the ticket

    def drop_ticket(self) -> None:
        ticket, self.ticket = self.ticket, -1
        linux.close_private(ticket)

    def forget(self) -> None:
        """Call this once, after `end`."""
        self.holds.forget(self)

    def _outlast(self) -> None:
        """Where the keeper cannot see a killed job's processes, one of ours looks, and has the ticket meanwhile."""
        if not self.holds.connection.keeper_sees_us():
            try:
                command = [*standby.own_command(), "_outlast", self.expose(), str(self.since)]
                env = {name: value for name, value in os.environ.items() if name != traces.CLIENTS_VARIABLE}
                os.waitpid(standby.spawn_shell(["-c", '"$@" &', "sh", *command], env, {3: self.guard()}), 0)
            except (OSError, PoolError):  # the keeper still has the ticket and the pid to go by
                pass


class GrantedHold(Hold):
    def __init__(self, holds: Holds, name: str, ticket: int) -> None:
        self.holds, self.id, self.ticket_name, self.ticket = holds, name, name, ticket
        self.since = procs.now()
        self.exposed = bool(holds.connection.state.paced)  # so that each start is asked for

    def note_pid(self, pid: int) -> None:
        self.holds.connection.send("pid", self.id, f"pid={pid}")

    def give_back(self, killed: bool = False, status: int = 0) -> None:
        if self.ticket >= 0:
            if killed:
                self._outlast()
            self.holds.connection.send("killed" if killed else "exit", self.id, f"status={status}" if status else "")
            self.drop_ticket()


class RowHold(Hold):
    """A row of the client's mapped file, used again for one hold after another."""

    def __init__(self, holds: Holds, index: int, memory: memoryview) -> None:
        self.holds, self._memory = holds, memory
        self.ticket_name = rows.guard_name(holds.key, index)
        self._token, self._step = memory[rows.span("token")], memory[rows.span("step")]
        self._head, self._since = memory[rows.HEAD].cast("q"), memory[rows.span("since")].cast("d")
        self._priority = memory[rows.span("priority")].cast("q")
        self._pid, self._noted = memory[rows.span("pid")].cast("q"), memory[rows.span("noted")].cast("d")
        self._flags = memory[rows.span("flags")].cast("H")
        self._watched = memory[rows.span("watched")].cast("q")
        self._id, self._ticket = memory[rows.span("id")], memory[rows.span("ticket")]
        self._has_guard = False

    def take(self, priority: int) -> bool:
        holds = self.holds
        if not pipe.take(holds.pipe, self._token):
            return False
        self.since = self._since[0] = now = clock_gettime(CLOCK_BOOTTIME)
        self.priority = self._priority[0] = priority
        if now > holds.check_at:
            holds.check(now)
        return bool(holds.gate[0])  # it may have shut since we looked

    @property
    def idle(self) -> bool:
        return not self._head[0]

    def expose(self) -> str:
        if not self.id:
            with self.holds.connection.mutex:  # threads may share a token
                if not self.id:
                    self.exposed, name = True, self.holds.connection.new_name()
                    self._id[:] = name.encode().ljust(24, b"\0")
                    self.id = name
        return self.id

    def guard(self) -> int:
        if self.ticket < 0:
            folder, name = self.holds.connection.folder, self.ticket_name
            self.expose()
            # If the row names the guard already, its readers are this job's own processes.
            if self._has_guard and (self._ticket[0] or not folder.has_reader(name)):
                try:
                    self.ticket = folder.open_fifo(name, os.O_RDONLY)
                except FileNotFoundError:
                    pass
            if self.ticket < 0:  # the first job of this row, or a daemon of an earlier one still has the old ticket
                if self._has_guard:
                    folder.remove(name)
                self._has_guard = True
                self.ticket = folder.make_fifo(name)
            linux.private.add(self.ticket)
            self._ticket[:] = name.encode().ljust(24, b"\0")
        return self.ticket

    def note_pid(self, pid: int) -> None:
        self.expose()
        self._noted[0], self._pid[0] = clock_gettime(CLOCK_BOOTTIME), pid
        self.drop_ticket()

    def prepare_fork(self) -> None:
        Hold.prepare_fork(self)
        self.guard()
        self._flags[0] |= rows.DETACHED
        if not self.holds.forks:
            self.holds.forks = self.holds.connection.send("hello", self.holds.key, "forks=1")

    def give_back(self, killed: bool = False, status: int = 0) -> None:
        holds = self.holds
        if self.left or self._token[0] != pipe.TOKEN_BYTE:
            return
        now = clock_gettime(CLOCK_BOOTTIME)
        if killed or (holds.created[0] and now - self.since > MEMORABLE_SECONDS):
            return self._leave(killed, status)
        self._step[0] = RELEASING
        if self.exposed:
            # The lock keeps the processor from reading `watched` before it has stored the step.
            with holds.connection.mutex:
                if self._watched[0]:
                    return self._leave(False, status)
        self._since[0] = now
        if holds.scripts[0]:
            pipe.hand_over(holds.pipe, self._write_back)
        else:
            self._write_back()

    def _write_back(self) -> None:
        try:
            pipe.put(self.holds.pipe)
        finally:
            self._head[0] = 0

    def _leave(self, killed: bool, status: int) -> None:
        """Have the keeper end the hold. It erases the row."""
        self.expose()
        if killed:
            self._outlast()
        self.drop_ticket()
        self._memory[rows.span("status")].cast("i")[0] = status
        self.left, self._step[0] = True, KILLED if killed else EXITED
        self.holds.connection.send("killed" if killed else "exit", self.id, f"status={status}")

    def forget(self) -> None:
        holds = self.holds
        self.thread = None
        if self.left:
            holds.left.append(self)
        elif not holds.forked:
            if self.exposed:
                self.reset()
            holds.spare.append(self)
        if holds.closed:
            holds.close()

    def reset(self) -> None:
        self.drop_ticket()
        self._pid[0] = self._watched[0] = 0
        self._id[:] = self._ticket[:] = bytes(24)
        self.exposed = self.left = False
        self.id, self.slots = "", None


class Holds:
    """All that one process has of one pool. It outlives `close` until its last token is released."""

    def __init__(self, connection: Connection, reference: str, command: str, traced: bool) -> None:
        self.connection, self.pipe, self.key = connection, connection.pipe, connection.key
        self.reference = reference  # what a job's $FIFOPOOL says
        self.gate, self.scripts, self.created = map(connection.state.word, ("gate", "scripts", "created"))
        self.spare: list[RowHold] = []
        self.left: list[RowHold] = []  # until the keeper has erased them
        self.rows: list[RowHold] = []
        self.granted: set[GrantedHold] = set()
        self.requests: set[object] = set()
        self.closed = self.forked = self.forks = False
        self.check_at = procs.now() + _CHECK_SECONDS
        self.template = row = Row()
        row.client, row.group, row.uid, row.namespace = os.getpid(), os.getpgrp(), os.geteuid(), connection.namespace
        row.command, row.flags = command or procs.command("self"), rows.NAMED * bool(command)
        row.mark = nesting.mark_process() if traced else ""
        self._ticket = self._file = -1
        everyone.add(self)

    def check(self, now: float) -> None:
        self.check_at = now + _CHECK_SECONDS
        try:
            self.connection.check()
        except (OSError, PoolError):  # the limit holds without a keeper, and whoever must wait is told
            if not self.connection.folder.intact():
                self.connection.state.gate = 0

    def new_row(self) -> RowHold:
        while True:
            try:
                return self.spare.pop()
            except IndexError:
                with self.connection.mutex:
                    if not self.recycle():
                        self._add_rows()

    def recycle(self) -> bool:
        """Take back the rows that forks or the keeper have finished with, and say whether any is spare."""
        with self.connection.mutex:
            for hold in [hold for hold in self.left if hold.idle]:
                self.left.remove(hold)
                hold.reset()
                self.spare.append(hold)
        return bool(self.spare)

    def _add_rows(self) -> None:
        """The ticket comes first: rows without one are a dead client's."""
        folder, first = self.connection.folder, len(self.rows)
        if self._ticket < 0:
            folder.remove(self.key)  # in case Ctrl-C has cut an earlier try short
            self._ticket = folder.make_fifo(self.key)
            linux.private.add(self._ticket)
        if self._file < 0:
            name = self.key + rows.SUFFIX
            self._file = folder.open(name, os.O_RDWR) if folder.has(name) else folder.make_file(name)
        count = max(first, mmap.ALLOCATIONGRANULARITY // rows.SIZE)
        os.lseek(self._file, first * rows.SIZE, os.SEEK_SET)
        linux.write_all(self._file, self.template.pack() * count)
        memory = memoryview(mmap.mmap(self._file, count * rows.SIZE, offset=first * rows.SIZE))
        self.connection.send("hello", self.key)
        new = [RowHold(self, first + n, memory[n * rows.SIZE : (n + 1) * rows.SIZE]) for n in range(count)]
        self.rows += new
        self.spare += reversed(new)

    def tokens(self) -> int:
        return len(self.rows) - len(self.spare) - len(self.left) + sum(hold.weight for hold in list(self.granted))

    def has_all(self, limit: int) -> bool:
        return self.tokens() + sum(not hold.idle for hold in self.left) >= limit

    def of_thread(self, thread: object) -> list[Hold]:
        found = []
        for hold in (*self.rows, *self.granted):
            if hold.thread == thread:
                found.append(hold)
        return found

    def forget(self, user: object) -> None:
        self.granted.discard(user)
        self.requests.discard(user)
        if self.closed:
            self.close()

    def disown(self) -> None:
        """In a fork, these are the parent's."""
        self.forked, self.gate = True, _SHUT

    def close(self) -> None:
        self.closed, self.gate = True, _SHUT
        if self.forked:
            return
        with self.connection.mutex:
            if self not in everyone or self.requests or self.tokens():
                return
            everyone.remove(self)
            self.scripts = self.created = _SHUT
            self.rows, self.spare, self.left = [], [], []
            linux.close_private(self._ticket)
            if self._file >= 0:
                os.close(self._file)
            self.connection.close()


_SHUT = memoryview(bytes(8)).cast("q")
everyone: set[Holds] = set()  # in this process
