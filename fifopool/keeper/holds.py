"""The holds that the keeper knows, with their loans and slots.

It knows those that it granted. It adopts one from a client's own row only when there is something to do:
a child wants to borrow it, it needs a slot, or its client has left it behind.
"""

from __future__ import annotations

from ..errors import PoolError
from ..store import messages, rows
from ..store.folder import Folder
from ..store.rows import Row, Table
from . import schedule
from .clients import Client, Clients
from .reserve import Reserve
from .tickets import Ticket, Tickets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .schedule import Slot


def _nothing(*_: object) -> None:
    pass


class Hold:
    def __init__(self, row: Row, ticket: Ticket | None = None, client: Client | None = None) -> None:
        self.row, self.ticket, self.client = row, ticket, client
        self.lender: Hold | None = None
        self.loans: set[Hold] = set()
        self.idle = row.weight  # its tokens that are not on loan
        self.slots: list[Row] = []
        self.over = False
        self.extras: list[Hold] = []  # if it is a build, the holds on its bridge

    @property
    def best_lender(self) -> Hold:
        """A build's recipes do not know which of its tokens they run on, so they borrow any."""
        return max((self, *self.extras), key=lambda hold: hold.idle) if self.extras else self

    @property
    def root(self) -> Hold:
        return self.lender.root if self.lender else self


class Holds:
    def __init__(self, folder: Folder, table: Table, tickets: Tickets, reserve: Reserve) -> None:
        self._table, self._tickets, self._reserve = table, tickets, reserve
        self.clients = Clients(folder, tickets, self._adopt_all)
        self.known: dict[str, Hold] = {}
        self.suspects: dict[Hold, None] = {}  # whose launcher is gone, or whose job was killed
        self.labels: list[Slot] = []
        self.exclusive = 0
        self._taken: dict[int, str] = {}  # the slots of holds that are not loans
        self.on_suspect: Callable[[], object] = _nothing
        self.on_change: Callable[[Hold], object] = _nothing  # it has become a suspect, or is over
        self.on_end: Callable[[Row, list[Row]], object] = _nothing

    def inherit(self) -> None:
        """Start from the rows of an earlier keeper. Its waiters will ask again."""
        inherited = self._table.inherited
        for row in inherited:
            if row.step in (rows.HELD, rows.KILLED, rows.EXITED) and row.id and row.weight > 0:
                self.known[row.id] = Hold(row)
            elif row.step != rows.SLOT:
                self._table.erase(row)
        granted = list(self.known.values())
        for hold in granted:
            lender = self.find(hold.row.lender) if hold.row.lender else None
            if lender and lender.root is not hold:
                self._lend(lender, hold)
        void = []
        for row in (row for row in inherited if row.step == rows.SLOT):
            if owner := self.find(row.id) if row.id else None:
                self._keep_slots(owner, [row])
            else:
                void.append(row)
        for row in self._reserve.inherit(sum(hold.row.weight for hold in granted if not hold.row.lender), void):
            self._table.erase(row)
        self.exclusive = sum(self._is_exclusive(hold.row) for hold in granted)
        for hold in granted:
            self._join_build(hold)
        for hold in granted:
            self._inherit_ticket(hold)
        self.clients.meet_all()
        self.follow_left_rows()
        for hold in list(self.known.values()):
            self.follow(hold)

    def follow_left_rows(self) -> None:
        """A client may have been interrupted between noting a job's end and telling us."""
        for client in list(self.clients.known.values()):
            for row in client.rows(steps=(rows.EXITED, rows.KILLED)):
                hold = self.find(row.id) if row.id else None
                if hold and not hold.over and hold not in self.suspects:
                    self.follow(hold)

    def _inherit_ticket(self, hold: Hold) -> None:
        if hold.row.step == rows.EXITED:
            return
        hold.ticket = ticket = self._tickets.open(hold.row.ticket)
        if ticket is None:
            self._suspect(hold)
        elif self._tickets.take_back(ticket):
            self.end(hold, ran=False)
        else:  # in case the grant was never written. A client that has read it does not look again
            ticket.write(messages.AGAIN)
            ticket.on_close = lambda: self._closed(hold)

    @staticmethod
    def _is_exclusive(row: Row) -> bool:
        return bool(row.flags & rows.WHOLE and not row.lender)

    def add(self, row: Row, ticket: Ticket, lender: Hold | None, wants_slots: bool) -> Hold:
        """Record a grant. If this raises, nothing has been granted."""
        hold = self.known[row.id] = Hold(row)
        row.step, row.lender = rows.HELD, lender.row.id if lender else ""
        self.exclusive += self._is_exclusive(row)
        try:
            if lender:
                self._lend(lender, hold)
            elif values := self._reserve.grant(row):
                self._keep_slots(hold, values, schedule.lowest_free(self._taken, len(values)))
            if wants_slots or self.labels:
                self.slots(hold)
            self._table.write(row)
        except BaseException:
            self.end(hold, ran=False)
            raise
        hold.ticket, ticket.on_close = ticket, lambda: self._closed(hold)
        self._join_build(hold)
        return hold

    def _join_build(self, hold: Hold) -> None:
        if hold.row.flags & rows.BRIDGED and (build := self.known.get(hold.row.mark)):
            build.extras.append(hold)

    def _leave_build(self, hold: Hold) -> None:
        """The relay gives back any one of its holds. If that is on loan, the loan moves to one that is not."""
        build = self.known.get(hold.row.mark)
        if build and hold in build.extras:
            build.extras.remove(hold)
            for loan in list(hold.loans):
                if not loan.slots and (other := build.best_lender).idle and not other.over:
                    hold.loans.remove(loan)
                    self._lend(other, loan)
                    loan.row.lender = other.row.id
                    self.save(loan)

    @staticmethod
    def _lend(lender: Hold, hold: Hold) -> None:
        hold.lender = lender
        lender.loans.add(hold)
        lender.idle -= hold.row.weight

    def free_labels(self) -> int | None:
        return len(schedule.free_labels(self.labels, self._taken.items())) if self.labels else None

    def slots(self, hold: Hold) -> list[Slot]:
        """Assigned at the first call. A loan gets some of its lender's."""
        if not hold.slots:
            chosen = self._choose(hold)
            if not chosen:
                raise PoolError("cannot give slots: too few different labels are free")
            slots = [Row() for _ in chosen]
            for row, (_, label) in zip(slots, chosen, strict=True):
                row.step, row.command = rows.SLOT, label
            self._keep_slots(hold, slots, [number for number, _ in chosen])
        return [(row.place, row.command) for row in hold.slots]

    def _choose(self, hold: Hold) -> list[Slot] | None:
        weight = hold.row.weight
        if hold.lender:
            among = self.slots(hold.lender)
            taken = {(row.place, row.command) for loan in hold.lender.loans for row in loan.slots}
            if not self.labels:
                return [slot for slot in among if slot not in taken][:weight]
            return among if hold.row.flags & rows.WHOLE else schedule.choose_slots(among, taken, weight)
        if not self.labels:
            return [(number, str(number)) for number in schedule.lowest_free(self._taken, weight)]
        if hold.row.flags & rows.WHOLE:
            return self.labels
        return schedule.choose_slots(self.labels, self._taken.items(), weight)

    def _keep_slots(self, hold: Hold, slots: list[Row], numbers: list[int] | None = None) -> None:
        """A slot's row is void without its hold's, so it needs no recovery of its own."""
        hold.slots += slots
        for index, row in enumerate(slots):
            if numbers:
                row.id, row.place = hold.row.id, numbers[index]
            if not hold.row.lender:
                self._taken[row.place] = row.command
        for row in slots if numbers else ():
            self._table.write(row)

    def find(self, hold_id: str) -> Hold | None:
        """The hold with this id, which is adopted if a client has it in a row."""
        if hold := self.known.get(hold_id):
            return hold
        client = self.clients.meet(rows.key_of(hold_id))
        if client is None or hold_id in self.known:
            return self.known.get(hold_id)
        row = next((row for row in client.rows() if row.id == hold_id), None)
        if row is None:
            return None
        # A client notes RELEASING and then looks at `watched`; we set `watched` and then look at the step.
        # However the two interleave, at least one sees the other.
        if not row.watched:
            rows.set_watched(client.file, row, rows.WANTED)
        row = rows.read_one(client.file, row.at)
        if row.id != hold_id or not row.has_token:
            return None
        rows.set_watched(client.file, row, rows.ADOPTED)
        return self._adopt(client, row)

    def _adopt(self, client: Client, row: Row) -> Hold:
        if row.id not in self.known:
            row.id, row.weight, row.lender = row.id or self._tickets.new_name(), 1, ""
            self.known[row.id] = Hold(row, client=client)
            client.adopted += 1
        return self.known[row.id]

    def _adopt_all(self, client: Client) -> None:
        """The rows of a dead client. Its forks may live on, and release theirs at any moment."""
        for row in client.rows():
            if not row.flags & rows.DETACHED:
                self.lose_row(client, row, row.id)

    def lose_row(self, client: Client, row: Row, hold_id: str) -> None:
        """Whoever wrote this row is dead. If it was RELEASING, only a recount can tell whether it wrote the token."""
        if row.id != hold_id or row.step == rows.IDLE:
            return
        if not row.has_token and row.id not in self.known:
            rows.erase(client.file, row)
        elif (hold := self._adopt(client, row)) not in self.suspects:
            self._suspect(hold)

    def refresh(self, hold: Hold) -> None:
        if hold.client:
            row = rows.read_one(hold.client.file, hold.row.at)
            hold.row.step, hold.row.status, hold.row.ticket = row.step, row.status, row.ticket
            hold.row.pid, hold.row.noted = row.pid, row.noted

    def follow(self, hold: Hold) -> None:
        """Do what the row's step asks for."""
        self.refresh(hold)
        if hold.row.step == rows.EXITED:
            self.end(hold)
        elif hold.row.step == rows.KILLED and hold.ticket is None:
            self._suspect(hold)

    def save(self, hold: Hold) -> None:
        if hold.client is None and hold.row.at >= 0:
            self._table.write(hold.row)

    def _closed(self, hold: Hold) -> None:
        """The ticket has closed with no word of an exit."""
        assert hold.ticket
        if hold.ticket.unread and self._tickets.take_back(hold.ticket):
            self.end(hold, ran=False)
        else:
            self._tickets.close(hold.ticket)
            hold.ticket = None
            self._suspect(hold)

    def _suspect(self, hold: Hold) -> None:
        if not hold.over:
            self.suspects[hold] = None
            self.on_suspect()
            self.on_change(hold)

    def end(self, hold: Hold, ran: bool = True) -> None:
        """The job is over. Its tokens stay out until its children have given them back."""
        if hold.over:
            return
        hold.over = True
        self.suspects.pop(hold, None)
        if hold.row.flags & rows.BRIDGED:
            self._leave_build(hold)
        if ran:
            self.on_end(hold.row, hold.slots)
        if hold.loans:
            hold.row.step = rows.EXITED
            self.save(hold)
        else:
            self._finish(hold)
        if hold.ticket:
            self._tickets.close(hold.ticket)
        self.on_change(hold)

    def _finish(self, hold: Hold) -> None:
        row, void, lender = hold.row, hold.slots, hold.lender
        del self.known[row.id]
        self.exclusive -= self._is_exclusive(row)
        if hold.client:
            rows.erase(hold.client.file, row)  # first: a kill in between then loses the token, and cannot double it
            self._reserve.receive()
            self.clients.let_go(hold.client)
        else:
            self._table.erase(row)
            void = void if row.lender else self._reserve.restore(row, void)
        for slot in () if row.lender else hold.slots:
            self._taken.pop(slot.place, None)
        for slot in void:
            self._table.erase(slot)
        if lender:
            lender.loans.remove(hold)
            lender.idle += row.weight
            if lender.over and not lender.loans:
                self._finish(lender)
