"""`Pool`: a client, with the ways to run jobs on it."""

from __future__ import annotations

import os

from .client.client import Client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from subprocess import Popen
    from typing import Any, Literal, TypeVar, overload

    from .jobs.batch import Batch, CapturedJob, Job
    from .jobs.fork import Forks, Worker

    T = TypeVar("T")


class Pool:
    """A concurrency limit, shared with every process of this user that names the same pool.

    A name with a limit creates the pool or joins it, and a name alone joins. With no name the
    pool is private, unless this is a job and no limit is given: then it is the job's pool.
    """

    def __init__(self, name: str | os.PathLike[str] | None = None, limit: int | None = None) -> None:
        self._client = client = Client(name, limit)
        self.name, self.acquire, self.acquire_async = client.name, client.acquire, client.acquire_async
        self.status, self.resize = client.status, client.resize
        self._forks: Forks | None = None

    @classmethod
    def from_fd(cls, fd: int) -> Pool:
        """Join the pipe that a script left open on this descriptor."""
        return cls(f"/dev/fd/{fd}")

    @property
    def limit(self) -> int | None:
        return self._client.limit

    @property
    def path(self) -> str:
        return self._client.path

    def fork(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Worker[T]:
        """Wait for a token, then call `fn` in a forked child."""
        if self._forks is None or self._forks not in self._client.work:
            from .jobs.fork import Forks

            self._client.work[forks := Forks(self._client, self._wind_up)] = None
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
            weight: int = 1,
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
            weight: int = 1,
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
        weight: int = 1,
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
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._wind_up(error)
        finally:
            self._client.close()

    def _wind_up(self, error: BaseException | None = None) -> None:
        failures: list[BaseException] = []
        while pending := list(self._client.work):
            try:
                pending[0].finish(error)
            except KeyboardInterrupt as interrupt:
                if not isinstance(error, KeyboardInterrupt):  # the first one turns waiting into stopping
                    self._wind_up(interrupt)
                raise
            except Exception as failure:
                failures.append(failure)
            self._client.work.pop(pending[0], None)
        if failures and (error is None or (isinstance(error, SystemExit) and not error.code)):
            raise failures[0]


def client_of(pool: Pool) -> Client:
    """For the package's other ways to run jobs on a pool."""
    return pool._client
