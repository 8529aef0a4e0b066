"""The job log, in GNU parallel's nine columns, and what `--resume` learns from it."""

from __future__ import annotations

import os
import stat

from ...errors import PoolError
from ...jobs.reaper import Run
from ...store.linux import write_all

_HEADER = b"Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"
_BOM = b"\xef\xbb\xbf"


class _Bag:
    """A multiset that keeps only an 8-byte hash of each member, so that a million rows take 10 MB."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = {}

    def add(self, member: object) -> None:
        key = hash(member)
        try:
            self._buckets[key & 4095] += key.to_bytes(8, "big", signed=True)
        except KeyError:
            self._buckets[key & 4095] = bytearray(key.to_bytes(8, "big", signed=True))

    def take(self, member: object) -> bool:
        key = hash(member)
        bucket = self._buckets.get(key & 4095)
        at = bucket.find(key.to_bytes(8, "big", signed=True)) if bucket else -1
        if bucket and at >= 0:
            del bucket[at : at + 8]
        return at >= 0


class History:
    """The jobs of earlier runs. Each row accounts for one job of the input, so duplicates count."""

    def __init__(self, path: str, with_failures: bool) -> None:
        self.succeeded, self.failed = _Bag(), _Bag()
        failed_as = _Bag()  # a later row with the same number is another try at the same job
        any_failed = False
        with open(path, "rb") as file:
            for number, row in enumerate(file, 1):
                if not row.endswith(b"\n"):  # torn
                    break
                fields = row.rstrip(b"\r\n").split(b"\t", 8)
                if len(fields) < 9 or not fields[0].isdigit():
                    if not row.strip() or row.removeprefix(_BOM).startswith(b"Seq\t"):
                        continue
                    raise PoolError(f"cannot resume from {path}: line {number} is not a row of nine columns")
                command = fields[8]
                if any_failed and failed_as.take((fields[0], command)):
                    self.failed.take(command)
                if fields[6] == fields[7] == b"0":
                    self.succeeded.add(command)
                elif with_failures:
                    any_failed = True
                    failed_as.add((fields[0], command))
                    self.failed.add(command)


def _whole_rows(path: str, fd: int) -> int:
    """Refuse a file that is not a job log, and return the length of its whole rows."""
    start = os.pread(fd, len(_BOM + _HEADER), 0).removeprefix(_BOM)
    if not (start.startswith(_HEADER[:-1]) or _HEADER.startswith(start)):
        raise PoolError(f"cannot use {path} as the job log: its first line is not a job log's header")
    end = os.fstat(fd).st_size
    while end:
        begin = max(0, end - 65536)
        if (at := os.pread(fd, end - begin, begin).rfind(b"\n")) >= 0:
            return begin + at + 1
        end = begin
    return 0


class JobLog:
    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        whole = 0
        if stat.S_ISREG((found := os.fstat(self._fd)).st_mode):
            whole = _whole_rows(path, self._fd)
            if whole < found.st_size:  # a torn row, whose command may read as another job's
                os.ftruncate(self._fd, whole)
        if not whole:
            self._write(_HEADER)

    def add(self, run: Run, command: bytes, received: int) -> None:
        status, signal = max(0, run.returncode), max(0, -run.returncode)
        if run.timed_out:
            status = -1
        row = b"%d\t:\t%.3f\t%10.3f\t0\t%d\t%d\t%d\t%s\n"
        self._write(row % (run.number, run.started, run.duration, received, status, signal, command))

    def _write(self, data: bytes) -> None:
        try:
            write_all(self._fd, data)
        except OSError as error:
            raise PoolError(f"cannot write to {self._path}: {error.strerror}") from error
