"""Ordinary ways to use a `Pool`, and interrupts at the worst moments."""

import asyncio
import concurrent.futures
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading

import pytest
from harness import after_a_recount, await_whole, eventually, succeed

import fifopool


def test_a_pool_for_each_request_leaks_nothing(world):
    world.pool(4)
    program = """
        import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for _ in range(200):
            with fifopool.Pool("p", 4).acquire() as token: assert token.slots
    """
    world.python(program)


def test_a_token_that_was_never_entered_stays_held(world):
    program = "import gc; fifopool.Pool('p', 1).acquire(); gc.collect(); print(fifopool.Pool('p').status().free)"
    assert world.python(program).out == "0\n"


def test_a_pool_is_not_a_semaphore(world):
    with fifopool.Pool("p", 1) as pool, pytest.raises(fifopool.PoolError, match=r"already entered.*pool.acquire\(\)"):
        pool.__enter__()
    with pytest.raises(fifopool.PoolError, match=r"closed.*pool.acquire\(\)"):
        pool.__enter__()


def test_a_pool_shows_nothing_internal(world):
    public = {name for name in dir(world.pool(1)) if not name.startswith("_")}
    assert public == set("acquire acquire_async close fork from_fd limit limited name path resize run status".split())


def free_in(pool):
    return pool.status().free


@pytest.mark.parametrize("name", ["p", None])
def test_a_pickled_pool_is_the_same_pool(world, name):
    pool = world.pool(3, name)
    (world.folder / "pool").write_bytes(pickle.dumps(pool))
    with pool.acquire():
        program = "import pickle\nwith open('pool', 'rb') as file: print(pickle.load(file).status().free)"
        assert world.python(program, env={"FIFOPOOL_DIR": "elsewhere"}).out == "2\n"
        with fifopool.ProcessExecutor(pool, mp_context=multiprocessing.get_context("fork")) as executor:
            assert executor.submit(free_in, pool).result() == 1


def test_a_pickled_pool_that_has_ended_is_made_again(world):
    with fifopool.Pool("p", 3) as pool:
        saved = pickle.dumps(pool)
    eventually(lambda: not world.keepers() and not os.listdir(world.pools))
    with pickle.loads(saved) as again:
        assert (again.name, again.limit) == ("p", 3)


def test_limited_holds_a_token_for_each_call(world):
    pool = world.pool(3)

    @pool.limited
    def plain(extra):
        """Kept."""
        return pool.status().free + extra

    @pool.limited(weight=2)
    async def coroutine():
        await asyncio.sleep(0)
        return pool.status().free

    @pool.limited
    def generator():
        yield pool.status().free

    assert (plain(extra=10), plain.__doc__, asyncio.run(coroutine()), list(generator())) == (12, "Kept.", 1, [2])
    with pytest.raises(TypeError):
        plain()
    assert pool.status().free == 3
    with pytest.raises(fifopool.PoolError, match="weight=2"):
        pool.limited(2)


def test_limited_calls_nest_without_deadlock(world):
    pool, other, barrier = world.pool(2), world.pool(2, "q"), threading.Barrier(2)
    inner = pool.limited(lambda: pool.status().free + 1)

    @pool.limited
    def outer():
        barrier.wait()
        total = other.limited(lambda: sum(pool.limited(lambda: (yield inner()))()))()
        barrier.wait()
        return total

    @pool.limited
    async def branch(depth):
        await asyncio.sleep(0)
        return 1 + await branch(depth - 1) if depth else 0

    async def tree():
        return await asyncio.gather(*(branch(3) for _ in range(5)))

    with concurrent.futures.ThreadPoolExecutor(4) as executor:
        assert [task.result() for task in [executor.submit(outer) for _ in range(4)]] == [1] * 4
    assert asyncio.run(tree()) == [3] * 5
    roomy = world.pool(3, "roomy")
    assert roomy.limited(roomy.limited(lambda: roomy.status().free, weight=2))() == 0


def test_a_limited_call_lends_nothing_to_what_may_run_beside_it(world):
    pool = world.pool(1)
    generator = pool.limited(lambda: (yield 1))()

    @pool.limited(timeout=0)
    async def start_another():
        asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
        return await asyncio.gather(asyncio.create_task(start_another()), return_exceptions=True)

    assert next(generator) == 1
    with pytest.raises(TimeoutError):
        pool.limited(int, timeout=0)()
    generator.close()
    await_whole(pool)
    assert isinstance(asyncio.run(start_another())[0], TimeoutError)


@pytest.mark.parametrize("weight", [1, 2])
def test_an_alarm_at_any_instant_of_a_hold_loses_no_entered_token(world, weight):
    program = f"""
        import gc, random
        pool, pick, interrupts, dropped = fifopool.Pool("p", 4000), random.Random(1), 0, 0
        def interrupt(*_):
            if armed: raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        while interrupts < 1000:
            armed = entered = False
            try:
                armed = True; signal.setitimer(signal.ITIMER_REAL, pick.uniform(1e-6, 2e-4))
                while True:
                    entered = False
                    with pool.acquire({weight}): entered = True
            except KeyboardInterrupt:
                armed = False; interrupts += 1; dropped += not entered
        gc.collect()
        status = pool.status()
        assert not status.waiters and len(status.holders) <= min(dropped, 500), (len(status.holders), dropped)
        pool.acquire({weight}).release()
    """
    world.python(program)


def test_an_interrupt_on_the_way_out_of_a_block_gives_the_token_back(world):
    pool = world.pool(1)
    pool.acquire().__enter__()
    gc.collect()
    assert pool.status().free == 1


def test_holds_of_many_threads_have_different_ids(world):
    pool, seen = world.pool(8), []

    def work():
        for _ in range(300):
            with pool.acquire() as token:
                seen.append(token.env["FIFOPOOL_HOLDS"])

    threads = [threading.Thread(target=work) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(seen)) == 2400


def test_closing_after_an_interrupted_cell_is_no_new_interrupt(world):
    pool = fifopool.Pool("p", 1)
    pool.fork(signal.default_int_handler, signal.SIGINT, None)
    with pytest.raises(fifopool.WorkerDied, match="interrupted"):
        pool.close()


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="gevent has no build for it")
def test_under_gevent_a_waiter_lets_other_greenlets_run(world):
    program = """
        from gevent import monkey; monkey.patch_all()
        import gevent
        pool, order = fifopool.Pool("p", 1), []
        def work(name):
            with pool.acquire(): order.append(name); gevent.sleep(0.01); order.append(name)
        gevent.joinall([gevent.spawn(work, name) for name in "abc"], raise_error=True)
        print(order[::2] == order[1::2], sorted(set(order)))
    """
    assert world.python(program).out == "True ['a', 'b', 'c']\n"


def test_forks_outlive_a_closed_parent_and_give_their_tokens_back(world):
    pool = world.pool(2)
    program = "pool = fifopool.Pool('p'); [pool.fork(os.system, f'job a{n}') for n in range(2)]; os._exit(0)"
    succeed(world.start(*world.program(program)))
    running = world.await_running(2)
    assert pool.status().free == 0
    for holder in pool.status().holders[:1]:
        os.kill(holder.pid, signal.SIGKILL)
    assert len(running) == 2 and pool.status().free == 0
    world.open()
    await_whole(pool)


def test_the_threads_of_a_forked_child_share_one_client(world):
    program = """
        import threading
        pool, barrier = fifopool.Pool("p", 4), threading.Barrier(4)
        def work(slots):
            barrier.wait()
            with pool.acquire() as token: slots += token.slots; barrier.wait()
        for _ in range(10):
            if not os.fork():
                slots = []
                threads = [threading.Thread(target=work, args=[slots]) for _ in range(4)]
                [each.start() for each in threads]; [each.join() for each in threads]
                os._exit(sorted(slots) != [0, 1, 2, 3])
            assert not os.wait()[1]
    """
    world.python(program)


def test_a_fork_inside_an_async_hold_keeps_the_token_of_its_killed_parent(world):
    pool = world.pool(1)
    program = """
        import asyncio
        async def main():
            async with fifopool.Pool("p").acquire_async():
                if os.fork(): os.kill(os.getpid(), 9)
                while not os.path.exists("gates/all"): time.sleep(0.01)
                os._exit(0)
        asyncio.run(main())
    """
    assert world.start(*world.program(program)).wait() == -9
    assert after_a_recount(pool).free == 0


def test_a_worker_of_another_pool_and_thread_keeps_the_token_of_its_killed_parent(world):
    pool = world.pool(1)
    program = """
        import threading
        def work():
            while not os.path.exists("gates/all"): time.sleep(0.01)
        with fifopool.Pool("p").acquire():
            thread = threading.Thread(target=fifopool.Pool(limit=1).fork, args=[work]); thread.start(); thread.join()
            os.kill(os.getpid(), 9)
    """
    assert world.start(*world.program(program)).wait() == -9
    assert after_a_recount(pool).free == 0


def test_a_worker_may_close_the_pool(world):
    pool = world.pool(2)

    def work():
        with pool, pool.acquire():
            pass
        work.files = [open("mine", "ab") for _ in range(12)]
        return "done"

    assert pool.fork(work).result() == "done" and not os.path.getsize("mine")


def test_no_token_is_lost_when_descriptors_run_out(world):
    program = """
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 4096))
        def starved(call):
            fds = []
            with contextlib.suppress(OSError):
                while True: fds.append(os.open("/dev/null", 0))
            with contextlib.suppress(OSError, fifopool.PoolError): call()
            for fd in fds: os.close(fd)
        pool = fifopool.Pool("p", 1); pool.fork(int).result(); pool.path
        starved(lambda: pool.fork(int))
        starved(pool.acquire().release)
        pool.acquire().release()
    """
    world.python(program)


def test_ctrl_c_while_a_result_is_read_leaves_the_pool_usable(world):
    program = """
        once = [1]
        def load():
            if once: once.pop(); raise KeyboardInterrupt
        class Result:
            def __reduce__(self): return load, ()
        with fifopool.Pool(limit=1) as pool:
            try: pool.fork(Result).result()
            except KeyboardInterrupt: print("interrupted")
    """
    assert world.python(program).out == "interrupted\n"
