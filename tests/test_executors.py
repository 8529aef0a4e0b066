"""`ThreadExecutor` and `ProcessExecutor`."""

import asyncio
import itertools
import logging
import os
import random
import signal
import subprocess
import threading
import time
import weakref
from concurrent import futures

import pytest
from harness import await_waiters, await_whole, eventually, kill, succeed

import fifopool
from fifopool import ProcessExecutor, ThreadExecutor


@pytest.fixture(params=[ThreadExecutor, ProcessExecutor])
def kind(request):
    return request.param


def job(name):
    subprocess.run(["job", name], check=True)
    return name


def note(value):
    with open("notes", "a") as file:
        file.write(f"{value}\n")
    return value


def notes():
    with open("notes", "a+") as file:
        file.seek(0)
        return file.read().split()


def note_or_job(value):
    return job(value) if isinstance(value, str) else note(value)


def identity():
    return os.getpid(), threading.get_ident()


def test_the_executor_contract(world, kind):
    pool, called = world.pool(2), []
    with kind(pool) as executor:
        assert isinstance(executor, futures.Executor)
        assert executor.submit(dict, fn=1).result() == {"fn": 1} and pool.status().free == 2
        assert list(executor.map(pow, [2, 3, 4], itertools.count(), chunksize=2)) == [1, 3, 16]
        assert isinstance(executor.submit(divmod, 1, 0).exception(), ZeroDivisionError)
        a, b, c = (executor.submit(job, name) for name in "abc")
        b.add_done_callback(called.append)
        world.await_running(2)
        assert a.running() and not a.cancel() and not c.running() and c.cancel() and c.cancelled()
        assert futures.wait([c]).done == {c}
        with pytest.raises(futures.TimeoutError):
            next(executor.map(job, ["d"], timeout=0.01))
        world.open("b")
        assert next(futures.as_completed([a, b])) is b
        world.open()
        results = executor.map(int, ["1", "x", "3"])
        assert next(results) == 1
        pytest.raises(ValueError, next, results)
    assert called == [b] and sorted(world.starts()) == ["a", "b"]
    pytest.raises(RuntimeError, executor.submit, int)
    pytest.raises(RuntimeError, executor.map, int, [])


def test_shutdown_without_waiting_still_drains_unless_told_to_cancel(world, kind):
    pool = world.pool(1)
    for cancel in (False, True):
        executor = kind(pool)
        first, second = executor.submit(job, f"a{cancel}"), executor.submit(int)
        world.await_running(1)
        executor.shutdown(wait=False, cancel_futures=cancel)
        world.open(f"a{cancel}")
        futures.wait([first, second])
        assert first.result() and second.cancelled() == cancel


def test_a_program_that_just_ends_still_runs_its_tasks(world, kind):
    program = f"e = fifopool.{kind.__name__}(fifopool.Pool(limit=1)); e.map(os.mkdir, (f'd{{n}}' for n in range(99)))"
    assert world.python(program + "; e.submit(os.mkdir, 'd')").err == ""
    assert len([name for name in os.listdir() if name.startswith("d")]) == 100


def test_the_highest_task_runs_when_a_token_comes(world, kind):
    pool = world.pool(1)
    with kind(pool, paused=True) as executor:
        for value, priority in ((1, 1), (2, 10), (3, 20), (4, 10)):
            executor.schedule(note, [value], priority=priority)
        executor.submit(note, 5)
        with pool.acquire():
            assert not pool.status().waiters
            executor.start()
            await_waiters(pool)
            executor.schedule(note, [6], priority=15)
    assert notes() == list("362451")


def test_batching_keeps_priorities_cancelling_and_spreading_right(world):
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


@pytest.mark.parametrize("seed", range(3))
def test_each_task_runs_once_or_is_cancelled(world, kind, seed):
    pick, tasks = random.Random(seed), []
    with kind(world.pool(3)) as executor:
        for n in range(3000):
            tasks.append(executor.schedule(note, [n], priority=10 + (pick.random() < 0.01), weight=1 + (n % 997 == 0)))
            if pick.random() < 0.05:
                pick.choice(tasks[-300:]).cancel()
                time.sleep(0)
    assert sorted(map(int, notes())) == [task.result() for task in tasks if not task.cancelled()]


def test_initializers(world, kind):
    pool = world.pool(2)
    with kind(pool, initializer=note, initargs=["ready"]) as executor:
        workers = {task.result() for task in [executor.submit(identity) for _ in range(50)]}
    assert len(workers) == len(notes()) <= 2
    with kind(pool, initializer=int, initargs=["x"]) as executor:
        assert isinstance(executor.submit(int).exception(), futures.BrokenExecutor)
        pytest.raises(futures.BrokenExecutor, executor.submit, int)


def test_max_tasks_per_child(world):
    with ProcessExecutor(world.pool(1), max_tasks_per_child=3) as executor:
        pids = [task.result() for task in [executor.submit(os.getpid) for _ in range(30)]]
    assert [len(list(same)) for _, same in itertools.groupby(pids)] == [3] * 10


def test_workers_follow_a_resize(world, kind):
    pool = world.pool(1)
    with kind(pool) as executor:
        for name in "abc":
            executor.submit(job, name)
        world.await_running(1)
        world.cli("resize", "p", "3")
        world.await_running(3)
        pool.resize(1)
        world.open()
        eventually(lambda: [thread.name for thread in threading.enumerate()].count("fifopool-lane") == 1)


def crash_at(n):
    return signal.raise_signal(signal.SIGKILL) if n % 500 == 499 else note(n)


def test_a_crash_fails_one_future(world):
    with ProcessExecutor(world.pool(4)) as executor:
        tasks = [executor.submit(crash_at, n) for n in range(2000)]
        errors = {n: error for n, task in enumerate(tasks) if (error := task.exception())}
        assert list(errors) == [499, 999, 1499, 1999] and len(notes()) == len(set(notes())) == 1996
        assert all(isinstance(error, fifopool.WorkerDied) and "SIGKILL" in str(error) for error in errors.values())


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
        large = executor.submit(bytes, 100 << 20)
    assert not any(task.exception() for task in good) and len(large.result()) == 100 << 20
    assert [text for task, text in bad if text not in str(task.exception())] == []
    assert "in throw" in str(bad[-1][0].exception().__cause__)


def append(values):
    values.append(1)
    return len(values)


def test_batched_tasks_do_not_share_arguments(world):
    with ProcessExecutor(world.pool(1)) as executor:
        assert set(executor.map(append, [[]] * 2000)) == {1}


@pytest.mark.parametrize("body", ["with executor: work()", "work()"])
@pytest.mark.parametrize("group", [-1, 1])
def test_ctrl_c_starts_nothing_more(world, kind, body, group):
    pool = world.pool(2)
    program = f"""
        def task(n):
            with open("notes", "a") as file: print(n, file=file)
            time.sleep(600)
        def work(): [executor.submit(task, n) for n in range(22)][0].result()
        executor = fifopool.{kind.__name__}(fifopool.Pool("p"))
        {body}
    """
    notes()
    process = world.start(*world.program(program), stderr=subprocess.DEVNULL)
    eventually(lambda: len(notes()) == 2)
    kill(group * process.pid, signal.SIGINT)
    assert process.wait() == -signal.SIGINT and len(notes()) == 2
    await_whole(pool)


def test_map_reads_a_bounded_way_ahead(world, kind):
    pool = world.pool(2)
    with kind(pool) as executor:
        for close in (True, False):
            counter = itertools.count()
            results = executor.map(abs, counter)
            assert list(itertools.islice(results, 10)) == list(range(10))
            await_whole(pool)
            assert next(counter) < 100
            results.close() if close else (results := None)


@pytest.mark.parametrize("kept", [False, True])
def test_map_runs_everything_even_if_nobody_iterates(world, kind, kept):
    with kind(world.pool(2)) as executor:
        results = executor.map(note, (n for n in range(1000)))
        if not kept:
            del results
            eventually(lambda: len(notes()) == 1000)
    assert len(notes()) == 1000 and (not kept or list(results) == list(range(1000)))


def test_a_failure_that_nobody_can_see_fails_the_pools_block(world, kind):
    with pytest.raises(ValueError, match="x"), fifopool.Pool() as pool, kind(pool) as executor:
        executor.map(int, ["1", "x"])
    with pytest.raises(ZeroDivisionError), kind(world.pool(2)) as executor:
        executor.map(int, (1 // (500 - n) for n in range(1000)))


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


def test_tasks_are_logged(world, kind, caplog):
    with caplog.at_level(logging.DEBUG, "fifopool"), kind(world.pool(1)) as executor:
        executor.submit(note, 1)
    assert [message.split(",")[0] for message in caplog.messages] == ["task started: note", "task ended: note"]


def test_real_clients(world, kind):
    import dask

    async def main():
        return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

    with kind(world.pool(2)) as executor:
        assert asyncio.run(main()) == 32
        assert dask.delayed(sum)([dask.delayed(pow)(n, 2) for n in range(20)]).compute(scheduler=executor) == 2470


def test_both_executors_a_coroutine_and_bash_share_one_limit(world):
    pool = world.pool(4)
    clients = []
    for kind in ("thread", "process", "async", "spawn"):
        clients.append(world.jobs(kind, f"first-{kind}"))
        world.await_running(len(clients))
    clients += [world.jobs(kind, kind, count=10) for kind in ("thread", "process", "async", "spawn")]
    await_waiters(pool, 4)
    world.open()
    succeed(*clients)
    assert (world.peak(), len(world.starts())) == (4, 44)


@pytest.mark.parametrize("priority", [0, 99])  # the higher one takes back every batch
def test_crashes_and_cancelling_together(world, priority):
    with ProcessExecutor(world.pool(2)) as executor:
        tasks = [executor.submit(crash_at, n) for n in range(6000)]
        while not tasks[-1].done():
            executor.schedule(int, priority=priority).cancel()
            time.sleep(50e-6)  # lets the lanes have the GIL
    assert [n for n, task in enumerate(tasks) if task.exception()] == list(range(499, 6000, 500))
    assert len(notes()) == len(set(notes())) == 6000 - 12


def test_cancelled_tasks_do_not_pile_up_behind_others(world, kind):
    with kind(world.pool(1), paused=True) as executor:
        kept, cancelled = [], weakref.WeakSet()
        for n in range(5000):
            task = executor.schedule(time.monotonic, priority=n % 3)
            kept.append(task) if n % 100 == 0 else (task.cancel(), cancelled.add(task))
        assert len(cancelled) <= 2 * len(kept)
    assert sorted(kept, key=lambda task: task.result()) == sorted(kept, key=lambda task: -task.priority)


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


def test_a_weight_that_a_shrink_rules_out_fails_alone(world, kind):
    pool = world.pool(2)
    pool.resize(4)
    with kind(pool, paused=True) as executor:
        heavy, light = executor.schedule(int, weight=4), executor.submit(int)
        pool.resize(2)
    assert "weight 4" in str(heavy.exception()) and light.result() == 0


def test_a_pool_as_an_argument_fails_with_the_way_round(world):
    with fifopool.ProcessExecutor(pool := world.pool(1)) as executor:
        assert "fifopool.Pool()" in str(executor.submit(repr, pool).exception())
