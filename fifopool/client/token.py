"""A hold as its user sees it."""

from __future__ import annotations

import os
import time

from ..core import claims
from ..errors import PoolError
from ..store import linux
from . import nesting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .ledger import Row

TURN_SECONDS = 0.001  # how long a client may go on reusing a token for brief holds while others wait


class Token:
    """The right to run one job, until `release()` or the end of a `with` block."""

    __slots__ = ("_row", "_slots")
    _row: Row | None
    _slots: tuple[int, ...]

    def __enter__(self) -> Token:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        row = self._row
        if row is not None:
            self._row = None
            if not row.give_one() and not row.member.forked:
                row.member.release(row)

    def release(self) -> None:
        """Give the token back. In a forked child this does nothing: the token is the parent's."""
        if self._row is None:
            raise PoolError("cannot release the token: it was already released")
        self.__exit__(None, None, None)

    def _held(self) -> Row:
        if self._row is None:
            raise PoolError("cannot use the token: it was already released")
        return self._row

    @property
    def slots(self) -> tuple[int, ...]:
        """Numbers below the limit, one per unit of weight, that no other running job of the pool has."""
        if hasattr(self, "_slots"):  # still known after the release, as for a log line
            return self._slots
        row = self._held()
        life = row.member.life
        if life.foreign:
            raise PoolError("cannot give slot numbers: the pool is a script's own pipe, whose limit is unknown")
        root = row.lender.root if row.lender else row.id
        try:
            while not (slots := claims.take_slots(life, row.member.slot_table(), root, row.weight)):
                time.sleep(0.001)  # the last holder has written its token, but has not yet noted that it is done
        except FileNotFoundError:
            raise life.gone() from None
        row.slots = self._slots = slots
        return slots

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(str, self.slots))

    @property
    def env(self) -> dict[str, str]:
        """Variables that let a child process borrow this token when it uses the pool."""
        return nesting.environment(self._held().member.reference, self.entry())

    def entry(self, record: str | None = None) -> str:
        """How $FIFOPOOL_HOLDS lists this hold, or a bash record that stands for it."""
        row = self._held()
        own = row.id
        return f"{row.member.life.id},{record or own},{row.weight},{row.lender.root if row.lender else own}"


class JobToken(Token):
    """A token for a job in another process, which must keep it even if this one dies."""

    __slots__ = ()

    @property
    def id(self) -> str:
        return self._held().id

    @property
    def exposed(self) -> bool:
        """Whether anyone can have learnt the hold's id, and so may have borrowed the token."""
        return bool(self._held().mark)

    def guard(self, fd: int | None = None, wakes_keeper: bool = False) -> int:
        """A descriptor for the job to inherit. The hold lives while any process has it open."""
        row = self._held()
        if fd is None:
            try:
                fd = os.open(f"{row.member.life.path}/state", os.O_RDWR if wakes_keeper else os.O_RDONLY)
            except FileNotFoundError:
                raise row.member.life.gone() from None
        linux.mark(fd, row.identify())
        return fd

    def unguard(self, fd: int) -> None:
        linux.unmark(fd, self._held().identify())

    def note_pid(self, pid: int) -> None:
        self._held().note_pid(pid)

    def abandon(self) -> None:
        """End the hold of a job that was killed, and so may have left processes running."""
        self.release()

    def detach(self) -> None:
        """From now on only the job counts: if it dies, the keeper gives the token back."""
        self._held().detach()

    def forget(self) -> None:
        """Let go of a detached token."""
        row, self._row = self._held(), None
        row.member.hand_off(row, poke=False)

    def release_in_child(self) -> None:
        row, self._row = self._held(), None
        if not row.give_unless_lent():
            row.member.release(row)
        row.member.line.job_ended.ring()

    def pass_to(self, record: str) -> dict[str, str]:
        """Lend the token to a bash record for good, and return the variables for its job."""
        row = self._held()
        env = nesting.environment(row.member.reference, self.entry(record))
        claims.borrow(row.member.life, row.id, record)
        self._row = None
        row.member.leave(row)
        return env
