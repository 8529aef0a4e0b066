"""The job log, in GNU parallel's nine columns."""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from ..errors import PoolError
from ..store import linux, procs
from .reaper import Run

_HEADER = b"Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"
_BOM = b"\xef\xbb\xbf"
_LOCK_SECONDS = 1.0  # a batch that was just killed needs a moment to let go

LogRow = tuple[int, bytes, int, bytes]  # the job's number, its start as written, its return code, its command


def read_rows(path: str) -> Iterator[LogRow]:
    """The whole rows of a log, oldest first. A missing file has none, and nor has a pipe or a terminal."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        for line, row in enumerate(file, 1):
            if not row.endswith(b"\n"):  # torn
                break
            try:
                number, _, started, _, _, _, status, signal, command = row.rstrip(b"\r\n").split(b"\t", 8)
                parsed = int(number), started, -int(signal) or int(status), command
            except ValueError:
                if not row.strip() or row.removeprefix(_BOM).startswith(b"Seq\t"):
                    continue
                raise PoolError(f"cannot resume from {path}: line {line} is not a row of nine columns") from None
            yield parsed


def format_rows(run: Run, number: int, commands: Iterable[bytes], received: int) -> bytes:
    """A job that took several lines gets a row for each, so that a resume may group the lines another way."""
    status, signal = -1 if run.timed_out else max(0, run.returncode), max(0, -run.returncode)
    start = b"%d\t:\t%.3f\t%10.3f\t0\t%d\t%d\t%d\t" % (number, run.started, run.duration, received, status, signal)
    return b"".join([start + command + b"\n" for command in commands])


class JobLog:
    """Open for appending. A batch that resumes has the log to itself, or it would repeat what another is running.

    For the same reason it waits for what a killed batch or job has left running, and tells `say` of them.
    """

    def __init__(self, path: str, resuming: bool, say: Callable[[str], object]) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            self._is_file = stat.S_ISREG(os.fstat(self._fd).st_mode)
            if not self._is_file:
                self.write(_HEADER)
                return
            self._claim(resuming)
            if resuming:
                self._await_orphans(say)
        except BaseException:
            self.close()
            raise

    def _claim(self, resuming: bool) -> None:
        give_up = time.monotonic() + _LOCK_SECONDS
        while not self._lock(fcntl.LOCK_EX):
            if not resuming and self._lock(fcntl.LOCK_SH):
                return  # the batch that came first has repaired it
            if time.monotonic() > give_up:
                raise PoolError(
                    f"cannot use {self._path} as the job log: it is in use by another batch; "
                    "wait for that to end, or give each a log of its own"
                )
            time.sleep(0.02)
        self._repair()
        if not resuming:
            self._lock(fcntl.LOCK_SH)

    def _lock(self, kind: int) -> bool:
        try:
            fcntl.flock(self._fd, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:  # some network file systems have no locks, and a log there is still of use
            pass
        return True

    def _repair(self) -> None:
        """Refuse a file that is not a job log, and cut off a torn row, whose command may read as another job's."""
        start = os.pread(self._fd, len(_BOM + _HEADER), 0).removeprefix(_BOM)
        if not (start.startswith(_HEADER[:-1]) or _HEADER.startswith(start)):
            raise PoolError(f"cannot use {self._path} as the job log: its first line is not a job log's header")
        size = end = os.fstat(self._fd).st_size
        while end:
            begin = max(0, end - 65536)
            end = begin + os.pread(self._fd, end - begin, begin).rfind(b"\n") + 1
            if end > begin:
                break
        if end < size:
            os.ftruncate(self._fd, end)
        if not end:
            self.write(_HEADER)

    def note_start(self) -> int:
        """A descriptor for a job to inherit, or -1. Until `note_end`, it shows that the job runs."""
        if not self._is_file:
            return -1
        linux.private.add(fd := linux.reopen(self._fd, os.O_RDONLY))  # our own forks are no part of the job
        with suppress(OSError):  # no locks
            linux.mark_file(fd, True)
        return fd

    @staticmethod
    def note_end(fd: int, killed: bool) -> None:
        """What an exited job leaves behind is a daemon, and holds up no resume."""
        if not killed:
            with suppress(OSError):
                linux.mark_file(fd, False)
        linux.close_private(fd)

    def _has_orphans(self) -> bool:
        try:
            return linux.is_marked(self._fd)
        except OSError:
            return False

    def _orphans(self) -> list[int]:
        path = procs.link("self", f"fd/{self._fd}")
        files = ((pid, fd) for pid in procs.pids() for fd in procs.readable_files(pid, (path,)) or ())
        return sorted({pid for pid, fd in files if b"OFDLCK" in procs.read(pid, f"fdinfo/{fd}")})

    def _await_orphans(self, say: Callable[[str], object]) -> None:
        say_at = time.monotonic() + _LOCK_SECONDS
        while self._has_orphans():
            if time.monotonic() > say_at:
                say_at, pids = float("inf"), " ".join(map(str, self._orphans()[:20])) or "out of our sight"
                say(f"waiting, as killed jobs of {self._path} have left processes running; end them to go on: {pids}")
            time.sleep(0.02)

    def write(self, rows: bytes) -> None:
        try:
            linux.write_all(self._fd, rows)
        except OSError as error:
            raise PoolError(f"cannot write to {self._path}: {error.strerror}") from error

    def close(self) -> None:
        self._lock(fcntl.LOCK_UN)  # closing is not enough while a fork has a copy
        os.close(self._fd)
