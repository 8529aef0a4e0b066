"""Showing jobs' output: whole, by line, in order, tagged."""

from __future__ import annotations

import os
import select
import stat
from collections.abc import Callable, Iterable, Iterator

from ...errors import PoolError
from ..terminal import printable
from .progress import Progress
from .spool import Shelf, Spool, Stream

_HELD_JOBS = 64  # that wait for their turn in memory, before the shelf takes over


class Output:
    """What one try at a job has written. `on_line` hears of whole lines that are ready to show."""

    def __init__(self, spool: Spool, turn: int, tag: bytes | None, on_line: Callable[[Output], object] | None) -> None:
        self.turn, self.tag = turn, tag
        self.log_rows = b""
        self.out, self.err = Stream(spool), Stream(spool)
        self.announced = False
        self._on_line = on_line

    def add(self, fd: int, data: bytes) -> None:
        (self.out if fd == 1 else self.err).append(data, by_line=self._on_line is not None)
        if self._on_line and not self.announced and b"\n" in data:
            self.announced = True
            self._on_line(self)


def _tagged(blocks: Iterable[bytes], tag: bytes) -> Iterator[bytes]:
    at_start = True
    step = max(1, (1 << 20) // len(tag))  # bounds the growth of a block of many short lines
    for block in blocks:
        for at in range(0, len(block), step):
            part = block[at : at + step]
            yield tag * at_start + part[:-1].replace(b"\n", b"\n" + tag) + part[-1:]
            at_start = part.endswith(b"\n")


class Printer:
    """A job's rows go to `log` only after its output is shown. A resume skips that job, so it has no other chance."""

    def __init__(self, progress: Progress, keep_order: bool, log: Callable[[bytes], None]) -> None:
        self._progress, self._keep_order, self._log = progress, keep_order, log
        self._terminals = {fd for fd in (1, 2) if os.isatty(fd)}
        self._files = {fd for fd in (1, 2) if fd not in self._terminals and not stat.S_ISFIFO(os.fstat(fd).st_mode)}
        self._turn = 0
        self._held: dict[int, Output] = {}
        self._unfinished: dict[int, Output] = {}  # with lines to show when their turn comes
        self._shelf: Shelf | None = None

    def lines_ready(self, output: Output) -> None:
        output.announced = False
        if not self._keep_order or output.turn == self._turn:
            self._show(*self._blocks(output, whole_lines=True))
        elif output.turn > self._turn:
            self._unfinished[output.turn] = output

    def job_ended(self, output: Output) -> None:
        self._unfinished.pop(output.turn, None)
        if self._keep_order and output.turn != self._turn:
            if len(self._held) < _HELD_JOBS:
                self._held[output.turn] = output
            else:
                self._shelf = self._shelf or Shelf(self._turn)
                self._shelf.put(output.turn, *self._blocks(output), output.log_rows)
            return
        if output.out.size or output.err.size or output.log_rows:
            self._show(*self._blocks(output), output.log_rows)
        if self._keep_order:
            self._turn += 1
            while self._show_kept():
                self._turn += 1
            if self._turn in self._unfinished:
                self.lines_ready(self._unfinished.pop(self._turn))

    def finish(self) -> None:
        """Show what was kept behind a job that will now never end."""
        while self._held or self._shelf:
            self._show_kept()
            self._turn += 1

    def _show_kept(self) -> bool:
        if self._turn in self._held:
            output = self._held.pop(self._turn)
            self._show(*self._blocks(output), output.log_rows)
        elif self._shelf and (kept := self._shelf.take(self._turn)):
            if not self._shelf.count:
                self._shelf = None
            self._show(*kept)
        else:
            return False
        return True

    def _blocks(self, output: Output, whole_lines: bool = False) -> tuple[Iterable[bytes], Iterable[bytes]]:
        streams: list[Iterable[bytes]] = []
        for fd, stream in ((1, output.out), (2, output.err)):
            blocks = stream.take(whole_lines)
            if output.tag is not None:
                tag = os.fsencode(printable(output.tag)) if fd in self._terminals else output.tag
                blocks = _tagged(blocks, tag + b"\t")
            streams.append(blocks)
        return streams[0], streams[1]

    def _show(self, stdout: Iterable[bytes], stderr: Iterable[bytes], log_rows: bytes = b"") -> None:
        for fd, blocks in ((1, stdout), (2, stderr)):
            for block in blocks:
                self.write(fd, block)
        if log_rows:
            self._log(log_rows)

    def write(self, fd: int, data: bytes) -> None:
        if fd not in self._files:
            self._progress.make_way(at_line_start=data.endswith(b"\n") if fd in self._terminals else None)
        view = memoryview(data)
        while view:
            try:
                view = view[os.write(fd, view) :]
            except BlockingIOError:  # whoever shares the descriptor made it so
                select.select([], [fd], [])
            except BrokenPipeError:
                raise
            except OSError as error:
                raise PoolError(f"cannot write the jobs' output: {error.strerror}") from error
