"""What `concurrent.futures` documents holds for both executors."""

import asyncio
import gc
import itertools
import os
import random
import signal
import threading
import weakref
from concurrent import futures
from pathlib import Path

import numpy
import pytest
from harness import await_whole, eventually
from tasks import both, job, note, notes

from fifopool import ProcessExecutor, ThreadExecutor


@both
def test_the_executor_contract(world, kind):
    pool, called = world.pool(2), []
    with kind(pool) as executor:
        assert isinstance(executor, getattr(futures, kind.__name__.replace("Executor", "PoolExecutor")))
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


@both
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


def identity():
    return os.getpid(), threading.get_ident()


@both
def test_initializers(world, kind):
    pool = world.pool(2)
    with kind(pool, initializer=note, initargs=["ready"]) as executor:
        workers = {task.result() for task in [executor.submit(identity) for _ in range(50)]}
    assert len(workers) == len(notes()) <= 2
    with kind(pool, initializer=int, initargs=["x"]) as executor:
        assert isinstance(executor.submit(int).exception(), futures.BrokenExecutor)
        pytest.raises(futures.BrokenExecutor, executor.submit, int)


@both
def test_real_clients(world, kind):
    import dask

    async def main():
        return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

    with kind(world.pool(2)) as executor:
        assert asyncio.run(main()) == 32
        assert dask.delayed(sum)([dask.delayed(pow)(n, 2) for n in range(20)]).compute(scheduler=executor) == 2470


@both
def test_the_standard_arguments_by_position_and_by_name(world, kind):
    second = "" if kind is ThreadExecutor else None
    for name, make in {
        "position": lambda: kind(2, second, note, ["ready"]),
        "name": lambda: kind(max_workers=numpy.int64(2), initializer=note, initargs=["ready"]),
        "pool": lambda: kind(world.pool(2), note, ["ready"]),
    }.items():
        with make() as executor:
            results = executor.map(job, [f"{name}{n}" for n in range(3)])
            world.await_running(2)
            for n in range(3):
                world.open(f"{name}{n}")
            assert len(list(results)) == 3
    assert world.peak() == 2 and notes() == ["ready"] * 6


def test_asyncio_takes_it_as_the_default_executor(world):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadExecutor(pool))
        return await asyncio.to_thread(lambda: pool.status().free)

    pool = world.pool(2)
    assert asyncio.run(main()) == 1


def test_threads_have_the_standard_names_and_number(world):
    with futures.ThreadPoolExecutor() as standard, ThreadExecutor(thread_name_prefix="io") as executor:
        barrier = threading.Barrier(count := standard._max_workers)
        names = executor.map(lambda _: (barrier.wait(), threading.current_thread().name)[1], range(count))
        assert set(names) == {f"io_{n}" for n in range(count)}


@both
def test_map_takes_its_input_at_once(world, kind):
    with kind(2) as executor:
        results = []
        for rate in (1, 2):
            results.append(executor.map(abs, (rate for _ in range(100))))
        assert [sum(each) for each in results] == [100, 200]
        pytest.raises(ZeroDivisionError, executor.map, abs, (1 // (500 - n) for n in range(1000)))
        executor.map(note, (n for n in range(300)))
        kept = executor.map(abs, range(300))
    assert len(notes()) == 300 and list(kept) == list(range(300))


@pytest.mark.parametrize("seed", range(3))
@both
def test_map_stays_buffersize_ahead(world, kind, seed):
    pick, read = random.Random(seed), []
    ahead = pick.randint(1, 40)
    with kind(world.pool(2)) as executor:
        results = executor.map(abs, (read.append(n) or n for n in itertools.count()), buffersize=ahead)
        for taken in range(pick.randint(1, 100)):
            assert len(read) == taken + ahead and next(results) == taken
        results.close()
        assert list(results) == [] and list(executor.map(abs, [], buffersize=ahead)) == []
        pytest.raises(ValueError, executor.map, abs, [1], buffersize=0)
        pytest.raises(TypeError, executor.map, abs, [1], buffersize=2.0)


@pytest.mark.parametrize("how", ["close", "close unread", "drop", "fail"])
@both
def test_giving_up_on_map_cancels_the_rest(world, kind, how):
    with kind(pool := world.pool(1), paused=True) as executor:
        first = "no/such/gate" if how == "fail" else "first"
        results = executor.map(open_gate_or_job, [first, "slow", "never"])
        if how != "close unread":
            executor.start()
            world.await_running(1)
            pytest.raises(OSError, next, results) if how == "fail" else next(results)
        if how == "drop":
            del results
        elif how != "fail":
            results.close()
        world.open()
    assert world.starts() == ([] if how == "close unread" else ["slow"])
    await_whole(pool)


def open_gate_or_job(name):
    return job(name) if name in ("slow", "never") else Path(name).touch()


@both
def test_a_tasks_stop_iteration_does_not_pass_for_the_end(world, kind):
    with kind(world.pool(1)) as executor, pytest.raises(RuntimeError, match="StopIteration"):
        list(executor.map(next, [iter([1]), iter([])]))


class Thing:
    def __init__(self, *ignored):
        pass

    def fail(self):
        raise ValueError


@both
def test_no_reference_is_kept_to_a_call_or_a_delivered_result(world, kind):
    with kind(world.pool(2)) as executor:
        gc.disable()
        try:
            argument = Thing()
            future = executor.submit(Thing, argument)
            argument, result = weakref.ref(argument), weakref.ref(future.result())
            eventually(lambda: argument() is None)
            del future
            eventually(lambda: result() is None)
            for thing in (results := executor.map(Thing, range(50))):
                result = weakref.ref(thing)
                del thing
                eventually(lambda: result() is None)
            owner = Thing()
            assert isinstance(executor.submit(owner.fail).exception(), ValueError) and not list(results)
            owner = weakref.ref(owner)
            eventually(lambda: owner() is None)
        finally:
            gc.enable()


@both
def test_a_dropped_executor_runs_its_tasks_and_leaves_nothing(world, kind):
    before = threading.active_count()
    executor = kind(1)
    tasks = [executor.submit(job, name) for name in "ab"]
    del executor
    world.open()
    assert [task.result() for task in tasks] == ["a", "b"]
    eventually(lambda: threading.active_count() == before and not world.processes())


def stubborn_job(name):
    signal.signal(signal.SIGTERM, lambda *_: note("term"))
    return job(name)


@pytest.mark.parametrize(("method", "name"), [("terminate_workers", "SIGTERM"), ("kill_workers", "SIGKILL")])
def test_ending_the_workers(world, method, name):
    executor = ProcessExecutor(pool := world.pool(2))
    plain, stubborn, queued = executor.submit(job, "a"), executor.submit(stubborn_job, "b"), executor.submit(job, "c")
    world.await_running(2)
    getattr(executor, method)()
    assert queued.cancelled() and name in str(plain.exception())
    assert isinstance(plain.exception(), futures.process.BrokenProcessPool)
    pytest.raises(RuntimeError, executor.submit, int)
    world.open()
    executor.shutdown()
    assert (stubborn.exception() is None) == (notes() == ["term"]) == (name == "SIGTERM")
    getattr(executor, method)()
    await_whole(pool)


@both
def test_a_callback_may_submit_and_shut_down(world, kind):
    def again(future):
        if future.result() < 20:
            executor.submit(note, future.result() + 1).add_done_callback(again)
        else:
            executor.shutdown(cancel_futures=True)
            over.set()

    over = threading.Event()
    with kind(world.pool(1)) as executor:
        executor.submit(note, 0).add_done_callback(again)
        over.wait()
    assert notes() == [*map(str, range(21))]
