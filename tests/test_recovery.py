"""Promises 1 and 2: never over, and nothing lost."""

import os
import signal
import subprocess
import threading

import pytest
from harness import (
    MANAGED,
    ROOT,
    after_a_recount,
    alive,
    await_waiters,
    await_whole,
    client,
    eventually,
    kill,
    parent,
    proc,
    succeed,
    tokens_in,
)

import fifopool


def idle_classic(world, script=""):
    """A classic client that stays attached, which rules out a recount: recovery must go by record."""
    argv = ["bash", "-c", f'exec 9<>"$(fifopool path p)"; {script}\necho; read; true']
    process = world.start(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("kind", MANAGED)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_group_gives_its_tokens_back(world, kind, number):
    pool = world.pool(1)
    classic = idle_classic(world)
    holder = world.jobs(kind, "a", stderr=subprocess.DEVNULL)
    world.await_running(1)
    waiter = world.jobs("spawn", "b")
    await_waiters(pool)
    kill(-holder.pid, number)
    assert holder.wait() != 0
    world.open("b0")
    succeed(waiter)
    await_whole(pool)
    classic.kill()


def test_ctrl_c_and_hard_exits_twenty_times(world):
    pool = world.pool(1)
    for n in range(20):
        kind, other = ("acquire", "spawn") if n % 2 else ("foreground", "batch")
        holder = world.jobs(kind, f"h{n}-", stderr=subprocess.DEVNULL)
        world.await_running(1)
        waiter = world.start(*client(other, "p", "true"))
        await_waiters(pool)
        kill(-holder.pid, signal.SIGINT)
        succeed(waiter)
    world.python("with fifopool.Pool('p').acquire(): os._exit(0)")
    world.run(*client("spawn", "p", "true"))


@pytest.mark.parametrize("kind", ["run", "map", "batch", "spawn", "foreground", "acquire"])
@pytest.mark.parametrize("closes", [False, True])
def test_a_job_keeps_its_token_when_its_launcher_dies(world, kind, closes):
    pool = world.pool(1)
    closing = world.program("os.closerange(3, 1024); os.execvp('job', ['job', 'a'])")
    launcher = world.start(*client(kind, "p", *(closing if closes else ["job", "a"])))
    (job,) = world.await_running(1).values()
    kill(parent(job))
    launcher.kill()
    assert after_a_recount(pool).free == 0 and alive(job)
    world.open()
    await_whole(pool)


@pytest.mark.parametrize("kind", ["fork", "process"])
def test_a_worker_keeps_its_token_when_its_parent_dies(world, kind):
    pool = world.pool(1)
    launcher = world.jobs(kind, "a")
    world.await_running(1)
    launcher.kill()
    assert after_a_recount(pool).free == 0
    world.open()
    await_whole(pool)


def test_a_killed_fork_gives_its_token_back_while_its_parent_is_busy(world):
    pool = world.pool(1)
    worker = pool.fork(signal.pause)
    kill(worker.pid)
    await_whole(pool)
    with pytest.raises(fifopool.WorkerDied, match="SIGKILL"):
        worker.result()


@pytest.mark.parametrize("kind", ["run", "spawn"])
def test_a_stopped_waiter_gains_and_loses_nothing(world, kind):
    pool = world.pool(2)
    tokens = [pool.acquire(), pool.acquire()]
    waiter = world.jobs(kind, "a")
    await_waiters(pool)
    kill(-waiter.pid, signal.SIGSTOP)
    eventually(lambda: b") T" in proc(waiter.pid, "stat"))
    assert after_a_recount(pool).free == 0
    for token in tokens:
        token.release()
    eventually(lambda: pool.status().free == 2)
    assert after_a_recount(pool).free == 2
    kill(-waiter.pid, signal.SIGCONT)
    world.open()
    succeed(waiter)


@pytest.mark.parametrize("nap", ["job trap", "x=$(job trap)"])
def test_a_shell_asleep_between_its_grant_and_its_job_keeps_its_token(world, nap):
    pool = world.pool(1)
    waiter = world.start(
        *world.script(f"""
            fifopool_open p; set -T
            trap '[[ $BASH_COMMAND != "builtin eval"* ]] || {{ {nap}; }}' DEBUG
            fifopool_run true
        """)
    )
    world.await_running(1)
    assert after_a_recount(pool).free == 0
    world.open()
    succeed(waiter)


def test_a_waiter_among_busy_threads_is_not_taken_for_a_loss(world):
    world.pool(1)
    program = """
        import threading, witness
        def spin():
            while True: pass
        for _ in range(3): threading.Thread(target=spin, daemon=True).start()
        with fifopool.Pool("p") as pool:
            for _ in range(5):
                with pool.acquire(): witness.work(1, 0.01)
        os._exit(0)  # Python 3.10 can crash if it shuts down under spinning threads
    """
    env = {"SEATS": "1", "PYTHONPATH": str(ROOT / "tests/programs")}
    succeed(*[world.start(*world.program(program), env=env) for _ in range(2)])
    assert len(world.witnessed("jobs")) == 10 and not world.witnessed("faults")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_fifty_signals_to_a_script_lose_nothing_while_a_classic_client_stays(world, number):
    pool = world.pool(2)
    classic = idle_classic(world)
    for n in range(50):
        script = f"{'trap : EXIT' * (n % 2)}\nfifopool_open p; for n in 1 2 3; do fifopool_spawn job a$n; done"
        launcher = world.start(*world.script(script))
        world.await_running(2)
        await_waiters(pool)
        kill(-launcher.pid, number)
        launcher.wait()
        await_whole(pool)
    assert len(world.starts()) == 100
    classic.kill()


@pytest.mark.parametrize("victims", [["keepers"], ["standbys", "keepers"], ["both"]])
def test_the_keeper_is_replaced_while_only_bash_waits(world, victims):
    world.cli("create", "-j1", "p")
    holder = world.jobs("spawn", "a")
    world.await_running(1)
    waiter = world.jobs("spawn", "b")
    eventually(lambda: "waits" in world.cli("status").out)
    for victim in victims:
        eventually(lambda: len(world.keepers()) == len(world.standbys()) == 1)
        pids = world.standbys() + world.keepers() if victim == "both" else getattr(world, victim)()
        for pid in pids:
            kill(pid)
        eventually(lambda: not any(map(alive, pids)))
    eventually(world.keepers)
    assert list(world.running()) == ["a0"]
    kill(-holder.pid)
    world.open("b0")
    succeed(waiter)
    await_whole(world.pool(1))


def test_a_classic_holder_is_left_alone_until_it_dies(world):
    pool = world.pool(3)
    classic = idle_classic(world, "read -u 9; read -u 9")
    status = after_a_recount(pool)
    assert (status.free, status.unaccounted, [each.pid for each in status.classic]) == (1, 2, [classic.pid])
    assert str(classic.pid) in world.cli("status", "p").out
    classic.kill()
    await_whole(pool)


@pytest.mark.parametrize("extra", ["echo", "echo junk"])
def test_a_classic_surplus_goes(world, extra):
    pool = world.pool(2)
    world.run("bash", "-c", f'exec 9<>"$(fifopool path p)"; {extra} >&9')
    eventually(lambda: tokens_in(pool.path) == 2)
    with pool.acquire(), pool.acquire(), pytest.raises(TimeoutError):
        pool.acquire(timeout=0)


def test_a_loss_is_made_good_on_a_busy_pool(world):
    pool = world.pool(4)
    busy = [world.start(*client(kind, "p", "true", count=10**7)) for kind in ("spawn", "map")]
    busy.append(world.start(*world.program("pool = fifopool.Pool('p')\nwhile True: pool.acquire().release()")))
    world.run("bash", "-c", 'exec 9<>"$(fifopool path p)"; read -u 9; read -u 9')
    pool.acquire(4).release()
    for process in busy:
        kill(-process.pid)


@pytest.mark.parametrize("kind", MANAGED)
def test_a_daemon_keeps_no_token_and_holds_up_nobody(world, kind):
    pool = world.pool(1)
    succeed(world.start(*client(kind, "p", "bash", "-c", "setsid job daemon &")))
    world.await_running(1)
    await_whole(pool)


@pytest.mark.parametrize("kind", MANAGED)
@pytest.mark.parametrize("weight", [1, 2])
def test_a_terminated_waiter_never_runs(world, kind, weight):
    pool = world.pool(2)
    with pool.acquire(2):
        waiter = world.jobs(kind, "a", weight=weight)
        await_waiters(pool)
        waiter.terminate()
        assert waiter.wait() == -signal.SIGTERM
        eventually(lambda: not pool.status().waiters)
    await_whole(pool)
    assert not world.starts()


def test_sixteen_waiters_with_timeouts_race_for_one_token(world):
    pool = world.pool(1)
    token = pool.acquire()
    outcomes = []

    def wait():
        try:
            outcomes.append(pool.acquire(timeout=3))
        except TimeoutError:
            outcomes.append(None)

    threads = [threading.Thread(target=wait) for _ in range(8)]
    others = [world.start("fifopool", "run", "-p", "p", "--wait", "3", "job", n) for n in range(8)]
    for thread in threads:
        thread.start()
    await_waiters(pool, 2)
    token.release()
    for thread in threads:
        thread.join()
    won = [token for token in outcomes if token]
    eventually(lambda: [process.poll() for process in others].count(75) == 7 + len(won))
    assert len(won) + len(world.await_running(1) if not won else world.running()) == 1
    for token in won:
        token.release()


def test_recovery_needs_no_inotify(world):
    unshare = ["unshare", "--user", "--map-root-user"]
    if world.run(*unshare, "true", status=None).returncode:
        pytest.skip("namespaces are not allowed here")
    script = """
        echo 0 >/proc/sys/user/max_inotify_instances || exit
        fifopool_open -j1 p; fifopool run -p p bash -c 'kill -9 $PPID'; fifopool_run echo record
        (exec 9<>"$(fifopool path p)"; read -u 9); fifopool_run echo recount
    """
    assert world.run(*unshare, *world.script(script)).out == "record\nrecount\n"


OWN_PIPE = "mkfifo own; exec 9<>own; rm own; echo >&9; echo >&9\n"


def test_trying_a_scripts_own_pipe_leaves_it_blocking(world):
    attempt = """
        with fifopool.Pool.from_fd(9) as pool, pool.acquire() as token, pool.acquire():
            assert pool.status().limit is None and len(pool.status().holders) == 2
            for refused in (lambda: pool.acquire(timeout=0), lambda: pool.resize(1), lambda: token.slots):
                try: refused(); sys.exit("not refused")
                except (TimeoutError, fifopool.PoolError): pass
    """
    script = OWN_PIPE + '"$@" && read -u 9 && read -u 9 && { read -t 0.1 -u 9; (($? > 128)); } && cat /proc/$$/fdinfo/9'
    flags = world.run("bash", "-c", script, "bash", *world.program(attempt)).out.split()[3]
    assert not int(flags, 8) & os.O_NONBLOCK


@pytest.mark.parametrize("kind", ["fork", "map", "spawn"])
def test_dead_workers_tokens_return_to_a_scripts_own_pipe(world, kind):
    os.mkfifo("own")
    with open("own", "r+b", buffering=0) as own:
        own.write(b"\n\n")
        launcher = world.jobs(kind, "a", pool="./own", count=2)
        world.await_running(2)
        assert tokens_in("own") == 0
        kill(-launcher.pid)
        eventually(lambda: tokens_in("own") == 2)
        world.open()
        world.run(*client(kind, "./own", *client("run", None, "job", "b"), count=6))
        eventually(lambda: tokens_in("own") == 2)
