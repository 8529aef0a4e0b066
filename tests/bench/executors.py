"""The executors against the standard ones. The first contestant of each race is fifopool."""

from .measure import python
from .peers import MP, POOL

PROCESSES = {
    "ProcessExecutor": POOL + "; executor = fifopool.ProcessExecutor(pool)",
    "ProcessPoolExecutor": MP + "import concurrent.futures as cf; executor = cf.ProcessPoolExecutor(4, mp)",
}
THREADS = {
    "ThreadExecutor": POOL + "; executor = fifopool.ThreadExecutor(pool)",
    "ThreadPoolExecutor": "import concurrent.futures as cf; executor = cf.ThreadPoolExecutor(4)",
}
SUBMIT = "assert [f.result() for f in [executor.submit(echo, n) for n in range(20000)]][-1]"
ONE_BY_ONE = "for n in range(2000): assert executor.submit(echo, n).result() == n"


def each(executors, timed, tasks, setup=""):
    """The time includes starting and ending the workers."""
    return {
        name: python(f"{setup}\n{making}", f"{timed}\nexecutor.shutdown()", per=tasks)
        for name, making in executors.items()
    }


def echoes(value, tasks, setup=""):
    timed = f"assert sum(map(len, executor.map(echo, [value] * {tasks}))) == len(value) * {tasks}"
    return each(PROCESSES, timed, tasks, f"{setup}\nvalue = {value}")


RACES = {
    "submit": (
        "a trivial task by submit",
        {
            **each(PROCESSES, SUBMIT, 20000),
            "Pool.apply_async": python(
                MP, "with mp.Pool(4) as p: [r.get() for r in [p.apply_async(echo, (n,)) for n in range(20000)]]", 20000
            ),
        },
    ),
    "map": (
        "a trivial task by map",
        {
            "ProcessExecutor.map": python(
                POOL, "with fifopool.ProcessExecutor(pool) as e: sum(e.map(echo, range(50000)))", per=50000
            ),
            "Pool.imap": python(MP, "with mp.Pool(4) as p: sum(p.imap(echo, range(50000)))", per=50000),
        },
    ),
    "round-trip": ("a trivial task, awaited before the next", each(PROCESSES, ONE_BY_ONE, 2000)),
    "payload": ("100 tasks of 1 MB each way, per task", echoes("b'x' * 2**20", 100)),
    "array": ("8 tasks with a 50 MB array each way, per task", echoes("numpy.ones(50 << 17)", 8, "import numpy")),
    "threads": ("a trivial task in a thread", each(THREADS, SUBMIT, 20000)),
    "thread-trip": ("the same, awaited before the next", each(THREADS, ONE_BY_ONE, 2000)),
}
