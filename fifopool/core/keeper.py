"""The keeper: one process for each pool, which gives lost tokens back and ends the pool when nobody uses it.

All that it knows is in the pool's files, so it can be killed at any point and replaced.
"""

from __future__ import annotations

import os
import select
import time

from ..store import linux, pipe, procs
from . import books, carry, standby
from .life import CARRIED, CLASSIC_PIPE, ENDED, GATE, LASTING, MEMBER_MARK, MINTED, TURNSTILE_MARKS, Life
from .watch import Watch

_SOON = 0.001  # the kernel reports a close just before it drops the file's locks
_POLL = 0.05  # between looks at something that causes no event
_IDLE = 0.5
_LINGER = 1.0  # an unused named pool keeps its keeper this long, for the next of a series of commands
_BUSY_SHARE = 0.03  # of a core, while events keep coming
_IDLE_SHARE = 0.003


class Keeper:
    def __init__(self, life: Life, standby_pid: int) -> None:
        self._life = life
        self._watch = Watch(life)
        self._poll = select.epoll()
        if self._watch.fd is not None:
            self._poll.register(self._watch.fd, select.EPOLLIN)
        self._collecting = False
        self._opener = 0  # the last process found with the pipe open: checking it spares a scan
        self._counted_at = 0.0
        self._count_due = True
        self._used_at = time.monotonic()
        self._lifeline = -1
        self._standby = -1
        self._standby_pid = standby_pid
        try:
            self._standby = linux.pidfd(standby_pid)
            self._poll.register(self._standby, select.EPOLLIN)
        except ProcessLookupError:
            pass

    def run(self) -> None:
        delay = _SOON
        while self._life.intact():
            began = time.process_time()
            try:
                self._ensure_standby()
                unsettled = self._tend(quiet=delay > _POLL)
            except OSError:  # out of descriptors or disk, or the folder is being deleted
                unsettled = True
            if self._life.words[ENDED]:
                break
            cost, rested = time.process_time() - began, time.monotonic()
            polling = unsettled or self._watch.fd is None
            if self._wait(min(delay, _POLL) if polling else min(delay, max(_IDLE, cost / _IDLE_SHARE))):
                time.sleep(max(_SOON, min(cost / _BUSY_SHARE, 2 * _POLL) - (time.monotonic() - rested)))
                self._watch.drain()
                self._count_due = True
                delay = 4 * _SOON
            else:
                delay = min(4 * delay, 60)
        self._see_off()
        if self._lifeline >= 0:
            os.write(self._lifeline, b"\n")

    def _wait(self, seconds: float) -> bool:
        """Wait for an event. While tokens are owed, stand in the pipe's queue too, or readers would get all."""
        life = self._life
        if (owed := books.debt(life) > 0) != self._collecting:
            self._collecting = owed
            if owed:
                self._poll.register(life.anchor, pipe.IN_TURN)
            else:
                self._poll.unregister(life.anchor)
        ready = [fd for fd, _ in self._poll.poll(seconds)]
        if self._standby in ready:
            self._lose_standby()
        return bool(ready) and life.anchor not in ready

    def _lose_standby(self) -> None:
        self._poll.unregister(self._standby)
        os.close(self._standby)
        self._standby = -1
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1
            os.waitpid(self._standby_pid, 0)

    def _ensure_standby(self) -> None:
        if self._standby >= 0:
            return
        theirs, ours = os.pipe()
        try:
            self._standby_pid = standby.spawn(self._life, [*range(standby.LOCK, standby.LIFELINE), theirs], False)
        except OSError:  # recovery matters most when processes run short, so go on without
            os.close(ours)
            return
        finally:
            os.close(theirs)
        self._lifeline, self._standby = ours, linux.pidfd(self._standby_pid)
        self._poll.register(self._standby, select.EPOLLIN)

    def _tend(self, quiet: bool) -> bool:
        """One round. Says whether something needs another look even if no event comes."""
        life = self._life
        with life.locked():
            if not life.intact():
                return True
            if life.words[CARRIED]:
                life.words[CARRIED] = min(life.words[CARRIED], carry.from_others(standby.CARRY, life))
            sweep = books.Sweep(life)
            books.settle(life)
            carry.publish(standby.CARRY, life, life.words[MINTED])
            if sweep.lost_wakeup or (quiet and sweep.waiters):
                self._wake_next()
            now = time.monotonic()
            if life.words[LASTING] or sweep.kept or linux.find_mark(life.state, MEMBER_MARK):
                self._used_at = now
            elif now - self._used_at >= (_LINGER if life.name or life.foreign else 0):
                if not self._classic_present():
                    life.end()
                    return False
                self._used_at = now
        if not life.foreign and (self._count_due or quiet) and now - self._counted_at >= _POLL:
            self._count_due = not self._recount()
            self._counted_at = time.monotonic()
        return sweep.orphans or (self._count_due and not life.foreign) or life.words[CARRIED] > 0

    def _wake_next(self) -> None:
        """A token can lie in the pipe while waiters sleep, if the one woken for it was killed or stopped."""
        fd = pipe.connect(self._life.anchor)
        try:
            pipe.put(fd, pipe.drain(fd, 1))
        finally:
            os.close(fd)

    def _has_opener(self, *names: str) -> bool:
        if not (self._opener and procs.has_open(self._opener, names)):
            self._opener = next(iter(procs.openers(names)), 0)
        return bool(self._opener)

    def _classic_present(self) -> bool:
        return not self._life.foreign and self._has_opener(f"{self._life.id}/{CLASSIC_PIPE}")

    def _recount(self) -> bool:
        """Recovery of losses that left no record. Says whether the count is final until the next event."""
        life = self._life
        with life.locked():
            first = books.Count(life)
            if first.surplus:
                life.words[MINTED] += first.surplus
                books.settle(life)
                return False
        if not first.missing:
            return first.exact
        # What is missing is lost only if no classic client has the pipe open during a count. So look for
        # one, count again, and make sure that none has arrived since the look began.
        stirred = self._watch.drain()
        opens = self._watch.classic_opens
        if self._classic_present():
            return not stirred
        with life.locked():
            lost = min(first.missing, books.Count(life).missing)
            self._watch.drain()
            if self._watch.classic_opens == opens and (self._watch.fd is not None or not self._classic_present()):
                life.words[MINTED] -= lost
                books.settle(life)
        return False

    def _see_off(self) -> None:
        """Turn the users of an ended pool away, and account for their tokens until the last job is over."""
        life = self._life
        life.words[ENDED], life.words[GATE] = 1, 0
        while not life.foreign:
            life.words[MINTED] -= pipe.drain(life.anchor, pipe.MAX_LIMIT)
            pipe.wake_readers(life.anchor)
            if life.words[MINTED] <= 0 or not self._may_have_jobs():
                break
            carry.publish(standby.CARRY, life, life.words[MINTED])
            time.sleep(_POLL)
        carry.publish(standby.CARRY, life, 0)  # before the lock: whoever makes the next life waits for this under it
        try:
            with life.locked():
                life.end()
                os.rmdir(life.folder)
        except OSError:  # it is gone, or holds the next life
            pass

    def _may_have_jobs(self) -> bool:
        """The records are deleted, so go by who still has one open, or a lock, or the classic pipe."""
        life = self._life
        if linux.find_mark(life.state, MEMBER_MARK + 1, TURNSTILE_MARKS - 1):
            return True
        return self._has_opener(f"{life.id}/holds/b", f"{life.id}/{CLASSIC_PIPE}")


def main(path: str, standby_pid: str) -> None:
    os.setsid()
    for fd in range(standby.LOCK, standby.LIFELINE + 1):
        os.set_inheritable(fd, False)
    Keeper(Life(path, standby.STATE, standby.ANCHOR), int(standby_pid)).run()
