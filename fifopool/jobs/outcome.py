"""Forking, and carrying a call's value or exception back from the child."""

from __future__ import annotations

import _thread
import io
import os
import sys
from _pickle import dumps, loads  # `pickle` imports `re`

from ..errors import PoolError
from ..store.linux import signals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAY_RAISE = (signals.SIGINT, signals.SIGTERM, signals.SIGHUP, signals.SIGALRM)


class RemoteTraceback(Exception):
    """The cause of an exception from a child, whose text is the child's traceback."""


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass


def fork(pids: list[int]) -> int:
    """The child's pid is added to `pids`, so that the parent has it even if this ends in Ctrl-C."""
    flush()  # or the child would print the parent's pending output again
    threaded = _thread._count()
    if sys.version_info >= (3, 12):
        import warnings

        # Python warns whenever other threads exist, because of the locks that they may hold. A child uses
        # none of ours, and those of its streams are renewed below. `catch_warnings` is not thread-safe.
        if not warnings.filters or getattr(warnings.filters[0][3], "pattern", "") != __name__:
            warnings.filterwarnings("ignore", category=DeprecationWarning, module=__name__)
    mask = signals.pthread_sigmask(signals.SIG_BLOCK, ())
    try:
        signals.pthread_sigmask(signals.SIG_BLOCK, _MAY_RAISE)  # Python drops what is raised in the hooks of a fork
        if pid := os.fork():
            pids.append(pid)
    finally:
        signals.pthread_sigmask(signals.SIG_SETMASK, mask)
    if pid == 0 and threaded:
        _renew_streams()
    if pid == 0 and (util := sys.modules.get("multiprocessing.util")):
        # As multiprocessing's own children do, or its queues and proxies would use the parent's connections.
        util._finalizer_registry.clear()
        util._run_after_forkers()
    if pid == 0 and "numpy.random.mtrand" in sys.modules:
        reseed_numpy()
    return pid


def reseed_numpy() -> None:
    """Python gives `random` a new seed in a forked child, but numpy's global generator would repeat the parent's."""
    try:
        mtrand = sys.modules["numpy.random.mtrand"]
        mtrand._rand._bit_generator.lock._at_fork_reinit()  # another thread may have been drawing at the fork
        mtrand.seed()
    except (KeyError, AttributeError):  # it is not imported, or only half
        pass


def _await_threads() -> None:
    """Wait for the threads that are not daemons, as the end of a program does."""
    threading = sys.modules.get("threading")
    if not threading or threading.active_count() == 1:
        return
    for hook in reversed(threading._threading_atexits):  # these end the idle threads of executors
        try:
            hook()
        except RuntimeError:  # it tried to join this thread, which was an executor's in the parent
            pass
    this = threading.current_thread()
    while others := [each for each in threading.enumerate() if each.is_alive() and not (each.daemon or each is this)]:
        others[0].join()


def before_exit() -> None:
    """What a child owes before `os._exit`: its threads' work, its output, and its puts to multiprocessing's queues."""
    if _thread._count():
        _await_threads()
    if util := sys.modules.get("multiprocessing.util"):
        util._run_finalizers()
    flush()


def _renew_streams() -> None:
    """A thread that was printing or logging at the fork has left its stream's buffer locked for good."""
    handlers = [handler() for handler in getattr(sys.modules.get("logging"), "_handlerList", ())]
    for stream in (sys.stdout, sys.stderr, *(getattr(handler, "stream", None) for handler in handlers)):
        buffer: Any = getattr(stream, "buffer", None)
        if type(buffer) in (io.BufferedWriter, io.BufferedRandom) and not buffer.closed:
            buffer.__init__(buffer.raw)


def pack_value(value: object) -> bytes:
    try:
        return dumps((value,), -1)
    except Exception as error:
        return pack_error(error, "cannot pickle the result")


def pack_error(error: BaseException, failed: str | None = None, pickle: Callable[[object], bytes] = dumps) -> bytes:
    import traceback

    summary = traceback.format_exception_only(error)[-1].strip()
    trace = "".join(traceback.format_exception(error))
    try:
        pickled = pickle(PoolError(f"{failed}: {summary}") if failed else error)
    except Exception as why:
        pickled = dumps(PoolError(f"cannot pickle the exception {summary}: {why}"))
    return dumps((pickled, summary, trace))


def unpack(data: bytes | memoryview, load: Callable[[Any], Any] = loads) -> tuple[Any, BaseException | None]:
    """The value and None, or None and the exception."""
    try:
        parts = load(data)
    except Exception as why:
        return None, PoolError(f"cannot unpickle the result: {why!r}")
    if len(parts) == 1:
        return parts[0], None
    pickled, summary, trace = parts
    try:
        error = loads(pickled)
        error.__cause__ = RemoteTraceback(f"\n{trace.rstrip()}")
    except Exception as why:
        error = PoolError(f"cannot rebuild the exception {summary}: {why!r}")
        error.__cause__ = RemoteTraceback(f"\n{trace.rstrip()}")
    return None, error
