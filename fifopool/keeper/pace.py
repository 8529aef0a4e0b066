"""The settings that hold starts back: rate, memory and load."""

from __future__ import annotations

import time

from ..store import host
from ..store.settings import Terms
from ..store.state import LOAD, MEMORY, NOTHING, RATE, State
from .holds import Hold

_MEMORY_SECONDS = 1.0  # after a start, for the job's use to show
_LOAD_SECONDS = 0.25
_LOOK_SECONDS = 0.1  # between looks at the host, while memory or load holds a job back
_LATE_SECONDS = 0.003  # a timer is late by up to a millisecond, which at 100 starts a second would cost a tenth


class Pace:
    def __init__(self, state: State) -> None:
        self._state = state
        self.terms = Terms()
        self.until = 0.0  # when to look again
        self._newest: Hold | None = None
        self._newest_at = 0.0

    @property
    def _due(self) -> float:
        """When the rate allows the next start. It is in the pool's state, so that it outlives this keeper."""
        return self._state.next_start / 1e9

    @_due.setter
    def _due(self, moment: float) -> None:
        self._state.next_start = int(moment * 1e9)

    def reason(self, now: float) -> str:
        """What lets nothing start now, if anything."""
        terms = self.terms
        if terms.rate:
            if self._due > now + 1 / terms.rate:  # the rate has been raised
                self._due = now + 1 / terms.rate
            if now < self._due:
                self.until = self._due
                return RATE
        age = now - self._newest_at if self._newest and not self._newest.over else float("inf")
        self.until = now + _LOOK_SECONDS
        if terms.memfree and (age < _MEMORY_SECONDS or host.available_memory() < terms.memfree):
            return MEMORY
        if terms.load and (age < _LOAD_SECONDS or host.runnable() >= terms.load):
            return LOAD
        return NOTHING

    def started(self, hold: Hold) -> None:
        now = time.monotonic()  # anew, as a keeper that was held up must not put two starts close together
        if not hold.lender:  # or a job with a stream of children would keep all others out
            self._newest, self._newest_at = hold, now
        if self.terms.rate:
            on_time = now - self._due < _LATE_SECONDS
            self._due = (self._due if on_time else now) + 1 / self.terms.rate
