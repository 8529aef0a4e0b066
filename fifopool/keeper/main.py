"""The keeper's loop: read requests, serve the queue, do the chores, and end the pool when nobody uses it.

All that matters is in the pool's files, so the keeper can be killed at any point and replaced.
"""

from __future__ import annotations

import gc
import os
import resource
import select
import time

from ..errors import BadValue, PoolError, TurnedAway
from ..store import messages, procs, rows
from ..store.folder import Folder
from ..store.messages import Message
from ..store.state import DELETED, LIVE, RETIRING, ROWS_AT
from . import standby
from .holds import Holds
from .queue import Queue
from .recount import Recount
from .recovery import Forks, Sweep
from .reserve import OwnPipeReserve, Reserve
from .tickets import Inbox, Ticket, Tickets
from .upkeep import Upkeep

_QUESTIONS = ("ask", "slots", "cancel", "sync", "retire")  # the verbs whose name is a ticket for the answer


class Keeper:
    def __init__(self, folder: Folder, standby_pid: int) -> None:
        self._folder, self._state = folder, folder.state
        self._standby = standby.Standby(folder, standby_pid)
        self._poll = poll = select.epoll()
        poll.register(standby.REQUESTS, select.EPOLLIN)
        poll.register(standby.CLIENTS, select.EPOLLET)  # reports that the last client has left
        table = rows.Table(folder.state_fd, ROWS_AT)
        self._inbox = Inbox(folder, standby.REQUESTS)
        self._tickets = tickets = Tickets(folder, poll, standby.STOCK)
        reserve = Reserve(folder, standby.PIPE, poll)
        if folder.foreign:
            reserve = OwnPipeReserve(folder, standby.PIPE, poll, table)
        self._reserve = reserve
        self._holds = holds = Holds(folder, table, tickets, reserve)
        self._queue = queue = Queue(folder, table, tickets, reserve, holds)
        self._sweep, self._recount = Sweep(folder, holds, self._read_requests), Recount(folder, holds, reserve, queue)
        self._forks = Forks(folder, holds)
        self._upkeep = Upkeep(folder, tickets, holds, queue, self._sweep, self._recount, self._serve)
        self._postponed: list[Message] = []  # until there are descriptors for their tickets
        self._syncs: list[tuple[Ticket, Message]] = []
        self._needs_stock = False
        self._take_over()

    def _take_over(self) -> None:
        """Start from the files. Tickets that stand for nothing yet are void, and their clients ask again."""
        state, holds = self._state, self._holds
        names = self._folder.names() if state.keeper_starts else []
        state.keeper_starts += 1
        state.keeper_pid = os.getpid()
        if state.stage == RETIRING:
            state.stage = LIVE
        holds.inherit()
        for client in holds.clients.known.values():
            client.forks |= state.keeper_starts > 1  # it may have told the keeper before us
        self._recount.follow_links()
        self._read_requests()
        known = {each.name for each in self._tickets.watched.values()} | {each.name for each in self._postponed}
        for name in set(names) - known - holds.known.keys():
            if rows.is_name(name) and not (rows.is_guard(name) or name == rows.key_of(name)):
                self._tickets.dismiss(name)
        self._sweep.complete()
        self._recount.complete()

    def run(self) -> None:
        wait = 0.0
        while not self._upkeep.done:
            wait = self.turn(wait)
        self._standby.dismiss()

    def turn(self, wait: float) -> float:
        """Wait for something to happen, and deal with it. Returns how long the next turn may wait."""
        events = self._poll.poll(wait, 256)
        # Note the tickets now, as a descriptor that we close may be used again. Judge them only after
        # reading the requests, or a job that has reported its exit would be taken for killed.
        closed = [self._tickets.watched[fd] for fd, _ in events if fd in self._tickets.watched]
        try:
            self._read_requests()
            for ticket in closed:
                ticket.on_close()
            if any(fd == standby.PIPE for fd, _ in events):
                self._reserve.note_event()
            if not self._folder.name and (standby.CLIENTS, select.EPOLLERR) in events:
                self._upkeep.hurry()
            return max(0.0, self._round() - time.monotonic())
        except (OSError, PoolError):  # out of descriptors or disk, or the folder is being deleted
            if not self._folder.intact():
                self._state.end(DELETED)
            time.sleep(0.05)
            return 0.0

    def _round(self) -> float:
        """Returns when the next one is due."""
        while self._postponed and self._tickets.room:
            self._handle(self._postponed.pop(0))
        if self._holds.suspects and self._queue.waiters.next_deadline <= time.monotonic():
            self._sweep.complete()  # rather than refuse a request for want of a dead job's token
        self._serve()
        if self._syncs:
            self._answer_syncs()
        if self._needs_stock:
            self._needs_stock = False
            self._tickets.restock()
        if time.monotonic() >= self._chores_due():
            self._standby.ensure()
            for chore in (self._forks, self._sweep, self._recount, self._upkeep):
                if not self._upkeep.done:
                    chore.step()
            self._serve()
        if self._queue.waiters.line:
            self._recount.urge()
        return 0 if self._syncs else min(self._queue.wake_at, self._chores_due())

    def _chores_due(self) -> float:
        return min(self._forks.due, self._sweep.due, self._recount.due, self._upkeep.due)

    def _serve(self) -> None:
        self._queue.serve(self._read_requests)

    def _read_requests(self) -> None:
        for message in self._inbox.read():
            self._handle(message)

    def _handle(self, message: Message) -> None:
        ticket = None
        try:
            if message.verb not in _QUESTIONS:
                self._note(message)
            elif message.name in self._holds.known or message.name in self._queue.waiters.by_name:
                pass  # a ticket serves one request
            elif not (self._tickets.in_stock(message.name) or self._tickets.room):
                self._postponed.append(message)
            else:
                self._needs_stock = self._needs_stock or self._tickets.in_stock(message.name)
                if ticket := self._tickets.open(message.name):
                    self._question(message, ticket)
        except (OSError, PoolError, ValueError) as error:
            if ticket:
                known = error if isinstance(error, (OSError, PoolError)) else PoolError("the keeper got a bad request")
                self._tickets.answer(ticket, messages.refusal(self._queue.explain(known)))

    def _question(self, message: Message, ticket: Ticket) -> None:
        subject = message.fields.get("of", "")
        if message.verb == "ask":
            self._queue.ask(message, ticket)
        elif message.verb == "slots":
            if not (rows.is_name(subject) and (hold := self._holds.find(subject))):
                raise PoolError("cannot give slots: the token is no longer held")
            self._tickets.answer(ticket, self._queue.slots_answer(hold))
        elif message.verb == "cancel":
            if not (waiter := self._queue.waiters.by_name.get(subject)):
                raise BadValue("that request no longer waits")
            self._queue.refuse(waiter, TurnedAway(f"the wait for {self._folder.label} was cancelled"))
            self._tickets.answer(ticket, messages.YES)
        else:
            self._syncs.append((ticket, message))
            ticket.on_close = lambda: self._tickets.close(ticket)

    def _note(self, message: Message) -> None:
        verb, name, holds = message.verb, message.name, self._holds
        if waiter := self._queue.waiters.by_name.get(name):
            if verb == "exit":
                self._queue.withdraw(waiter)
        elif verb == "hello":
            if (client := holds.clients.meet(rows.key_of(name))) and "forks" in message.fields:
                client.forks = True
                self._forks.hurry()
        elif verb == "script":
            self._recount.follow_links()
        elif verb == "resign":
            self._upkeep.done = True
        elif verb in ("pid", "exit", "killed") and (hold := holds.find(name)):
            row = hold.row
            if verb == "pid":
                row.pid, row.noted = message.number("pid"), procs.now()
                if message.text:
                    row.command, row.flags = message.text, row.flags | rows.NAMED
            else:
                row.step, row.status = rows.EXITED if verb == "exit" else rows.KILLED, message.number("status") & 0xFF
            if verb == "exit" and "unused" in message.fields:
                holds.end(hold, ran=False)
                return
            if row.step != rows.EXITED:
                holds.save(hold)
            if verb != "pid":
                holds.follow(hold)

    def _answer_syncs(self) -> None:
        """An answer tells the client that all it said or changed before has had its effect."""
        syncs, self._syncs = self._syncs, []
        try:
            if self._holds.suspects:
                self._sweep.complete()
            if any(message.verb == "retire" for _, message in syncs):
                self._upkeep.retire()
            elif self._state.ended or self._state.carried:
                self._upkeep.complete()
            self._serve()
        finally:
            for ticket, _ in syncs:
                if ticket.fd >= 0:
                    self._tickets.answer(ticket, messages.YES)


def main(path: str, saved: str, standby_pid: str) -> None:
    os.setsid()
    gc.set_threshold(2000)
    for fd in range(standby.FOLDER, standby.NOTICE + 1):
        os.set_inheritable(fd, False)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    Keeper(Folder(path, standby.FOLDER, standby.STATE, saved), int(standby_pid)).run()
