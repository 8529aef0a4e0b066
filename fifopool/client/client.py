"""The part of `Pool` that everything else is built on: joining, acquiring, resizing and leaving."""

from __future__ import annotations

import os

from ..core import registry
from ..core.life import LIMIT, Life
from ..errors import BadValue, PoolError
from . import nesting
from .member import Member
from .nesting import thread_jobs
from .search import Search, check_weight
from .token import JobToken, Token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn, Protocol

    from .aio import Acquisition
    from .ledger import Row
    from .nesting import Lender
    from .status import Status

    class Work(Protocol):
        def finish(self, error: BaseException | None) -> None:
            """Wind up as the pool closes, perhaps because of `error`. Raise a failure that nobody has seen."""


def _reference(life: Life, given: str | None) -> str:
    """How jobs find the pool again, from any folder and with any descriptors."""
    if life.foreign:
        real = os.path.realpath(given or "")
        same = os.path.exists(real) and os.path.samestat(os.stat(real), os.fstat(life.anchor))
        return real if same else f"/proc/{os.getpid()}/fd/{life.anchor}"
    by_name = given == life.name and os.path.isabs(os.environ.get("FIFOPOOL_DIR") or "/")
    return life.name if life.name and by_name else life.classic_pipe


class Client:
    def __init__(self, name: str | os.PathLike[str] | None = None, limit: int | None = None) -> None:
        if name is None:
            given = nesting.current_pool() if limit is None else None
        elif isinstance(name, (str, os.PathLike)):
            given = name if isinstance(name, str) else os.path.abspath(name)
        else:
            raise BadValue(f"bad pool name {name!r}: it must be text; for a private pool, write Pool(limit=N)")
        life = registry.join(given, limit)
        self.name, self.given = life.name, given
        self._owner = os.getpid()
        self._work: dict[Work, None] = {}
        try:
            self._member = Member(life, _reference(life, given))
        except OSError as error:
            life.close()
            raise PoolError(f"cannot join {life.label}: {error.strerror}") from error

    @property
    def member(self) -> Member:
        if self._member.forked and not self._member.closed:
            self._member = self._member.successor()
        return self._member

    @property
    def closed(self) -> bool:
        return self._member.closed

    @property
    def work(self) -> dict[Work, None]:
        """What must be wound up before the pool closes. A forked child answers for none of its parent's."""
        if self._owner != os.getpid():
            self._owner, self._work = os.getpid(), {}
        return self._work

    @property
    def life(self) -> Life:
        member = self.member
        member.check()
        return member.life

    @property
    def path(self) -> str:
        """The pipe for classic clients."""
        life = self.life
        return self._member.reference if life.foreign else life.classic_pipe

    @property
    def limit(self) -> int | None:
        """The present limit, or None for a script's own pipe."""
        life = self._member.life if not self.closed else self.life
        return None if life.foreign else life.words[LIMIT]

    def acquire(self, weight: int = 1, timeout: float | None = None) -> Token:
        """Wait for `weight` tokens, taken whole. Raises TimeoutError after `timeout` seconds; 0 tries once."""
        token = Token()
        token._row = (weight == 1 and not thread_jobs and self._member.take_free()) or self._search(
            weight, timeout, None, self.lender()
        )
        return token

    def acquire_async(self, weight: int = 1, timeout: float | None = None) -> Acquisition:
        """`acquire` for `await` and `async with`."""
        from .aio import Acquisition

        return Acquisition(self, weight, timeout)

    def lender(self) -> Lender | None:
        """The job that the calling thread runs in. Note it before handing work to another thread."""
        return nesting.lender(self._member.life.id)

    def check_weight(self, weight: int, lender: Lender | None) -> None:
        self.member.check()
        check_weight(self.member, weight, lender)

    def acquire_for_job(
        self,
        weight: int,
        lender: Lender | None,
        timeout: float | None = None,
        cancelled: Callable[[], object] | None = None,
        priority: int | None = None,
    ) -> JobToken:
        """Raises Cancelled once `cancelled()` is true. Call `wake` after making it so."""
        token = JobToken()
        token._row = (weight == 1 and not lender and self._member.take_free()) or self._search(
            weight, timeout, cancelled, lender
        )
        return token

    def acquire_here(self) -> JobToken:
        """One token for a job of the calling thread."""
        token = JobToken()
        token._row = self.acquire()._row
        return token

    def wake(self) -> None:
        if not self._member.forked:
            self._member.line.wake()

    def _search(
        self,
        weight: int,
        timeout: float | None,
        cancelled: Callable[[], object] | None,
        lender: Lender | None,
    ) -> Row:
        if timeout is not None and not (isinstance(timeout, (int, float)) and timeout == timeout):
            raise BadValue(f"bad timeout {timeout!r}: it must be a number of seconds")
        life = self._member.life
        try:
            member = self.member
            row = Search(member, weight, lender).run(timeout, cancelled)
            member.trusted_until = 0.0 if lender or member.closed else member.checked_until
            return row
        except TimeoutError:
            raise
        except FileNotFoundError:
            raise life.gone() from None
        except OSError as error:
            raise PoolError(f"cannot note a token in {life.holds}: {error.strerror}") from error

    def status(self) -> Status:
        """Who holds tokens and who waits, as of now."""
        from .status import Status

        return Status.of(self.life)

    def resize(self, n: int) -> None:
        """Change the limit for all users. Shrinking ends no job; 0 pauses the pool."""
        registry.resize(self.life, n)

    def close(self) -> None:
        """Leave the pool. Tokens that are still held stay held until they are released."""
        self._member.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle a Pool: in a task, fifopool.Pool() is the pool that it runs in")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._member.reference}>"
