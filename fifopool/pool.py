"""`Pool`: a client, with the ways to run jobs on it."""

from __future__ import annotations

import os

from .client.client import Client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from subprocess import Popen
    from typing import Any, Protocol, TypeVar

    from .jobs.batch import Batch
    from .jobs.fork import Forks, Worker

    T = TypeVar("T")

    class Work(Protocol):
        def finish(self, error: BaseException | None) -> None:
            """Wind up as the pool closes, perhaps because of `error`. Raise a failure that nobody has seen."""


class Pool(Client):
    """A concurrency limit, shared with every process of this user that names the same pool.

    A name with a limit creates the pool or joins it, and a name alone joins. With no name the
    pool is private, unless this is a job and no limit is given: then it is the job's pool.
    """

    def __init__(self, name: str | os.PathLike[str] | None = None, limit: int | None = None) -> None:
        super().__init__(name, limit)
        self._owner = os.getpid()
        self._work: dict[Work, None] = {}
        self._forks: Forks | None = None

    @classmethod
    def from_fd(cls, fd: int) -> Pool:
        """Join the pipe that a script left open on this descriptor."""
        return cls(f"/dev/fd/{fd}")

    @property
    def work(self) -> dict[Work, None]:
        """What `close` must wind up. A forked child answers for none of its parent's."""
        if self._owner != os.getpid():
            self._owner, self._work, self._forks = os.getpid(), {}, None
        return self._work

    def fork(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Worker[T]:
        """Wait for a token, then call `fn` in a forked child."""
        if self._forks is None or self._owner != os.getpid():
            from .jobs.fork import Forks

            self.work[forks := Forks(self, self._wind_up)] = None
            self._forks = forks
        return self._forks.start(fn, args, kwargs)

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
    ) -> Batch:
        """Run commands, and yield each Job as it ends. A string is a bash line; a sequence is argv."""
        from .jobs.batch import Batch
        from .jobs.runner import Rules

        rules = Rules((1, 2) if capture else (), timeout, retries, weight, slot_var)
        return Batch(self, commands, rules, ordered, popen)

    def close(self) -> None:
        """Wait for workers and executors, leave the pool, and raise a failure that nobody collected."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._wind_up(error)
        finally:
            super().close()

    def _wind_up(self, error: BaseException | None = None) -> None:
        failures: list[BaseException] = []
        while self._owner == os.getpid() and (pending := list(self._work)):
            try:
                pending[0].finish(error)
            except KeyboardInterrupt as interrupt:
                if not isinstance(error, KeyboardInterrupt):  # the first one turns waiting into stopping
                    self._wind_up(interrupt)
                raise
            except Exception as failure:
                failures.append(failure)
            self._work.pop(pending[0], None)
        if failures and (error is None or (isinstance(error, SystemExit) and not error.code)):
            raise failures[0]
