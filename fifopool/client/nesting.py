"""Which job this code runs in, and so whose token it may borrow."""

from __future__ import annotations

import os
from _thread import get_ident

from ..store.procs import HOLDS_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .token import Token

POOL_VARIABLE = "FIFOPOOL"

# Executor tasks that run in threads of this process, by thread. Other jobs are told through the environment.
thread_jobs: dict[int, Token] = {}


class Lender:
    """A job's hold, as its children know it. `root` is the outermost hold, which has the tokens and slots."""

    def __init__(self, hold: str, weight: str, root: str) -> None:
        self.hold, self.weight, self.root = hold, int(weight), root
        self.outer: Lender | None = None  # the job around this one, which lends once this one has ended


def outer_holds() -> str:
    """What follows a job's own entry in $FIFOPOOL_HOLDS. Outer holds stay listed: they may belong to other pools."""
    outer = os.environ.get(HOLDS_VARIABLE)
    return f" {outer}" if outer else ""


def environment(pool: str, entry: str) -> dict[str, str]:
    """The variables for a hold's job."""
    return {POOL_VARIABLE: pool, HOLDS_VARIABLE: entry + outer_holds()}


def current_pool() -> str | None:
    token = thread_jobs.get(get_ident())
    return (token.env if token else os.environ).get(POOL_VARIABLE) or None


def lender(life: str) -> Lender | None:
    """The innermost job of this pool that the calling thread runs in."""
    token = thread_jobs.get(get_ident())
    found = None
    for entry in reversed((token.env if token else os.environ).get(HOLDS_VARIABLE, "").split()):
        fields = entry.split(",")
        if len(fields) == 4 and fields[0] == life and fields[2].isdigit():
            found, outer = Lender(*fields[1:]), found
            found.outer = outer
    return found


def enter_job(env: dict[str, str]) -> None:
    """Make this process a job, whose uses of the pool borrow its token."""
    for name in env:
        os.environ[name] = env[name]
    from .member import members

    for member in members:
        member.trusted_until = 0.0
