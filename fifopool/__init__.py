"""One concurrency limit shared by the bash and Python jobs of a host."""

__version__ = "0.2.0"

MAIN = __file__.rpartition("/")[0] + "/__main__.py"  # runs the command under `python -IS`

# Imports are most of a short command's time, so each name is loaded when it is first used.
# For the same reason, modules spell TYPE_CHECKING out instead of importing `typing`.
_HOMES = {
    "Job": "jobs.batch",
    "Pool": "pool",
    "PoolError": "errors",
    "ProcessExecutor": "executors.process",
    "Status": "client.status",
    "ThreadExecutor": "executors.thread",
    "Token": "client.token",
    "Worker": "jobs.fork",
    "WorkerDied": "errors",
}
__all__ = [
    "Job",
    "Pool",
    "PoolError",
    "ProcessExecutor",
    "Status",
    "ThreadExecutor",
    "Token",
    "Worker",
    "WorkerDied",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import errors as errors
    from .client.status import Status
    from .client.token import Token
    from .errors import PoolError, WorkerDied
    from .executors.process import ProcessExecutor
    from .executors.thread import ThreadExecutor
    from .jobs.batch import Job
    from .jobs.fork import Worker
    from .pool import Pool
else:

    def __getattr__(name):
        if name == "errors":
            return __import__("fifopool.errors").errors
        if name not in _HOMES:
            raise AttributeError(f"module 'fifopool' has no attribute {name!r}")
        globals()[name] = value = getattr(__import__(f"fifopool.{_HOMES[name]}", fromlist=[name]), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
