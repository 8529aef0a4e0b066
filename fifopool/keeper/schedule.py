"""Who goes next. Nothing here reads a clock, a file or a pipe.

The rule is that the first request in the queue goes first, and that nobody passes it while it gathers its tokens:
otherwise light jobs would starve a heavy one. Each exception below is there to prevent a deadlock.
"""

from __future__ import annotations

from ..store.messages import ALL
from ..store.state import FULL, NOTHING, PAUSED, RATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence

    Slot = tuple[int, str]  # a number and its label


class Request:
    weight = 1
    priority = 0
    place = 0  # see `next_place`
    arrival = 0
    owner: object = None  # the job, thread or shell that asks, if it has tokens already
    pinned = 0  # the tokens that `owner` will keep until this request is met
    parents = 0  # the same, if the owner is a job around the request. A thread may release its own meanwhile

    @property
    def order(self) -> tuple[int, int, int]:
        return -self.priority, self.place, self.arrival


def next_place(last_served: int, own_last: int) -> int:
    """A client's requests are spread one to a round, so clients take turns however many each has waiting."""
    return max(last_served, own_last) + 1


class Snapshot:
    limit = 0
    spare = 0  # free tokens that the keeper has in hand
    waiters: Sequence[Request] = ()  # in order
    insiders: Sequence[Request] = ()  # those of them that pin tokens
    borrowers: Iterable[tuple[Request, int]] = ()  # each job's first waiting child, and the job's tokens not on loan
    free_labels: int | None = None  # how many different ones, if the pool has labels
    all_labels = 0
    exclusive = False  # a job has the whole pool
    pace = NOTHING  # the setting that lets nothing start just now
    expected: int | None = None  # the priority of a client that is about to ask again


class Decision:
    """Grant `request`, as a loan or from the spare tokens. If it is None: keep or get `tokens`, for `reason`."""

    def __init__(self, request: Request | None = None, loan: bool = False, tokens: int = 0, reason: str = NOTHING):
        self.request, self.loan, self.tokens, self.reason = request, loan, tokens, reason


def need(request: Request, limit: int) -> int:
    return limit if request.weight == ALL else request.weight


def _fits(request: Request, pool: Snapshot) -> bool:
    labels = pool.all_labels if request.weight == ALL else request.weight
    return need(request, pool.limit) <= pool.spare and (pool.free_labels is None or labels <= pool.free_labels)


def _waits_for_itself(request: Request, pool: Snapshot) -> bool:
    return need(request, pool.limit) > max(1, pool.limit - request.pinned)


def _next_in_line(pool: Snapshot) -> Request | None:
    # A request that cannot be met before a resize, or while its own owner has tokens, holds up nobody.
    # It is still served when no other can be, since a thread's token may have been released meanwhile.
    possible = (each for each in pool.waiters if 0 < need(each, pool.limit) <= pool.limit - each.parents)
    first = next(possible, None)
    if first and _waits_for_itself(first, pool):
        first = next((each for each in possible if not _waits_for_itself(each, pool)), first)
    if first is None or need(first, pool.limit) == 1 or _fits(first, pool):
        return first
    # If it needs tokens that come back only after their owners have had more, those owners go ahead.
    pinned = sum({each.owner: each.pinned for each in pool.insiders}.values())
    if need(first, pool.limit) > pool.limit - pinned:
        return next((each for each in pool.insiders if 0 < need(each, pool.limit) and _fits(each, pool)), first)
    return first


def _next_loan(pool: Snapshot) -> Request | None:
    """A loan takes no free token, so it needs no turn. It ignores memory and load, or a job would block its child."""
    able = (request for request, idle in pool.borrowers if 0 < need(request, pool.limit) <= idle)
    return min(able, key=lambda request: request.order, default=None)


def schedule(pool: Snapshot) -> Decision:
    """The next step. The keeper carries it out, and asks again until nothing more is granted."""
    loan = _next_loan(pool)
    first = None if pool.exclusive else _next_in_line(pool)
    outranked = first is not None and pool.expected is not None and first.priority < pool.expected
    if first and _fits(first, pool) and not (pool.pace or outranked) and not (loan and loan.order <= first.order):
        return Decision(first)
    if loan and pool.pace != RATE:
        return Decision(loan, loan=True)
    if not pool.waiters:
        return Decision(tokens=pool.limit if pool.exclusive else 0)
    held_by_pace = pool.pace and (loan or (first and _fits(first, pool)))
    reason = pool.pace if held_by_pace else FULL if pool.limit else PAUSED
    if first is None:
        return Decision(tokens=pool.limit if pool.exclusive else 0, reason=reason)
    return Decision(tokens=need(first, pool.limit), reason=reason)


def lowest_free(taken: Collection[int], count: int) -> list[int]:
    found = [number for number in range(count) if number not in taken]
    number = count
    while len(found) < count:
        found += [number] * (number not in taken)
        number += 1
    return found


def free_labels(slots: Sequence[Slot], taken: Iterable[Slot]) -> list[str]:
    """The labels that one more job may have, the least used first.

    Use is counted by label, not by number, so that it stays right when the labels are changed under running jobs.
    """
    room: dict[str, int] = {}
    for _, label in slots:
        room[label] = room.get(label, 0) + 1
    used = dict.fromkeys(room, 0)
    for _, label in taken:
        used[label] = used.get(label, 0) + 1
    return sorted((label for label in room if used[label] < room[label]), key=used.__getitem__)


def choose_slots(slots: Sequence[Slot], taken: Collection[Slot], count: int) -> list[Slot] | None:
    """`count` of these slots with different labels, or None if there are too few."""
    labels = set(free_labels(slots, taken)[:count])
    if len(labels) < count:
        return None
    numbers = {number for number, _ in taken}
    chosen = []
    for number, label in slots:
        if label in labels and number not in numbers:
            labels.remove(label)
            numbers.add(number)
            chosen.append((number, label))
    return chosen + list(zip(lowest_free(numbers, len(labels)), sorted(labels), strict=True))
