"""The requests that wait, kept in the order and with the indexes that `schedule` needs."""

from __future__ import annotations

from _bisect import bisect_left, insort_right
from _heapq import heapify, heappop, heappush

from ..errors import BadValue
from ..store import messages, procs, rows
from ..store.messages import Message
from ..store.rows import Row
from . import schedule
from .holds import Hold
from .tickets import Ticket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Waiter(schedule.Request):
    """An `ask`, with the row that it will have as a hold. Raises ValueError for garbage."""

    def __init__(self, message: Message, ticket: Ticket, now: float) -> None:
        fields, number = message.fields, message.number
        self.ticket = ticket
        self.row = row = Row()
        row.id = row.ticket = ticket.name
        row.step, row.since, row.command = rows.WAITING, procs.now(), message.text
        row.client, row.group, row.uid, row.namespace = number("pid"), number("group"), number("uid"), number("ns")
        row.weight = self.weight = number("weight", 1)
        row.priority = self.priority = number("priority", messages.DEFAULT_PRIORITY)
        row.flags = number("flags") & (rows.NAMED | rows.BRIDGED | rows.CLASSIC) | rows.WHOLE * (
            self.weight == messages.ALL
        )
        if "job" in fields:
            row.pid, row.noted = number("job"), row.since
        if rows.is_name(fields.get("mark", "")):
            row.mark = fields["mark"]
        if self.weight < 0:
            raise ValueError("weight")
        self.client = row.namespace, row.client
        self.deadline = now + number("wait") / 1000 if "wait" in fields else float("inf")
        self.has_more = "more" in fields
        self.holding = number("holding")
        self.lenders = [name for name in fields["in"].split(",") if rows.is_name(name)] if "in" in fields else []
        self.lender: Hold | None = None
        self.variable, self.visible = fields.get("var"), fields.get("visible")
        self.wants_slots = "slots" in fields or self.variable is not None

    def check_visible(self, limit: int) -> None:
        """Slot numbers must not widen the set of devices that the user was given."""
        if self.visible not in (None, "all") and not set(map(str, range(limit))) <= set(str(self.visible).split(",")):
            raise BadValue(
                f"cannot set {self.variable} to slot numbers: you have limited it to {self.visible!r}; "
                f'make the pool with --slots "${self.variable}"'
            )


def _order(waiter: schedule.Request) -> tuple[int, int, int]:
    return waiter.order


def _remove(line: list[Waiter], waiter: Waiter) -> None:
    del line[bisect_left(line, waiter.order, key=_order)]


class Waiters:
    def __init__(self) -> None:
        self.by_name: dict[str, Waiter] = {}
        self.line: list[Waiter] = []
        self.insiders: list[Waiter] = []
        self.children: dict[Hold, list[Waiter]] = {}
        self.by_client: dict[object, dict[Waiter, None]] = {}
        self.last_served = self._arrivals = 0
        self._deadlines: list[tuple[float, str]] = []

    def add(self, waiter: Waiter, lender: Hold | None) -> None:
        own = self.by_client.setdefault(waiter.client, {})
        waiter.place = waiter.row.place = schedule.next_place(self.last_served, next(reversed(own)).place if own else 0)
        waiter.arrival = self._arrivals = self._arrivals + 1
        own[waiter] = None
        self.by_name[waiter.row.id] = waiter
        insort_right(self.line, waiter, key=_order)
        self._attach(waiter, lender)
        if waiter.deadline < float("inf"):
            if len(self._deadlines) > 2 * len(self.line) + 64:
                self._deadlines = [entry for entry in self._deadlines if entry[1] in self.by_name]
                heapify(self._deadlines)
            heappush(self._deadlines, (waiter.deadline, waiter.row.id))

    def remove(self, waiter: Waiter) -> None:
        del self.by_name[waiter.row.id], self.by_client[waiter.client][waiter]
        if not self.by_client[waiter.client]:
            del self.by_client[waiter.client]
        _remove(self.line, waiter)
        self._detach(waiter)

    def move(self, waiter: Waiter, lender: Hold | None) -> None:
        self._detach(waiter)
        self._attach(waiter, lender)

    def _attach(self, waiter: Waiter, lender: Hold | None) -> None:
        waiter.lender = lender
        waiter.owner, waiter.pinned = (
            (lender.root, lender.root.row.weight) if lender else (waiter.client, waiter.holding)
        )
        waiter.parents = waiter.pinned if lender else 0
        if lender:
            insort_right(self.children.setdefault(lender, []), waiter, key=_order)
        if waiter.pinned:
            insort_right(self.insiders, waiter, key=_order)

    def _detach(self, waiter: Waiter) -> None:
        if waiter.lender:
            _remove(self.children[waiter.lender], waiter)
            if not self.children[waiter.lender]:
                del self.children[waiter.lender]
        if waiter.pinned:
            _remove(self.insiders, waiter)

    def borrowers(self) -> list[tuple[Waiter, int]]:
        found = []
        for hold, line in self.children.items():
            if idle := hold.best_lender.idle:
                first = line[0]
                found.append((first, idle))
                if first.weight != 1:  # it may need tokens that come back only after their owners have had more
                    owners = [each for each in line[1:] if each.holding]
                    pinned = sum({each.client: each.holding for each in owners}.values())
                    if (first.weight or hold.row.weight) > hold.row.weight - pinned:
                        found += [(each, idle) for each in owners]
        return found

    def overdue(self, now: float) -> Iterator[Waiter]:
        while self._deadlines and self._deadlines[0][0] <= now:
            if waiter := self.by_name.get(heappop(self._deadlines)[1]):
                yield waiter

    @property
    def next_deadline(self) -> float:
        return self._deadlines[0][0] if self._deadlines else float("inf")
