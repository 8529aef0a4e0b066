"""Work that recurs in the keeper. It runs a slice at a time, so that no grant waits for a look at /proc."""

from __future__ import annotations

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_SLICE_SECONDS = 0.0005


class Chore:
    """The more a round costs, the longer the rest after it: it uses `share` of a core, within these bounds."""

    shortest, longest, share = 0.2, 0.5, 0.002

    due = 0.0
    _round: Iterator[None] | None = None
    _cost = _ended = 0.0
    _hurried = False

    def work(self) -> Iterator[None]:
        """One round. It yields wherever it may be paused."""
        raise NotImplementedError

    def hurry(self) -> None:
        self.due, self._hurried = 0.0, True

    def rest_less(self, shortest: float, share: float) -> None:
        """Shorten the present rest to what these would give."""
        self.due = min(self.due, self._ended + max(shortest, self._cost / share))

    def step(self, seconds: float = _SLICE_SECONDS) -> None:
        began = time.monotonic()
        if began < self.due:
            return
        if self._round is None:
            self._round, self._cost, self._hurried = self.work(), 0.0, False
        cpu, running, self._round = time.process_time(), self._round, None
        try:
            for _ in running:
                if time.monotonic() > began + seconds:
                    self._round = running
                    break
        finally:
            self._cost += time.process_time() - cpu
            if self._round is None and not self._hurried:
                self._ended = time.monotonic()
                self.due = self._ended + max(self.shortest, min(self._cost / self.share, self.longest))

    def complete(self) -> None:
        """Finish the present round, and run a whole new one."""
        for _ in range(2 if self._round else 1):
            self.hurry()
            self.step(float("inf"))
