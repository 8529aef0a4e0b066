"""Reading the records in `holds/`: a ledger of rows for each Python client, a file for each bash job."""

from __future__ import annotations

import os
import time
from _struct import Struct

from ..store import linux, procs
from ..store.pipe import TOKEN
from .life import Life

# The steps of a hold. Both kinds of record use these letters.
IDLE = 0  # a ledger's row that is not in use
WAITING, HELD, BORROWED, RELEASING, LEFT, DONE, MEMBER = b"WHBRLDM"
CLOSING = ord("C")  # in rows only: the hold lends no more, but has certainly not written its tokens back

# token byte, step, further tokens, weight, detached; since; mark; job's pid; greatest weight ever
ROW = Struct("BBHH?xdqII")
ROWS = 64


class Hold:
    """What one record said when it was read."""

    __slots__ = ("command", "detached", "id", "mark", "most", "name", "owner", "pid", "row", "since", "step",
                 "tokens", "weight")  # fmt: skip

    id: str  # unique in the life of the pool
    name: str  # of the file
    row: int  # -1 for a bash record
    step: int
    tokens: int  # noted as taken from the pipe
    most: int  # the most tokens that this record can ever have stood for
    weight: int
    owner: int  # the pid that made the record
    pid: int  # the job's, or 0
    mark: int  # the byte of `state` that the job's descriptor locks, or 0
    detached: bool  # the job releases for itself, so the owner's life is of no account
    since: float  # by the monotonic clock for a row, by the wall clock for a bash record
    command: str

    @property
    def active(self) -> bool:
        return self.step not in (IDLE, DONE)

    @property
    def age(self) -> float:
        now = time.time() if self.row < 0 else time.monotonic()
        return max(0.0, now - self.since) if self.since else 0.0

    def same(self, other: Hold) -> bool:
        """Whether two readings show that no token moved in between: a row's time changes with each one."""
        return (self.step, self.tokens) == (other.step, other.tokens) and (
            self.row < 0 or (self.since, self.mark) == (other.since, other.mark)
        )


def is_ledger(name: str) -> bool:
    return name.startswith("p")


def ledger_mark(name: str) -> int:
    return int(name.split("-")[1], 16)


def row_id(name: str, row: int, mark: int) -> str:
    return f"{name}.{row}.{mark:x}"


def _hold(name: str, row: int) -> Hold:
    hold = Hold()
    hold.name, hold.row, hold.owner, hold.command = name, row, int(name[1:].partition("-")[0]), ""
    return hold


def _rows(name: str, data: bytes) -> list[Hold]:
    holds = []
    used = -(-len(data.rstrip(b"\0")) // ROW.size) * ROW.size
    for row, fields in enumerate(ROW.iter_unpack(data[:used])):
        hold = _hold(name, row)
        byte, step, further, weight, hold.detached, hold.since, hold.mark, hold.pid, most = fields
        hold.id = row_id(name, row, hold.mark)
        hold.tokens = further + (byte == TOKEN[0])
        hold.step = step or (HELD if hold.tokens else IDLE)
        hold.weight, hold.most = weight or 1, most or 1
        holds.append(hold)
    return holds


def _notes(name: str, data: bytes, changed: float) -> list[Hold]:
    notes, _, rest = data.partition(b"\0")
    command, _, later = rest.partition(b"\0")
    notes += later
    steps = notes.translate(None, b"0123456789")
    if not steps:
        return []
    hold = _hold(name, -1)
    hold.id, hold.step, hold.since, hold.command = name, steps[-1], changed, command.decode(errors="replace")
    hold.pid = int(notes.translate(None, steps) or 0)
    hold.most = int(steps[0] == WAITING)
    hold.tokens = int(HELD in steps and hold.step != DONE)
    hold.weight, hold.mark, hold.detached = 1, 0, False
    return [hold]


def parse(name: str, fd: int) -> list[Hold]:
    data = os.pread(fd, 2 * ROWS * ROW.size, 0)
    if is_ledger(name):
        return _rows(name, data[: len(data) - len(data) % ROW.size])
    return _notes(name, data, os.fstat(fd).st_mtime)


def names(life: Life) -> list[str]:
    return [name for name in os.listdir(life.holds) if name[0] in "pbm" and name[1:2].isdigit()]


def read(life: Life, name: str) -> list[Hold]:
    try:
        fd = os.open(f"{life.holds}/{name}", os.O_RDONLY)
    except FileNotFoundError:
        return []
    try:
        return parse(name, fd)
    finally:
        os.close(fd)


def read_all(life: Life) -> list[Hold]:
    return [hold for name in names(life) for hold in read(life, name)]


def find(life: Life, hold_id: str) -> Hold | None:
    """The hold with this id, unless it is finished."""
    holds = read(life, os.path.basename(hold_id).partition(".")[0] or "-")
    return next((hold for hold in holds if hold.id == hold_id and hold.active), None)


def inspect(life: Life, name: str) -> tuple[bool, list[Hold]]:
    """Whether a record is still open to its owner, and what it says. If not, that is the last word."""
    fd = os.open(f"{life.holds}/{name}", os.O_RDONLY)
    try:
        owned = bool(linux.find_mark(life.state, ledger_mark(name))) if is_ledger(name) else linux.has_writer(fd)
        return owned, parse(name, fd)
    finally:
        os.close(fd)


def erase(life: Life, hold: Hold) -> None:
    """Finish a hold whose owner no longer can."""
    path = f"{life.holds}/{hold.name}"
    if hold.row < 0:
        os.unlink(path)
        return
    fd = os.open(path, os.O_WRONLY)
    try:
        os.pwrite(fd, bytes(8), hold.row * ROW.size)
    finally:
        os.close(fd)


def job_alive(life: Life, hold: Hold) -> bool:
    """Whether a hold's job still runs, whatever became of its launcher."""
    if hold.mark and linux.find_mark(life.state, hold.mark):
        return True
    if hold.pid:  # for jobs that close what they inherit, as ssh and sudo do
        return procs.alive(hold.pid)
    # Such a job is known only by its environment if its launcher was killed before it noted the pid.
    if hold.mark and not hold.detached and hold.step in (HELD, BORROWED):
        return any(hold.id in procs.holds_of(pid) for pid in procs.pids())
    return False


def add_member(life: Life, pid: int) -> str:
    """Keep the pool in being while this process lives, or while the record is open for writing."""
    name = f"m{pid}-{os.urandom(4).hex()}"
    with open(f"{life.holds}/{name}", "xb") as file:
        file.write(b"%c%d" % (MEMBER, pid))
    return name
