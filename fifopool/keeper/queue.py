"""Taking requests in, and carrying out what `schedule` decides."""

from __future__ import annotations

import time

from ..errors import BadValue, PoolError
from ..store import messages, pipe, procs, rows, settings
from ..store.folder import SETTINGS, Folder
from ..store.messages import EXPECT_SECONDS, Message
from ..store.rows import Table
from ..store.settings import Settings
from ..store.state import REASONS
from . import schedule
from .holds import Hold, Holds
from .pace import Pace
from .reserve import Reserve
from .tickets import Ticket, Tickets
from .waiters import Waiter, Waiters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_UNREAD_SECONDS = 0.05  # between looks at grants that may not have been read
_PATIENCE = {"T": 0.0, "t": 0.0, "": 0.5, "S": 1.0}  # with such a grant, by the state of its client
_PATIENCE_WHILE_RUNNING = 5.0


class Queue:
    def __init__(self, folder: Folder, table: Table, tickets: Tickets, reserve: Reserve, holds: Holds) -> None:
        self._folder, self._state, self._table = folder, folder.state, table
        self._tickets, self._reserve, self._holds = tickets, reserve, holds
        self.waiters = Waiters()
        self.scripts = int(folder.foreign)  # how many classic scripts get a turn in each round
        self.settings = Settings.of(folder)
        self._pace = Pace(folder.state)
        self._revision = -1
        self._namespace = procs.namespace()
        self._unrecorded: list[Waiter] = []
        self._unread: list[tuple[Hold, float]] = []
        self._look_at = self.wake_at = float("inf")
        holds.on_change = self._reconsider

    def _follow_settings(self) -> None:
        state, terms = self._state, self.settings.present
        if self._revision == state.revision and terms.limit in (state.limit, None):
            return
        self._revision = state.revision
        if not state.revision or self._folder.has(SETTINGS):
            self.settings = Settings.of(self._folder)
        self._pace.terms = terms = self.settings.present
        terms.limit = None if self._folder.foreign else state.limit
        self._holds.labels = list(enumerate(terms.slots or ()))
        for waiter in list(self.waiters.line):
            try:
                self._check(waiter)
            except PoolError as error:
                self.refuse(waiter, error)

    def ask(self, message: Message, ticket: Ticket) -> None:
        self._follow_settings()
        waiter = Waiter(message, ticket, time.monotonic())
        self._check(waiter)
        self.waiters.add(waiter, self._lender(waiter, strict=True))
        ticket.on_close = lambda: self.withdraw(waiter)
        self._unrecorded.append(waiter)
        if self._state.expected_until and waiter.priority >= self._state.expected_priority:
            self._state.expected_until = 0

    def _check(self, waiter: Waiter) -> None:
        if self._state.ended:
            raise self._folder.gone()
        if waiter.weight == messages.ALL and self._folder.foreign:
            raise BadValue("cannot acquire the whole pool: it is a script's own pipe, whose limit is unknown")
        if waiter.weight > 1:
            settings.check_weight(waiter.weight, self.settings, self._folder.label)
        if waiter.visible is not None and not (self._holds.labels or self._folder.foreign):
            waiter.check_visible(max(self._state.limit, 1))

    def _lender(self, waiter: Waiter, strict: bool = False) -> Hold | None:
        """The innermost job around the waiter that is not over.

        A client's mark stands for its holds once it has died: its orphans keep those out, so they must lend.
        """
        for name in waiter.lenders:
            if name == rows.key_of(name):
                hold = next(
                    (each for each in self._holds.suspects if each.row.mark == name and each.row.is_clients_own), None
                )
            else:
                hold = self._holds.find(name)
            if hold and not hold.over and hold.row.step != rows.EXITED:
                needed = schedule.need(waiter, self._state.limit)
                if needed <= hold.row.weight:
                    return hold
                if strict:
                    raise BadValue(
                        f"cannot acquire weight {needed}: the job that this runs in has weight {hold.row.weight}; "
                        "raise that"
                    )
        return None

    def _reconsider(self, hold: Hold) -> None:
        if hold.over:
            affected = self.waiters.children.get(hold, [])
        else:
            affected = [each for each in self.waiters.line if hold.row.mark in each.lenders] if hold.row.mark else []
        for waiter in list(affected):
            self.waiters.move(waiter, self._lender(waiter))

    def withdraw(self, waiter: Waiter) -> None:
        self.waiters.remove(waiter)
        self._table.erase(waiter.row)
        self._tickets.close(waiter.ticket)

    def refuse(self, waiter: Waiter, error: Exception) -> None:
        waiter.ticket.write(messages.refusal(error))
        self.withdraw(waiter)

    def refuse_all(self, error: Exception) -> None:
        for waiter in list(self.waiters.line):
            self.refuse(waiter, error)

    def _snapshot(self, now: float) -> schedule.Snapshot:
        pool, state, waiters = schedule.Snapshot(), self._state, self.waiters
        pool.limit = pipe.MAX_LIMIT if state.limit < 0 else state.limit
        pool.spare, pool.exclusive = self._reserve.spare, self._holds.exclusive > 0
        if waiters.line:
            pool.waiters, pool.insiders, pool.borrowers = waiters.line, waiters.insiders, waiters.borrowers()
            if self._holds.labels:
                pool.free_labels, pool.all_labels = self._holds.free_labels(), len(set(self._pace.terms.slots or ()))
            if state.paced and (pace := self._pace.reason(now)):
                pool.pace, self.wake_at = pace, min(self.wake_at, self._pace.until)
            if now < (until := state.expected_until / 1e9) <= now + EXPECT_SECONDS:
                pool.expected, self.wake_at = state.expected_priority, min(self.wake_at, until)
        return pool

    def serve(self, read_requests: Callable[[], None]) -> None:
        """Grant all that can be granted, and leave the pipe and the gate as they should be."""
        state, reserve, waiters = self._state, self._reserve, self.waiters
        now = time.monotonic()
        self._follow_settings()
        if now >= self._look_at:
            self._take_back_unread(now)
        self.wake_at = float("inf")
        while True:
            debt = reserve.settle()
            decision = schedule.schedule(self._snapshot(now))
            short = decision.tokens + debt - reserve.spare
            if waiters.line or debt:
                state.gate = 0
            if isinstance(waiter := decision.request, Waiter):
                if decision.loan or not (
                    self.scripts and reserve.scripts_go_first(len(waiters.by_client), self.scripts)
                ):
                    self._grant(waiter, waiter.lender.best_lender if decision.loan and waiter.lender else None, now)
            elif short > 0 and self._take(short):
                read_requests()  # whoever wrote that token may have asked for another just before
            elif overdue := list(waiters.overdue(now)):
                for waiter in overdue:
                    self.refuse(waiter, TimeoutError(f"no token of {self._folder.label} came in time"))
            else:
                break
            now = time.monotonic()
        if short < 0:
            reserve.give(-short)
        reserve.stand_in_line(short > 0)
        self._record_waiters()
        state.reason = REASONS.index(decision.reason)
        ruled = state.paced or self._holds.labels or self._holds.exclusive or state.limit < 0 or state.ended
        state.gate = not (waiters.line or debt or ruled)
        if self._revision != state.revision or self.settings.present.limit not in (state.limit, None):
            state.gate, self.wake_at = 0, now  # a resize came while we worked, and we may have undone its shutting
        self.wake_at = min(self.wake_at, self._look_at, waiters.next_deadline)

    def _take(self, tokens: int) -> bool:
        try:
            return self._reserve.take(tokens)
        except BadValue as error:
            self.refuse_all(error)
            return True

    def _grant(self, waiter: Waiter, lender: Hold | None, now: float) -> None:
        row, ticket, waiters = waiter.row, waiter.ticket, self.waiters
        waiters.remove(waiter)
        waiters.last_served = max(waiters.last_served, waiter.place)
        asked, row.since, row.weight = row.since, procs.now(), schedule.need(waiter, self._state.limit)
        row.waited = row.since - asked
        try:
            hold = self._holds.add(row, ticket, lender, waiter.wants_slots)
        except (OSError, PoolError) as error:
            self._tickets.answer(ticket, messages.refusal(self.explain(error)))
            return
        if waiter.variable and not all(slot.command for slot in hold.slots):
            ticket.write(
                messages.refusal(BadValue("cannot give slots: the tokens of the script's pipe have no values"))
            )
            self._holds.end(hold, ran=False)
            return
        if self._state.paced:
            self._pace.started(hold)
        ticket.write(self.slots_answer(hold) if waiter.wants_slots else messages.YES)
        self._unread.append((hold, now))
        self._look_at = min(self._look_at, now + _UNREAD_SECONDS)
        if waiter.has_more and waiters.line and waiters.line[0].priority < waiter.priority:
            self._state.expected_priority, self._state.expected_until = (
                waiter.priority,
                int((now + EXPECT_SECONDS) * 1e9),
            )

    def slots_answer(self, hold: Hold) -> bytes:
        slots = self._holds.slots(hold)
        if hold.row.flags & rows.WHOLE:  # it has every slot, but is told each label once
            slots = sorted((number, label) for label, number in {label: n for n, label in reversed(slots)}.items())
        return messages.grant(slots)

    def explain(self, error: OSError | PoolError) -> PoolError:
        if isinstance(error, PoolError):
            return error
        return PoolError(f"cannot note a token in {self._folder.path}: {error.strerror}")

    def _record_waiters(self) -> None:
        """Only `status` reads these rows, so a request that was granted at once has had none."""
        for waiter in self._unrecorded:
            if waiter.row.id in self.waiters.by_name:
                try:
                    self._table.write(waiter.row)
                except OSError as error:
                    self.refuse(waiter, self.explain(error))
                    self.wake_at = 0.0
        self._unrecorded.clear()

    def _take_back_unread(self, now: float) -> None:
        """A stopped waiter must hold up nobody. It asks again when it goes on."""
        grants, self._unread = self._unread, []
        for hold, granted in grants:
            if not hold.over and hold.ticket and hold.ticket.unread:
                state = procs.Process(hold.row.client).state if hold.row.namespace == self._namespace else ""
                if now - granted < _PATIENCE.get(state, _PATIENCE_WHILE_RUNNING):
                    self._unread.append((hold, granted))
                elif self._tickets.take_back(hold.ticket):
                    self._holds.end(hold, ran=False)
        self._look_at = now + _UNREAD_SECONDS if self._unread else float("inf")
