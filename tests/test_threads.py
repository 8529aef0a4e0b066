"""What threads, signal handlers and the garbage collector can do to one program's pool at any instant."""

import pytest

# `together(f, g)` runs each in a thread. At each line of the package, a thread lets the other go on.
TOGETHER = """
        import threading
        def together(*calls):
            ready, results = threading.Barrier(len(calls)), []
            def run(call):
                ready.wait()
                try: results.append(call())
                except fifopool.PoolError: pass
            threads = [threading.Thread(target=run, args=[call]) for call in calls]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
            return results
        def trace(*_): time.sleep(1e-5); return trace
        threading.settrace(lambda frame, *_: trace if "/fifopool/" in frame.f_code.co_filename else None)
"""


def test_threads_that_share_a_token_see_one_id_and_release_it_once(world):
    program = """
        pool = fifopool.Pool("p", 1)
        for _ in range(30):
            token = pool.acquire()
            first, second = together(lambda: token.env, lambda: token.env)
            assert first == second == token.env
            token.release()
            token = pool.acquire()
            together(token.release, token.release)
            with pool.acquire():
                assert not together(lambda: pool.status().free)[0]
    """
    assert world.python(TOGETHER + program).err == ""


def test_a_pool_may_be_closed_while_it_is_asked_for_its_status(world):
    world.pool(1)
    program = """
        for _ in range(10):
            pool = fifopool.Pool("p"); pool.status()
            together(pool.status, lambda: time.sleep(0.002) or pool.close())
    """
    assert world.python(TOGETHER + program).err == ""


def test_ctrl_c_during_a_fork_is_raised_and_the_worker_is_reaped(world):
    program = """
        os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
        with fifopool.Pool(limit=1) as pool:
            for start in pool.fork, fifopool.ProcessExecutor(pool).submit:
                try: start(int)
                except KeyboardInterrupt: print("raised")
        try: os.wait()
        except ChildProcessError: print("reaped")
    """
    done = world.python(program)
    assert (done.out.split(), done.err) == (["raised", "raised", "reaped"], "")


def test_a_loop_may_end_while_coroutines_wait_with_a_time_limit(world):
    program = """
        import asyncio
        async def wait():
            async with pool.acquire_async(timeout=60): pass
        async def main():
            tasks.extend(asyncio.create_task(wait()) for _ in range(20))
            await asyncio.sleep(0.01)
        pool, tasks = fifopool.Pool(limit=1), []
        with pool.acquire(): asyncio.run(main())
        assert all(task.cancelled() for task in tasks)
    """
    assert world.python(program).err == ""


@pytest.mark.parametrize("closed", ["batch", "pool"])
def test_a_signal_handler_may_close_a_batch_under_its_loop(world, closed):
    program = f"""
        pool = fifopool.Pool(limit=1)
        batch = pool.run([f"kill -USR1 {{os.getpid()}}; exec job a", "true"])
        signal.signal(signal.SIGUSR1, lambda *_: {closed}.close())
        try: list(batch)
        except fifopool.PoolError: print("stopped")
    """
    assert world.python(program).out == "stopped\n"


def test_ctrl_c_as_a_batch_begins_starts_no_more_jobs(world):
    program = """
        import threading
        def interrupt(frame, event, _):
            if event == "return" and frame.f_code.co_name == "start" and "runner" in frame.f_locals["self"].name:
                raise KeyboardInterrupt
        pool = fifopool.Pool(limit=1)
        batch = pool.run([["job", "a"], ["job", "b"]])
        try: sys.setprofile(interrupt); next(batch)
        except KeyboardInterrupt: pass
        for thread in threading.enumerate()[1:]: thread.join()
    """
    world.python(program)
    assert "b" not in world.starts() and not world.running()


def test_a_batch_that_is_collected_in_its_own_thread_still_shows_its_failure(world):
    program = """
        import gc, subprocess, threading
        def popen(item, **options):
            if item == "last": dropped.wait(); gc.collect(); collected.set()
            return subprocess.Popen("true" if item == "last" else item, **options)
        gc.disable()
        dropped, collected = threading.Event(), threading.Event()
        with fifopool.Pool(limit=1) as pool:
            cycle = [iter(pool.run(["true", "false", "last"], popen=popen))]; cycle.append(cycle)
            next(cycle[0])
            del cycle; dropped.set(); collected.wait()
    """
    assert "its Job was not collected" in world.python(program, status=1).err


def test_a_thread_with_the_ident_of_an_ended_runner_can_close_the_pool(world):
    program = """
        import threading
        pool = fifopool.Pool(limit=1)
        batch = pool.run(["true", "false"]); next(batch)
        for thread in threading.enumerate()[1:]: thread.join()
        threading.Thread(target=pool.close).start()
    """
    assert "its Job was not collected" in world.python(program).err


@pytest.mark.parametrize("clean_up", ["executor.shutdown()", "future.cancel() or queued.cancel()"])
def test_a_finalizer_may_use_an_executor_in_a_lane_that_is_starting(world, clean_up):
    program = f"""
        import threading
        class Started(threading.Event):
            def set(self):
                try: {clean_up}
                finally: super().set()
        def start(thread, start=threading.Thread.start):
            if thread.name.startswith("lane"): thread._started = Started()
            start(thread)
        threading.Thread.start = start
        with fifopool.ThreadExecutor(1, "lane", paused=True) as executor:
            future, queued = executor.submit(int), executor.submit(int)
        assert future.done() and queued.done()
    """
    world.python(program)


def test_the_garbage_collector_may_switch_threads_at_any_allocation(world):
    program = """
        import gc
        fifopool.ProcessExecutor
        for threshold in range(40, 100, 5):  # a process for each, as the first `map` is the one at risk
            if not os.fork():
                gc.callbacks.append(lambda *_: time.sleep(1e-4))
                with fifopool.ProcessExecutor(2) as executor:
                    gc.set_threshold(threshold, 10**6)
                    right = list(executor.map(abs, range(300))) == list(range(300))
                os._exit(not right)
            assert os.wait()[1] == 0
    """
    world.python(program)
