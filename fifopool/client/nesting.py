"""Which job this code runs in, and so whose token it may borrow."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

from ..store.messages import DEFAULT_PRIORITY
from ..store.traces import CLIENTS_VARIABLE, HOLDS_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    class Job(Protocol):
        @property
        def env(self) -> dict[str, str]: ...


POOL_VARIABLE = "FIFOPOOL"
OWN_SLOTS_VARIABLE = "FIFOPOOL_SLOT_VARS"  # the VAR=VALUE pairs that fifopool itself has set
_MOST_LENDERS = 6  # so that a request stays short

# Executor tasks that run in threads of this process, by thread. Other jobs are told through the environment.
thread_jobs: dict[int, Job] = {}

_marks: list[str] = []  # the first is this process's own, however many threads have raced to make one


class Lender:
    """What a request has from the place where it was made: the jobs around it, and the thread's own tokens."""

    def __init__(self, holds: list[str], priority: int, thread: object) -> None:
        self.holds, self.priority, self.thread = holds, priority, thread


def _variable(name: str) -> str:
    job = thread_jobs.get(get_ident())
    return (job.env if job else os.environ).get(name, "")


def current_task() -> Any:
    """That of asyncio, or None. It does not import asyncio."""
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop() and asyncio.current_task()


def current_pool() -> str | None:
    return _variable(POOL_VARIABLE) or None


def lender(pool_id: str, thread: object) -> Lender:
    """$FIFOPOOL_HOLDS lists `POOL-ID,HOLD,PRIORITY` for each job around us, the innermost first."""
    entries = [fields for entry in _variable(HOLDS_VARIABLE).split() if len(fields := entry.split(",")) == 3]
    holds = [hold for pool, hold, _ in entries if pool == pool_id and len(hold) <= 24]
    given = entries[0][2] if entries else ""
    priority = (
        int(given) if given.isascii() and len(given) < 11 and given.removeprefix("-").isdigit() else DEFAULT_PRIORITY
    )
    return Lender(holds[:_MOST_LENDERS], priority, thread)


def outer_marks() -> list[str]:
    """Those of the programs that started this one, the nearest first."""
    return [mark for mark in os.environ.get(CLIENTS_VARIABLE, "").split()[:4] if mark not in _marks and mark.isalnum()]


def mark_process() -> str:
    """Put a mark in the environment, by which the keeper finds what this process has started if it dies.

    It is set once, as threads share the environment and could not each set one for their own hold.
    """
    if not _marks:
        _marks.append(os.urandom(6).hex())
    if _marks[0] not in (marks := os.environ.get(CLIENTS_VARIABLE, "")):
        os.environ[CLIENTS_VARIABLE] = f"{_marks[0]} {marks}".strip()
    return _marks[0]


def outer_holds() -> str:
    """What follows a job's own entry in $FIFOPOOL_HOLDS. Outer holds stay listed: they may belong to other pools."""
    outer = os.environ.get(HOLDS_VARIABLE)
    return f" {outer}" if outer else ""


def enter_job(env: dict[str, str]) -> None:
    """Make this process a job, whose uses of the pool borrow its token."""
    for name in env:
        os.environ[name] = env[name]


def users_devices(variable: str) -> str | None:
    """The list to which the user, and not fifopool, has limited a variable such as CUDA_VISIBLE_DEVICES."""
    value = os.environ.get(variable) if variable.endswith("_VISIBLE_DEVICES") else None
    if value is None or f"{variable}={value}" in os.environ.get(OWN_SLOTS_VARIABLE, "").split():
        return None
    return "".join(value.split())[:200]


os.register_at_fork(after_in_child=_marks.clear)
os.register_at_fork(after_in_child=thread_jobs.clear)
