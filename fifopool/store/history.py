"""A created pool's history: a line for each hold that has ended, which only the keeper writes.

The file is bounded: when it is full it becomes `history.old`, in place of the one before.
"""

from __future__ import annotations

import os

from ..errors import PoolError
from .directory import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

FORMAT = 1
FILES = _OLD, _NEW = "history.old", "history"
_TITLE = b"fifopool history "
_MOST_BYTES = 4 << 20
_FIELDS = {
    "started": float,
    "waited": float,
    "duration": float,
    "status": int,
    "ended": str,
    "uid": int,
    "pid": int,
    "weight": int,
    "slots": str,
    "command": str,
}


class Record:
    started: float  # seconds since the epoch
    waited: float
    duration: float
    status: int
    ended: str  # exited, killed or cancelled
    uid: int
    pid: int
    weight: int  # 0 for a loan, which takes no token from the pool
    slots: str
    command: str


def _check_format(directory: Directory, name: str, title: bytes) -> None:
    if title.startswith(_TITLE) and title != b"%s%d" % (_TITLE, FORMAT):
        raise PoolError(f"cannot read {directory.path}/{name}: its format is not {FORMAT}")


def append(directory: Directory, record: Record) -> None:
    """Each line starts with a line end and ends in a full stop, so one that a kill has cut spoils no other."""
    cells = (str(getattr(record, key)).encode("unicode_escape") for key in _FIELDS)
    if not directory.has(_NEW):
        directory.replace(_NEW, b"%s%d" % (_TITLE, FORMAT))
    _check_format(directory, _NEW, directory.read(_NEW, 100).partition(b"\n")[0])
    fd = directory.open(_NEW, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(fd, b"\n%s\t." % b"\t".join(cells))
        if os.fstat(fd).st_size > _MOST_BYTES:
            directory.rename(_NEW, _OLD)
    finally:
        os.close(fd)


def own_files(directory: Directory) -> Iterator[str]:
    """The names under which there is nothing, or a history. FIFOPOOL_DIR may have the user's own files too."""
    for name in FILES:
        try:
            if directory.read(name, len(_TITLE)) not in (_TITLE, b""):
                continue
        except OSError:
            pass
        yield name


def read(directory: Directory) -> Iterator[Record]:
    for name in filter(directory.has, FILES):
        title, *lines = directory.read(name).split(b"\n")
        _check_format(directory, name, title)
        yield from filter(None, map(_parse, lines))


def _parse(line: bytes) -> Record | None:
    """None for a line that is cut short, or that makes no sense."""
    record = Record()
    *cells, last = line.split(b"\t")
    try:
        for (key, parse), cell in zip(_FIELDS.items(), cells, strict=True):
            setattr(record, key, parse(cell.decode("unicode_escape" if b"\\" in cell else "ascii")))
    except ValueError:
        return None
    amounts = record.started, record.waited, record.duration, record.weight, record.uid
    return record if last == b"." and all(0 <= amount < 1e10 for amount in amounts) else None
