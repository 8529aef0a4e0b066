"""Finding, creating, resizing and ending pools."""

import json
import os
import shutil
import signal
import stat
import subprocess

import pytest
from harness import (
    MANAGED,
    after_a_recount,
    alive,
    await_waiters,
    await_whole,
    client,
    eventually,
    kill,
    succeed,
    tokens_in,
)

import fifopool


def test_twenty_first_users_fill_once(world):
    first_users = [
        ["fifopool", "run", "-p", "p", "-j3", "job"],
        world.script('fifopool_open -j 3 p && fifopool_run job "$0"'),
        world.program("with fifopool.Pool('p', 3) as pool, pool.acquire(): os.system('job ' + sys.argv[1])"),
        ["bash", "-c", 'exec 9<>"$(fifopool path -j3 p)"; read -u 9; job "$0"; echo >&9'],
    ]
    users = [world.start(*first_users[n % 4], f"j{n}") for n in range(20)]
    world.await_running(3)
    await_waiters(world.pool(3), 12)
    world.open()
    succeed(*users)
    assert (world.peak(), len(world.starts())) == (3, 20)


def test_the_limit_outlives_its_creator(world):
    a = world.start("fifopool", "run", "-p", "p", "-j2", "job", "a")
    world.await_running(1)
    b = world.jobs("spawn", "b")
    world.await_running(2)
    world.open("a")
    succeed(a)
    c = world.jobs("batch", "c", count=3)
    eventually(lambda: "c0" in world.running() and json.loads(world.cli("status", "p", "--json").out)["waiters"])
    world.open()
    succeed(b, c)
    assert world.peak() == 2


@pytest.mark.parametrize("lasting", [False, True])
def test_a_folder_left_by_dead_processes_gives_exactly_the_limit(world, lasting):
    if lasting:
        world.cli("create", "-j3", "p")
    world.start("fifopool", "run", "-p", "p", "-j3", "job", "a")
    world.await_running(1)
    everyone = eventually(world.keepers) and world.standbys() + world.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everyone:
            kill(pid, number)
    eventually(lambda: not any(map(alive, everyone)))
    pool = world.pool(None if lasting else 2)
    assert after_a_recount(pool).free == tokens_in(pool.path) == (3 if lasting else 2)


def test_an_unused_pool_ends_and_its_keeper_leaves(world):
    world.cli("run", "-p", "p", "-j2", "true")
    assert "no such pool" in world.refuses("run", "-p", "p", "true")
    world.cli("run", "-p", "p", "-j2", "true")
    world.cli("run", "-p", "p", "-j5", "--wait", "0", "--weight", "5", "true")
    with fifopool.Pool() as private:
        assert private.limit == len(os.sched_getaffinity(0))
    eventually(lambda: not world.processes() and not os.listdir(world.pools))


def test_a_created_pool_lasts_until_removed(world):
    world.cli("create", "-j2", "p")
    world.cli("create", "-j2", "p")
    assert "its limit is 2" in world.refuses("create", "-j3", "p")
    holder = world.jobs("run", "a")
    world.await_running(1)
    assert "in use" in world.refuses("remove", "p")
    world.open()
    succeed(holder)
    world.cli("remove", "p")
    assert "no such pool" in world.refuses("status", "p")
    eventually(lambda: not world.processes())


def test_a_resize_never_breaks_a_script(world):
    world.pool(4).resize(2)
    for limit in (4, 2):
        world.cli("run", "-p", "p", f"-j{limit}", "true")
    assert "limit 3: its limit is 2 (it was made with 4)" in world.refuses("run", "-p", "p", "-j3", "true")


def test_a_path_lasts_as_long_as_the_calling_script(world):
    script = 'get() { echo "$(fifopool path -j1 p 2>&1 | cat)"; }; path=$(get); sleep 2; [[ -p $path ]] && job a'
    caller = world.start("bash", "-c", f"{script}; true")
    world.await_running(1)
    assert "its limit is 1" in world.refuses("run", "-p", "p", "-j2", "true")
    world.open()
    succeed(caller)
    world.cli("run", "-p", "p", "-j2", "true")


@pytest.mark.parametrize("kind", [*MANAGED, "classic"])
def test_resize_to_zero_under_load_and_then_to_two(world, kind):
    pool = world.pool(3)
    holders = world.jobs("spawn", "old", count=3)
    world.await_running(3)
    if kind == "classic":  # it cannot be told to give a token up, so let the keeper stand before it
        world.cli("resize", "p", "0")
        for n in range(3):
            world.open(f"old{n}")
        await_whole(pool)
    waiters = [world.jobs(kind, name) for name in "abc"]
    await_waiters(pool, 0 if kind == "classic" else 3)
    world.cli("resize", "p", "0")
    for n in range(3):
        world.open(f"old{n}")
    succeed(holders)
    await_whole(pool)
    await_waiters(pool, 0 if kind == "classic" else 3)
    assert len(world.starts()) == 3
    pool.resize(2)
    world.await_running(2)
    await_waiters(pool, 0 if kind == "classic" else 1)
    assert len(world.running()) == 2
    world.open()
    succeed(*waiters)


@pytest.mark.parametrize("how", ["remove", "delete"])
def test_removal_turns_waiters_away_and_counts_the_old_jobs(world, how):
    world.cli("create", "-j2", "p")
    old = world.jobs("spawn", "old"), world.jobs("run", "run")
    world.await_running(2)
    waiters = [world.jobs(kind, kind, stderr=subprocess.PIPE) for kind in MANAGED]
    with fifopool.Pool("p") as pool:
        await_waiters(pool, len(waiters))
        world.cli("remove", "--force", "p") if how == "remove" else shutil.rmtree(world.pools)
    new = world.pool(2)
    for waiter in waiters:
        assert b"removed" in waiter.communicate()[1] and waiter.returncode
    with pytest.raises(TimeoutError):
        new.acquire(timeout=0.2)
    world.open("old0")
    with new.acquire(), pytest.raises(TimeoutError):
        new.acquire(timeout=0.2)
    world.open()
    succeed(*old)
    assert sorted(world.starts()) == ["old0", "run0"]


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(world):
    world.pool(1)
    world.cli("run", "-p", "p", "true", env={"HOME": str(world.folder), "FIFOPOOL_DIR": "~/pools"})


def test_the_errors_come_with_a_plain_import(world):
    world.python("assert issubclass(fifopool.errors.NoSuchPool, fifopool.PoolError)")


@pytest.mark.parametrize("limit", ["0", "-1", "+2", "abc", "1000000000", "2.5", ""])
def test_bad_limits_are_refused(world, limit):
    creating = [["create", "-j", limit, "p"]] * (limit != "0")
    for command in (*creating, ["run", "-p", "p", "-j", limit, "true"], ["map", "-j", limit]):
        assert "whole number" in world.refuses(*command)
    assert "whole number" in world.bash(f"fifopool_open -j '{limit}' p", status=125).err
    with pytest.raises(fifopool.PoolError, match="whole number"):
        fifopool.Pool("p", int(limit) if limit.lstrip("-").isdigit() else limit)
    assert not world.pools.exists()


@pytest.mark.parametrize("name", ["..", ".", "", "a b", "é", "x" * 300, "./log", "./missing", "\x1b[2J"])
def test_bad_names_are_refused(world, name):
    assert "\x1b" not in world.refuses("run", "-p", name, "-j2", "touch", "ran")
    world.bash(f"fifopool_open -j2 '{name}'", status=125)
    with pytest.raises(fifopool.PoolError):
        fifopool.Pool(name, 2)
    assert not {"pools", "ran", "missing"} & set(os.listdir())


@pytest.mark.parametrize("fault", ["unwritable", "foreign", "symlink", "file"])
def test_an_unusable_folder_is_named_and_nothing_runs(world, fault):
    folder = world.folder / "bad"
    if fault == "unwritable":
        folder.mkdir(0o500)
    elif fault == "symlink":
        folder.symlink_to(world.folder)
    elif fault == "file":
        folder.touch()
    elif os.geteuid():
        folder = "/usr"
    else:
        folder.mkdir()
        os.chown(folder, 65534, 65534)
    env = {"FIFOPOOL_DIR": str(folder)}
    assert str(folder) in world.refuses("run", "-p", "p", "-j1", "touch", "ran", env=env)
    assert str(folder) in world.refuses("map", "touch", input="ran\n", env=env)
    assert str(folder) in world.bash("fifopool_open; fifopool_spawn touch ran; fifopool_wait", env=env, status=1).err
    assert not os.path.exists("ran")


def in_namespaces(world, *options):
    unshare = ["unshare", *options, *(["--map-root-user"] if os.geteuid() else [])]
    if world.run(*unshare, "true", status=None).returncode:
        pytest.skip("namespaces are not allowed here")
    return unshare


def test_on_a_full_disk_a_job_runs_or_counts_as_failed(world):
    script = """
        mkdir pools; mount -t tmpfs -o size=256k,mode=700 none pools
        fifopool_open -j2 p; fifopool_spawn true; fifopool_wait; fill() { cat /dev/zero >>pools/fill 2>/dev/null; }
        fill
        seq 3 | while read -r n; do fifopool_spawn echo spawned; done; fifopool_wait; echo $?
        f() { seq 3 | while read -r n; do fifopool_spawn touch ran; done; fifopool_wait; }
        fifopool_run f || echo failed
        fifopool run -p p touch ran; echo $?
        fifopool run -p new -j1 touch ran; echo $?
        rm pools/fill
    """
    done = world.run(*in_namespaces(world, "--mount"), *world.script(script))
    assert done.out.split() == ["spawned"] * 3 + ["0", "failed", "125", "125"], done.err
    assert done.err.count(str(world.pools)) == 2
    assert not os.path.exists("ran")


def test_the_default_folder_ignores_tmpdir(world):
    name = f"test-{os.getpid()}"
    env = {"FIFOPOOL_DIR": "", "TMPDIR": str(world.folder), "XDG_RUNTIME_DIR": str(world.folder)}
    path = world.bash(f"fifopool path -j1 {name}; fifopool remove {name}; exit", env=env).out
    assert path.startswith(f"{os.path.realpath('/tmp')}/fifopool-{os.geteuid()}/{name}/")
    assert stat.S_IMODE(os.stat(f"/tmp/fifopool-{os.geteuid()}").st_mode) == 0o700


def test_a_pools_own_pipe_means_that_pool(world):
    pool = world.pool(2)
    assert world.run(*client("run", pool.path, "sh", "-c", "echo $SLOTS", slots=True)).out == "0\n"
    assert world.bash('exec 9<>"$(fifopool path p)"; fifopool status /dev/fd/9').out.splitlines()[1].startswith("p ")


def test_a_folder_of_another_format_is_refused_and_left_alone(world):
    life = world.pools / "p/life-0123456789ab"
    life.mkdir(parents=True)
    (life / "state").write_bytes(b"\2" * 128)
    assert "format" in world.refuses("run", "-p", "p", "-j1", "true")
    assert (life / "state").exists()


def test_status_shows_holders_and_waiters(world):
    pool = world.pool(1)
    holder = world.start(*world.script("f() { job a; }; fifopool_open p; fifopool_spawn f $'\\e[2J'; fifopool_wait"))
    world.await_running(1)
    waiter = world.jobs("run", "b")
    await_waiters(pool)
    status = json.loads(world.cli("status", "p", "--json").out)
    assert (status["name"], status["limit"], status["free"], status["unaccounted"]) == ("p", 1, 0, 0)
    assert [entry["command"] for entry in status["holders"]] == ["f \x1b[2J"] and status["holders"][0]["age"] > 0
    assert [entry["pid"] for entry in status["waiters"]] == [waiter.pid]
    assert "f \\x1b[2J" in world.cli("status").out
    assert [each["name"] for each in json.loads(world.cli("status", "--json").out)] == ["p"]
    watch = world.start("fifopool", "status", "--watch", "--json", "p", stdout=subprocess.PIPE)
    assert json.loads(watch.stdout.readline())["free"] == 0
    world.open()
    succeed(holder, waiter)
    eventually(lambda: json.loads(watch.stdout.readline())["free"] == 1)
    watch.terminate()


@pytest.mark.parametrize("kind", ["run", "spawn"])
def test_a_new_pool_waits_for_an_orphan_of_the_old_and_for_nothing_else(world, kind):
    world.cli("create", "-j1", "p")
    idle = world.start(*world.script("fifopool_open p; read"), stdin=subprocess.PIPE)
    launcher = world.jobs(kind, "old", slots=True)
    world.await_running(1)
    launcher.kill()
    world.cli("remove", "--force", "p")
    new = world.pool(1)
    assert after_a_recount(new).free == 0
    world.open()
    await_whole(new)
    idle.kill()


def test_the_bundled_classic_script_fails_when_its_pool_is_removed(world):
    world.cli("create", "-j1", "p")
    script = world.jobs("classic", "a", count=2, stderr=subprocess.DEVNULL)
    world.await_running(1)
    world.cli("remove", "--force", "p")
    assert script.wait() == 125
