"""`ProcessExecutor`: bundles, crashes, pickling and shared memory."""

import itertools
import os
import random
import signal
import threading
import time
from pathlib import Path

import numpy
import pytest
from harness import eventually, kill, proc
from tasks import job, note, notes

import fifopool
from fifopool import ProcessExecutor, ThreadExecutor


def note_or_job(value):
    return job(value) if isinstance(value, str) else note(value)


def test_bundling_keeps_priorities_cancelling_and_spreading_right(world):
    with ProcessExecutor(world.pool(1), paused=True) as executor:
        tasks = [executor.submit(note_or_job, value) for value in [*range(1000), "slow", *range(1000, 1100)]]
        executor.start()
        world.await_running(1)
        assert tasks[1001].cancel() and not tasks[1002].running() and tasks[1000].running()
        executor.schedule(note, ["urgent"], priority=11)
        world.open("slow")
    assert notes() == [*map(str, range(1000)), "urgent", *map(str, range(1001, 1100))]
    with ProcessExecutor(world.pool(4, "q")) as executor:
        results = executor.map(note_or_job, [*range(3000), *"abcd"])
        world.await_running(4)
        world.open()
        assert list(results)[2999:] == [2999, *"abcd"]


def test_max_tasks_per_child(world):
    with ProcessExecutor(world.pool(1), max_tasks_per_child=3) as executor:
        pids = [task.result() for task in [executor.submit(os.getpid) for _ in range(30)]]
    assert [len(list(same)) for _, same in itertools.groupby(pids)] == [3] * 10


def crash_at(n):
    return signal.raise_signal(signal.SIGKILL) if n % 500 == 499 else note(n)


def test_a_crash_fails_one_future(world):
    with ProcessExecutor(world.pool(4)) as executor:
        tasks = [executor.submit(crash_at, n) for n in range(2000)]
        errors = {n: error for n, task in enumerate(tasks) if (error := task.exception())}
        assert list(errors) == [499, 999, 1499, 1999] and len(notes()) == len(set(notes())) == 1996
        assert all(isinstance(error, fifopool.WorkerDied) and "SIGKILL" in str(error) for error in errors.values())


@pytest.mark.parametrize("priority", [0, 99])  # the higher one takes back every bundle
def test_crashes_and_cancelling_together(world, priority):
    with ProcessExecutor(world.pool(2)) as executor:
        tasks = [executor.submit(crash_at, n) for n in range(6000)]
        while not tasks[-1].done():
            executor.schedule(int, priority=priority).cancel()
            time.sleep(50e-6)  # lets the lanes have the GIL
    assert [n for n, task in enumerate(tasks) if task.exception()] == list(range(499, 6000, 500))
    assert len(notes()) == len(set(notes())) == 6000 - 12


def test_idle_workers_and_the_fork_server_may_be_killed(world):
    with ProcessExecutor(world.pool(1)) as executor:
        pids = [executor.submit(ask).result() for ask in (os.getpid, os.getppid)]
        for pid in pids:
            kill(pid)
        eventually(lambda: not os.path.exists(f"/proc/{pids[0]}/fd/0"))
        assert executor.submit(os.getpid).result() not in pids


def test_timeouts(world):
    pool = world.pool(1)
    with ProcessExecutor(pool) as executor:
        slow, quick = executor.schedule(job, ["a"], timeout=0.3), executor.schedule(int, timeout=30)
        assert isinstance(slow.exception(), TimeoutError) and not world.running() and quick.result() == 0
    with ThreadExecutor(pool) as executor, pytest.raises(ValueError, match="thread"):
        executor.schedule(int, timeout=1)


class NeedsTwo(Exception):
    def __init__(self, a, b):
        super().__init__(a)


def throw(kind):
    raise NeedsTwo("boom", 2) if kind == "rebuild" else ValueError("boom", threading.Lock())


def test_what_cannot_be_pickled_fails_alone(world):
    cases = [
        ((id, threading.Lock()), "pickle"),
        ((lambda: 1,), "lambda"),
        ((id, NeedsTwo(1, 2)), "unpickle the task"),
        ((threading.Lock,), "pickle the result"),
        ((NeedsTwo, 1, 2), "unpickle the result"),
        ((throw, "rebuild"), "NeedsTwo: boom"),
        ((throw, "pickle"), "boom"),
    ]
    with ProcessExecutor(world.pool(1), paused=True) as executor:
        good, bad = [], []
        for call, text in cases:
            good += [executor.submit(id, n) for n in range(100)]
            bad.append((executor.submit(*call), text))
        large = executor.submit(bytes, 10 << 20)
    assert not any(task.exception() for task in good) and len(large.result()) == 10 << 20
    assert [text for task, text in bad if text not in str(task.exception())] == []
    assert "in throw" in str(bad[-1][0].exception().__cause__)


def append(values):
    values.append(1)
    return len(values)


def test_bundled_tasks_do_not_share_arguments(world):
    with ProcessExecutor(world.pool(1)) as executor:
        assert set(executor.map(append, [[]] * 2000)) == {1}


def test_no_worker_outlives_a_killed_parent(world):
    program = """
        executors = [fifopool.ProcessExecutor(fifopool.Pool(limit=2)) for _ in range(2)]
        for executor in executors: list(executor.map(time.sleep, [0.01] * 4))
        os.kill(os.getpid(), 9)
    """
    world.python(program, status=-9)
    eventually(lambda: not world.processes())


def test_a_parent_with_threads_is_safe_and_quiet(world):
    program = """
        import logging, threading
        logging.basicConfig(filename=os.devnull); sys.stdout = open(os.devnull, "w"); lock = threading.Lock()
        def task(n):
            with lock: logging.error("task"); return n
        def noise():
            while True: logging.error("noise"); print("noise" * 999)
        threading.Thread(target=noise, daemon=True).start()
        with fifopool.Pool(limit=2) as pool, fifopool.ProcessExecutor(pool, max_tasks_per_child=1) as executor:
            executor.submit(task, 0).result()
            with lock: total = sum(executor.map(task, range(10)))  # new workers must not inherit this lock
        with fifopool.Pool(limit=2) as pool: total += sum(pool.fork(task, 1).result() for _ in range(20))
        os.write(1, b"%d\\n" % total); os._exit(0)
    """
    done = world.python(program)
    assert (done.out, done.err) == ("65\n", "")


def test_multiprocessing_objects_work_in_workers(world):
    program = """
        import multiprocessing
        queue = multiprocessing.get_context("fork").Queue(); queue.put(0)
        def task(n): queue.put(n)
        with fifopool.Pool(limit=2) as pool:
            with fifopool.ProcessExecutor(pool, max_tasks_per_child=1) as executor: executor.map(task, range(10))
            pool.fork(task, 10)
        print(sum(queue.get() for _ in range(12)))
    """
    assert world.python(program).out == "55\n"


def echo(value):
    return value


kept = []


def keep_and_change(*arrays):
    kept.append(arrays[0])
    for array in arrays:
        array += 1
    return arrays, [each.flat[0] for each in kept]


@pytest.mark.parametrize("seed", range(3))
def test_values_of_every_size_arrive_whole(world, seed):
    pick = random.Random(seed)
    makers = [pick.randbytes, lambda n: bytearray(pick.randbytes(n)), lambda n: pick.randbytes(n // 2).hex()]
    values = [pick.choice(makers)(int(2 ** pick.uniform(0, 21 if n % 10 == 0 else 12))) for n in range(300)]
    with ProcessExecutor(world.pool(2)) as executor:
        assert list(executor.map(echo, values)) == values
        assert list(executor.map(bytes, map(len, values))) == [bytes(len(value)) for value in values]


def test_arrays_are_copies_in_both_directions(world):
    huge = numpy.arange(1 << 20, dtype=float).reshape(1024, -1)
    arrays = [huge, numpy.asfortranarray(huge[:600]), huge[::2, ::3], huge[:20].copy(), numpy.asfortranarray(huge[:20])]
    with ProcessExecutor(world.pool(1)) as executor:
        results = [executor.submit(keep_and_change, *[each + n for each in arrays]).result() for n in (0, 10)]
        executor.submit(keep_and_change, huge).result()
    assert huge[0, 0] == 0 and results[1][1] == [1, 11]
    for n, (returned, _) in zip((1, 11), results, strict=True):
        for array, original in zip(returned, arrays, strict=True):
            assert array.flags.writeable and numpy.array_equal(array, original + n)


def shared_bytes(pid):
    files = [path for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd" in os.path.realpath(path)]
    return max(path.stat().st_blocks * 512 for path in files)


def test_an_idle_worker_gives_its_shared_memory_back(world):
    with ProcessExecutor(world.pool(1)) as executor:
        pid = executor.submit(os.getpid).result()
        assert executor.submit(own_shared_bytes, bytes(8 << 20)).result() > 8 << 20
        eventually(lambda: shared_bytes(pid) < 1 << 20)
        assert executor.submit(echo, b"x" * (9 << 20)).result() == b"x" * (9 << 20)


def own_shared_bytes(value):
    return shared_bytes(os.getpid())


def test_shared_memory_has_no_name_that_a_kill_could_leave(world):
    program = """
        import subprocess
        def task(value): subprocess.run(["job", "a"])
        fifopool.ProcessExecutor(1).submit(task, bytes(8 << 20)).result()
    """
    process = world.start(*world.program(program))
    world.await_running(1)
    mappings = [line.split() for pid in world.processes() for line in proc(pid, "maps").decode().splitlines()]
    sizes = [(int(each[0].split("-")[1], 16) - int(each[0].split("-")[0], 16), each) for each in mappings]
    large = [each[5] for size, each in sizes if size >= 8 << 20 and each[1].endswith("s")]
    assert large and all(name.startswith("/memfd:") for name in large)
    kill(-process.pid)
    process.wait()
    eventually(lambda: not world.processes())


def test_few_descriptors_mean_fewer_workers(world):
    program = """
        import resource
        def task(n): time.sleep(0.01); return n
        pool = fifopool.Pool(limit=40)
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        with pool, fifopool.ProcessExecutor(pool) as executor: print(sum(executor.map(task, range(200))))
    """
    assert world.python(program).out == "19900\n"


def test_a_connection_can_be_an_argument(world):
    program = """
        import multiprocessing
        def reply(connection): connection.send(multiprocessing.current_process().name)
        with fifopool.ProcessExecutor(1) as executor:
            executor.submit(int).result()
            ours, theirs = multiprocessing.Pipe()
            executor.submit(reply, theirs).result()
        print(ours.recv())
    """
    assert world.python(program).out == "ForkProcess-1\n"
