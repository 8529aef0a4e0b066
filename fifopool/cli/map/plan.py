"""From the input to the jobs that are to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from ...errors import BadValue
from .inputs import Inputs
from .options import MapOptions
from .placeholders import Columns
from .rows import BadRow, Replay, Row
from .summary import Summary
from .template import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .groups import Grouping
    from .results import Results
    from .resume import Resume


class Job:
    """`turn` counts the jobs that run, from 0. `logged_as` is its number in the log, and `folder` is for --results."""

    __slots__ = ("folder", "logged_as", "rows", "turn")

    def __init__(self, rows: Sequence[Row], turn: int, logged_as: int, folder: bytes) -> None:
        self.rows, self.turn, self.logged_as, self.folder = rows, turn, logged_as, folder


class Plan:
    """Modules that only some options need are imported late, since a plain batch must start as fast as xargs."""

    def __init__(self, options: MapOptions, inputs: Inputs, summary: Summary) -> None:
        self._options, self._inputs, self._summary = options, inputs, summary
        most, spread = options.lines_per_job or 0, options.fill or options.many
        sheet = options.csv or options.header or options.colsep is not None
        may_fold = most > 1 and inputs.width == 1 and not (sheet or spread)
        columns = Columns(most if may_fold else inputs.width, inputs.ragged, inputs.names, sheet)
        self.template = template = Template(inputs.command, columns, options)
        self._fold = most if may_fold and template.picks_columns else 1
        self.grouped = (most > 1 or spread) and self._fold == 1
        if not template.has_command and (self.grouped or inputs.ragged or columns.width > 1):
            raise BadValue("cannot make a command line of several values: give a command, such as {1} {2}")
        self._rows = inputs.rows(template.used)
        if self._fold > 1:
            from .groups import folded

            self._rows = folded(self._rows, most, max(template.used, default=0))
        self._total: int | None = None
        self.results: Results | None = None
        if options.results is not None:
            from . import results

            self.results = results.Results(options.results, inputs.names)

    @property
    def total(self) -> int | None:
        """How many rows there are, once that is known. It is an estimate until they have all been read."""
        if self._total is None and (lines := self._inputs.total) is not None:
            return -(-lines // self._fold)
        return self._total

    def count_rows(self) -> int:
        """Read the input to its end."""
        self._rows = Replay(self._rows)
        self._total = sum(1 for _ in self._rows)
        return self._total

    def _counted(self) -> Iterator[Row]:
        total = 0
        for row in self._rows:
            total += 1
            yield row
        self._total = total

    def jobs(self, limit: int) -> Iterator[tuple[int, Job]]:
        """Read the log now, and return the jobs with their numbers. `limit` of them can run at once."""
        options, resume = self._options, None
        if options.joblog and (options.resume or options.resume_failed):
            from .resume import Resume

            resume = Resume(options.joblog, options.resume_failed, self.template, self._summary)
        if not self.grouped:
            if resume:
                resume.load(by_number=self.template.numbered or bool(self.results))
            return self._single_jobs(resume)
        from .groups import Grouping

        grouping = Grouping(self.template, options.lines_per_job, limit if options.fill or options.many else 1)
        rows, numbers = resume.regroup(self._counted(), grouping) if resume else (self._counted(), count(1))
        return self._group_jobs(grouping, rows, numbers, resume)

    def _single_jobs(self, resume: Resume | None) -> Iterator[tuple[int, Job]]:
        results, turn = self.results, 0
        for number, row in enumerate(self._counted(), 1):
            folder = results.folder(row) if results and not isinstance(row, BadRow) else b""
            logged_as: int | None = number
            if resume:
                if results:  # a job is done only if its results are there, and they say which row is its own
                    saved = results.number(folder)
                    logged_as = None if self.template.numbered and saved != number else saved
                logged_as = resume.check(row, number, logged_as)
            if logged_as is not None:
                yield number, Job((row,), turn, logged_as, folder)
                turn += 1
        if resume and turn and not self._options.quiet:
            resume.warn_if_nothing_matched()

    def _group_jobs(
        self, grouping: Grouping, rows: Iterable[Row], numbers: Iterator[int], resume: Resume | None
    ) -> Iterator[tuple[int, Job]]:
        for turn, (number, group) in enumerate(zip(numbers, grouping.groups(rows), strict=False)):
            yield number, Job(group, turn, number, b"" if isinstance(group[0], BadRow) else b"%d" % number)
        if resume and self._total and not self._options.quiet:
            resume.warn_if_nothing_matched()
