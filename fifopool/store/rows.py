"""Rows: the record of each request, hold and slot, in one format.

The keeper writes those in `state`. A Python client that reads tokens itself has a file of its own, `KEY.rows`.
"""

from __future__ import annotations

import os
from _struct import Struct, calcsize

from .folder import Folder
from .pipe import TOKEN
from .state import ROWS_AT

SUFFIX = ".rows"
CANCELLED = ".cancelled"  # a file named for a hold, by which its launcher knows not to try again
MEMORABLE_SECONDS = 0.9  # a hold that lasts so long, with its wait, goes into a created pool's history

# A row's steps.
IDLE = 0
WAITING, HELD = b"WH"
RELEASING = ord("R")  # a client is writing its token back: it may or may not have done so
EXITED = ord("E")  # the job is over, and the keeper ends the hold once no child has its tokens
KILLED = ord("K")  # the same, but only when all that the job started has ended too
SLOT = ord("S")  # the hold `id` has the slot `place`, with the label `command`

# A row's flags.
WHOLE = 1  # it has the whole pool
NAMED = 2  # `command` is the job's own, not its launcher's
BRIDGED = 4  # the token is on a bridge, and `mark` names a ticket that lives as long as the bridge's users
DETACHED = 16  # the job is a fork that releases for itself, so its client's life is of no account
CLASSIC = 8  # those are a classic script

# The values of `watched`. A client that finds either leaves the release to the keeper.
WANTED = 1
ADOPTED = 2  # it was set in time, so the client is sure to find it

_LAYOUT = {
    "token": "B",
    "step": "B",
    "flags": "H",
    "status": "i",  # these four share a word, so that one store clears them
    "since": "d",
    "waited": "d",
    "noted": "d",
    **dict.fromkeys(("watched", "weight", "priority", "place", "pid", "client", "group", "uid", "namespace"), "q"),
    **dict.fromkeys(("id", "ticket", "lender", "mark"), "24s"),
    "command": "312s",
}
_ROW = Struct("".join(_LAYOUT.values()))
SIZE = _ROW.size


def _spans() -> dict[str, slice]:
    found, codes = {}, ""
    for field, code in _LAYOUT.items():
        codes += code
        found[field] = slice(calcsize(codes) - calcsize(code), calcsize(codes))
    return found


span = _spans().__getitem__  # where a field lies in a row
HEAD = slice(span("status").stop)


class Row:
    token = 0  # the byte that a client read from the pipe
    step = IDLE
    flags = 0
    status = 0  # how the job ended, as a shell gives it
    since = 0.0  # when this step began, by `procs.now`
    waited = 0.0
    noted = 0.0  # when `pid` was
    watched = 0  # by the keeper, which lends this client's token or gives it a slot
    weight = 1
    priority = 0
    place = 0  # in the queue
    pid = 0  # of the job, if it is a process of its own
    client = 0  # the pid that asked
    group = 0  # the client's process group
    uid = 0
    namespace = 0  # in which those pids count
    id = ""
    ticket = ""  # a FIFO that the job has open
    lender = ""  # the hold whose tokens this one has on loan
    mark = ""  # what else the job's processes can be known by
    command = ""

    at = -1  # in its file
    key = ""  # of the client whose file that is, if `read_all` found it

    @property
    def has_token(self) -> bool:
        """Whether a client's row is certain to have its token still."""
        return self.step != IDLE and (self.step != RELEASING or self.watched == ADOPTED)

    @property
    def is_clients_own(self) -> bool:
        """Whether the client holds the token for itself, as in `acquire`, and not for another process."""
        return not self.pid and not self.flags & DETACHED

    def pack(self) -> bytes:
        return _ROW.pack(
            self.token, self.step, self.flags, self.status, self.since, self.waited, self.noted, self.watched,
            self.weight, self.priority, self.place, self.pid, self.client, self.group, self.uid, self.namespace,
            self.id.encode(), self.ticket.encode(), self.lender.encode(), self.mark.encode(),
            self.command.encode(errors="surrogateescape"),
        )  # fmt: skip

    @classmethod
    def unpack(cls, data: bytes, at: int) -> Row:
        row = cls()
        for field, value in zip(_LAYOUT, _ROW.unpack(data), strict=True):
            if isinstance(value, bytes):
                value = value.rstrip(b"\0").decode(errors="surrogateescape")
                value = value if field == "command" or is_name(value) else ""
            setattr(row, field, value)
        row.at, row.step = at, row.step or (HELD if row.token == TOKEN[0] else IDLE)
        return row


def is_name(text: str) -> bool:
    """Whether this can be a ticket's name, a hold's id or a mark. Such text is safe as a file name."""
    return 12 <= len(text) <= 24 and not text.strip("0123456789abcdef-")


def key_of(name: str) -> str:
    """The client or keeper that made up a name."""
    return name[:12]


def guard_name(key: str, index: int) -> str:
    """The ticket that a client makes for the job in one of its own rows. The keeper never writes to it."""
    return f"{key}-{index:x}-"


def is_guard(name: str) -> bool:
    return name.endswith("-")


def read_bytes(fd: int, start: int = 0) -> bytes:
    data = os.pread(fd, max(0, min(os.fstat(fd).st_size - start, 1 << 28)), start)
    return data[: len(data) - len(data) % SIZE]


def read(fd: int, start: int = 0, steps: tuple[int, ...] = ()) -> list[Row]:
    """The rows of a file that are in use, or only those at one of these steps."""
    data = read_bytes(fd, start)
    heads = enumerate(zip(data[span("token").start :: SIZE], data[span("step").start :: SIZE], strict=True))
    used = (n * SIZE for n, (token, step) in heads if (step in steps if steps else step or token == TOKEN[0]))
    return [Row.unpack(data[at : at + SIZE], start + at) for at in used]


def read_all(folder: Folder) -> list[Row]:
    """The keeper's rows, and those of every client."""
    found = read(folder.state_fd, ROWS_AT)
    for name in folder.names():
        if name.endswith(SUFFIX):
            try:
                fd = folder.open(name, os.O_RDONLY)
            except OSError:
                continue
            for row in read(fd):
                row.key = name.removesuffix(SUFFIX)
                found += [row] * (row.step != SLOT)
            os.close(fd)
    return found


def read_one(fd: int, at: int) -> Row:
    return Row.unpack(os.pread(fd, SIZE, at).ljust(SIZE, b"\0"), at)


def set_watched(fd: int, row: Row, value: int) -> None:
    os.pwrite(fd, Struct("q").pack(value), row.at + span("watched").start)


def erase(fd: int, row: Row) -> None:
    os.pwrite(fd, bytes(HEAD.stop), row.at)


class Table:
    """The keeper's rows. One `pwrite` within a page is all or nothing, even under a kill."""

    def __init__(self, fd: int, start: int) -> None:
        self._fd = fd
        self.inherited = read(fd, start)
        self._end = max((row.at + SIZE for row in self.inherited), default=start)
        self._free = sorted(set(range(start, self._end, SIZE)) - {row.at for row in self.inherited}, reverse=True)

    def write(self, row: Row) -> None:
        if row.at < 0:
            if not self._free:
                os.pwrite(self._fd, bytes(SIZE), self._end)
                self._free.append(self._end)
                self._end += SIZE
            row.at = self._free.pop()
        os.pwrite(self._fd, row.pack(), row.at)

    def erase(self, row: Row) -> None:
        if row.at >= 0:
            erase(self._fd, row)
            self._free.append(row.at)
            row.at = -1
