"""Writing a Python client's records: rows in memory-mapped files, reused from one hold to the next."""

from __future__ import annotations

import mmap
import os
from _struct import Struct
from os import readv, write
from time import monotonic

from ..core import records
from ..core.life import HAS_LENT
from ..core.records import CLOSING, RELEASING, ROW, ROWS
from ..store import linux
from ..store.pipe import TOKEN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .member import Member
    from .nesting import Lender

_HEAD = Struct("BBHH?x")  # the first word of records.ROW, which one store changes as a whole
_TOKEN_BYTE = TOKEN[0]


class Row:
    """One hold's record, and what this process alone needs to know about the hold."""

    __slots__ = ("_bytes", "_cell", "_clock", "_halves", "_id", "_words", "index", "lender", "mark", "member", "name",
                 "slots", "weight")  # fmt: skip

    def __init__(self, member: Member, name: str, index: int, memory: mmap.mmap) -> None:
        self.member, self.name, self.index = member, name, index
        self._bytes = memoryview(memory)[index * ROW.size : (index + 1) * ROW.size]
        self._cell = [self._bytes[:1]]
        self._words, self._clock = self._bytes.cast("q"), self._bytes.cast("d")
        self._halves = self._bytes.cast("I")
        self.reset()

    def reset(self) -> None:
        """Forget the last hold. Only an idle row may lose its mark and pid: they tell that its job lives."""
        self.mark = self._words[2] = self._halves[6] = 0
        self.weight = 1
        self.lender: Lender | None = None
        self.slots: tuple[int, ...] = ()

    def take_one(self) -> bool:
        """Read a token straight into the record, so that no kill can come between the read and its note."""
        try:
            readv(self.member.pipe, self._cell)
        except BlockingIOError:
            return False
        self._clock[1] = monotonic()
        return self._bytes[0] == _TOKEN_BYTE

    def give_one(self) -> bool:
        """Release at once, if the hold is plain and brief and this client's turn is not over."""
        member = self.member
        now = monotonic()
        if self.mark or now > member.turn_ends or now - self._clock[1] > 100e-6:
            return False
        self._bytes[1] = RELEASING
        try:
            write(member.pipe, TOKEN)
        finally:
            self._words[0] = 0
            member.spare.append(self)
        return True

    def give_unless_lent(self) -> bool:
        """Release a forked worker's one token in few steps, if the pool has never had a loan."""
        self._bytes[1] = RELEASING
        if self.member.words[HAS_LENT]:
            return False
        write(self.member.pipe, TOKEN)
        self._words[0] = 0
        return True

    def gather(self) -> bool:
        """Read tokens until the row has its weight or the pipe is empty."""
        while self.tokens < self.weight:
            self.note(self._bytes[1])
            try:
                readv(self.member.pipe, self._cell)
            except BlockingIOError:
                return False
        return True

    @property
    def tokens(self) -> int:
        further: int = _HEAD.unpack_from(self._bytes)[2]
        return further + (self._bytes[0] == _TOKEN_BYTE)

    @property
    def idle(self) -> bool:
        return not self._words[0]

    @property
    def id(self) -> str:
        if not self.mark:
            self.identify()
        return self._id

    def identify(self) -> int:
        """Give the hold a mark, which sets it apart from the row's other holds and rules out `give_one`."""
        if not self.mark:
            self.mark = self._words[2] = self.member.new_mark()
            self._id = records.row_id(self.name, self.index, self.mark)
        return self.mark

    def weigh(self, weight: int) -> None:
        self.weight = weight
        self._halves[7] = max(self._halves[7], weight)
        self.identify()

    def note(self, step: int, tokens: int | None = None) -> None:
        tokens = self.tokens if tokens is None else tokens
        self._bytes[:8] = _HEAD.pack(0, step, tokens, self.weight, self._bytes[6])

    def note_closing(self) -> None:
        self._bytes[1] = CLOSING

    def note_releasing(self) -> None:
        """Call this right before the write. Python's exit ends a daemon thread at its next system call."""
        self._bytes[1] = RELEASING
        self.stamp()

    def stamp(self) -> None:
        self._clock[1] = monotonic()

    def note_pid(self, pid: int) -> None:
        self._halves[6] = pid

    def detach(self) -> None:
        self._bytes[6] = 1

    def clear(self) -> None:
        self._words[0] = 0

    def close(self) -> None:
        for view in (self._cell[0], self._words, self._clock, self._halves, self._bytes):
            view.release()


class Ledger:
    """One file of rows."""

    def __init__(self, member: Member, name: str) -> None:
        self._member, self._name = member, name
        self.rows: list[Row] = []
        path = f"{member.life.holds}/{name}"
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            linux.write_all(fd, bytes(ROWS * ROW.size))  # a hole would mean SIGBUS on a full disk
            self._memory = mmap.mmap(fd, ROWS * ROW.size)
        except OSError as error:
            os.unlink(path)
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.close(fd)

    def add_row(self) -> Row:
        self.rows.append(Row(self._member, self._name, len(self.rows), self._memory))
        return self.rows[-1]

    def close(self) -> None:
        for row in self.rows:
            row.close()
        self._memory.close()
