"""What `ThreadExecutor` and `ProcessExecutor` add to the standard ones: tokens, priorities and loans."""

import gc
import logging
import random
import threading
import time
from concurrent import futures

import pytest
from harness import await_waiters, eventually, succeed
from tasks import both, job, note, notes

import fifopool
from fifopool import ProcessExecutor, ThreadExecutor


@both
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


@pytest.mark.parametrize("seed", range(3))
@both
def test_each_task_runs_once_or_is_cancelled(world, kind, seed):
    pick, tasks = random.Random(seed), []
    with kind(world.pool(3)) as executor:
        for n in range(3000):
            tasks.append(executor.schedule(note, [n], priority=10 + (pick.random() < 0.01), weight=1 + (n % 997 == 0)))
            if pick.random() < 0.05:
                pick.choice(tasks[-300:]).cancel()
                time.sleep(0)
    assert sorted(map(int, notes())) == [task.result() for task in tasks if not task.cancelled()]


@both
def test_workers_follow_a_resize(world, kind):
    pool = world.pool(1)
    with kind(pool) as executor:
        for name in "abc":
            executor.submit(job, name)
        world.await_running(1)
        world.cli("resize", "p", "3")
        world.await_running(3)
        pool.resize(1)
        before = threading.active_count()
        world.open()
        eventually(lambda: threading.active_count() == before - 2)


@both
def test_tasks_are_logged(world, kind, caplog):
    with caplog.at_level(logging.DEBUG, "fifopool"), kind(world.pool(1)) as executor:
        executor.submit(note, 1)
    assert [message.split(",")[0] for message in caplog.messages] == ["task started: note", "task ended: note"]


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


@both
def test_cancelled_tasks_do_not_pile_up_behind_others(world, kind):
    with kind(world.pool(1), paused=True) as executor:
        kept, before = [], len(gc.get_objects())
        for n in range(5000):
            task = executor.schedule(time.monotonic, priority=n % 3)
            kept.append((task, n % 3)) if n % 100 == 0 else task.cancel()
        eventually(lambda: len(gc.get_objects()) - before < 2000)
    assert sorted(kept, key=lambda pair: pair[0].result()) == sorted(kept, key=lambda pair: -pair[1])


@both
def test_a_weight_that_a_shrink_rules_out_fails_alone(world, kind):
    pool = world.pool(2)
    pool.resize(4)
    with kind(pool, paused=True) as executor:
        heavy, light = executor.schedule(int, weight=4), executor.submit(int)
        pool.resize(2)
    assert "weight 4" in str(heavy.exception()) and light.result() == 0


@both
def test_slow_callbacks_bring_no_more_workers_than_the_limit(world, kind):
    with kind(world.pool(2), initializer=note, initargs=["ready"], paused=True) as executor:
        for _ in range(30):
            executor.submit(time.sleep, 0.002).add_done_callback(lambda _: time.sleep(0.005))
    assert 1 <= len(notes()) <= 2


@both
def test_a_pool_can_be_named_and_max_workers_caps_the_executor(world, kind):
    pool = world.pool(3)
    with kind("p", max_workers=2) as executor:
        tasks = [executor.submit(job, name) for name in "abcde"]
        world.await_running(2)
        with pool.acquire():  # the third token is left alone
            assert len(pool.status().holders) == 3
            world.open()
            futures.wait(tasks)
    assert world.peak() == 2
    with pytest.raises(fifopool.PoolError, match="nowhere"):
        kind("nowhere")


@both
def test_a_task_lends_its_token_to_another_executors_task(world, kind):
    pool = world.pool(2)

    def outer(n):
        barrier.wait()  # so that every token is with a task that waits
        ways = [
            lambda: inner.submit(abs, n).result(),
            lambda: sum(inner.map(abs, [n] + [0] * 300)),
            lambda: futures.wait([inner.submit(abs, n)]).done.pop().result(),
        ]
        return ways[n % 3]()

    for cap in (None, 1):
        barrier = threading.Barrier(2)
        with kind(pool, max_workers=cap) as inner, ThreadExecutor(pool) as executor:
            tasks = [executor.submit(outer, n) for n in range(12)]
            unrelated = [inner.submit(abs, n) for n in range(3)]  # these wait for a token of their own meanwhile
            assert [task.result() for task in tasks + unrelated] == [*range(12), 0, 1, 2]


@both
def test_borrowing_tasks_keep_to_the_limit(world, kind):
    pool = world.pool(2)
    with kind(pool) as inner, ThreadExecutor(pool) as executor:
        tasks = [executor.submit(lambda n: list(inner.map(job, [f"{n}{m}" for m in "abc"])), n) for n in range(3)]
        world.await_running(2)
        world.open()
        assert [len(task.result()) for task in tasks] == [3] * 3
    assert world.peak() == 2


def test_a_task_lends_its_token_to_whatever_it_waits_for(world):
    def factorial(n):
        return n * executor.submit(factorial, n - 1).result() if n else 1

    pool = world.pool(1)
    with ThreadExecutor(pool) as executor, ProcessExecutor(pool) as other:
        assert executor.submit(factorial, 5).result() == 120
        started, given = threading.Event(), futures.Future()
        waiting = executor.submit(lambda: (started.set(), given.result().result())[1])
        started.wait()
        given.set_result(other.submit(abs, -7))
        assert waiting.result() == 7


def test_a_task_that_submits_more_and_carries_on_keeps_its_token(world):
    def crawl(name):
        if len(name) < 3:
            tasks.extend(executor.submit(crawl, name + letter) for letter in "ab")
        job(name)

    pool, tasks = world.pool(2), []
    with ThreadExecutor(pool) as executor:
        executor.submit(crawl, "r")
        world.await_running(2)
        world.open()
        eventually(lambda: len(world.starts()) == 7)
    assert world.peak() == 2


def nested(kind, depth):
    with kind() as executor:
        return 1 + executor.submit(nested, kind, depth - 1).result() if depth else 0


@both
def test_an_executor_in_a_task_borrows(world, kind):
    with kind(pool := world.pool(1)) as executor:
        assert executor.submit(nested, kind, 2).result() == 2
        assert executor.submit(name_from_inside, kind).result() == pool.name


def name_from_inside(kind):
    with kind() as executor:
        return executor.submit(pool_name).result()


def pool_name():
    with fifopool.Pool() as pool:
        return pool.name


@both
def test_a_failure_that_nobody_can_see_fails_the_pools_block(world, kind):
    with pytest.raises(ValueError, match="x"), fifopool.Pool() as pool, kind(pool) as executor:
        executor.map(int, ["1", "x"])
    with pytest.raises(ValueError, match="y"), fifopool.Pool() as pool:
        with kind(pool) as executor:
            results = executor.map(int, ["y"])
        del results
    with fifopool.Pool() as pool, kind(pool) as executor:
        results = executor.map(int, ["z"])
    pytest.raises(ValueError, next, results)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"pool": 0}, "greater than 0"),
        ({"max_workers": -1}, "greater than 0"),
        ({"max_workers": "4"}, "bad max_workers '4'"),
        ({"pool": 2, "max_workers": 2}, "twice"),
        ({"pool": []}, "bad pool"),
        ({"priority": 1.5}, "bad priority"),
        ({"initializer": 3}, "callable"),
    ],
)
@both
def test_bad_arguments(world, kind, arguments, text):
    with pytest.raises((TypeError, ValueError), match=text):
        kind(**arguments)
