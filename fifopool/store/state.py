"""The file `state`: a pool's numbers, which every process maps, and after them the keeper's inbox and rows."""

from __future__ import annotations

import mmap

FORMAT = 2
INBOX_AT, ROWS_AT = 512, 8192
UNKNOWN = -1  # the limit of a script's own pipe

# The stages of a pool. From RETIRED on, it has ended for good.
LIVE, RETIRING, RETIRED, REMOVED, DELETED = range(5)

# Why the queue waits.
REASONS = NOTHING, FULL, PAUSED, RATE, MEMORY, LOAD = "", "full", "paused", "rate", "memory", "load"


class _Word:
    """A native 64-bit number, which one store changes as a whole."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, state: State, owner: object) -> int:
        return state._words[self._index]

    def __set__(self, state: State, value: int) -> None:
        state._words[self._index] = value


class State:
    format = _Word(0)
    gate = _Word(1)  # 1 while a client may read a token from the pipe instead of asking
    limit = _Word(2)
    first_limit = _Word(3)
    minted = _Word(4)  # tokens in being, wherever they are
    carried = _Word(5)  # tokens that jobs of an ended pool of this name still have
    created = _Word(6)  # by `fifopool create`, so it lasts and has a history
    stage = _Word(7)
    taken = _Word(8)  # 256 times the tokens that the keeper has out of the pipe, plus a byte to read one into
    revision = _Word(9)  # of the file `settings`; 0 if the pool has only ever had a limit
    scripts = _Word(10)  # links that classic scripts have been given
    keeper_starts = _Word(11)
    keeper_view = _Word(12)
    keeper_niceness = _Word(13)
    reason = _Word(14)  # an index into REASONS
    next_start = _Word(15)  # under a rate, in nanoseconds of the monotonic clock
    expected_priority = _Word(16)  # of a request that a client with a backlog is about to make
    expected_until = _Word(17)
    keeper_pid = _Word(19)
    wound_up = _Word(20)  # 1 once the keeper of an ended pool has taken its free tokens out
    cancels = _Word(21)  # 1 once any job has been cancelled; until then no launcher need look for that
    paced = _Word(18)  # 1 under a rate, or a bound on memory or load

    def __init__(self, fd: int) -> None:
        self._bytes = memoryview(mmap.mmap(fd, ROWS_AT))
        self._words = self._bytes.cast("q")

    @property
    def inbox(self) -> memoryview:
        return self._bytes[INBOX_AT:]

    @property
    def ended(self) -> bool:
        return self.stage >= RETIRED

    def end(self, stage: int) -> None:
        if not self.ended:
            self.stage = stage
        self.gate = 0

    def word(self, name: str) -> memoryview:
        """One number as a sequence of one item, which is quicker to read than the attribute."""
        index = vars(State)[name]._index
        return self._words[index : index + 1]

    def detach(self) -> None:
        """Let go of the file. A thread that still looks sees the last numbers."""
        self._bytes = memoryview(bytearray(self._bytes[:INBOX_AT]))
        self._words = self._bytes.cast("q")
