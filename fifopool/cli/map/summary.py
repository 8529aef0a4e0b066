"""What a batch says about itself on stderr, and its exit status."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .. import terminal
from .progress import Progress
from .rows import Row

_MOST_FAILURES = 101
_NAMED = 5  # failures


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)


def brief(rows: Sequence[Row]) -> str:
    """A job's input, short enough for a message."""
    text = os.fsdecode(b" ".join(value[:400] for row in rows[:100] for value in row))
    return text if len(text) <= 80 else text[:77] + "..."


class Summary:
    """The progress counts rows, as it is not known beforehand how many jobs they make."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._ran = self._failed = self._failed_before = 0
        self._first_failures: list[tuple[int, str]] = []

    def skip(self, failed: bool) -> None:
        self._progress.skipped += 1
        self._failed_before += failed

    def add(self, number: int, rows: Sequence[Row], failed: bool) -> None:
        self._ran += 1
        self._progress.done += len(rows)
        if failed:
            self._failed += 1
            self._progress.failed += len(rows)
            self._first_failures = sorted([*self._first_failures, (number, brief(rows))])[:_NAMED]

    def warn(self, text: str) -> None:
        self._progress.make_way()
        terminal.complain(text)

    def say(self, grouped: bool) -> None:
        if skipped := self._progress.skipped:
            text = f"skipped {_counted(skipped, 'line' if grouped else 'job')} found in the log"
            if self._failed_before:
                text += f"; {self._failed_before} had failed, which --resume-failed tries again"
            terminal.complain(text)
        if self._failed:
            inputs = ", ".join(text for _, text in self._first_failures) + ", ..." * (self._failed > _NAMED)
            terminal.complain(f"{self._failed} of {_counted(self._ran, 'job')} failed: {inputs}")

    @property
    def status(self) -> int:
        return min(self._failed + self._failed_before, _MOST_FAILURES)
