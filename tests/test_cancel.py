"""Making room in a pool: `fifopool cancel`, and draining with `resize --wait`."""

import signal
import subprocess

import pytest
from harness import MANAGED, alive, await_waiters, await_whole, eventually, kill, succeed
from test_status import await_pids

HOLD_FOR_THEMSELVES = "acquire", "async", "thread", "foreground", "lines"


@pytest.mark.parametrize("kind", MANAGED)
def test_cancel_stops_a_job_and_the_failure_shows(world, kind):
    pool = world.pool(1)
    launcher = world.jobs(kind, "j", stderr=subprocess.DEVNULL)
    job = world.await_running(1)["j0"]
    (holder,) = pool.status().holders if kind in HOLD_FOR_THEMSELVES else await_pids(pool, launcher)
    world.cli("cancel", "p", holder.pid)
    assert not alive(job) and launcher.wait() != 0
    await_whole(pool)


@pytest.mark.parametrize("kind", MANAGED)
def test_cancel_turns_a_waiter_away(world, kind):
    pool = world.pool(1)
    with pool.acquire():
        waiter = world.jobs(kind, "j", count=2, stderr=subprocess.PIPE)
        await_waiters(pool)
        if kind == "foreground":  # this script goes on to its next job
            world.cli("cancel", "p", pool.status().waiters[0].pid)
            await_waiters(pool)
        world.cli("cancel", "p", pool.status().waiters[0].pid)
        said = waiter.communicate(timeout=60)[1]
        assert b"was cancelled" in said
        assert waiter.returncode == (1 if b"Traceback" in said else 75)
    assert not world.starts()


def test_cancel_stops_all_that_a_job_started_and_no_other_job(world):
    pool = world.pool(2)
    script = "setsid job a{} & fifopool run job b{} & trap '' TERM; job c{}".replace("{}", "$1")
    batch = world.start("fifopool", "map", "-p", "p", "--retries", 3, "sh", "-c", script, "sh", "{}", ":::", 1, 2)
    running = world.await_running(6)
    world.cli("cancel", "p", next(entry.pid for entry in await_pids(pool, batch) if entry.command.endswith("sh 1")))
    assert {name for name, pid in running.items() if alive(pid)} == {"a2", "b2", "c2"}
    world.open()
    assert batch.wait() != 0 and len(world.starts()) == 6


def test_a_job_that_exits_well_on_cancel_has_still_failed(world):
    pool = world.pool(1)
    script = "trap 'exit 0' TERM; job j & wait"
    for command in ["run", "-p", "p"], ["map", "-p", "p"]:
        tail = [":::", "x"] if command[0] == "map" else []
        launcher = world.start("fifopool", *command, "bash", "-c", script, *tail)
        world.await_running(1)
        world.cli("cancel", "p", await_pids(pool, launcher)[0].pid)
        assert launcher.wait() != 0
        await_whole(pool)


def test_cancel_stops_a_stopped_job_and_what_a_killed_one_left(world):
    pool = world.pool(2)
    launchers = world.jobs("run", "stopped"), world.start("fifopool", "run", "-p", "p", "sh", "-c", "job left; :")
    running = world.await_running(2)
    kill(running["stopped0"], signal.SIGSTOP)
    kill(next(entry.pid for entry in await_pids(pool, *launchers) if "job left;" in entry.command))
    eventually(lambda: {entry.pid for entry in pool.status().holders} == set(running.values()))
    world.cli("cancel", "p", *running.values())
    assert not world.running() and all(launcher.wait() for launcher in launchers)
    await_whole(pool)


def test_cancel_with_one_bad_pid_stops_nothing(world):
    pool = world.pool(1)
    launcher = world.jobs("run", "j")
    bystander = world.start("job", "bystander")
    world.await_running(2)
    assert "no job or waiter" in world.refuses("cancel", "p", await_pids(pool, launcher)[0].pid, bystander.pid)
    assert "bad pid" in world.refuses("cancel", "p", "all")
    assert len(world.running()) == 2


@pytest.mark.parametrize("kind", ["acquire", "process", "map", "spawn", "classic"])
def test_resize_waits_until_the_pool_has_drained(world, kind):
    pool = world.pool(3)
    clients = [world.jobs(kind, name) for name in "abc"]
    world.await_running(3)
    drains = {}
    for limit, name in (2, "a0"), (0, "b0"):
        drains[limit] = world.start("fifopool", "resize", "p", limit, "--wait")
        eventually(lambda: pool.limit == limit)
        assert pool.status().free == 0 and drains[limit].poll() is None
        eventually(lambda: world.open(name) or name not in world.running())  # another job may take its wake-up
        if limit:
            succeed(drains[limit])
    succeed(*clients[:2])
    assert pool.status().limit == 0 and drains[0].poll() is None
    world.open()
    succeed(drains[0])
    assert [what for what, *_ in world.log()].count("end") == 3
    pool.resize(3)


def test_a_drain_fails_if_the_pool_is_opened_again_or_removed(world):
    pool = world.pool(1)
    world.jobs("run", "j")
    world.await_running(1)
    for undo in ("resize", "p", 1), ("remove", "--force", "p"):
        drain = world.start("fifopool", "resize", "p", 0, "--wait")
        eventually(lambda: pool.limit == 0)
        world.cli(*undo)
        assert drain.wait() == 125


def test_a_job_cannot_wait_for_its_own_pool_to_drain(world):
    pool = world.pool(1)
    assert "inside" in world.refuses("run", "-p", "p", "fifopool", "resize", "p", 0, "--wait")
    assert pool.limit == 1


def test_cancel_turns_away_the_backlog_of_an_executor_that_has_every_token(world):
    pool = world.pool(1)
    launcher = world.jobs("process", "j", count=3, stderr=subprocess.PIPE)
    world.await_running(1)
    await_waiters(pool)
    await_pids(pool, launcher)
    world.cli("cancel", "p", launcher.pid)
    world.open()
    assert b"was cancelled" in launcher.communicate(timeout=60)[1] and world.starts() == ["j0"]


def test_a_launchers_pid_stands_for_its_one_job(world):
    world.pool(1)
    launcher = world.start("fifopool", "run", "-p", "p", "job", "a")
    world.await_running(1)
    world.cli("cancel", "p", launcher.pid)
    assert launcher.wait() == 143 and not world.running()
