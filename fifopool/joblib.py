"""A joblib backend. After `import fifopool.joblib`, write `joblib.parallel_config(backend="fifopool", pool=...)`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace
from typing import Any

import joblib
from joblib.externals.loky.backend import get_context
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase, SequentialBackend

from .errors import BadValue
from .executors.memory import PROTOCOL
from .executors.process import ProcessExecutor
from .executors.thread import ThreadExecutor
from .pool import Pool

try:
    from joblib.externals import cloudpickle
except ImportError:  # newer versions of joblib depend on it instead
    import cloudpickle


def _cloud_pickler(file: Any, buffer_callback: Any) -> Any:
    """joblib's users pass lambdas, and functions from a notebook."""
    return cloudpickle.Pickler(file, PROTOCOL, buffer_callback)


class _Processes(ProcessExecutor):
    _new_pickler = staticmethod(_cloud_pickler)


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Each of joblib's batches is a task that holds one token of `pool`, which is a `Pool` or a pool's name."""

    default_n_jobs = -1
    supports_retrieve_callback = supports_inner_max_num_threads = supports_sharedmem = True

    def __init__(
        self,
        pool: Pool | str | os.PathLike[str] | None = None,
        priority: int | None = None,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._pool = pool if isinstance(pool, Pool) else Pool(pool)
        self._priority = priority
        self._kept: dict[int | None, _Processes] = {}  # the last workers, which took seconds to import their libraries
        self._executor: ThreadExecutor | _Processes | None = None
        self._futures: set[Future[Any]] = set()
        self.parallel: Any = None

    def _width(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise BadValue("bad n_jobs 0: give a number of jobs, or -1 for the pool's limit")
        n_jobs = n_jobs or self.default_n_jobs
        return n_jobs if n_jobs > 0 else max(1, int(self._pool.limit or joblib.cpu_count()) + 1 + n_jobs)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Never 1, for which joblib would make the calls itself, with no token."""
        return max(2, self._width(n_jobs))

    def configure(
        self,
        n_jobs: int | None = None,
        parallel: Any = None,
        prefer: str | None = None,
        require: str | None = None,
        **_: object,
    ) -> int:
        if self.parallel is not parallel:  # several may be in use at once, so each gets a backend of its own
            own = copy.copy(self)
            own.parallel, own._futures = parallel, set()
            raise FallbackToBackend(own)
        self._cap = None if n_jobs in (None, -1) else self._width(n_jobs)
        self._threaded = prefer == "threads" or require == "sharedmem"
        return self.effective_n_jobs(n_jobs)

    def _new_executor(self) -> ThreadExecutor | _Processes:
        if self._threaded:
            return ThreadExecutor(self._pool, max_workers=self._cap, priority=self._priority)
        if not (executor := self._kept.get(self._cap)):
            executor = _Processes(self._pool, self._context(), max_workers=self._cap, priority=self._priority)
            self._kept.clear()
            self._kept[self._cap] = executor
        return executor

    def _context(self) -> Any:
        """joblib's own way to start a worker, which is safe after OpenMP and does not run the script again."""
        share = max(1, joblib.cpu_count() // self._width(-1))
        env = {
            name: str(self.inner_max_num_threads or os.environ.get(name, share)) for name in self.MAX_NUM_THREADS_VARS
        }
        return SimpleNamespace(Process=partial(get_context("loky").Process, env=env), get_start_method=lambda: "loky")

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], object] | None = None) -> Future[Any]:
        self._executor = self._executor or self._new_executor()
        future = self._executor.submit(func)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def get_nested_backend(self) -> tuple[Any, None]:
        """A task has one token, so a parallel loop inside it makes its calls in turn."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None

    def abort_everything(self, ensure_ready: bool = True) -> None:
        running = [future for future in list(self._futures) if not (future.cancel() or future.done())]
        if running and isinstance(self._executor, _Processes):
            self._kept.clear()
            self._executor.kill_workers()
        self._executor = None

    def terminate(self) -> None:
        self._executor = None  # unless it is kept, that shuts it down
        self.reset_batch_stats()


joblib.register_parallel_backend("fifopool", Backend)
