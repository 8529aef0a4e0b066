"""Which tokens are lost. Nothing here reads a clock, a file or a pipe.

The invariant is: tokens in the pipe + the keeper's + those in clients' rows + those of classic scripts = minted.
Every process orders its steps so that a kill halfway leaves too few tokens, never too many. The recount then
writes the missing ones off, and they are minted again. It stops nobody, so it has to reason in bounds.
"""

from __future__ import annotations

from ..store.rows import IDLE, RELEASING
from ..store.scripts import BLOCKED, BUSY, READING, STUCK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    Reading = Mapping[object, tuple[int, float]]  # the step and time stamp of each client's row


class Count:
    """Lower bounds on the tokens that are missing, and on those too many.

    The rows are read before and after the pipe is. A row that changed may or may not have had a token when the
    pipe was read, and so may one that is RELEASING. Each take stamps its row, so a take and a release between
    the two readings still show as a change.
    """

    def __init__(self, minted: int, before: Reading, in_hand: int, after: Reading) -> None:
        least = most = 0
        for key, (step, stamp) in after.items():
            if before.get(key, (IDLE, 0.0)) != (step, stamp) or step == RELEASING:
                most += 1
            elif step != IDLE:
                least += 1
                most += 1
        self.held = most
        self.missing = max(0, minted - in_hand - most)
        self.surplus = max(0, in_hand + least - minted)


def at_standstill(doing: Collection[str]) -> bool:
    """Whether classic scripts wait for tokens, with no job running that could write one back."""
    return BUSY not in doing and (BLOCKED in doing or READING in doing)


def lost(missing: int, doing: Collection[str], all_still: bool) -> int:
    """How many of the missing tokens no classic process can have.

    `all_still` says that the pipe is empty, that no managed job runs, and that nothing has moved since the last
    look. Only then is a blocked script judged: one that still has a job may be reading every token as a barrier.
    """
    if not doing:
        return missing
    if not (all_still and at_standstill(doing)):
        return 0
    return max(0, missing - sum(each in (READING, STUCK) for each in doing))
