"""The executors at the end of a program, and when a signal comes."""

import os
import signal
import subprocess

import pytest
from harness import await_whole, eventually, kill, succeed
from tasks import both, notes

import fifopool
from fifopool import ThreadExecutor


@pytest.mark.parametrize("body", ["with executor: work()", "work()"])
@pytest.mark.parametrize("group", [-1, 1])
@both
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


@both
def test_a_program_that_just_ends_still_runs_its_tasks(world, kind):
    program = f"e = fifopool.{kind.__name__}(fifopool.Pool(limit=1)); e.map(os.mkdir, (f'd{{n}}' for n in range(99)))"
    assert world.python(program + "; e.submit(os.mkdir, 'd')").err == ""
    assert len([name for name in os.listdir() if name.startswith("d")]) == 100


@both
def test_a_paused_executor_runs_at_exit(world, kind):
    world.python(f"e = fifopool.{kind.__name__}(2, paused=True); e.map(os.mkdir, ['d1', 'd2', 'd3'])")
    assert all(map(os.path.isdir, ["d1", "d2", "d3"]))


@both
def test_a_late_task_runs_or_is_refused(world, kind):
    program = f"""
        import atexit, threading
        def submit(name): fifopool.{kind.__name__}(1).submit(os.mkdir, name)
        atexit.register(submit, "too late")
        fifopool.{kind.__name__}
        threading.Thread(target=lambda: (threading.main_thread().join(), submit("late"))).start()
    """
    errors = world.python(program).err
    assert "after interpreter shutdown" in errors and not os.path.exists("too late")
    assert os.path.isdir("late") or "at interpreter shutdown" in errors  # some Pythons refuse the thread or fork


@pytest.mark.parametrize(
    "way", ["fifopool.ThreadExecutor(pool).submit", "fifopool.ProcessExecutor(pool).submit", "pool.fork"]
)
def test_threads_that_a_task_started_finish(world, way):
    program = f"""
        import concurrent.futures, subprocess, threading
        def job(name): subprocess.run(["job", name]); open(name, "w").close()
        def task():
            global idle
            threading.Thread(target=job, args=["plain"]).start()
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
            idle = concurrent.futures.ThreadPoolExecutor(2)  # its threads end only when told to
            idle.submit(job, "pooled")
            open("returned", "w").close()
        with fifopool.Pool(limit=1) as pool: {way}(task).result()
    """
    process = world.start(*world.program(program))
    world.await_running(2)
    eventually(lambda: os.path.exists("returned"))
    world.open("pooled")
    eventually(lambda: os.path.exists("pooled"))
    world.open()
    succeed(process)
    assert os.path.exists("plain")


def test_ctrl_c_that_ends_a_threads_subprocess_starts_nothing_more(world):
    program = """
        import subprocess
        def task(n):
            time.sleep(0.01)
            subprocess.run(["sh", "-c", "echo started >>notes; exec sleep 600"], check=True)
        with fifopool.ThreadExecutor(2) as executor: list(executor.map(task, range(9)))
    """
    notes()
    process = world.start(*world.program(program), stderr=subprocess.DEVNULL)
    eventually(lambda: len(notes()) == 2)
    kill(-process.pid, signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    eventually(lambda: not world.processes())
    assert len(notes()) == 2


@both
def test_ctrl_c_inside_submit_comes_out_and_harms_nothing(world, kind):
    program = f"""
        import random
        random.seed(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with fifopool.{kind.__name__}(2) as executor:
            tasks = [executor.submit(abs, 1)]
            for _ in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
                    for n in range(500):
                        tasks += [executor.submit(abs, 1), executor.schedule(abs, [1], priority=n)]
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
        assert all(task.result(0) == 1 for task in tasks)
    """
    world.python(program)


@both
def test_shutdown_in_a_signal_handler_leaves_no_future_pending(world, kind):
    program = f"""
        import random
        random.seed(2)
        with fifopool.Pool(limit=2) as pool:
            for round in range(20):
                executor, tasks = fifopool.{kind.__name__}(pool), []
                signal.signal(signal.SIGALRM, lambda *_: executor.shutdown(cancel_futures=round % 2))
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-3))
                try:
                    while True: tasks.append(executor.submit(abs, 1))
                except RuntimeError as error:
                    assert "after shutdown" in str(error), error
                executor.shutdown()
                assert all(task.done() for task in tasks)
    """
    assert world.python(program).err == ""


def test_a_fork_may_use_a_fresh_executor_but_not_a_running_one(world):
    pool = world.pool(2)
    with ThreadExecutor(pool) as fresh, ThreadExecutor(pool) as running:
        assert running.submit(abs, -1).result() == pool.fork(lambda: fresh.submit(abs, -1).result()).result() == 1
        with pytest.raises(fifopool.PoolError, match="make a new one"):
            pool.fork(lambda: running.submit(abs, -1).result()).result()
