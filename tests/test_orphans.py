"""What a killed job has started keeps its token. What a job leaves behind when it exits does not."""

import signal
import sys

import pytest
from harness import MANAGED, after_a_recount, alive, await_whole, client, eventually, kill, parent, succeed

# subprocess closes the descriptors that the job inherited, so the child has only its environment as a trace.
STARTS_A_CHILD = [sys.executable, "-IS", "-c", "import subprocess; subprocess.run(['job', 'orphan'])"]
CHILDREN = {
    "subprocess": "subprocess.run(['job', 'orphan'])",
    "own session": "subprocess.run(['job', 'orphan'], start_new_session=True)",
    "system": "os.system('exec job orphan')",
    "fork": "os.wait() if os.fork() else stay()",
    "multiprocessing": "p = multiprocessing.get_context('fork').Process(target=stay); p.start(); p.join()",
}
PROGRAM = """
import asyncio, multiprocessing, subprocess, warnings
warnings.simplefilter("ignore")
def stay():
    with open("log", "a") as log:
        print("start orphan", os.getpid(), "-", file=log)
    while not os.path.exists("gates/all"):
        time.sleep(0.02)
    os._exit(0)
def work():
    {child}
async def work_async():
    async with pool.acquire_async():
        work()
pool = fifopool.Pool("p")
{holder}
"""
HOLDERS = {
    "acquire": "with pool.acquire(): work()",
    "async": "asyncio.run(work_async())",
    "limited": "pool.limited(work)()",
    "fork": "pool.fork(work).result()",
    "thread": "fifopool.ThreadExecutor(pool).submit(work).result()",
    "process": "fifopool.ProcessExecutor(pool).submit(work).result()",
}


def assert_keeps_the_token(world, pool, orphan):
    # A killed program counts as alive until its last thread has gone.
    eventually(lambda: all(holder.survivors for holder in pool.status().holders))
    status = after_a_recount(pool)
    assert alive(orphan) and status.free == 0
    assert [[each.pid for each in holder.survivors] for holder in status.holders] == [[orphan]]
    world.open()
    await_whole(pool)


def kill_ancestors(pid, top):
    """From the top down, so that none of them sees another die."""
    chain = [parent(pid)]
    while chain[-1] != top.pid:
        chain.append(parent(chain[-1]))
    for each in reversed(chain):
        kill(each)
    top.wait()
    eventually(lambda: not any(map(alive, chain)))


@pytest.mark.parametrize("kind", MANAGED)
def test_a_child_outlives_its_job_and_the_launcher(world, kind):
    pool = world.pool(1)
    launcher = world.start(*client(kind, "p", *STARTS_A_CHILD))
    orphan = world.await_running(1)["orphan"]
    kill_ancestors(orphan, launcher)
    assert_keeps_the_token(world, pool, orphan)


@pytest.mark.parametrize("kind", ["run", "map", "spawn", "foreground", "batch"])
def test_a_child_outlives_its_job_while_the_launcher_lives(world, kind):
    pool = world.pool(1)
    world.start(*client(kind, "p", *STARTS_A_CHILD))
    orphan = world.await_running(1)["orphan"]
    kill(job := parent(orphan), signal.SIGTERM)
    eventually(lambda: not alive(job))
    assert_keeps_the_token(world, pool, orphan)


@pytest.mark.parametrize(
    ("holder", "child"),
    [(holder, child) for holder in HOLDERS for child in ("subprocess", "fork")]
    + [("acquire", child) for child in ("own session", "system", "multiprocessing")],
)
def test_a_python_holder_is_terminated(world, holder, child):
    pool = world.pool(1)
    world.start(*world.program(PROGRAM.format(holder=HOLDERS[holder], child=CHILDREN[child])))
    orphan = world.await_running(1)["orphan"]
    kill(job := parent(orphan), signal.SIGTERM)
    eventually(lambda: not alive(job))
    assert_keeps_the_token(world, pool, orphan)


def test_a_hangup_to_run_and_a_new_keeper_leave_the_token_out(world):
    pool = world.pool(1)
    launcher = world.start(*client("run", "p", *STARTS_A_CHILD))
    orphan = world.await_running(1)["orphan"]
    launcher.send_signal(signal.SIGHUP)
    launcher.wait()
    for keeper in world.keepers():
        kill(keeper)
    shown = world.cli("status", "p").out
    assert str(orphan) in shown and "job orphan" in shown
    assert_keeps_the_token(world, pool, orphan)


@pytest.mark.parametrize("kind", MANAGED)
def test_a_job_that_exits_leaves_a_daemon_that_does_not_count(world, kind):
    pool = world.pool(1)
    succeed(world.start(*client(kind, "p", "sh", "-c", "job daemon >/dev/null 2>&1 &")))
    daemon = world.await_running(1)["daemon"]
    await_whole(pool)
    assert alive(daemon)


def test_a_child_from_before_the_acquire_does_not_count(world):
    pool = world.pool(1)
    program = """
        import subprocess
        pool = fifopool.Pool("p")
        daemon = subprocess.Popen(["job", "daemon"])
        time.sleep(0.05)  # start times count in hundredths of a second
        with pool.acquire():
            os.kill(os.getpid(), signal.SIGKILL)
    """
    world.start(*world.program(program)).wait()
    await_whole(pool)
    assert world.await_running(1)


@pytest.mark.parametrize(
    "script",
    ["fifopool_open p; fifopool_acquire", 'exec 9<>"$(fifopool path p)"; read -r -u 9'],
    ids=["helper", "classic"],
)
def test_status_names_the_daemon_of_a_dead_script_and_a_forced_removal_forgets_it(world, script):
    pool = world.pool(2)
    world.start(
        *world.script(f"{script}; python -IS -c 'import time; time.sleep(600)' & echo $! >pid; kill -9 $$")
    ).wait()
    daemon = int((world.folder / "pid").read_text())
    status = after_a_recount(pool)
    assert status.free == 1 and [each.pid for each in status.holders + status.classic] == [daemon]
    world.cli("remove", "--force", "p")
    await_whole(world.pool(2))
    assert alive(daemon)
    kill(daemon)


@pytest.mark.parametrize("kind", ["acquire", "run", "spawn"])
def test_a_child_with_an_environment_of_its_own_keeps_the_token(world, kind):
    pool = world.pool(1)
    call = "subprocess.run(['job', 'a'], env={name: os.environ[name] for name in ('PATH', 'WORLD')})"
    if kind == "acquire":
        world.start(*world.program(f"import subprocess\nwith fifopool.Pool('p').acquire(): {call}"))
    else:
        world.start(*client(kind, "p", *world.program(f"import subprocess; {call}")))
    (child,) = world.await_running(1).values()
    kill(parent(child))
    eventually(lambda: [holder.pid for holder in pool.status().holders] == [child])
    assert after_a_recount(pool).free == 0
