"""Loans and slot numbers. Each is a claim in the name of a hold, and is void once that hold is finished.

So a claim lasts exactly as long as the token behind it, and needs no recovery of its own.
"""

from __future__ import annotations

import os

from ..store import linux
from . import records
from .life import HAS_LENT, LIMIT, MINTED, Life

_SLOT_BYTES = 64
_NO_CLAIM = b" " * (_SLOT_BYTES - 1) + b"\n"


def locked(life: Life) -> linux.Locked:
    return linux.Locked(life.loans)


def borrower(life: Life, lender: str) -> records.Hold | None:
    try:
        return records.find(life, os.readlink(f"{life.loans}/{lender}")) if life.words[HAS_LENT] else None
    except FileNotFoundError:
        return None


def can_lend(life: Life, lender: str) -> bool:
    hold = records.find(life, lender)
    return hold is not None and hold.step in (records.HELD, records.BORROWED)


def borrow(life: Life, lender: str, hold_id: str) -> bool:
    """Claim a hold's token for a child, unless another child has it or the hold is being released."""
    life.words[HAS_LENT] = 1  # until then, no release needs to look for a loan
    with locked(life):
        if borrower(life, lender):
            return False
        end_loan(life, lender)
        os.symlink(hold_id, f"{life.loans}/{lender}")
        # A lender notes that it is ending, and then looks for a loan; we claim and then look at its note.
        # However the two interleave, at least one sees the other.
        if can_lend(life, lender):
            return True
        end_loan(life, lender)
        return False


def end_loan(life: Life, lender: str) -> None:
    try:
        os.unlink(f"{life.loans}/{lender}")
    except FileNotFoundError:
        pass


def _positions(table: bytes, entry: bytes, most: int) -> list[int]:
    found: list[int] = []
    at = table.find(entry)
    while at >= 0 and len(found) < most:
        found.append(at // _SLOT_BYTES)
        at = table.find(entry, at + _SLOT_BYTES)
    return found


def take_slots(life: Life, fd: int, hold_id: str, weight: int) -> tuple[int, ...] | None:
    """A hold's slots from the table `fd`, assigned at the first request. None if too few are free just now."""
    entry = hold_id.encode().ljust(_SLOT_BYTES - 1) + b"\n"
    with locked(life):
        size = os.fstat(fd).st_size
        table = os.pread(fd, size, 0)
        slots = _positions(table, entry, weight)
        # Above the limit only for a job that began before a shrink.
        count = max(life.words[LIMIT], life.words[MINTED])
        table = (table + _NO_CLAIM * min(weight, count))[: count * _SLOT_BYTES]
        free = _positions(table, _NO_CLAIM, weight - len(slots))
        if len(slots) + len(free) < weight:
            claims = enumerate(line.strip().decode() for line in table.splitlines())
            give_slots(fd, tuple(slot for slot, claim in claims if claim and not records.find(life, claim)))
            table = (os.pread(fd, size, 0) + _NO_CLAIM * weight)[: count * _SLOT_BYTES]
            free = _positions(table, _NO_CLAIM, weight - len(slots))
        if len(slots) + len(free) < weight:
            return None
        for slot in free:
            os.pwrite(fd, entry, slot * _SLOT_BYTES)
        return tuple(sorted(slots + free))


def give_slots(fd: int, slots: tuple[int, ...]) -> None:
    for slot in slots:
        os.pwrite(fd, _NO_CLAIM, slot * _SLOT_BYTES)
