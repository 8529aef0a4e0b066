"""Deciding which rows a resume skips."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, count, groupby, islice, repeat

from ...jobs.history import History, Stacks
from ...jobs.joblog import LogRow, read_rows
from .groups import Grouping
from .respell import Respeller, unescaped
from .rows import BadRow, Replay, Row
from .summary import Summary
from .template import Template

_UNMATCHED, _SUCCEEDED, _FAILED = range(3)


def _bare(text: bytes) -> bytes:
    """What is left of a text however it was quoted."""
    return text.translate(None, b"'\"$")


class Resume:
    """With `retry`, only successes are skipped."""

    def __init__(self, path: str, retry: bool, template: Template, summary: Summary) -> None:
        self._path, self._retry, self._template, self._summary = path, retry, template, summary
        self._outline = [_bare(text) for text in template.outline]
        self._history = History(())
        self._settled = False  # a row has matched, or the user knows that none does
        self._same_command = False  # some row looks like this command's

    def _fits(self, command: bytes) -> bool:
        bare, texts = _bare(unescaped(command)), self._outline
        return bare.startswith(texts[0]) and bare.endswith(texts[-1]) and all(text in bare for text in texts)

    def _log(self) -> Iterator[LogRow]:
        respell = Respeller() if self._template.has_command else bytes
        for number, started, returncode, command in read_rows(self._path):
            command = respell(command)
            self._same_command = self._same_command or self._fits(command)
            yield number, started, returncode, command

    def load(self, by_number: bool) -> None:
        self._history = History(self._log(), by_number)
        self._settled = self._history.empty

    def _skips(self, failed: bool) -> bool:
        self._settled = True
        if failed and self._retry:
            return False
        self._summary.skip(failed)
        return True

    def warn_if_nothing_matched(self) -> None:
        if not self._settled:
            self._settled = True
            self._summary.warn(f"no row of {self._path} matches, so every job runs; has the command changed?")

    def check(self, row: Row, number: int, logged_as: int | None) -> int | None:
        """None if this row's job is skipped, and else its number for the log.

        `logged_as` is the number to look for in the log, or None if the job must run whatever the log says.
        """
        found = None
        if logged_as is not None and not isinstance(row, BadRow):
            found = self._history.take(self._template.describe((row,)), logged_as)
            if not found and self._template.numbered:  # GNU parallel logs the number in place of {#}
                found = self._history.take(self._template.describe((row,), b"%d" % number), number)
        if not found:
            if not self._same_command:
                self.warn_if_nothing_matched()
            return number
        return None if self._skips(bool(found[1])) else found[0]

    def regroup(self, rows: Iterable[Row], grouping: Grouping) -> tuple[Iterator[Row], Iterator[int]]:
        """For jobs of several rows: the rows that are left, and numbers for their jobs.

        Those are the lowest that no skipped job has, so a file that is named after {#} is not overwritten.
        """
        kept, highest = Stacks(), 0
        for number, _, returncode, command in self._log():
            if self._fits(command):
                kept.pop(number)
                kept.push(number, not (returncode and self._retry))
                highest = max(highest, number)
        return self._left(iter(rows), grouping, highest), (number for number in count(1) if not kept.get(number))

    def _left(self, rows: Iterator[Row], grouping: Grouping, highest: int) -> Iterator[Row]:
        # With -n, lines often belong together, as in `-n 2 cp`, and a value may be in many pairs. Skipping the
        # wrong one of those would shift the rest. So groups that are in the log whole get their rows first.
        head = Replay(islice(rows, highest * grouping.most if grouping.most and grouping.spread == 1 else 0))
        verdicts, claimed = self._match_whole(grouping.groups(head))
        self._history = History(row for row in self._log() if not claimed.get(row[0]))
        self._settled = self._history.empty or any(verdicts)
        for row, verdict in zip(chain(head, rows), chain(verdicts, repeat(_UNMATCHED)), strict=False):
            if verdict == _UNMATCHED:
                if self.check(row, 0, 0) is not None:
                    yield row
            elif not self._skips(verdict == _FAILED):
                yield row

    def _logged_jobs(self) -> Iterator[LogRow]:
        """The log, with the rows of each job joined into one."""
        for (number, started, returncode), rows in groupby(self._log(), lambda row: row[:3]):
            yield number, started, returncode, b"\n".join(row[3] for row in rows)

    def _match_whole(self, groups: Iterator[list[Row]]) -> tuple[bytearray, Stacks]:
        """A verdict for each row of the groups, and the numbers of the logged jobs that were matched."""
        verdicts, claimed = bytearray(), Stacks()
        jobs = None
        for group in groups:
            jobs = jobs or History(self._logged_jobs())
            found = jobs.take(b"\n".join(self._template.describe((row,)) for row in group))
            if found:
                claimed.push(found[0], 1)
            verdicts += bytes([_UNMATCHED if not found else _FAILED if found[1] else _SUCCEEDED]) * len(group)
        return verdicts, claimed
