"""The keeper in hard places: stopped, killed with its service, cleaned after, and started from odd programs."""

import os
import shutil
import signal
import subprocess
import sys
import zipapp

import pytest
from harness import (
    ROOT,
    after_a_recount,
    alive,
    await_waiters,
    await_whole,
    client,
    eventually,
    kill,
    parent,
    stat,
    succeed,
)

import fifopool

KILLED_WORKER = """
pool = fifopool.Pool("p", 1)
try: pool.fork(lambda: os.kill(os.getpid(), 9)).result()
except fifopool.WorkerDied: pool.acquire().release()
assert [job.returncode for job in pool.run(["true", "false"], ordered=True)] == [0, 1]
"""


def service(world):
    eventually(lambda: len(world.keepers()) == len(world.standbys()) == 1)
    return world.standbys() + world.keepers()


def end_all(pids):
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            kill(pid, number)
    eventually(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize("kind", ["run", "spawn", "acquire", "async", "map"])
def test_a_waiter_restarts_a_keeper_that_was_stopped_with_a_service(world, kind):
    world.start(
        *world.program("pool = fifopool.Pool('p', 1); print(flush=True); signal.pause()"), stdout=-1
    ).stdout.readline()
    holder = world.jobs("run", "a")
    (job,) = world.await_running(1).values()
    waiter = world.jobs(kind, "b")
    eventually(lambda: "waits" in world.cli("status").out)
    end_all([*service(world), holder.pid, job])
    world.open()
    succeed(waiter)
    world.end()


def test_a_process_with_a_dead_jobs_pid_keeps_no_token(world):
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", *["--map-root-user"] * bool(os.geteuid())]
    if world.run(*unshare, "true", status=None).returncode:
        pytest.skip("namespaces are not allowed here")
    script = """
        fifopool create -j1 p; fifopool run -p p job a & launcher=$!
        until [[ -s log ]]; do sleep 0.01; done; read -r _ _ job _ <log
        keepers=$(pgrep -f 'fifopool.*(keeper|standby)' | grep -vx 1)
        kill -STOP $keepers; kill -9 $keepers $launcher $job
        while kill -0 $job; do sleep 0.01; done 2>/dev/null; sleep 0.05
        echo $((job - 1)) >/proc/sys/kernel/ns_last_pid; sleep 600 & [[ $! == "$job" ]] || exit 9
        fifopool run -p p true
    """
    (world.folder / "script").write_text(script)
    world.run(*unshare, "bash", "script")


def test_time_limits_hold_while_the_keeper_is_stopped(world):
    pool = world.pool(1)
    with pool.acquire():
        pool.status()
        kill(keeper := service(world)[1], signal.SIGSTOP)
        eventually(lambda: stat(keeper)[0] == b"T")
        helper = world.start(*world.script("fifopool_open p; fifopool_run --wait 0 true"), stderr=subprocess.DEVNULL)
        with pytest.raises(TimeoutError, match="keeper"):
            pool.acquire(timeout=0.01)
        assert "keeper" in world.cli("run", "-p", "p", "--wait", "0", "true", status=75).err
        assert "keeper" in world.cli("status").out and helper.wait() == 75
    pool.acquire(timeout=0).release()  # a free token needs no keeper
    kill(keeper, signal.SIGCONT)


def test_a_keeper_that_cannot_start_is_an_error_with_its_cause(world):
    shutil.copytree(ROOT / "fifopool", "lib/fifopool")
    (world.folder / "lib/fifopool/keeper/main.py").write_text("raise RuntimeError('out of order')\n")
    command = [
        sys.executable,
        "-IS",
        "lib/fifopool/__main__.py",
        "run",
        "-p",
        "p",
        "-j2",
        "--weight",
        "2",
        "touch",
        "ran",
    ]
    error = world.run(*command, status=125).err
    assert "cannot start the keeper" in error and "out of order" in error and not os.path.exists("ran")


def test_a_less_nice_client_replaces_the_keeper(world):
    world.run("nice", "-n", "19", "fifopool", "create", "-j1", "p")
    holder = world.start("nice", "-n", "19", *client("spawn", "p", "job", "a"))
    world.await_running(1)
    assert stat(service(world)[1])[16] == b"19"
    pool = world.pool(1)
    eventually(lambda: [stat(pid)[16:17] for pid in world.keepers()] == [[b"%d" % os.nice(0)]])
    assert after_a_recount(pool).free == 0
    world.open()
    succeed(holder)


def test_the_package_may_be_in_a_zip(world):
    shutil.copytree(ROOT / "fifopool", "app/fifopool", ignore=shutil.ignore_patterns("__pycache__"))
    (world.folder / "app/__main__.py").write_text("import fifopool, os\n" + KILLED_WORKER)
    zipapp.create_archive("app", "app.pyz")
    world.run(sys.executable, "-S", "app.pyz")


def test_the_package_may_be_deleted_under_its_clients(world):
    shutil.copytree(ROOT / "fifopool", "lib/fifopool")
    command = [sys.executable, "-IS", "lib/fifopool/__main__.py"]
    batch = world.start(*command, "map", "-p", "p", "-j2", "job", ":::", "a")
    single = world.start(*command, "run", "-p", "p", "-j2", "sh", "-c", "job b; true")
    world.await_running(2)
    pool = world.pool(2)
    pool.status()
    shutil.rmtree("lib")
    for process in (batch, single):
        process.terminate()
        assert process.wait() in (-signal.SIGTERM, 143)
    assert not world.running()
    await_whole(pool)


@pytest.mark.parametrize("change", ["sys.frozen = True; sys.executable = '/bin/false'", "sys.executable = ''"])
def test_a_frozen_program_uses_the_command_or_is_refused(world, change):
    world.python(f"{change}\n{KILLED_WORKER}")
    refused = world.python(f"{change}; os.environ['PATH'] = '/none'; fifopool.Pool('q', 1)", status=1)
    assert "`fifopool` command on the PATH" in refused.err


@pytest.mark.parametrize(
    "lack",
    [
        "sys.modules['ctypes'] = None; vars(os).pop('pidfd_open', None); vars(os).pop('memfd_create', None)",
        "import fcntl; [delattr(fcntl, name) for name in dir(fcntl) if 'OFD' in name or 'LEASE' in name]",
        "def refuse(*_): raise OSError(38, 'Function not implemented')\nos.pidfd_open = refuse",
    ],
)
def test_a_python_or_kernel_may_lack_these(world, lack):
    executor = "with fifopool.ProcessExecutor(pool) as executor: assert executor.submit(abs, -1).result() == 1"
    world.python(f"{lack}\n{KILLED_WORKER}\n{executor}")


@pytest.mark.parametrize("kind", ["run", "spawn"])
@pytest.mark.parametrize("what", ["-type f ! -name state", "-type d -empty", "-type f -empty"])
def test_a_cleaner_of_tmp_breaks_nothing(world, kind, what):
    pool = fifopool.Pool("p", slots=["x"]) if kind == "spawn" else world.pool(1)
    holder = world.jobs(kind, "a")
    (job,) = world.await_running(1).values()
    pool.status()
    world.run("find", world.pools, *what.split(), "-delete")
    assert after_a_recount(pool).free == 0
    kill(-holder.pid)
    world.run(*client("spawn", "p", "true"))
    assert not alive(job)
    pool.close()


def test_requests_wait_when_the_keeper_runs_out_of_descriptors(world):
    world.run("bash", "-c", "ulimit -n 60; fifopool create -j 100 p")
    program = """
        import threading
        pool, done = fifopool.Pool("p"), []
        def work():
            with pool.acquire(2): time.sleep(0.05); done.append(1)
        threads = [threading.Thread(target=work) for _ in range(80)]
        [each.start() for each in threads]; [each.join() for each in threads]; print(len(done))
    """
    assert world.python(program).out == "80\n"


def test_garbage_in_requests_harms_nobody(world):
    pool = world.pool(2)
    with pool.acquire(2):
        waiter = world.jobs("spawn", "a")
        await_waiters(pool)
        keeper = service(world)[1]
        name = b"0123456789ab-1"
        with open(f"{pool._client.connection.folder.path}/requests", "wb", buffering=0) as requests:
            for line in (b"\0\xff", b"ask", b"ask ../x", b"ask %s weight=x" % name, b"pid %s a" % name, b"x" * 20000):
                requests.write(line + b"\n")
        assert len(pool.status().waiters) == 1 and alive(keeper) and parent(keeper)
    world.open()
    succeed(waiter)


def test_a_release_is_heard_even_if_requests_is_full(world):
    pool = world.pool(2)
    token = pool.acquire(2)
    kill(keeper := service(world)[1], signal.SIGSTOP)
    requests = os.open(f"{pool._client.connection.folder.path}/requests", os.O_WRONLY | os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(requests, b"\n" * 64)
    os.close(requests)
    token.release()
    kill(keeper, signal.SIGCONT)
    await_whole(pool)
