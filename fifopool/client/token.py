"""A hold as its user sees it."""

from __future__ import annotations

from _thread import RLock

from ..errors import PoolError
from ..store import rows, traces
from . import nesting
from .holds import Hold

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..keeper.schedule import Slot

TURN_SECONDS = 0.001  # how long a client may go on using one token for brief tasks while others wait


class _Finished:
    hold: Hold | None


class _Unfinished(_Finished):
    """Releases an entered token if Ctrl-C comes on the very way into `__exit__`.

    It is disarmed by a change of class, since a `__del__` that always ran would swallow some Ctrl-Cs.
    """

    def __del__(self) -> None:
        if hold := getattr(self, "hold", None):
            hold.end()
            hold.forget()


class Token:
    """The right to run one job, until `release()` or the end of a `with` block."""

    _hold: Hold | None = None
    _slots: list[Slot] | None = None
    _unfinished: _Finished | None = None

    def __enter__(self) -> Token:
        if self._unfinished is None:
            self._unfinished = unfinished = _Unfinished()
            unfinished.hold = self._hold
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        hold = self._hold
        if hold is not None:
            try:
                del self._hold  # of two threads that release at once, only one can
            except AttributeError:
                return
            try:
                hold.end()
            except BaseException:  # Ctrl-C, perhaps before anything was done
                hold.end()
                raise
            finally:
                if self._unfinished is not None:
                    self._unfinished.__class__ = _Finished
                hold.forget()

    def release(self) -> None:
        """Give the token back. In a forked child this does nothing: the token is the parent's."""
        if self._hold is None:
            raise PoolError("cannot release the token: it was already released")
        self.__exit__(None, None, None)

    def _held(self) -> Hold:
        if self._hold is None:
            raise PoolError("cannot use the token: it was already released")
        return self._hold

    def _get_slots(self) -> list[Slot]:
        if self._slots is None:  # they stay known after the release, as for a log line
            hold = self._held()
            self._slots = hold.slots or hold.holds.connection.call("slots", f"of={hold.expose()}", patient=True) or []
        return self._slots

    @property
    def slots(self) -> tuple[int, ...]:
        """Numbers from 0, one per unit of weight, that no other running job of the pool has."""
        if self._hold and self._hold.holds.connection.folder.foreign:
            raise PoolError("cannot give slot numbers: the pool is a script's own pipe; its values are in `labels`")
        return tuple(number for number, _ in self._get_slots())

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of those slots, or else their numbers as text. On a script's own pipe, the tokens' values."""
        return tuple(label for _, label in self._get_slots())

    @property
    def env(self) -> dict[str, str]:
        """Variables that let a child process borrow this token when it uses the pool."""
        hold = self._held()
        return {
            nesting.POOL_VARIABLE: hold.holds.reference,
            traces.HOLDS_VARIABLE: _entry(hold) + nesting.outer_holds(),
        }


def lendable(token: Token, pool_id: str, weight: int) -> str:
    """The id of its hold, if that is this process's own, and has so many tokens of this pool."""
    hold = token._held()
    fits = hold.holds.connection.folder.id == pool_id and hold.weight >= weight and not hold.holds.forked
    return hold.expose() if fits else ""


def _entry(hold: Hold) -> str:
    return f"{hold.holds.connection.folder.id},{hold.expose()},{hold.priority}"


class JobToken(Token):
    """A token for a job in another process, which must keep it even if this one dies."""

    def __init__(self, hold: Hold | None = None) -> None:
        self._hold = hold

    @property
    def id(self) -> str:
        return self._held().expose()

    @property
    def entry(self) -> str:
        """How $FIFOPOOL_HOLDS lists it."""
        return _entry(self._held())

    @property
    def weight(self) -> int:
        return self._held().weight

    @property
    def exposed(self) -> bool:
        return self._held().exposed

    @property
    def cancelled(self) -> bool:
        """Whether `fifopool cancel` has stopped the job."""
        folder = self._held().holds.connection.folder
        return bool(folder.state.cancels) and folder.has(self.id + rows.CANCELLED)

    def trace(self) -> traces.Trace:
        hold = self._held()
        return traces.Trace({hold.expose(), hold.ticket_name}, hold.since, in_files=True)

    def guard(self) -> int:
        """A descriptor for the job to inherit, until `note_pid`. The hold lives while any process has it open."""
        return self._held().guard()

    def note_pid(self, pid: int) -> None:
        self._held().note_pid(pid)

    def finish(self, status: int, killed: bool) -> None:
        """End the hold. After a kill, the token stays out until all that the job started has ended."""
        hold = self._held()
        try:
            hold.end(killed, status)
        except BaseException:
            hold.end(killed, status)
            raise
        finally:
            self._hold = None
            hold.forget()

    def abandon(self) -> None:
        self.finish(137, killed=True)


class ForkToken(JobToken):
    """A token that the next fork of this thread takes over, so that the parent may be busy or dead when it ends."""

    def leave_to_fork(self) -> None:
        """From now on only the fork has the ticket."""
        hold, self._hold = self._held(), None
        hold.left = True
        hold.drop_ticket()
        hold.forget()

    def release_in_fork(self) -> None:
        hold = self._held()
        hold.holds.connection.mutex = RLock()
        hold.give_back()
