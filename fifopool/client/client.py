"""What everything else is built on: joining a pool, acquiring, and leaving."""

from __future__ import annotations

import os
from _thread import RLock, get_ident

from ..errors import BadValue, Cancelled, PoolError
from ..store import messages, places, settings
from ..store.folder import PIPE
from ..store.linux import Bell
from ..store.settings import Settings, Terms
from . import forking, nesting, registry
from .connection import Connection
from .holds import Hold, Holds
from .nesting import Lender, thread_jobs
from .request import Request, Wish, checked_weight
from .token import ForkToken, JobToken, Token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol, TypeVar

    from .request import Weight

    T = TypeVar("T")

    class Work(Protocol):
        def finish(self, error: BaseException | None) -> None:
            """Wind up as the pool closes, perhaps because of `error`. Raise a failure that nobody has seen."""


forking.watch()


def _reference(connection: Connection, given: str | None) -> str:
    """How jobs find the pool again, from any folder and with any descriptors."""
    folder = connection.folder
    if folder.foreign:
        real = os.path.realpath(given or "")
        same = os.path.exists(real) and os.path.samestat(os.stat(real), os.fstat(connection.pipe))
        return real if same else f"/proc/{os.getpid()}/fd/{connection.pipe}"
    by_name = given == folder.name and places.chosen() in (None, os.environ.get("FIFOPOOL_DIR", "").rstrip("/"))
    return folder.name if folder.name and by_name else f"{folder.path}/{PIPE}"


class Client:
    """`command` is what `status` shows for all its jobs. With `traced`, this process holds tokens for itself."""

    _holds: Holds | None = None

    def __init__(
        self,
        name: str | os.PathLike[str] | None,
        terms: Terms,
        timeout: float | None = None,
        command: str = "",
        traced: bool = False,
    ) -> None:
        if name is None:
            given = None if terms.given() else nesting.current_pool()
        elif isinstance(name, (str, os.PathLike)):
            given = name if isinstance(name, str) else os.path.abspath(name)
        else:
            raise BadValue(f"bad pool name {name!r}: it must be text; for a private pool, write Pool(limit=N)")
        if terms.limit == 0:
            raise BadValue("bad limit 0: it must be a whole number from 1 to 61441; `fifopool resize` pauses a pool")
        self.connection = connection = registry.join(given, terms, timeout)
        self.name, self.given, self.reference = connection.folder.name, given, _reference(connection, given)
        self._command, self._traced = command, traced
        self._worker = os.getpid()
        self._work: dict[Work, None] = {}
        self._renewals: dict[int, RLock] = {}  # by pid, as an inherited lock may be taken for good
        self._begin()

    def _begin(self) -> Holds:
        self._bells: set[Bell] = set()
        self._mutex = RLock()
        lender = nesting.lender(self.connection.folder.id, None)
        self._priority, self._nested = lender.priority, bool(lender.holds)
        self._holds = Holds(self.connection, self.reference, self._command, self._traced)
        return self._holds

    @property
    def holds(self) -> Holds:
        holds = self._holds
        assert holds
        if holds.forked and not holds.closed:  # a child shares the descriptors, but no row, ticket or lock
            with self._renewals.setdefault(os.getpid(), RLock()):
                if self._holds is holds:
                    self.connection.renew()
                    self._begin()
            return self.holds
        return holds

    @property
    def closed(self) -> bool:
        return self.holds.closed

    @property
    def work(self) -> dict[Work, None]:
        """What must be wound up before the pool closes. A forked child answers for none of its parent's."""
        if self._worker != os.getpid():
            self._worker, self._work = os.getpid(), {}
        return self._work

    def check(self) -> Connection:
        if self.closed:
            raise PoolError(f"cannot use {self.connection.folder.label}: it is closed")
        if self.connection.state.ended:
            raise self.connection.folder.gone()
        return self.connection

    def use(self, call: Callable[[Connection], T]) -> T:
        """The descriptors stay open for the call, even if another thread closes the pool meanwhile."""
        holds, user = self.holds, object()
        try:
            holds.requests.add(user)
            return call(self.check())
        finally:
            holds.forget(user)

    @property
    def limit(self) -> int | None:
        """The present limit, or None for a script's own pipe."""
        limit = self.connection.state.limit
        return None if limit < 0 else limit

    @property
    def paced(self) -> bool:
        """Whether each start must be asked for, so that tasks may not share a token."""
        return bool(self.connection.state.paced)

    def lender(self, thread: object = None, within: str = "") -> Lender:
        """Note it before handing work to another thread. `within` is a hold to borrow before those of jobs."""
        lender = nesting.lender(self.connection.folder.id, thread or get_ident())
        lender.holds[:0] = [within] if within else []
        return lender

    def check_weight(self, weight: Weight) -> None:
        folder = self.check().folder
        if (number := checked_weight(weight)) not in (1, messages.ALL):
            settings.check_weight(number, Settings.of(folder), folder.label)

    def take_free(self, token: Token, thread: object) -> bool:
        """The short way to one token, when it lies in the pipe and there is no loan to ask for."""
        holds = self._holds
        if holds is None or not holds.gate[0] or self._nested or (thread_jobs and get_ident() in thread_jobs):
            return False
        try:
            token._hold = row = holds.spare.pop()
        except IndexError:
            return False
        try:
            if holds.gate[0] and row.take(self._priority):  # a `close` since the first look has not counted this row
                row.thread = thread
                return True
        except BaseException:
            token.release()
            raise
        token.release()
        return False

    def acquire(
        self, weight: Weight = 1, timeout: float | None = None, priority: int | None = None, within: str = ""
    ) -> Token:
        token = Token()
        if not (weight == 1 and priority is None and self.take_free(token, get_ident())):
            token._hold = hold = self.wait(Wish(self.lender(None, within), weight, priority), timeout)
            hold.thread = get_ident()
        return token

    def request(self, wish: Wish, timeout: float | None = None) -> Request:
        return Request(self.holds, wish, timeout)

    def wait(self, wish: Wish, timeout: float | None = None, cancelled: Callable[[], object] | None = None) -> Hold:
        """Raises Cancelled once `cancelled()` is true. Call `wake` after making it so."""
        request = self.request(wish, timeout)
        try:
            hold = request.poll(0 if cancelled else 60)
            while hold is None:
                hold = self._poll_unless(request, cancelled) if cancelled else request.poll(60)
            return hold
        finally:
            request.cancel()

    def _poll_unless(self, request: Request, cancelled: Callable[[], object]) -> Hold | None:
        bell = Bell()
        try:
            self._bells.add(bell)
            if cancelled():
                raise Cancelled
            return request.poll(60, bell.fd)
        finally:
            with self._mutex:
                self._bells.discard(bell)
                bell.close()

    def wake(self) -> None:
        if self._holds and not self._holds.forked:
            with self._mutex:
                for bell in list(self._bells):
                    bell.ring()

    def acquire_for_job(
        self,
        weight: Weight,
        lender: Lender | None,
        timeout: float | None = None,
        cancelled: Callable[[], object] | None = None,
        priority: int | None = None,
    ) -> JobToken:
        """For a client with a backlog."""
        token = JobToken()
        plain = (
            weight == 1 and priority is None and not (lender and (lender.holds or lender.priority != self._priority))
        )
        if not (plain and self.take_free(token, None)):
            wish = Wish(lender or self.lender(), weight, priority)
            wish.has_more = True
            token._hold = self.wait(wish, timeout, cancelled)
        return token

    def acquire_for_fork(self) -> ForkToken:
        token = ForkToken()
        if not (self.take_free(token, None) or (self.holds.recycle() and self.take_free(token, None))):
            wish = Wish(self.lender())
            wish.has_more, wish.fields = True, " mark="
            token._hold = self.wait(wish)
        try:
            token._held().prepare_fork()
        except BaseException:
            token.release()
            raise
        return token

    def wind_up(self, error: BaseException | None = None) -> None:
        """Wait for all of `work`, and raise a failure that nobody has seen."""
        failures: list[BaseException] = []
        while pending := list(self.work):
            try:
                pending[0].finish(error)
            except KeyboardInterrupt as interrupt:
                if not isinstance(error, KeyboardInterrupt):  # the first one turns waiting into stopping
                    self.wind_up(interrupt)
                raise
            except Exception as failure:
                failures.append(failure)
            self.work.pop(pending[0], None)
        if failures and (error is None or (isinstance(error, SystemExit) and not error.code)):
            raise failures[0]

    def close(self) -> None:
        """Leave the pool. Tokens that are still held stay held until they are released."""
        if self._holds:
            self._holds.close()
            self.wake()

    def __del__(self) -> None:
        if self._holds and not self._holds.closed:
            self._holds.close()
