"""Promises 3 and 4: priorities, the whole pool, time limits, and nested uses that must end."""

import signal
import subprocess
import threading

import pytest
from harness import MANAGED, await_waiters, await_whole, client, eventually, kill, proc, succeed

import fifopool

IN_PYTHON = {
    "acquire": "with pool.acquire({0}, priority={1}): os.system(line)",
    "async": """
import asyncio
async def main():
    async with pool.acquire_async({0}, priority={1}): os.system(line)
asyncio.run(main())""",
    "batch": "list(pool.run([line], weight={0}, priority={1}))",
    "thread": "with fifopool.ThreadExecutor(pool, priority={1}) as e: e.schedule(os.system, [line], weight={0})",
    "process": "with fifopool.ProcessExecutor(pool, priority={1}) as e: e.schedule(os.system, [line], weight={0})",
    "limited": "pool.limited(weight={0}, priority={1})(os.system)(line)",
}
IN_BASH = {
    "run": "fifopool run -p p {} job $0",
    "map": "echo $0 | fifopool map -p p {} job",
    "spawn": "fifopool_open p; fifopool_spawn {} job $0; fifopool_wait",
    "foreground": "fifopool_open p; fifopool_run {} job $0",
    "lines": "fifopool_open p; fifopool_acquire {} || exit; job $0; fifopool_release",
}
KINDS = [*IN_PYTHON, *IN_BASH]


def start(world, kind, name, weight=1, priority=10):
    if kind in IN_BASH:
        return world.start(*world.script(IN_BASH[kind].format(f"--weight {weight} --priority={priority}")), name)
    program = f"pool, line = fifopool.Pool('p'), 'job {name}'\n" + IN_PYTHON[kind].format(repr(weight), priority)
    return world.start(*world.program(program))


def test_priority_orders_every_kind_of_client(world):
    pool = world.pool(1)
    priorities = {kind: 7 * n % len(KINDS) - 3 for n, kind in enumerate(KINDS)}
    with pool.acquire():
        clients = [start(world, kind, kind, priority=priority) for kind, priority in priorities.items()]
        await_waiters(pool, len(KINDS))
        assert [waiter.priority for waiter in pool.status().waiters] == sorted(priorities.values(), reverse=True)
        world.open()
    succeed(*clients)
    assert world.starts() == sorted(KINDS, key=lambda kind: -priorities[kind])


@pytest.mark.parametrize(
    "outer", ["fifopool run -p q -j1 --priority 30", "fifopool_open -j1 q; fifopool_run --priority 30"]
)
@pytest.mark.parametrize("inner", ["run", "spawn", "acquire"])
def test_a_request_has_the_priority_of_the_job_that_it_runs_in(world, outer, inner):
    pool = world.pool(1)
    with pool.acquire():
        process = world.start(*world.script(f'{outer} "$@"'), "bash", *client(inner, "p", "true"))
        await_waiters(pool)
        assert pool.status().waiters[0].priority == 30
    succeed(process)


def test_a_backlog_of_higher_priority_keeps_the_pool(world):
    pool = world.pool(1)
    urgent = world.start("fifopool", "map", "-p", "p", "--priority", "11", "job", ":::", *"abcd")
    world.await_running(1)
    other = world.jobs("run", "other")
    for name in "abc":
        await_waiters(pool, 2)
        world.open(name)
        eventually(lambda: name not in world.running() and world.running())
    world.open()
    succeed(urgent, other)
    assert world.starts() == [*"abcd", "other0"]


@pytest.mark.parametrize("kind", KINDS)
def test_weight_all_has_the_pool_to_itself_even_if_it_grows(world, kind):
    pool = world.pool(3)
    with pool.acquire():
        whole = start(world, kind, "whole", weight="all")
        await_waiters(pool)
        assert not world.starts()
    world.await_running(1)
    pool.resize(4)
    with pytest.raises(TimeoutError):
        pool.acquire(timeout=0)
    world.open()
    succeed(whole)


@pytest.mark.parametrize("wait", ["0", "0.05", ".05s", "0.001m"])
def test_the_helper_gives_up_with_75_and_counts_a_failure(world, wait):
    script = f"""
        fifopool_open p
        fifopool_run --wait {wait} touch ran; echo $?; fifopool_acquire --wait={wait}; echo $?
        fifopool_spawn --wait {wait} touch ran; echo $?; fifopool_wait; echo $?
    """
    with world.pool(1).acquire():
        assert world.bash(script).out.split() == ["75", "75", "75", "1"]
    assert not (world.folder / "ran").exists()
    assert world.bash(script).out.split()[0] == "0"


def test_quiet_says_nothing_and_two_pools_are_refused(world):
    with world.pool(1).acquire():
        assert world.cli("run", "-p", "p", "--wait", "0", "--quiet", "true", status=75).err == ""
    assert "nest" in world.refuses("run", "-p", "a", "-p", "b", "-j1", "true")


def test_a_job_lends_each_of_its_tokens(world):
    pipeline = "fifopool run -- head -c 1000000 /dev/zero | fifopool run -- wc -c"
    assert world.cli("run", "-p", "p", "-j2", "--weight", "2", "sh", "-c", pipeline).out.strip() == "1000000"


@pytest.mark.parametrize(
    "inner",
    [
        "list(pool.run(['true']))",
        "pool.acquire().release()",
        "pool.fork(int).result()",
        "with fifopool.ThreadExecutor(pool) as executor: executor.submit(int).result()",
    ],
)
def test_a_thread_that_holds_a_token_passes_a_request_that_needs_it(world, inner):
    pool = world.pool(8)
    with pool.acquire():
        heavy = world.jobs("run", "heavy", weight=8)
        await_waiters(pool)
        exec(inner)
        assert not world.starts()
    world.open()
    succeed(heavy)


def test_so_do_a_shell_and_a_job(world):
    pool = world.pool(3)
    pipeline = "fifopool run -- head -c 1000000 /dev/zero | fifopool run -- wc -c"
    holders = [
        world.start(*world.script("fifopool_open p; fifopool_acquire; job shell; fifopool_run true; fifopool_release")),
        world.start("fifopool", "run", "-p", "p", "sh", "-c", f"job job; {pipeline}", stdout=subprocess.DEVNULL),
    ]
    world.await_running(2)
    heavy = world.jobs("run", "heavy", weight=3)
    await_waiters(pool)
    world.open()
    succeed(*holders, heavy)


@pytest.mark.parametrize("hog", ["map", "spawn", "batch"])
def test_siblings_inside_a_job_take_turns(world, hog):
    pool = world.pool(1)
    script = '"$@" & until [[ -s log ]]; do sleep 0.01; done; fifopool run job new; wait'
    outer = world.start(
        "fifopool", "run", "-p", "p", "bash", "-c", script, "bash", *client(hog, None, "job", "h", count=9)
    )
    await_waiters(pool, 2)
    world.open()
    succeed(outer)
    assert world.starts().index("new") <= 2


def test_an_orphan_of_a_dead_holder_borrows_its_token(world):
    pool = world.pool(1)
    holder = world.start(*world.program("with fifopool.Pool('p').acquire(): os.system('fifopool run -p p job child')"))
    await_waiters(pool)
    holder.kill()
    world.await_running(1)
    with pytest.raises(TimeoutError):
        pool.acquire(timeout=0)


@pytest.mark.parametrize("kind", MANAGED)
def test_a_stopped_client_holds_up_nobody(world, kind):
    pool = world.pool(1)
    with pool.acquire():
        stopped = world.jobs(kind, "stopped")
        await_waiters(pool)
        kill(-stopped.pid, signal.SIGSTOP)
        eventually(lambda: b") T" in proc(pool.status().waiters[0].pid, "stat"))
    pool.acquire().release()
    assert not world.starts()
    kill(-stopped.pid, signal.SIGCONT)
    world.open()
    succeed(stopped)


def test_ctrl_z_at_any_instant_of_a_busy_client_freezes_nobody(world):
    pool = world.pool(8)
    busy = world.start(*client("map", "p", "true", count=10**7, slots=True))
    eventually(lambda: pool.status().holders)
    for _ in range(100):
        kill(busy.pid, signal.SIGSTOP)
        try:
            with pool.acquire(timeout=0) as token:
                assert token.slots[0] < 8
        except TimeoutError as error:
            assert "does not answer" not in str(error)
        kill(busy.pid, signal.SIGCONT)
    kill(-busy.pid)
    await_whole(pool)


def test_a_clients_threads_share_one_place_in_each_round(world):
    pool, order = world.pool(1), []

    def work():
        with pool.acquire():
            order.append(len(world.starts()))

    threads = [threading.Thread(target=work) for _ in range(8)]
    with pool.acquire():
        for thread in threads:
            thread.start()
        await_waiters(pool, 8)
        other = world.jobs("run", "other")
        await_waiters(pool, 9)
        world.open()
    for thread in threads:
        thread.join()
    succeed(other)
    assert order.count(0) <= 2


@pytest.mark.parametrize("bad", [{"priority": 1.5}, {"priority": 10**10}, {"weight": "most"}, {"weight": 0}])
def test_bad_requests_are_refused(world, bad):
    with pytest.raises(fifopool.PoolError, match=r"bad (priority|weight)"):
        world.pool(1).acquire(**bad)


def test_a_borrower_passes_a_heavy_sibling_that_needs_its_loan(world):
    program = """
        import threading
        pool = fifopool.Pool()
        with pool.acquire():
            (heavy := threading.Thread(target=lambda: pool.acquire(2).release())).start()
            while not pool.status().waiters: pass
            pool.acquire().release()
        heavy.join()
    """
    world.cli("run", "-p", "p", "-j2", "--weight", "2", *world.program(program))


def test_a_shell_that_waits_for_its_own_token_holds_up_nobody(world):
    pool = world.pool(4)
    shell = world.start(*world.script("fifopool_open p; fifopool_acquire; fifopool_run --weight all true"))
    await_waiters(pool)
    world.cli("run", "-p", "p", "true")
    kill(-shell.pid)
