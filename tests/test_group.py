"""Several users and containers on one limit."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from harness import ROOT, alive, client, eventually, kill, parent, stat, succeed
from machine import POOL, PRIVATE_TMP, ROOT_USER, with_mounts
from server import CONTAINER, FIRST, GROUP, MEMBERS, OUTSIDER, SECOND, THIRD

LEAVES_A_CHILD = ["python", "-ISc", "import subprocess; subprocess.run(['job', 'child'])"]  # with no descriptor


def with_umask(mask):
    return ["bash", "-c", f'umask {mask}; exec "$@"', "bash"]


@pytest.mark.parametrize(
    ("kinds", "mask"),
    [(("batch", "spawn", "classic"), "077"), (("process", "map", "lines"), "177"), (("async", "fork", "run"), "000")],
)
def test_three_users_and_a_container_share_one_limit(machine, server, kinds, mask):
    machine.cli(ROOT_USER, "create", "--group", GROUP, "-j2", POOL, within=with_umask(mask))
    machine.give_keeper_to(SECOND, with_umask(mask))
    launchers = [
        machine.jobs(uid, kind, kind, count=2, within=with_umask(mask) + CONTAINER * (uid == FIRST))
        for uid, kind in zip(MEMBERS, kinds, strict=True)
    ]
    eventually(lambda: len(server.starts()) == 2)
    machine.await_waiters()
    server.open()
    succeed(*launchers)
    assert server.peak() == 2 and len(server.starts()) == 6 - ("run" in kinds)
    eventually(lambda: machine.status(THIRD)["free"] == 2)


def test_slots_and_priorities_hold_across_users(machine, server):
    machine.create("--slots", "2,5")

    def run(uid, name, priority):
        options = ["--slot-var", "SLOTS", "--priority", priority]
        return machine.start(uid, "fifopool", "run", "-p", POOL, *options, "job", name)

    launchers = [run(FIRST, "a", 10), machine.jobs(SECOND, "spawn", "b", slots=True)]
    server.await_running(2)
    for count, (uid, name, priority) in enumerate([(SECOND, "low", 1), (THIRD, "high", 20)], 1):
        launchers.append(run(uid, name, priority))
        machine.await_waiters(count)
    status = machine.status(THIRD)
    assert status["group"] == str(GROUP) and status["lasting"]
    assert {holder["user"] for holder in status["holders"]} == {str(FIRST), str(SECOND)}
    assert [(each["user"], each["priority"]) for each in status["waiters"]] == [(str(THIRD), 20), (str(SECOND), 1)]
    server.open("a")
    eventually(lambda: len(server.starts()) == 3)
    slots = {name: slot for what, name, _, slot in server.log() if what == "start"}
    assert {slots["a"], slots["b0"]} == {"2", "5"} and slots["high"] == slots["a"]
    server.open()
    succeed(*launchers)


@pytest.mark.parametrize("inner", ["spawn", "batch", "classic"])
def test_a_job_lends_to_its_children_under_another_users_keeper(machine, server, inner):
    machine.create("-j1")
    machine.give_keeper_to(SECOND)
    outer = machine.start(FIRST, "fifopool", "run", "-p", POOL, *client(inner, POOL, "job", "in", count=2))
    server.await_running(1)
    server.open()
    succeed(outer)
    assert server.peak() == 1 and len(server.starts()) == 2


def hold_beside_a_third_users_keeper(machine, kind, within):
    machine.create("-j1")
    machine.give_keeper_to(THIRD)
    holder = machine.jobs(FIRST, kind, "holder", within=within)
    eventually(machine.server.starts)
    return holder


@pytest.mark.parametrize(("kind", "within"), [("acquire", []), ("spawn", []), ("classic", []), ("run", CONTAINER)])
def test_a_killed_users_token_goes_to_the_next_user(machine, server, kind, within):
    victim = hold_beside_a_third_users_keeper(machine, kind, within)
    waiter = machine.jobs(SECOND, "run", "next")
    machine.await_waiters()
    kill(-victim.pid)
    eventually(lambda: "next0" in server.starts())
    server.open()
    succeed(waiter)


def test_a_waiter_of_any_user_replaces_the_keeper(machine, server):
    machine.create("-j1")
    holder = machine.jobs(FIRST, "spawn", "holder")
    server.await_running(1)
    for uid, kind in ((SECOND, "foreground"), (THIRD, "acquire")):
        waiter = machine.jobs(uid, kind, "waiter")
        machine.await_waiters()
        machine.kill_keeper()
        assert machine.keepers_user() == uid
        assert [each["user"] for each in machine.after_a_sweep()["holders"]] == [str(FIRST)]
        if uid == SECOND:
            kill(-waiter.pid)
            eventually(lambda: not machine.status()["waiters"])
    server.open()
    succeed(holder, waiter)
    assert server.peak() == 1


def test_a_waiting_shell_starts_a_keeper_when_the_standby_dies_after_the_keeper(machine, server):
    machine.create("-j0")
    waiter = machine.jobs(SECOND, "foreground", "waiter")
    machine.await_waiters()
    (standby,), (keeper,) = server.standbys(), server.keepers()
    kill(standby, signal.SIGSTOP)
    eventually(lambda: stat(standby)[0] == b"T")
    before = set(server.processes())
    kill(keeper)
    eventually(lambda: set(server.processes()) - before)  # the shell has noticed
    kill(standby)
    assert machine.keepers_user() == SECOND
    kill(-waiter.pid)


@pytest.mark.parametrize("kind", ["run", "map", "spawn", "foreground", "batch"])
def test_what_a_killed_job_leaves_keeps_the_token_though_the_keeper_cannot_see_it(machine, server, kind):
    machine.create("-j1")
    machine.give_keeper_to(SECOND)
    machine.start(FIRST, *client(kind, POOL, *LEAVES_A_CHILD))
    child = server.await_running(1)["child"]
    waiter = machine.jobs(THIRD, "run", "next")
    machine.await_waiters()
    job = parent(child)
    kill(job)
    eventually(lambda: not os.path.exists(f"/proc/{job}"))
    assert machine.after_a_sweep()["waiters"] and server.starts() == ["child"]
    server.open()
    succeed(waiter)
    assert server.peak() == 1


@pytest.mark.parametrize(("kind", "within"), [("run", []), ("spawn", []), ("batch", CONTAINER)])
def test_only_its_user_or_root_can_cancel_a_job(machine, server, kind, within):
    holder = hold_beside_a_third_users_keeper(machine, kind, within)
    waiter = machine.jobs(SECOND, "foreground", "waiter")
    machine.await_waiters()
    status = machine.status()
    holding, waiting = status["holders"][0]["pid"], status["waiters"][0]["pid"]
    assert f"belongs to {SECOND}" in machine.refuses(FIRST, "cancel", POOL, waiting)
    machine.refuses(SECOND, "cancel", POOL, holding)
    assert alive(holding)
    machine.cli(SECOND, "cancel", POOL, waiting)
    assert waiter.wait() == 75
    machine.cli(ROOT_USER if kind == "spawn" else FIRST, "cancel", POOL, holding)
    assert holder.wait() and not alive(holding)
    eventually(lambda: machine.status()["free"] == 1)
    assert json.loads(machine.cli(THIRD, "log", POOL, "--json").out)[-1]["user"] == str(FIRST)


def test_root_can_cancel_a_members_classic_script(machine, server):
    machine.create("-j1")
    machine.give_keeper_to(SECOND)
    script = machine.jobs(FIRST, "classic", "classic", count=3)
    job = server.await_running(1)["classic0"]
    (holder,) = machine.status(THIRD)["holders"]
    assert f"belongs to {FIRST}" in machine.refuses(THIRD, "cancel", POOL, holder["pid"])
    machine.cli(ROOT_USER, "cancel", POOL, holder["pid"])
    assert script.wait() and not alive(job)
    machine.cli(THIRD, "run", "-p", POOL, "true")
    assert server.starts() == ["classic0"]


def test_a_group_needs_no_root_in_a_chosen_folder(machine, server):
    assert "needs root" in machine.refuses(FIRST, "create", "--group", GROUP, "-j1", POOL)
    (project := server.folder / "project").mkdir()
    os.chown(project, 0, GROUP)
    project.chmod(0o2770)
    for folder in (project, server.folder / "new/pools"):
        env = {"FIFOPOOL_DIR": str(folder)}
        machine.cli(FIRST, "create", "--group", GROUP, "-j1", POOL, env=env, within=with_umask("077"))
        machine.cli(SECOND, "resize", POOL, 3, env=env)
        assert machine.status(THIRD, env=env)["limit"] == 3
        assert machine.cli(THIRD, "map", "echo", input="own pool\n", env=env).out == "own pool\n"
        machine.refuses(OUTSIDER, "run", "-p", POOL, "-j1", "true", env=env)
    assert "not in that group" in machine.refuses(OUTSIDER, "create", "--group", GROUP, "-j1", "q", env=env)
    assert "no such group" in machine.refuses(FIRST, "create", "--group", "no-such-group", "-j1", "q", env=env)
    assert not machine.pools.exists()


def test_a_name_goes_to_a_group_only_while_nobody_has_a_live_pool_of_it(machine, server):
    own = machine.start(OUTSIDER, "fifopool", "run", "-p", POOL, "-j1", "job", "own")
    server.await_running(1)
    machine.kill_keeper()
    assert f": {OUTSIDER} has a live pool" in machine.refuses(ROOT_USER, "create", "--group", GROUP, "-j2", POOL)
    server.open()
    succeed(own)
    machine.create("-j2")
    assert f"for the group {GROUP}" in machine.refuses(ROOT_USER, "create", "--group", GROUP + 1, "-j2", POOL)
    machine.refuses(OUTSIDER, "run", "-p", POOL, "-j1", "true")
    (machine.pools / POOL).chmod(0o2775)
    assert "mode 2770" in machine.refuses(FIRST, "run", "-p", POOL, "-j1", "true")


@pytest.mark.parametrize("remover", [ROOT_USER, FIRST])
def test_root_frees_the_name_by_removing_the_pool(machine, remover):
    machine.create("-j2")
    machine.give_keeper_to(SECOND)
    machine.cli(remover, "remove", POOL)
    if remover != ROOT_USER:
        assert "no such pool" in machine.refuses(SECOND, "run", "-p", POOL, "true")
        machine.cli(ROOT_USER, "remove", POOL)
    machine.cli(OUTSIDER, "run", "-p", POOL, "-j1", "true")


def test_jobs_of_a_removed_pool_count_in_another_users_new_one(machine, server):
    machine.create("-j1")
    holder = machine.jobs(FIRST, "run", "old")
    server.await_running(1)
    machine.cli(SECOND, "remove", "--force", POOL)
    machine.cli(THIRD, "create", "-j1", POOL)
    machine.cli(SECOND, "run", "-p", POOL, "--wait", 0, "true", status=75)
    server.open()
    succeed(holder)
    machine.cli(SECOND, "run", "-p", POOL, "true")


@pytest.mark.parametrize("service_first", [False, True])
def test_a_private_tmp_never_makes_a_second_limit(machine, server, service_first):
    first, second = (PRIVATE_TMP, []) if service_first else ([], PRIVATE_TMP)
    machine.start(FIRST, "fifopool", "run", "-p", f"own-{POOL}", "-j1", "job", "a", within=first)
    server.await_running(1)
    assert "set FIFOPOOL_DIR" in machine.refuses(FIRST, "run", "-p", f"own-{POOL}", "-j1", "true", within=second)
    machine.create("-j1")
    machine.jobs(FIRST, "spawn", "b", within=first)
    server.await_running(2)
    machine.cli(FIRST, "run", "-p", POOL, "--wait", 0, "true", within=second, status=75)


def test_two_services_with_a_private_tmp_that_start_at_once_make_one_limit_at_most(machine, server):
    command = ["fifopool", "run", "-p", POOL, "-j1", "job"]
    services = [machine.start(FIRST, *command, name, within=PRIVATE_TMP) for name in "ab"]
    eventually(lambda: sum(each.poll() == 125 for each in services) + len(server.starts()) == 2)
    assert len(server.starts()) <= 1


def test_status_in_a_container_with_its_own_boot_id_leaves_the_pool_alone(machine, server):
    env = {"FIFOPOOL_DIR": str(machine.home(FIRST) / "pools")}
    holder = machine.start(FIRST, "fifopool", "run", "-p", POOL, "-j1", "job", "a", env=env)
    server.await_running(1)
    machine.kill_keeper()
    assert len(machine.status(FIRST, env=env, within=CONTAINER)["holders"]) == 1
    machine.cli(FIRST, "run", "-p", POOL, "--wait", 0, "true", env=env, status=75)
    server.open()
    succeed(holder)
    machine.cli(FIRST, "run", "-p", POOL, "-j1", "true", env=env)


@pytest.mark.parametrize("options", ["hidepid=1", "hidepid=2,subset=pid"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_restricted_proc(machine, server, options, shared):
    within = with_mounts(f"mount -t proc -o {options} proc /proc")
    if shared:
        machine.create("-j1")
    else:
        machine.cli(FIRST, "create", "-j1", POOL, within=within)
    machine.give_keeper_to(THIRD if shared else FIRST, within)
    other = SECOND if shared else FIRST
    victim = machine.jobs(FIRST, "spawn", "victim", within=within)
    server.await_running(1)
    waiters = [machine.jobs(other, kind, kind, within=within) for kind in ("batch", "classic")]
    eventually(lambda: machine.status(other, within=within)["waiters"])
    assert server.starts() == ["victim0"]
    kill(-victim.pid)
    eventually(lambda: not server.running().get("victim0"))
    server.open()
    succeed(*waiters)


def test_the_example_runs_on_a_labs_own_pool(machine, server):
    shutil.copytree(ROOT / "examples", examples := server.folder / "examples")
    server.run("chmod", "-R", "a+rX", examples)
    machine.create("--slots", "6,7")
    users = [machine.start(uid, examples / "gpus.sh", POOL, stdout=subprocess.PIPE) for uid in (FIRST, SECOND)]
    for user in users:
        given = [line.split()[-1] for line in user.communicate()[0].splitlines()]
        assert user.returncode == 0 and len(given) == 18 and set(given) <= {b"6", b"7", b"6,7"}


def test_a_map_that_holds_every_token_shows_as_waiting(world):
    pool = world.pool(2)
    batch = world.jobs("map", "a", count=1000)
    world.await_running(2)
    assert [each.pid for each in eventually(lambda: pool.status().waiters)] == [batch.pid]
    kill(-batch.pid)
