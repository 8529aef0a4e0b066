"""`acquire`, `acquire_async` and `fork`."""

import asyncio
import contextlib
import os
import random
import signal
import sys
import threading

import pytest
from harness import await_waiters, await_whole, eventually, succeed

import fifopool


def test_a_token_goes_out_and_comes_back_once(world):
    pool = world.pool(2)
    first, second = pool.acquire(), pool.acquire()
    assert [holder.pid for holder in pool.status().holders] == [os.getpid()] * 2
    with pytest.raises(TimeoutError):
        pool.acquire(timeout=0)
    first.release()
    assert pool.status().free == 1
    with pytest.raises(fifopool.PoolError, match="already released"):
        first.release()
    with pytest.raises(KeyError), second:
        raise KeyError
    assert pool.status().free == 2


@pytest.mark.parametrize("seed", range(5))
def test_random_steps_match_a_model(world, seed):
    pick = random.Random(seed)
    limit, held = 6, []
    pool = world.pool(limit)
    for _ in range(150):
        out = sum(len(token.slots) for token in held)
        step = pick.random()
        if step < 0.5:
            weight = pick.choice([1, 1, 2, 3])
            if out + weight <= limit:
                held.append(pool.acquire(weight))
                assert len(held[-1].slots) == weight and max(held[-1].slots) < limit
            else:
                with pytest.raises(TimeoutError):
                    pool.acquire(weight, timeout=0)
        elif step < 0.9 and held:
            held.pop(pick.randrange(len(held))).release()
        else:
            pool.resize(limit := pick.randint(0, 8))
        slots = [slot for token in held for slot in token.slots]
        assert len(set(slots)) == len(slots)
        eventually(lambda: pool.status().free == max(0, limit - len(slots)))
    for token in held:
        token.release()


def test_threads_keep_and_reach_the_limit(world):
    pool = world.pool(3)
    barrier, inside, seen = threading.Barrier(3), [], []

    def work():
        for _ in range(500):
            with pool.acquire():
                inside.append(None)
                seen.append(len(inside))
                inside.pop()
        with pool.acquire():
            barrier.wait()

    threads = [threading.Thread(target=work) for _ in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 6000 and max(seen) <= 3 and not barrier.broken


def test_a_forked_copy_never_releases_its_parents_token(world):
    pool = world.pool(2)
    with pool.acquire() as token:
        pool.fork(token.release).result()
        assert pool.status().free == 1


def test_a_child_forked_earlier_does_not_keep_its_dead_parents_token(world):
    pool = world.pool(1)
    program = """
        pool = fifopool.Pool('p'); pool.acquire().release()
        if os.fork() == 0: os.system('job child'); os._exit(0)
        while not os.path.getsize('log'): time.sleep(0.01)
        time.sleep(0.03); pool.acquire(); os._exit(0)  # start times are known to a hundredth of a second
    """
    succeed(world.start(*world.program(program)))
    world.await_running(1)
    await_whole(pool)


def test_closing_turns_waiters_away_and_keeps_held_tokens_held(world):
    observer, pool = world.pool(1), fifopool.Pool("p")
    token, errors = pool.acquire(), []
    thread = threading.Thread(target=lambda: errors.append(str(pytest.raises(fifopool.PoolError, pool.acquire).value)))
    thread.start()
    await_waiters(observer)
    pool.close()
    thread.join()
    assert "closed" in errors[0] and observer.status().free == 0
    token.release()


def test_ctrl_c_while_waiting_loses_nothing(world):
    program = """
        pool = fifopool.Pool("p", 2); token = pool.acquire()
        signal.signal(signal.SIGALRM, signal.default_int_handler); signal.setitimer(signal.ITIMER_REAL, 0.1)
        try: pool.acquire(2)
        except KeyboardInterrupt: print(pool.status().free, pool.status().waiters)
    """
    assert world.python(program).out == "1 []\n"


def test_fork_returns_values_and_exceptions(world):
    pool = world.pool(2)
    assert [worker.result() for worker in [pool.fork(lambda n=n: n * n) for n in range(100)]] == [
        n * n for n in range(100)
    ]
    assert pool.fork(dict, fn=1).result() == {"fn": 1}
    assert len(pool.fork(bytes, 100 << 20).result()) == 100 << 20
    with pytest.raises(ZeroDivisionError) as raised:
        pool.fork(lambda: 1 / 0).result()
    assert "in <lambda>" in str(raised.value.__cause__)
    for fn, text in ((threading.Lock, "pickle"), (lambda: sys.exit(3), "status 3"), (lambda: os._exit(0), "status 0")):
        with pytest.raises(fifopool.PoolError, match=text):
            pool.fork(fn).result()
    slow = pool.fork(os.system, "job a")
    with pytest.raises(TimeoutError):
        slow.result(timeout=0.01)
    world.open()
    assert slow.result() == 0


def test_leaving_the_block_waits_and_raises_what_nobody_collected(world):
    world.open()
    with pytest.raises(fifopool.WorkerDied, match="SIGTERM"), fifopool.Pool(limit=2) as pool:
        pool.fork(signal.raise_signal, signal.SIGTERM)
        pool.fork(os.system, "LINGER=0.1 job a")
    assert world.log()[-1][0] == "end"


def test_fork_prints_pending_output_once_and_keeps_few_descriptors(world):
    program = """
        import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); print("before")
        with fifopool.Pool(limit=4) as pool:
            for n in range(300): pool.fork(int)
            pool.fork(print, "inside")
    """
    assert world.python(program, env={"PYTHONUNBUFFERED": ""}).out == "before\ninside\n"


def test_ten_thousand_coroutines_wait_without_threads(world):
    pool = world.pool(3)
    inside, peaks = [], []

    async def one():
        async with pool.acquire_async():
            inside.append(None)
            for _ in range(4):
                await asyncio.sleep(0)
            peaks.append((len(inside), threading.active_count()))
            inside.pop()

    async def main():
        tokens = [await pool.acquire_async() for _ in range(3)]
        tasks = [asyncio.create_task(one()) for _ in range(10000)]
        while not pool.status().waiters:
            await asyncio.sleep(0.01)
        for token in tokens:
            token.release()
        await asyncio.gather(*tasks)

    before = threading.active_count()
    asyncio.run(main())
    assert len(peaks) == 10000 and max(peaks)[0] == 3 and max(threads for _, threads in peaks) <= before + 1


@pytest.mark.parametrize("seed", range(3))
def test_cancelling_at_random_moments_loses_nothing(world, seed):
    pool, pick = world.pool(2), random.Random(seed)

    async def one():
        with contextlib.suppress(TimeoutError):
            async with pool.acquire_async(pick.choice([1, 2]), pick.choice([None, 0, 0.001, 1])):
                await asyncio.sleep(pick.random() / 1000)

    async def main():
        for _ in range(100):
            tasks = [asyncio.create_task(one()) for _ in range(6)]
            for task in pick.sample(tasks, 4):
                await asyncio.sleep(pick.choice([0, pick.random() / 1000]))
                task.cancel()
            results = await asyncio.gather(*tasks, return_exceptions=True)
            assert not [result for result in results if isinstance(result, Exception)]
        (await asyncio.create_task(pool.acquire_async(2))).release()

    asyncio.run(main())
    assert pool.status().free == 2


def test_a_failure_in_a_workers_own_worker_shows(world):
    pool = world.pool(1)
    with pytest.raises(ZeroDivisionError):
        pool.fork(lambda: pool.fork(divmod, 1, 0).pid).result()


def test_tasks_may_share_one_acquisition(world):
    limiter = (pool := world.pool(3)).acquire_async()

    async def one():
        async with limiter:
            await asyncio.sleep(0.001)

    async def main():
        await asyncio.gather(*(one() for _ in range(9)))

    asyncio.run(main())
    assert pool.status().free == 3
