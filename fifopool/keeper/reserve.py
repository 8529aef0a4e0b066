"""The tokens that the keeper has out of the pipe, to grant or to destroy."""

from __future__ import annotations

import select
import sys
import time

from ..errors import BadValue
from ..store import pipe, rows
from ..store.folder import Folder
from ..store.rows import Row, Table
from ..store.settings import LONGEST_LABEL

_GLANCE_SECONDS, _PATIENCE_SECONDS = 0.0002, 0.1  # for a script to read the rest of a value
_MOST_SEEN = 1024


class Reserve:
    """`state.taken` counts granted and spare tokens alike. So a grant or its end is one write, that of its row."""

    def __init__(self, folder: Folder, fd: int, poll: select.epoll) -> None:
        self._state, self.fd, self._poll = folder.state, fd, poll
        low_byte = 0 if sys.byteorder == "little" else 7
        self._cell = folder.state.word("taken").cast("B")[low_byte : low_byte + 1]
        self._taken = self.spare = max(0, (folder.state.taken >> 8) + (self._cell[0] == pipe.TOKEN[0]))
        self._in_line = False
        self._fresh = self._woken = False
        self._stolen = 0  # tokens that a script wrote back and read again before we could
        self._grants = self._owed = 0  # in this round of turns, and to classic scripts

    def _change(self, tokens: int) -> None:
        self._taken += tokens
        self.spare += tokens
        self._state.taken = self._taken << 8

    @property
    def debt(self) -> int:
        """How many more tokens there are than should be."""
        state = self._state
        return state.minted - (0 if state.ended else max(0, min(state.limit, pipe.MAX_LIMIT) - state.carried))

    def settle(self) -> int:
        """Mint what is missing, or destroy spare tokens. Returns the debt that is left."""
        debt = self.debt
        if debt < 0:
            self._state.minted -= debt
            self._change(-debt)
        elif paid := min(debt, self.spare):
            self._change(-paid)
            self._state.minted -= paid
            return debt - paid
        return max(0, debt)

    def take(self, tokens: int) -> bool:
        """Read up to this many, and say whether there was any."""
        before = self.spare
        while self.spare < before + tokens and pipe.take(self.fd, self._cell):
            self._change(1)
        self._stolen += self._woken and self.spare == before
        self._woken = False
        return self.spare > before

    def take_all(self) -> int:
        """Empty the pipe, as its length is no count once scripts write words. Returns all that the keeper has."""
        self._change(pipe.drain(self.fd).count(pipe.TOKEN))
        return self._taken

    def at_most(self) -> int:
        return self._taken + pipe.count(self.fd)

    def receive(self) -> None:
        """The token of a client's row that has just been erased."""
        self._change(1)

    def grant(self, row: Row) -> list[Row]:
        self.spare -= row.weight
        return []

    def restore(self, row: Row, slots: list[Row]) -> list[Row]:
        """Take back a grant. Returns the slots that are now void."""
        self.spare += row.weight
        return slots

    def inherit(self, granted: int, void: list[Row]) -> list[Row]:
        self.spare -= granted
        self._change(max(0, -self.spare))
        return void

    def _write(self, tokens: int) -> None:
        self._change(-tokens)
        pipe.put(self.fd, pipe.TOKEN * tokens)

    def give(self, tokens: int) -> bool:
        """Write spare tokens to the pipe, and say whether a classic script was waiting for one."""
        if not self._state.scripts:
            self._write(tokens)
            return False
        # Go to the back of the line now. After the write, the script could be back in it before us, for a second turn.
        self.stand_in_line(False)
        self.stand_in_line(True)
        return pipe.hand_over(self.fd, lambda: self._write(tokens))

    def stand_in_line(self, wanted: bool) -> None:
        """Wait at the pipe. We stay ahead of scripts that come later, until we step out to `give`."""
        if wanted != self._in_line:
            self._in_line = wanted
            if wanted:
                # The kernel drops the event of a token that is gone by the time we run, unless we ask for more.
                self._fresh = bool(self._state.scripts)
                self._poll.register(self.fd, pipe.IN_TURN | select.EPOLLOUT * self._fresh)
            else:
                self._poll.unregister(self.fd)

    def note_event(self) -> None:
        """A token has been written, unless this is the event that comes of joining the line."""
        self._woken, self._fresh = not self._fresh, False

    def scripts_go_first(self, waiting_clients: int, scripts: int) -> bool:
        """Call before each grant. Once every waiting client has had a turn, each script gets one, from the spare."""
        if self._grants >= waiting_clients:
            self._grants, self._owed = 0, max(0, scripts - self._stolen)
            self._stolen = min(max(0, self._stolen - scripts), 4 * scripts)
        if self._owed and not pipe.count(self.fd):
            self._owed = self._owed - 1 if self.give(1) else 0
            return True
        self._grants, self._owed = self._grants + 1, 0
        return False


class OwnPipeReserve(Reserve):
    """For a pipe that a script made. Its tokens may be values, such as GPU numbers, so each is kept in a row."""

    def __init__(self, folder: Folder, fd: int, poll: select.epoll, table: Table) -> None:
        super().__init__(folder, fd, poll)
        self._table = table
        self._values: list[Row] = []
        self._seen: set[bytes] = set()  # the values that are known to be whole

    def settle(self) -> int:
        return 0

    def take(self, tokens: int) -> bool:
        """All at once: a script that read between two of our bytes would get half a value."""
        data = self._drain_whole_lines()
        *lines, rest = data.split(pipe.TOKEN, tokens)
        if (rest and not lines) or any(len(line) > LONGEST_LABEL or b"\0" in line for line in lines):
            pipe.put(self.fd, data)
            raise BadValue("cannot use the script's pipe: its tokens are not short lines; end each one with a newline")
        if rest:
            pipe.put(self.fd, rest)
        if len(self._seen) > _MOST_SEEN:
            self._seen.clear()
        self._seen.update(data.split(pipe.TOKEN)[:-1])
        for line in lines:
            row = Row()
            row.step, row.token, row.command = rows.SLOT, pipe.TOKEN[0], line.decode(errors="surrogateescape")
            self._values.append(row)
            self.spare += 1
            self._table.write(row)
        return bool(lines)

    def _drain_whole_lines(self) -> bytes:
        """A shell reads a byte at a time, and its first byte wakes us. So let it finish the value that it has begun."""
        while True:
            if self._seen != {b""}:
                while self._shrinks(pipe.count(self.fd), _GLANCE_SECONDS):
                    pass
            data = pipe.drain(self.fd)
            first = data.partition(pipe.TOKEN)[0]
            if not data or first in self._seen or not any(value.endswith(first) for value in self._seen):
                return data
            pipe.put(self.fd, data)  # it looks like the end of a value, whose reader may be waiting for a processor
            if not self._shrinks(len(data), _PATIENCE_SECONDS):
                self._seen.add(first)

    def _shrinks(self, before: int, seconds: float) -> bool:
        """Whether the pipe gets shorter than `before` within this time."""
        give_up = time.monotonic() + seconds
        while before and time.monotonic() < give_up:
            time.sleep(_GLANCE_SECONDS)
            if pipe.count(self.fd) < before:
                return True
        return False

    def grant(self, row: Row) -> list[Row]:
        granted, self._values = self._values[: row.weight], self._values[row.weight :]
        self.spare = len(self._values)
        return granted

    def restore(self, row: Row, slots: list[Row]) -> list[Row]:
        return self.inherit(0, slots)

    def inherit(self, granted: int, void: list[Row]) -> list[Row]:
        self._values += [row for row in void if row.token]
        self.spare = len(self._values)
        return [row for row in void if not row.token]

    def _write(self, tokens: int) -> None:
        for _ in range(tokens):
            row = self._values.pop(0)
            self.spare -= 1
            self._table.erase(row)
            pipe.put(self.fd, row.command.encode(errors="surrogateescape") + pipe.TOKEN)
