"""`joblog=` and `resume=` of `Pool.run`."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any, Literal

from ..errors import BadValue, PoolError
from .history import History
from .joblog import JobLog, format_rows, read_rows
from .quoting import spell_argv, spell_line
from .reaper import Run


def argv_of(item: Any) -> list[bytes]:
    try:
        argv = [os.fsencode(word) for word in ([item] if isinstance(item, os.PathLike) else item)]
    except TypeError:
        argv = []
    if not argv:
        raise BadValue(f"bad command {item!r}: it must be a string, or a sequence of strings")
    return argv


def inform(message: str) -> None:
    import logging

    logging.getLogger("fifopool").info(message)


class Logbook:
    """The job log of one batch, and what it says about earlier runs."""

    def __init__(self, path: str | os.PathLike[str] | None, resume: bool | Literal["failed"]) -> None:
        if resume not in (False, True, "failed"):
            raise BadValue(f"bad resume {resume!r}: it must be True, False or 'failed'")
        if resume and path is None:
            raise BadValue("cannot resume: there is no log to resume from; add joblog=PATH")
        self._path, self._resume = None if path is None else os.fspath(path), resume
        self.log: JobLog | None = None
        self._unlogged: dict[int, tuple[int, bytes]] = {}  # by turn: the number and the command for its row
        self.failed_before: deque[Run] = deque()

    def open(self, items: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        """Returns the items that are to run, each with its turn among the Jobs that will be yielded."""
        if self._path is None:
            return enumerate(items)
        try:
            self.log = JobLog(self._path, bool(self._resume), inform)
            return self._unfinished(items, History(read_rows(self._path) if self._resume else ()))
        except OSError as error:
            raise PoolError(f"cannot use {self._path} as the job log: {error.strerror}") from error

    def _unfinished(self, items: Iterator[Any], history: History) -> Iterator[tuple[int, Any]]:
        turn = 0
        for number, item in enumerate(items, 1):
            if isinstance(item, (Iterator, Mapping, Set)):  # reading it would use it up, or not tell two apart
                raise BadValue(f"cannot log the command {item!r:.200}: it must be a string, or a list of strings")
            command = spell_line(os.fsencode(item)) if isinstance(item, (str, bytes)) else spell_argv(argv_of(item))
            logged_as, returncode = history.take(command, number) or (number, None)
            if returncode == 0:
                continue
            if returncode and self._resume != "failed":
                run = Run(item, turn, tries=0)
                run.returncode = returncode
                self.failed_before.append(run)
            else:
                self._unlogged[turn] = logged_as, command
                yield turn, item
            turn += 1

    def add(self, run: Run, received: int = 0) -> None:
        if self.log and not run.stopped and (row := self._unlogged.pop(run.number, None)):
            self.log.write(format_rows(run, row[0], [row[1]], received))

    def close(self) -> None:
        if self.log:
            self.log.close()
            self.log = None
