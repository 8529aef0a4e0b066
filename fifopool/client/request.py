"""Getting a hold. The rule is: take a token if nobody waits; otherwise ask the keeper.

A request never blocks unless it is told to, and has a descriptor to wait on. So threads, asyncio and the loops
that run jobs all use it in the same way.
"""

from __future__ import annotations

from time import monotonic

from ..errors import BadValue, PoolError, whole_number
from ..store import messages
from . import nesting
from .connection import CHECK_SECONDS, Call, wait_for
from .holds import GrantedHold, Hold, Holds
from .nesting import Lender

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Weight = int | Literal["all"]

_DEFER_SECONDS = 0.02
_LONGEST_WAIT = 1e9


def checked_weight(weight: object) -> int:
    if weight == "all":
        return messages.ALL
    if isinstance(weight, str):
        raise BadValue(f"bad weight {weight!r}: it must be a whole number, or 'all'")
    return whole_number("weight", weight, 1, 0xFFFF)


def checked_priority(priority: object) -> int:
    return whole_number("priority", priority, -messages.MOST_PRIORITY, messages.MOST_PRIORITY)


class Wish:
    """What to ask for. One wish can serve a series of requests."""

    def __init__(self, lender: Lender, weight: Weight = 1, priority: int | None = None) -> None:
        self.lender, self.weight = lender, checked_weight(weight)
        self.priority = lender.priority if priority is None else checked_priority(priority)
        self.has_more = False  # another request will follow at once, so a lower priority should not slip in
        self.by_grant = False  # even if a token is free
        self.wants_slots = False
        self.fields = ""  # more of them for the keeper
        self.command = ""

    def for_variable(self, name: str | None) -> None:
        """The slots are to go into this variable."""
        if name is None:
            return
        if not (isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 100):
            raise BadValue(f"bad variable name {name!r}: use letters, digits and '_'")
        devices = nesting.users_devices(name)
        self.by_grant = self.wants_slots = True
        self.fields += f" var={name}" + ("" if devices is None else f" visible={devices}")


class Request:
    def __init__(self, holds: Holds, wish: Wish, timeout: float | None = None) -> None:
        if timeout is not None and not (isinstance(timeout, (int, float)) and timeout == timeout):
            raise BadValue(f"bad timeout {timeout!r}: it must be a number of seconds")
        self._holds, self._wish = holds, wish
        self._deadline = monotonic() + max(0, timeout) if timeout is not None and timeout < _LONGEST_WAIT else None
        self._call: Call | None = None
        self._defer_until = 0.0
        holds.requests.add(self)

    @property
    def fd(self) -> int:
        """After `poll` has returned None: wait until this is readable, or for `seconds`, and poll again."""
        return self._call.fd if self._call else self._holds.pipe

    @property
    def seconds(self) -> float:
        if self._call:
            return CHECK_SECONDS if self._call.fd >= 0 else 0
        return max(0.0, self._defer_until - monotonic())

    def poll(self, seconds: float = 0, bell: int = -1) -> Hold | None:
        """The hold, if it comes within this time and before `bell` rings. A hold or an error ends the request."""
        holds = self._holds
        try:
            if holds.closed:
                raise PoolError(f"cannot use {holds.connection.folder.label}: it is closed")
            hold = None if self._call else self._take()
            if hold is None:
                if self._call is None and self._defers():
                    if seconds:
                        wait_for(holds.pipe, min(seconds, self.seconds), bell)
                    return None
                if (hold := self._ask(seconds, bell)) is None:
                    return None
        except OSError as error:
            self.cancel()
            if isinstance(error, TimeoutError):
                raise
            folder = holds.connection.folder
            if not folder.intact():
                raise folder.gone() from None
            raise PoolError(f"cannot note a token in {folder.path}: {error.strerror}") from error
        except BaseException:
            self.cancel()
            raise
        self.cancel()
        return hold

    def _take(self) -> Hold | None:
        holds, wish = self._holds, self._wish
        if wish.weight != 1 or wish.by_grant or wish.lender.holds or not holds.gate[0]:
            return None
        row, taken = holds.new_row(), False
        try:
            taken = row.take(wish.priority)
        finally:
            if not taken:
                row.end()
                row.forget()
        return row if taken else None

    def _defers(self) -> bool:
        """While this client has every token, the next can only be its own, and a brief job is not worth a call.

        The keeper is told what priority to expect, in case another client asks meanwhile.
        """
        holds, wish, state, now = self._holds, self._wish, self._holds.connection.state, monotonic()
        if (
            not holds.gate[0]
            or holds.scripts[0]
            or (self._deadline is not None and self._deadline < now + _DEFER_SECONDS)
        ):
            return False
        if not self._defer_until:
            plain = wish.weight == 1 and not (wish.by_grant or wish.lender.holds)
            if not plain or len(holds.requests) > 1 or not holds.has_all(state.limit):
                return False
            self._defer_until = now + _DEFER_SECONDS
            state.expected_priority, state.expected_until = wish.priority, int((now + messages.EXPECT_SECONDS) * 1e9)
        return now < self._defer_until

    def _fields(self) -> str:
        holds, wish, row = self._holds, self._wish, self._holds.template
        fields = f"pid={row.client} group={row.group} uid={row.uid} ns={row.namespace} flags={row.flags}"
        fields += f" weight={wish.weight} priority={wish.priority} mark={row.mark}"
        if lenders := wish.lender.holds + nesting.outer_marks():
            fields += f" in={','.join(lenders)}"
        if wish.lender.thread is not None and (own := holds.of_thread(wish.lender.thread)):
            fields += f" holding={sum(hold.weight for hold in own)}"
        if self._deadline is not None:
            fields += f" wait={max(0, int((self._deadline - monotonic()) * 1000 + 0.999))}"
        return fields + " slots=1" * wish.wants_slots + " more=1" * wish.has_more + wish.fields

    def _ask(self, seconds: float, bell: int) -> Hold | None:
        holds, wish, connection = self._holds, self._wish, self._holds.connection
        if self._call is None:
            self._call = Call(connection, "ask", wish.command or holds.template.command)
            self._call.fields = self._fields
        call = self._call
        if (slots := call.answer(seconds, bell)) is None:
            # The keeper refuses a request when its time is up. Ours is only for a keeper that does not answer.
            if (
                self._deadline is not None
                and (late := monotonic() - self._deadline) > 0
                and late > connection.patience()
            ):
                raise TimeoutError(f"no token of {connection.folder.label} came in time: its keeper does not answer")
            return None
        hold = GrantedHold(holds, call.name, call.fd)
        hold.weight, hold.priority, hold.slots = wish.weight or connection.state.limit, wish.priority, slots or None
        call.fd = -1
        holds.granted.add(hold)
        return hold

    def cancel(self) -> None:
        """Leave the queue. It is safe to call again."""
        holds = self._holds
        if self._call:
            self._call.close()
            self._call.fields = str  # which has pointed back at us
        elif self._defer_until:
            holds.connection.state.expected_until = self._defer_until = 0
        holds.forget(self)
