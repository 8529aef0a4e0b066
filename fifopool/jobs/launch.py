"""Turning a command and a token into a running job."""

from __future__ import annotations

import errno
import os
import time

from ..client import nesting
from ..store.traces import HOLDS_VARIABLE
from . import child
from .child import Child

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from subprocess import Popen
    from typing import Any

    from ..client.client import Client
    from .reaper import Run

    Start = Callable[[Run, dict[bytes, bytes], dict[int, int]], int | Popen[Any]]

_HOLDS, _OWN_SLOTS = HOLDS_VARIABLE.encode(), nesting.OWN_SLOTS_VARIABLE.encode()


def start_argv(argv: list[bytes], env: dict[bytes, bytes], fds: dict[int, int]) -> int:
    try:
        return child.spawn(argv[0], argv, env, fds)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return start_argv([b"/bin/sh", b"-c", b'exec "$0" "$@"', *argv], env, fds)  # a script with no #! line


def is_exported_function(name: bytes, env: dict[bytes, bytes]) -> bool:
    return b"BASH_FUNC_" + name + b"%%" in env


def start_words(argv: list[bytes], env: dict[bytes, bytes], fds: dict[int, int]) -> int:
    """Start a program, or a function that bash has exported."""
    if is_exported_function(argv[0], env):
        argv = [b"bash", b"-c", b'"$@"', b"bash", *argv]
    return start_argv(argv, env, fds)


class Launcher:
    """`start(run, env, fds)` makes the process. `fds` maps descriptors of the job to ours, and has its guard.

    `env` is one dictionary for all jobs, so `start` must neither keep nor change it.
    """

    def __init__(self, client: Client, start: Start, slot_var: str | None) -> None:
        child.check_statuses_come()
        self.env = {**os.environb, nesting.POOL_VARIABLE.encode(): os.fsencode(client.reference)}
        self._start, self._slot_var = start, slot_var
        self._outer = os.fsencode(nesting.outer_holds())
        self._outer_slots = (b" " + self.env.get(_OWN_SLOTS, b"")).rstrip()
        self._guard_fd = child.guard_fd()

    def launch(self, run: Run, fds: dict[int, int]) -> None:
        """Start the job, or note in `run` why it cannot start. Raises if descriptors or processes are short."""
        token, env = run.token, self.env
        env[_HOLDS] = token.entry.encode() + self._outer
        if self._slot_var:
            env[self._slot_var.encode()] = slots = os.fsencode(",".join(token.labels))
            env[_OWN_SLOTS] = b"%s=%s%s" % (self._slot_var.encode(), slots, self._outer_slots)
        guard, below = token.guard(), self._guard_fd - 1
        if run.log_fd >= 0:  # it is copied first, so it must not land on ours of the guard
            fds[below - 1 if guard == below else below] = run.log_fd
        fds[self._guard_fd] = guard
        try:
            run.started, run.began = time.time(), time.monotonic()
            started = self._start(run, env, fds)
            pid, process = (started, None) if isinstance(started, int) else (started.pid, started)
            token.note_pid(pid)
        except OSError as error:
            if child.is_shortage(error) or error.errno is None:
                raise
            run.returncode, run.problem = child.start_failure(error)
        except ValueError as error:
            if "null" not in str(error):
                raise
            run.returncode, run.problem = child.start_failure(error)
        if not run.problem:
            run.child = Child(pid, process)  # only now, so that there is a descriptor for it
