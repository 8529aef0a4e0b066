"""`Pool`: a client, with the ways to run jobs on it."""

from __future__ import annotations

import os

from .client.client import Client
from .errors import NoSuchPool, PoolError
from .store.settings import Settings, Terms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from subprocess import Popen
    from typing import Any, Literal, ParamSpec, TypeVar, overload

    from .client.aio import Acquisition
    from .client.request import Weight
    from .client.status import Status
    from .client.token import Token
    from .jobs.batch import Batch, CapturedJob, Job
    from .jobs.fork import Forks, Worker

    P = ParamSpec("P")
    T = TypeVar("T")
    F = TypeVar("F", bound=Callable[..., Any])


class Pool:
    """A concurrency limit, shared with every process that names the same pool.

    A name with a limit or settings makes the pool or joins it, and a name alone joins. With no name the
    pool is private, unless this is a job and nothing else is given: then it is the job's pool.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] | None = None,
        limit: int | None = None,
        *,
        slots: Iterable[str | int] | None = None,
        rate: float | None = None,
        memfree: int | None = None,
        load: float | None = None,
    ) -> None:
        self._client = Client(name, Terms(limit, slots, rate, memfree, load), traced=True)
        self._forks: Forks | None = None
        self._bridge: tuple[object, str] = (None, "")
        self._entered_by = 0

    @classmethod
    def from_fd(cls, fd: int) -> Pool:
        """Join the pipe that a script left open on this descriptor."""
        return cls(f"/dev/fd/{fd}")

    @property
    def name(self) -> str | None:
        return self._client.name

    @property
    def limit(self) -> int | None:
        """The present limit, or None for a script's own pipe."""
        self._client.check()
        return self._client.limit

    @property
    def path(self) -> str:
        """The pipe for classic scripts."""
        from .jobs import classic

        client = self._client
        if client.check().folder.foreign:
            return client.reference
        if not classic.needs_bridge(client):
            return classic.link(client, 0)
        if self._bridge[0] != (job := (os.getpid(), client.lender().holds)):
            self._bridge = job, classic.bridge_for_program(client)
        return self._bridge[1]

    def acquire(self, weight: Weight = 1, timeout: float | None = None, *, priority: int | None = None) -> Token:
        """Wait for `weight` tokens, taken whole. Raises TimeoutError after `timeout` seconds; 0 tries once."""
        return self._client.acquire(weight, timeout, priority)

    def acquire_async(
        self, weight: Weight = 1, timeout: float | None = None, *, priority: int | None = None
    ) -> Acquisition:
        """`acquire` for `await` and `async with`."""
        from .client.aio import Acquisition

        return Acquisition(self._client, weight, timeout, priority)

    if TYPE_CHECKING:

        @overload
        def limited(self, fn: F, /) -> F: ...

        @overload
        def limited(
            self, /, *, weight: Weight = 1, timeout: float | None = None, priority: int | None = None
        ) -> Callable[[F], F]: ...

    def limited(
        self, fn: F | None = None, /, *, weight: Weight = 1, timeout: float | None = None, priority: int | None = None
    ) -> F | Callable[[F], F]:
        """A decorator: each call of the function or coroutine holds a token."""
        from .client.limited import Limiter

        limiter = Limiter(self._client, weight, timeout, priority)
        return limiter.wrap if fn is None else limiter.wrap(fn)

    def status(self) -> Status:
        """Who holds tokens and who waits, as of now."""
        from .client.status import status

        return self._client.use(status)

    def resize(self, n: int) -> None:
        """Change the limit for all users. Shrinking ends no job; 0 pauses the pool."""
        from .client import control

        self._client.use(lambda connection: control.resize(connection, n))

    def fork(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Worker[T]:
        """Wait for a token, then call `fn` in a forked child."""
        if self._forks is None or self._forks not in self._client.work:
            from .jobs.fork import Forks

            self._client.work[forks := Forks(self._client)] = None
            self._forks = forks
        return self._forks.start(fn, args, kwargs)

    if TYPE_CHECKING:

        @overload
        def run(
            self,
            commands: Iterable[Any],
            *,
            capture: Literal[True],
            timeout: float | None = None,
            retries: int = 0,
            ordered: bool = False,
            popen: Callable[..., Popen[Any]] | None = None,
            weight: Weight = 1,
            slot_var: str | None = None,
            priority: int | None = None,
            joblog: str | os.PathLike[str] | None = None,
            resume: bool | Literal["failed"] = False,
        ) -> Batch[CapturedJob]: ...

        @overload
        def run(
            self,
            commands: Iterable[Any],
            *,
            capture: bool = False,
            timeout: float | None = None,
            retries: int = 0,
            ordered: bool = False,
            popen: Callable[..., Popen[Any]] | None = None,
            weight: Weight = 1,
            slot_var: str | None = None,
            priority: int | None = None,
            joblog: str | os.PathLike[str] | None = None,
            resume: bool | Literal["failed"] = False,
        ) -> Batch[Job]: ...

    def run(
        self,
        commands: Iterable[Any],
        *,
        capture: bool = False,
        timeout: float | None = None,
        retries: int = 0,
        ordered: bool = False,
        popen: Callable[..., Popen[Any]] | None = None,
        weight: Weight = 1,
        slot_var: str | None = None,
        priority: int | None = None,
        joblog: str | os.PathLike[str] | None = None,
        resume: bool | Literal["failed"] = False,
    ) -> Batch[Job]:
        """Run commands, and yield each Job as it ends. A string is a bash line; a sequence is argv."""
        from .jobs.batch import Batch
        from .jobs.logbook import Logbook
        from .jobs.runner import Rules

        rules = Rules((1, 2) if capture else (), timeout, retries, weight, slot_var, priority)
        return Batch(self._client, commands, rules, ordered, popen, Logbook(joblog, resume))

    def close(self) -> None:
        """Wait for workers and executors, leave the pool, and raise a failure that nobody collected."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Pool:
        if self._client.closed or self._entered_by == os.getpid():
            why = "closed" if self._client.closed else "already entered"
            raise PoolError(f"cannot enter the pool: it is {why}; to hold a token, write `with pool.acquire():`")
        self._entered_by = os.getpid()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._client.wind_up(error)
        finally:
            self._client.close()

    def __reduce__(self) -> tuple[object, ...]:
        folder = self._client.check().folder
        address = self._client.reference if folder.foreign else f"{folder.path}/pipe"
        return _rejoin, (address, self.name, Settings.of(folder).first.given())

    def __repr__(self) -> str:
        return f"<Pool {self._client.reference}>"


def _rejoin(address: str, name: str | None, terms: dict[str, Any]) -> Pool:
    """By its path, as the other process may have another FIFOPOOL_DIR; and by its name if it has ended meanwhile."""
    try:
        return Pool(address)
    except NoSuchPool:
        if name is None:
            raise
    return Pool(name, **{key: value for key, value in terms.items() if value})


def client_of(pool: Pool) -> Client:
    """For the package's other ways to run jobs on a pool."""
    return pool._client
