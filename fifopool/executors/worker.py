"""What a worker process does: run the bundles of calls that the program puts in their shared memory."""

from __future__ import annotations

import io
import os
import select
import signal
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from ..client import nesting
from ..jobs import outcome
from .memory import SPAN, Memory, NewPickler, load

_UNKNOWN = "cannot unpickle the task (if its code is newer than the workers, make a new executor)"
_in_task = False


class Setup(NamedTuple):
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    new_pickler: NewPickler


def waiter(fd: int, program: int) -> Callable[[], bool]:
    """Waits until `fd` is readable, or says False once the program is dead."""
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    poll.register(program, select.POLLIN)
    return lambda: all(ready != program for ready, _ in poll.poll())


def interrupt(number: int, frame: object) -> None:
    """Ctrl-C reaches the whole process group. Between tasks, it is for the program to act on."""
    if _in_task:
        raise KeyboardInterrupt


def serve(setup: Setup, bundles: int, results: int, permits: int, shared: int, program: int) -> None:
    for fd in (bundles, results, permits, shared, program):
        os.set_inheritable(fd, False)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    memory, wait = Memory(shared), waiter(bundles, program)
    while wait() and (message := os.read(bundles, SPAN.size)) and any(message):
        start, end, _ = SPAN.unpack(message)
        env, edges = load(memory.read(start, end))
        _run_bundle(setup, memory, results, permits, env, edges, end)


def _run_bundle(
    setup: Setup, memory: Memory, results: int, permits: int, env: dict[str, str], edges: list[int], end: int
) -> None:
    """`edges` has where each call starts and ends. Before the first lies their function, if they share one."""
    global _in_task
    began, pid, last = monotonic(), os.getpid(), len(edges) - 2
    nesting.enter_job(env)
    pickler = memory.pickler(setup.new_pickler)
    memory.end = end if last > 0 else 0  # a single call's result can take its place
    common = None
    for number in range(max(1, last + 1)):
        start, failed = memory.end, _UNKNOWN
        try:
            _in_task = True
            if edges:
                fn, args, kwargs = load(memory.read(edges[number], edges[number + 1]))
                if edges[0]:
                    fn = common = common or load(memory.read(0, edges[0]))
            else:
                fn, args, kwargs = _initialize, (setup,), None
            failed = ""
            try:
                value = fn(*args, **kwargs) if kwargs else fn(*args)
            finally:
                if os.getpid() != pid:  # a fork of the task's own has come back here
                    outcome.flush()
                    os._exit(0)
            failed = "cannot pickle the result"
            memory.dump(pickler, (value,))
            _in_task = False
        except BaseException as error:
            _in_task, memory.end = False, start
            reason = None if isinstance(error, KeyboardInterrupt) else failed
            memory.write(outcome.pack_error(error, reason, lambda each: _dumps(setup, each)))
        # Each task after the first needs a permit, which the program can take back. It is claimed
        # before this result is sent, or it could be one that was meant for the next bundle.
        try:
            more = number < last and os.read(permits, 1)
        except BlockingIOError:
            more = False
        if not more:
            outcome.flush()
        os.write(results, SPAN.pack(start, memory.end, monotonic() - began))
        if not more:
            return


def _initialize(setup: Setup) -> None:
    if setup.initializer:
        setup.initializer(*setup.initargs)


def _dumps(setup: Setup, value: object) -> bytes:
    file = io.BytesIO()
    setup.new_pickler(file, None).dump(value)
    return file.getvalue()
