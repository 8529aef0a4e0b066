"""Waiting for tokens: in the pipe's queue, at the turnstile for weights, and for a parent's loan."""

from __future__ import annotations

import os
from _thread import allocate_lock
from time import monotonic

from ..core import claims
from ..core.life import FIRST, GATE, LIMIT, TURNSTILE_MARKS
from ..core.records import BORROWED, HELD, WAITING
from ..errors import BadValue, Cancelled, whole_number
from ..store import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .ledger import Row
    from .member import Member
    from .nesting import Lender

_POLL = 0.01  # a loan, the turnstile and the gate send no wake-up
_CHECK = 0.1  # for a removed pool or a missing keeper
_BEHIND = 2.0  # the first in line does the checking


def check_weight(member: Member, weight: int, lender: Lender | None) -> None:
    whole_number("weight", weight, 1, 0xFFFF)
    if weight == 1:
        return
    life = member.life
    if not life.foreign and weight > max(life.words[LIMIT], life.words[FIRST]):
        raise BadValue(f"cannot acquire weight {weight}: the limit of {life.label} is {life.words[LIMIT]}")
    if lender and weight > lender.weight and claims.can_lend(life, lender.hold):
        raise BadValue(
            f"cannot acquire weight {weight}: the job that this runs in has weight {lender.weight}; raise that"
        )


class Search:
    """One request, from the first look until it has its weight or gives up."""

    def __init__(self, member: Member, weight: int, lender: Lender | None) -> None:
        self._member, self._weight, self._lender = member, weight, lender
        self._place = allocate_lock()
        self._place.acquire()
        self._turnstile = -1
        self._ticket = 0

    def run(self, timeout: float | None, cancelled: Callable[[], object] | None) -> Row:
        member = self._member
        deadline = float("inf") if timeout is None else monotonic() + timeout
        row = member.new_row()
        try:
            try:
                check_weight(member, self._weight, self._lender)
                if self._weight > 1:
                    row.weigh(self._weight)
                row.stamp()
                row.note(WAITING)
                self._wait(row, deadline, cancelled)
                row.stamp()
            finally:
                was_first = member.line.is_first(self._place)
                member.line.leave(self._place)
                self._leave_turnstile()
            if was_first and row.lender and row.take_one():
                member.give_back(row, BORROWED)
            return row
        except BaseException:
            try:
                if not (row.lender or row.tokens) and member.words[GATE]:
                    row.note(WAITING)
                    row.take_one()  # if the kernel woke us for a token, writing it back wakes the next waiter
            finally:
                member.release(row)
            raise

    def _wait(self, row: Row, deadline: float, cancelled: Callable[[], object] | None) -> None:
        member, line, place = self._member, self._member.line, self._place
        delay, our_turn = 0.0005, False
        while True:
            if cancelled and cancelled():
                raise Cancelled
            if self._borrow(row):
                return
            left = deadline - monotonic()
            if may_gather := self._may_gather():
                if (not line.places or line.is_first(place) or left <= 0) and row.gather():
                    if not self._allowed():  # a shrink came between the look and the read
                        continue
                    row.note(HELD)
                    return
                line.enter(place)
                if our_turn and not row.tokens:
                    # Someone jumped the queue. If we kept our place behind it, it would do so in every round.
                    member.life.report_jump()
                    line.give_way()
            else:
                line.leave(place)
                if row.tokens:
                    member.give_back(row, WAITING)
            if left <= 0:
                raise TimeoutError(f"no token of {member.life.label} came in time")
            if cancelled and cancelled():  # its wake-up came before we were in line
                raise Cancelled
            delay = min(2 * delay, _POLL)
            polling = self._lender or not may_gather
            seconds = delay if polling else _CHECK if line.is_first(place) else _BEHIND
            if our_turn := line.wait(place, min(left, seconds)):
                row.gather()  # first, as each system call of the check can mean a wait for the GIL
            member.check()

    def _borrow(self, row: Row) -> bool:
        lender, life = self._lender, self._member.life
        while lender and not (lender.weight >= self._weight and claims.can_lend(life, lender.hold)):
            self._lender = lender = lender.outer  # we have outlived that job
        if lender and not claims.borrower(life, lender.hold) and claims.borrow(life, lender.hold, row.id):
            row.lender = lender
            self._member.give_back(row, BORROWED)
        return row.lender is not None

    def _allowed(self) -> bool:
        life = self._member.life
        return bool(life.words[GATE]) and (self._weight == 1 or life.foreign or self._weight <= life.words[LIMIT])

    def _may_gather(self) -> bool:
        """Only the earliest heavy request gathers, or two could each hold a part and wait for ever."""
        if not self._allowed():
            self._leave_turnstile()
            return False
        if self._weight == 1:
            return True
        if self._turnstile < 0:
            self._turnstile = linux.reopen(self._member.life.state, os.O_RDONLY)
            self._member.private.add(self._turnstile)
            self._ticket = int(monotonic() * 1e6) << 12 | int.from_bytes(os.urandom(2), "big") >> 4
            linux.mark(self._turnstile, TURNSTILE_MARKS + self._ticket)
        return not linux.find_mark(self._turnstile, TURNSTILE_MARKS, self._ticket)

    def _leave_turnstile(self) -> None:
        if self._turnstile >= 0:
            self._member.private.remove(self._turnstile)
            os.close(self._turnstile)
            self._turnstile = -1
