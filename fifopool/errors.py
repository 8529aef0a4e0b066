"""The package's errors. Each message is one line: what failed, why, and the fix where one is known."""

from __future__ import annotations


class PoolError(Exception):
    """The base of fifopool's own errors."""


class BadValue(PoolError, ValueError):
    """An argument that can never work."""


class NoSuchPool(PoolError):
    """The pool does not exist, or no longer does."""


class TurnedAway(PoolError):
    """`fifopool cancel` has ended the wait for a token."""


class Cancelled(Exception):
    """The caller no longer wants the token."""


class WorkerDied(PoolError):
    """A worker process ended without a result."""

    @classmethod
    def of(cls, pid: int, returncode: int | None) -> WorkerDied:
        return cls(f"worker {pid} gave no result: it {ending(returncode)}")


def ending(returncode: int | None) -> str:
    """How a process ended, from a return code in the style of `subprocess`."""
    if returncode is None:
        return "ended with an unknown status"
    if returncode >= 0:
        return f"exited with status {returncode}"
    import signal

    name = next((known.name for known in signal.Signals if known == -returncode), "a signal")
    return f"was killed by {name} (signal {-returncode})"


def whole_number(what: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, int) and not isinstance(value, bool) and least <= value <= (most or value):
        return value
    span = f"from {least} to {most}" if most else f"of at least {least}"
    raise BadValue(f"bad {what} {value!r}: it must be a whole number {span}")


def time_limit(value: object) -> float | None:
    if value is None or (isinstance(value, (int, float)) and value > 0):
        return value
    raise BadValue(f"bad timeout {value!r}: it must be a number of seconds above 0")
