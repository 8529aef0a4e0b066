"""One process's part in a pool: its descriptors, its rows, and how a hold ends."""

from __future__ import annotations

import os
from _thread import RLock
from time import monotonic

from ..core import claims, records, standby
from ..core.life import ENDED, GATE, MEMBER_MARK, Life
from ..errors import PoolError
from ..store import linux, pipe
from .ledger import Ledger, Row
from .nesting import thread_jobs
from .token import TURN_SECONDS

_CHECK_SECONDS = 0.02

members: set[Member] = set()


class Member:
    def __init__(self, life: Life, reference: str) -> None:
        self.life, self.words = life, life.words
        self.reference = reference  # what a job's $FIFOPOOL says
        self.pipe = pipe.connect(life.anchor)
        self.line = pipe.Line(self.pipe)
        self.spare: list[Row] = []
        self.trusted_until = 0.0  # until then, a request needs no `check` and has no loan to look for
        self.turn_ends = 0.0  # until then, `release` need not ask whether anyone waits
        self.closed = self.forked = False
        self.private: set[int] = set()  # descriptors whose locks must die with this process
        self._mutex = RLock()
        self._ledgers: list[Ledger] = []
        self._handed_off: list[Row] = []  # rows that a forked job or the keeper will clear
        self._out = 0  # rows that are not handed off or retired
        self._key = int.from_bytes(os.urandom(5), "big") + 1 << 20
        self._marks = iter(range(self._key + 1, 1 << 61))
        self.checked_until = 0.0
        self._slot_table = -1
        members.add(self)

    def successor(self) -> Member:
        """The member for a forked child, which shares no row and no lock with its parent."""
        state = linux.reopen(self.life.state, os.O_RDWR)
        linux.mark(state, MEMBER_MARK)
        return Member(Life(self.life.path, state, os.dup(self.life.anchor)), self.reference)

    def check(self) -> None:
        """Raise unless the pool can be used, and start its keeper if need be."""
        if self.closed:
            raise PoolError(f"cannot use {self.life.label}: it is closed")
        if self.words[ENDED]:
            raise self.life.gone()
        if (now := monotonic()) > self.checked_until:
            if not self.life.intact():
                raise self.life.gone()
            try:
                standby.ensure_keeper(self.life)
            except (OSError, PoolError):  # short of descriptors or processes: the limit holds without it
                pass
            self.checked_until = now + _CHECK_SECONDS

    def take_free(self) -> Row | None:
        """The short way to one token, when it lies in the pipe and nothing else needs doing."""
        if monotonic() > self.trusted_until or self.line.places:
            return None
        try:
            row = self.spare.pop()
        except IndexError:
            return None
        try:
            if row.take_one() and self.words[GATE]:
                return row
        except BaseException:
            self.release(row)
            raise
        self.release(row)
        return None

    def new_mark(self) -> int:
        return next(self._marks)

    def new_row(self) -> Row:
        with self._mutex:
            self.check()
            if not self.spare and len(self._handed_off) >= records.ROWS // 2:
                for row in [row for row in self._handed_off if row.idle]:
                    self._handed_off.remove(row)
                    self._out += 1
                    row.reset()
                    self.spare.append(row)
            try:
                return self.spare.pop()
            except IndexError:
                if not self._ledgers or len(self._ledgers[-1].rows) == records.ROWS:
                    self._add_ledger()
                self._out += 1
                return self._ledgers[-1].add_row()

    def _add_ledger(self) -> None:
        if not self._ledgers:
            owner = linux.reopen(self.life.state, os.O_RDWR)
            self.private.add(owner)
            linux.mark(owner, self._key)
        self._ledgers.append(Ledger(self, f"p{os.getpid()}-{self._key:x}-{len(self._ledgers)}"))

    def slot_table(self) -> int:
        with self._mutex:
            if self._slot_table < 0:
                self._slot_table = os.open(f"{self.life.path}/slots", os.O_RDWR | os.O_CREAT, 0o600)
            return self._slot_table

    def give_back(self, row: Row, next_step: int) -> bool:
        """Write a row's tokens to the pipe. Says whether that woke a waiter."""
        tokens = row.tokens

        def write() -> None:
            row.note_releasing()
            pipe.put(self.pipe, tokens)

        try:
            if self.forked or not tokens:  # after a fork, the line's descriptors are the parent's too
                write()
                return False
            return self.line.wakes_waiter(write)
        finally:
            row.note(next_step, 0) if next_step else row.clear()

    def release(self, row: Row) -> None:
        """End a hold, whatever step it has reached."""
        if row.mark and not self._drop_claims(row):
            return
        borrowed = row.lender is not None
        try:
            woke = self.give_back(row, records.IDLE)
            if self.forked:
                return
            if borrowed:
                self.line.wake()
            if woke:
                self.line.job_ended.ring() if self.line.places else self.line.hand_over()
            self.turn_ends = monotonic() + TURN_SECONDS
        finally:
            if not self.forked:
                row.reset()
                self.spare.append(row)
                if self.closed:
                    self.close()

    def _drop_claims(self, row: Row) -> bool:
        """False if the hold is left to the keeper, as when a child still has its token."""
        free = False
        try:
            row.note_closing()
            if not claims.borrower(self.life, row.id):
                if row.lender:
                    claims.end_loan(self.life, row.lender.hold)
                elif row.slots:
                    claims.give_slots(self.slot_table(), row.slots)
                free = True
        except OSError:
            pass
        finally:
            if not free:
                self.leave(row)
        return free

    def leave(self, row: Row) -> None:
        """Have the keeper end the hold, once no child has its token."""
        row.note(records.LEFT)
        self.hand_off(row)

    def hand_off(self, row: Row, poke: bool = True) -> None:
        if poke:
            try:
                self.life.poke()
            except OSError:  # it looks by itself twice a second
                pass
        if not self.forked:
            with self._mutex:
                self._handed_off.append(row)
                self._out -= 1
                if self.closed:
                    self.close()

    def close(self) -> None:
        """Turn waiters away. The rest is closed once the last token is released."""
        self.closed = True
        if self.forked:
            return
        with self._mutex:
            self.trusted_until = self.turn_ends = 0.0
            if self not in members:
                return
            self.line.wake()
            while self.spare:
                self.spare.pop()
                self._out -= 1
            if self._out:
                return
            members.remove(self)
            self.line.close()
            for ledger in self._ledgers:
                ledger.close()
            for fd in (self.pipe, self._slot_table, *self.private):
                if fd >= 0:
                    os.close(fd)
            self.life.close()


def _forget_parent() -> None:
    for member in members:
        member.forked = True
        member.trusted_until = member.turn_ends = 0.0
        member._mutex = RLock()
        while member.private:
            os.close(member.private.pop())
    members.clear()
    thread_jobs.clear()


os.register_at_fork(after_in_child=_forget_parent)
