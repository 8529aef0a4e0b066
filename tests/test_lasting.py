"""A created or paused pool outlives every process, and a kill in the middle of a write."""

import itertools
import json
import os
import shutil

import pytest
from harness import eventually, kill, succeed
from machine import POOL, ROOT_USER
from server import FIRST, GROUP, SECOND

import fifopool
from fifopool.client import control
from fifopool.errors import NoSuchPool
from fifopool.store import history
from fifopool.store.directory import Directory
from fifopool.store.settings import Terms
from fifopool.store.state import State

KILLED_JOB = ["sh", "-c", "kill -9 $$"]  # however short it is, the history has it

# Runs `fifopool ARGUMENTS...`, which dies after the Nth call that writes a file or changes a folder.
DIES_AT_A_WRITE = """
    from fifopool.cli.main import main
    left = int(sys.argv.pop(1))
    def count(frame, event, function):
        global left
        if event == "c_return" and function in (os.write, os.rename, os.unlink):
            left -= 1
            if not left:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)
    main()
"""


def kill_all(world):
    eventually(lambda: not [kill(pid) for pid in world.processes()])


def terms(name="p"):
    """The limit and labels with which the pool comes back, or None if it does not."""
    try:
        with fifopool.Pool(name) as pool:
            status = pool.status()
    except NoSuchPool:
        return None
    return (status.limit, status.settings["slots"]) if status.lasting else None


@pytest.mark.parametrize("where", ["home", "chosen", "group"])
def test_a_created_pool_survives_a_reboot(machine, server, where):
    env = {"FIFOPOOL_DIR": str(machine.home(FIRST) / "pools")} if where == "chosen" else {}
    if where == "group":
        machine.create("--slots", "2,3,5")
    else:
        machine.cli(FIRST, "create", "--slots", "2,3,5", POOL, env=env)
    machine.cli(FIRST, "set", POOL, "-j2", "--rate", "1000/s", env=env)
    machine.cli(FIRST, "run", "-p", POOL, *KILLED_JOB, env=env, status=137)
    eventually(lambda: json.loads(machine.cli(FIRST, "log", POOL, "--json", env=env).out))
    machine.start(FIRST, "fifopool", "run", "-p", POOL, "--weight", 2, "job", "cut-short", env=env)
    server.await_running(1)
    machine.reboot()
    user = SECOND if where == "group" else FIRST
    assert POOL in machine.cli(user, "status", env=env).out
    both = ["--weight", "2", "--slot-var", "GPUS", "printenv", "GPUS"]
    assert machine.cli(user, "run", "-p", POOL, *both, env=env).out == "2,3\n"
    status = machine.status(user, env=env)
    assert (status["limit"], status["settings"]["rate"], status["lasting"]) == (2, 1000, True)
    assert json.loads(machine.cli(user, "log", POOL, "--json", env=env).out)[0]["status"] == 137
    saved = machine.home(FIRST) / f".local/state/fifopool/{os.uname().nodename}/{POOL}"
    assert (saved / "settings").exists() == (where == "home")
    machine.cli(user, "remove", POOL, env=env)
    machine.reboot()
    assert "no such pool" in machine.refuses(user, "status", POOL, env=env) and not saved.exists()


def test_a_pause_lasts_until_the_next_resize(machine, server):
    machine.start(FIRST, "fifopool", "run", "-p", POOL, "-j2", "job", "a")
    server.await_running(1)
    machine.cli(FIRST, "resize", POOL, 0)
    machine.reboot()
    machine.cli(FIRST, "run", "-p", POOL, "-j2", "--wait", 0, "true", status=75)
    machine.cli(FIRST, "resize", POOL, 1)
    machine.reboot()
    assert "no such pool" in machine.refuses(FIRST, "status", POOL)


def test_a_cleaner_of_tmp_loses_neither_the_pool_nor_its_running_jobs(machine, server):
    machine.cli(FIRST, "create", "-j1", POOL)
    holder = machine.jobs(FIRST, "run", "a")
    server.await_running(1)
    shutil.rmtree(machine.seen(f"/tmp/fifopool-{FIRST}"))
    machine.cli(FIRST, "run", "-p", POOL, "--wait", 0, "true", status=75)
    server.open()
    succeed(holder)
    machine.cli(FIRST, "run", "-p", POOL, "true")


def test_a_pool_made_without_its_home_folder_gets_its_settings_back(machine, server):
    machine.cli(FIRST, "create", "--slots", "a,b", POOL)
    machine.reboot()
    machine.start(FIRST, "env", "HOME=/nonexistent", "fifopool", "run", "-p", POOL, "-j9", "job", "service")
    server.await_running(1)
    machine.cli(FIRST, "resize", POOL, 1)
    machine.reboot()
    status = machine.status(FIRST)
    assert (status["limit"], status["settings"]["slots"]) == (1, ["a", "b"])


def test_root_keeps_no_pool_in_another_users_home(machine, server):
    (passwd := server.folder / "passwd").write_text(f"root:x:0:0::{machine.home(ROOT_USER)}:/bin/sh\n")
    machine.run(ROOT_USER, "mount", "--bind", passwd, "/etc/passwd")  # in the machine's namespace only
    machine.run(ROOT_USER, "env", f"HOME={machine.home(FIRST)}", "fifopool", "create", "-j1", POOL)
    assert not os.listdir(machine.home(FIRST)) and os.listdir(machine.home(ROOT_USER))


def test_a_groups_pool_can_be_created_paused(machine):
    machine.cli(ROOT_USER, "create", "--group", GROUP, "-j0", POOL)
    machine.reboot()
    machine.cli(FIRST, "run", "-p", POOL, "--wait", 0, "true", status=75)
    machine.cli(SECOND, "resize", POOL, 1)
    machine.cli(FIRST, "run", "-p", POOL, "true")


def test_the_saved_settings_win_over_what_a_crash_leaves(world):
    world.cli("create", "--slots", "a,b", "p")
    world.cli("resize", "p", 0)
    kill_all(world)
    (live,) = world.pools.glob("p/life-*")
    (live / "settings").write_text("")
    with open(live / "state", "r+b") as file:
        state = State(file.fileno())
        state.limit = 2
        state.detach()
    assert terms() == (0, ["a", "b"])


@pytest.mark.parametrize(
    ("command", "before", "after"),
    [
        (["create", "--slots", "a,b"], None, (2, ["a", "b"])),
        (["set", "--slots", "c"], (2, ["a", "b"]), (1, ["c"])),
        (["remove"], (2, ["a", "b"]), None),
    ],
    ids=["create", "set", "remove"],
)
def test_a_kill_at_any_write_leaves_the_old_settings_or_the_new(world, command, before, after):
    outcomes = []
    for step in itertools.count(1):
        if before:
            control.create("p", Terms(slots=["a", "b"]), None)
        done = world.run(*world.program(DIES_AT_A_WRITE), step, *command, "p", status=None)
        assert done.returncode in (0, -9), done.err
        kill_all(world)
        outcomes.append(terms())
        kill_all(world)
        shutil.rmtree(world.pools)
        if done.returncode == 0:
            break
    changed = outcomes.index(after)
    assert step > 1 and outcomes == [before] * changed + [after] * (step - changed)


def test_a_history_cut_at_any_byte_loses_only_that_line(world):
    world.cli("create", "-j1", "p")
    world.cli("run", "-pp", *KILLED_JOB, status=137)
    eventually(lambda: json.loads(world.cli("log", "p", "--json").out))
    path = world.pools / "p/history"
    one = path.read_bytes()
    with Directory(str(path.parent)) as saved:
        (record,) = history.read(saved)
        history.append(saved, record)
        two = path.read_bytes()
        for cut in range(len(one), len(two)):
            path.write_bytes(two[:cut])
            history.append(saved, record)
            assert [vars(each) for each in history.read(saved)] == [vars(record)] * 2


@pytest.mark.parametrize("live", [True, False])
def test_settings_of_an_unknown_format_are_refused_and_left_alone(world, live):
    world.cli("create", "-j1", "p")
    if not live:
        kill_all(world)
    path = world.pools / "p/settings"
    known = path.read_text()
    path.write_text(later := known.replace("settings 1", "settings 99"))
    for words in (["resize", "p", 2], ["create", "-j1", "p"], ["remove", "p"], ["run", "-pp", "true"]):
        assert "format 99" in world.refuses(*words)
    assert path.read_text() == later
    path.write_text(known)
    assert terms() == (1, None)


def test_a_history_of_an_unknown_format_is_refused_and_left_alone(world):
    world.cli("create", "-j1", "p")
    (path := world.pools / "p/history").write_text(later := "fifopool history 99\nsomething else")
    world.cli("run", "-pp", *KILLED_JOB, status=137)
    world.cli("run", "-pp", "true")
    assert "format" in world.refuses("log", "p") and path.read_text() == later
