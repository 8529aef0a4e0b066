"""`Pool.run`."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

from ..client.client import Client
from ..errors import BadValue, PoolError, ending
from .launch import start_argv
from .logbook import Logbook, argv_of, inform
from .reaper import GRACE_SECONDS, Run
from .runner import Rules, Runner
from .shell_line import start_line

if TYPE_CHECKING:
    from subprocess import Popen


class Job(NamedTuple):
    """A finished command. `returncode` is negative for a signal, and 126 or 127 if it could not start."""

    command: Any
    returncode: int
    stdout: bytes | None
    stderr: bytes | None
    started: float
    duration: float
    process: Popen[Any] | None
    timed_out: bool
    tries: int


if TYPE_CHECKING:

    class CapturedJob(Job):
        """How a type checker sees a Job that was run with `capture=True`."""

        stdout: bytes  # pyright: ignore
        stderr: bytes  # pyright: ignore


J = TypeVar("J", bound=Job, covariant=True)


class _Captured:
    def __init__(self, run: Run) -> None:
        self.out: list[bytes] = []
        self.err: list[bytes] = []

    def add(self, fd: int, data: bytes) -> None:
        (self.out if fd == 1 else self.err).append(data)


def _start_command(run: Run, env: dict[bytes, bytes], fds: dict[int, int]) -> int:
    if isinstance(run.item, (str, bytes)):
        return start_line(os.fsencode(run.item), env, fds)
    return start_argv(argv_of(run.item), env, fds)


class Batch(Generic[J]):
    """An iterator of Jobs. Nothing starts until it is iterated; leaving the loop stops the running jobs."""

    def __init__(
        self,
        client: Client,
        commands: Iterable[Any],
        rules: Rules,
        ordered: bool,
        popen: Callable[..., Popen[Any]] | None,
        logbook: Logbook,
    ) -> None:
        if isinstance(commands, (str, bytes)):
            raise BadValue(f"bad commands {commands!r}: pass a list of commands, even for one")
        self._client, self._commands, self._ordered, self._popen = client, iter(commands), ordered, popen
        self._logbook, self._capture = logbook, bool(rules.capture)
        self._runner = Runner(client, rules, self._start_with_hook if popen else _start_command, _Captured)
        self._early: dict[int, Run] = {}  # finished ahead of their turn
        self._jobs: Iterator[Job] | None = None
        self._stopped = self._closed = self._complete = self._failure_seen = False
        client.work[self] = None

    def __next__(self) -> J:
        self._check_not_stopped()
        try:
            if self._jobs is None:
                items = self._logbook.open(self._commands)
                if self._closed:  # while that waited for the jobs of a killed batch
                    self._logbook.close()
                    self._check_not_stopped()
                self._runner.start(items, self._logbook.log)
                self._jobs = self._finished()
                atexit.register(self.close)
            return cast(J, next(self._jobs))
        except StopIteration:
            self._complete |= not self._stopped  # by another thread or a signal handler, while we waited
            self.close()
            self._check_not_stopped()
            raise
        except BaseException:
            self.close()
            raise

    def _check_not_stopped(self) -> None:
        if self._stopped and not self._complete:
            raise PoolError("cannot go on with the commands: they were stopped when their loop was left or closed")

    def __iter__(self) -> Iterator[J]:
        try:  # a `break` drops this generator, which is how we learn of it
            while job := next(self, None):
                yield job
        finally:
            self.close()

    def close(self) -> None:
        """Start nothing more, and stop the running jobs."""
        if self._closed or self not in self._client.work:  # a forked child leaves its parent's jobs alone
            return
        self._stopped = True
        if self._runner.needs_this_thread:
            self._runner.halt(GRACE_SECONDS)  # the loop or the pool does the rest
            return
        self._closed = True
        try:
            atexit.unregister(self.close)
            for run in (*self._runner.stop(), *self._logbook.failed_before):
                self._early[-1 - run.number] = run
                if not (self._capture or run.returncode):  # a failure may be due to the same Ctrl-C
                    self._logbook.add(run)
        finally:
            self._logbook.close()
        if not self._unseen_failure():
            del self._client.work[self]

    def _unseen_failure(self) -> Run | None:
        """Whoever has seen one failure and left the loop needs no reminder of the rest."""
        failed = (run for run in self._early.values() if run.returncode and not run.stopped)
        return None if self._failure_seen else next(failed, None)

    def finish(self, error: BaseException | None) -> None:
        self.close()
        if self._jobs is None:
            raise PoolError("the commands never ran: the result of pool.run(...) was not iterated")
        if run := self._unseen_failure():
            raise PoolError(f"the command {run.item!r} {ending(run.returncode)}, and its Job was not collected")

    def _runs(self) -> Iterator[Run]:
        """As they end, and among them the failures that a resume has skipped."""
        skipped = self._logbook.failed_before
        for run in self._runner.results():
            if not self._capture:
                self._logbook.add(run)
            yield run
            while skipped:
                yield skipped.popleft()
        while skipped:
            yield skipped.popleft()

    def _finished(self) -> Iterator[Job]:
        turn = 0
        for ended in self._runs():
            self._early[ended.number if self._ordered else turn] = ended
            while run := self._early.pop(turn, None):
                turn += 1
                job = _job(run, self._capture)
                self._failure_seen |= job.returncode != 0
                yield job
                # Only now has the caller dealt with its output, which a resume would not bring back.
                self._logbook.add(run, len(job.stdout or b""))

    def _start_with_hook(self, run: Run, env: dict[bytes, bytes], fds: dict[int, int]) -> Popen[Any]:
        assert self._popen
        options = {name: fds[fd] for fd, name in enumerate(("stdin", "stdout", "stderr")) if fd in fds}
        text = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        with ExitStack() as stack:
            copies = []  # with a `preexec_fn`, Popen runs the hooks of a fork, and ours would close the originals
            for ours in (fds[fd] for fd in fds if fd > 2):
                copies.append(os.dup(ours))
                stack.callback(os.close, copies[-1])
            return self._popen(run.item, **options, env=text, pass_fds=tuple(copies))


def _job(run: Run, capture: bool) -> Job:
    stdout = stderr = b"" if capture else None
    if run.output:
        stdout, stderr = b"".join(run.output.out), b"".join(run.output.err)
    if run.problem:
        message = f"cannot run {run.item!r:.200}: {run.problem}"
        if stderr is None:
            inform(message)
        else:
            stderr += os.fsencode(f"fifopool: {message}\n")
    process = run.child.process if run.child else None
    return Job(run.item, run.returncode, stdout, stderr, run.started, run.duration, process, run.timed_out, run.tries)
