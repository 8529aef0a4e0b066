"""The settings that hold starts back: rate, memory and load."""

from __future__ import annotations

from ..store import host
from ..store.settings import Terms
from ..store.state import LOAD, MEMORY, NOTHING, RATE, State
from .holds import Hold

_MEMORY_SECONDS = 1.0  # after a start, for the job's use to show
_LOAD_SECONDS = 0.25
_LOOK_SECONDS = 0.1
_LATE_SECONDS = 0.003  # a timer is late by up to a millisecond, which at 100 starts a second would cost a tenth


class Pace:
    def __init__(self, state: State) -> None:
        self._state = state
        self.terms = Terms()
        self.until = 0.0  # when to look again
        self._last: Hold | None = None
        self._last_at = 0.0

    def reason(self, now: float) -> str:
        """What lets nothing start now, if anything."""
        terms = self.terms
        if terms.rate:
            self.until = self._state.next_start / 1e9
            if self.until > now + 1 / terms.rate:  # the rate has been raised, or the host has restarted
                self.until = now + 1 / terms.rate
                self._state.next_start = int(self.until * 1e9)
            if now < self.until:
                return RATE
        age = now - self._last_at if self._last and not self._last.over else float("inf")
        self.until = now + _LOOK_SECONDS
        if terms.memfree and (age < _MEMORY_SECONDS or host.available_memory() < terms.memfree):
            return MEMORY
        if terms.load and (age < _LOAD_SECONDS or host.runnable() >= terms.load):
            return LOAD
        return NOTHING

    def started(self, hold: Hold, now: float) -> None:
        self._last, self._last_at = hold, now
        if self.terms.rate:
            due = self._state.next_start / 1e9
            self._state.next_start = int(((due if now - due < _LATE_SECONDS else now) + 1 / self.terms.rate) * 1e9)
