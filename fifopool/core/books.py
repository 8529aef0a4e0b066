"""Keeping the invariant: tokens in the pipe + tokens held = minted = limit.

A token that is known to be out of circulation is written off by lowering `minted`, and `settle`
alone moves `minted` back to the limit. Each step is ordered so that being killed halfway leaves
too few tokens, never too many; the next recount finds them. Call what changes the books under
the pool's lock.
"""

from __future__ import annotations

import os
import time

from ..store import pipe, procs
from . import claims, records
from .life import CARRIED, LIMIT, MINTED, Life
from .records import IDLE, LEFT, MEMBER, RELEASING, WAITING, Hold

BASH_READS_ON = 254  # the shell helper has the pipe on this descriptor only while `read` runs
_EMPTY_RECORD_SECONDS = 2


def debt(life: Life) -> int:
    """How many more tokens exist than should."""
    return life.words[MINTED] - max(0, life.words[LIMIT] - life.words[CARRIED])


def settle(life: Life) -> None:
    """Mint what is missing, or shut the gate and take what is too much out of the pipe."""
    if debt(life) == 0:
        life.set_gate(True)
        return
    fd = pipe.connect(life.anchor)
    try:
        if debt(life) > 0:
            life.set_gate(False)
            life.words[MINTED] -= pipe.drain(fd, debt(life))
        if (missing := -debt(life)) >= 0:
            life.words[MINTED] += missing
            life.set_gate(True)
            pipe.put(fd, missing)
    finally:
        os.close(fd)


class Sweep:
    """Recovery by record: write off the tokens of holds that are dead or left, and delete spent records."""

    def __init__(self, life: Life) -> None:
        self._life = life
        self.kept: set[str] = set()  # the names of the records that remain
        self.waiters: list[Hold] = []
        self.orphans = False  # some job runs on without its launcher, so its end may cause no event
        self.lost_wakeup = False  # a waiter died, perhaps just after the kernel chose it for a token
        self._killed = False
        over: list[Hold] = []
        for name in records.names(life):
            over += self._read(name)
        if over or os.listdir(life.loans):
            with claims.locked(life):
                self._finish(over)
        if self._killed:
            self._let_waiters_die()
        for name in os.listdir(f"{life.path}/shells"):
            if name.partition(".")[0] not in self.kept:
                os.unlink(f"{life.path}/shells/{name}")

    def _read(self, name: str) -> list[Hold]:
        path = f"{self._life.holds}/{name}"
        owned, holds = records.inspect(self._life, name)
        active = [hold for hold in holds if hold.active]
        if records.is_ledger(name):
            keep = owned or bool(active)
        elif holds:
            keep = bool(active)
        else:  # bash makes the file before it counts as open
            keep = owned or abs(time.time() - os.stat(path).st_mtime) < _EMPTY_RECORD_SECONDS
        if not keep:
            os.unlink(path)
            return []
        self.kept.add(name)
        over = []
        for hold in active:
            if hold.step == LEFT:
                over.append(hold)
            elif owned and not hold.detached:
                if hold.step == WAITING:
                    self.waiters.append(hold)
            elif records.job_alive(self._life, hold):
                self.orphans |= hold.step != MEMBER
            elif hold.row < 0:
                over.append(hold)
            elif last_word := records.find(self._life, hold.id):  # its job may have gone on meanwhile
                if last_word.pid != hold.pid:
                    self.orphans = True
                else:
                    over.append(last_word)
        return over

    def _finish(self, over: list[Hold]) -> None:
        life = self._life
        # A token on loan stays out until the borrower is finished, which may be in this very pass.
        while ready := [hold for hold in over if not claims.borrower(life, hold.id)]:
            for hold in ready:
                records.erase(life, hold)
                if hold.row < 0:
                    self.kept.discard(hold.name)
                if hold.step != RELEASING:  # then only a recount can tell whether the write happened
                    life.words[MINTED] -= hold.tokens
                self._killed |= hold.step != LEFT and hold.tokens > 0
                self.lost_wakeup |= hold.step == WAITING
            finished = set(ready)
            over = [hold for hold in over if hold not in finished]
        self.orphans |= bool(over)
        for lender in os.listdir(life.loans):
            if not claims.borrower(life, lender):
                claims.end_loan(life, lender)

    def _let_waiters_die(self) -> None:
        """A bash waiter that was killed along with the holders would still read a token, and never note it."""
        for _ in range(30):
            if not any(hold.row < 0 and procs.Stat(hold.owner).state == "R" for hold in self.waiters):
                return
            time.sleep(0.001)


def _asleep_in_read(life: Life, pid: int) -> bool:
    """Whether a bash waiter certainly has no token. It may also sleep in a trap, or be stopped, with one."""
    return procs.Stat(pid).state == "S" and procs.target(pid, BASH_READS_ON).endswith(f"{life.id}/pipe")


class Count:
    """The pipe and the records, compared without stopping anyone.

    The records are read before and after the pipe is. One that changed may have held anything
    from nothing to its most, so `missing` and `surplus` are both lower bounds.
    """

    def __init__(self, life: Life) -> None:
        before = {(hold.name, hold.row): hold for hold in records.read_all(life)}
        minted = life.words[MINTED]
        self.free = pipe.count(life.anchor)
        asleep = {
            hold.name
            for hold in before.values()
            if hold.row < 0 and hold.step == WAITING and _asleep_in_read(life, hold.owner)
        }
        self.holds = records.read_all(life)
        least = most = 0
        for hold in self.holds:
            earlier = before.get((hold.name, hold.row))
            if earlier is None or not hold.same(earlier):
                most += hold.most
            elif hold.step == WAITING and hold.row < 0:
                most += hold.name not in asleep
            elif hold.step != IDLE:
                most += hold.tokens
                least += hold.tokens if hold.step != RELEASING else 0
        self.exact = least == most
        self.missing = max(0, minted - self.free - most)  # lost, or held by classic clients
        self.surplus = max(0, self.free + least - minted)
