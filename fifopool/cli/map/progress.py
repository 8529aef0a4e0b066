"""The progress bar on a terminal, and plain progress lines elsewhere."""

from __future__ import annotations

import os
import time

from .. import terminal

_BAR_SECONDS = 0.1
_LINE_SECONDS = 1.0


class Progress:
    def __init__(self, wanted: bool, bar: bool) -> None:
        self.done = self.failed = self.skipped = 0
        self.tick = (_BAR_SECONDS if bar else _LINE_SECONDS) if wanted else None
        self._bar = wanted and bar
        self._began = time.monotonic()
        self._next = self._began + (0 if bar else _LINE_SECONDS)
        self._drawn = self._erased = False
        self._at_line_start = True
        self._last: tuple[int, int] | None = None

    def make_way(self, at_line_start: bool | None = None) -> None:
        """Erase the bar before other output. It stays away while that output has left a line unfinished."""
        if self._drawn:
            self._drawn = False
            self._write("\r\x1b[K")
            self._erased = at_line_start is not None  # through a pipe, the output may not have arrived yet
        if at_line_start is not None:
            self._at_line_start = at_line_start

    def show(self, running: int, total: int | None, final: bool = False) -> None:
        now = time.monotonic()
        if self.tick is None or (now < self._next and not (final or self._erased)):
            return
        self._next, self._erased = now + self.tick, False
        if not self._bar:
            if final or self._last != (self.done, running):
                self._last = (self.done, running)
                self._write(f"fifopool: {', '.join(self._facts(running, total, final))}\n")
        elif (self._at_line_start or final) and terminal.in_foreground(2):
            start = "\r" if self._at_line_start else "\n"
            line = self._line(self._facts(running, total, final), total)
            self._write(f"{start}{line}\x1b[K" + ("\n" if final else "\r"))
            self._drawn = not final

    def _facts(self, running: int, total: int | None, final: bool) -> list[str]:
        """In order of importance, for narrow terminals."""
        elapsed = time.monotonic() - self._began
        rate, over = self.done / max(elapsed, 1e-6), self.done + self.skipped
        facts = [f"{over} done" if total is None else f"{over}/{total} done"]
        if self.failed:
            facts.append(f"{self.failed} failed")
        if final:
            facts.append(f"in {terminal.duration(elapsed)}")
        elif total is not None:
            facts.append(f"ETA {terminal.duration(max(0, total - over) / rate) if rate else '?'}")
        facts.append(f"{rate:.1f}/s" if rate >= 0.5 or not rate else f"{rate * 60:.1f}/min")
        if not final:
            facts.append(f"{running} running" if running else "waiting")
        if self.skipped:
            facts.append(f"{self.skipped} skipped")
        return facts

    def _line(self, facts: list[str], total: int | None) -> str:
        columns = terminal.size(2)[0] - 1
        while len(facts) > 1 and len("  ".join(facts)) > columns:
            facts.pop()
        text = "  ".join(facts)[:columns]
        width = min(40, columns - max(len(text), 56) - 8)  # 56 keeps the bar steady as the numbers change
        if not total or len(text) + 5 > columns:
            return text
        share = min(1, (self.done + self.skipped) / total)
        if width < 5:
            return f"{int(share * 100):3}% {text}"
        return f"{int(share * 100):3}% [{'#' * int(share * width):-<{width}}] {text}"

    @staticmethod
    def _write(text: str) -> None:
        try:
            os.write(2, text.encode())
        except OSError:  # a lost terminal is no reason to stop the jobs
            pass
