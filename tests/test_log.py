"""A created pool's history, `fifopool log` and its timeline."""

import json
import os
import time

import pytest
from harness import MANAGED, await_waiters, await_whole, eventually, kill, succeed
from test_status import ME, Screen, await_pids

from fifopool.cli import timeline
from fifopool.store import history
from fifopool.store.directory import Directory


def created(world, *options):
    world.cli("create", *options, "p")
    return world.pool(None)


def logged(world, *options):
    return json.loads(world.cli("log", "p", "--json", *options).out)


def await_age(pool, seconds=1.0):
    eventually(lambda: time.sleep(0.1) or min(entry.age for entry in pool.status().holders) > seconds)


def write(folder, **fields):
    record = history.Record()
    usual = {"started": time.time() - 9, "waited": 0.0, "duration": 2.0, "status": 0, "ended": "exited", "uid": 0}
    vars(record).update({**usual, "pid": 7, "weight": 1, "slots": "", "command": "x", **fields})
    with Directory(str(folder)) as directory:
        history.append(directory, record)


def saved(pool):
    return pool._client.connection.folder.saved


@pytest.mark.parametrize("settings", [[], ["--rate", "1000/s"]], ids=["free tokens", "grants"])
def test_every_kind_of_hold_is_logged(world, settings):
    pool, began = created(world, "-j", 20, *settings), time.time()
    clients = [world.jobs(kind, kind) for kind in MANAGED]
    world.await_running(len(clients))
    await_age(pool)
    shown = {entry.pid: entry.command for entry in pool.status().holders}
    world.open()
    succeed(*clients)
    await_whole(pool)
    records = [record for record in logged(world) if record["weight"]]
    assert len(records) == len(MANAGED) and {record["pid"]: record["command"] for record in records} == shown
    for record in records:
        assert (record["user"], record["status"], record["ended"]) == (ME, 0, "exited")
        assert began - 0.01 <= record["started"] <= time.time() - record["duration"] + 0.01 and record["duration"] >= 1


def test_failures_waits_and_slots_are_logged_and_brief_holds_are_not(world):
    pool = created(world, "--slots", "2,3,5")
    fail = "sh", "-c", "job j$0; exit $0"
    clients = [
        world.start("fifopool", "run", "-p", "p", *fail, 3),
        world.start("fifopool", "map", "-p", "p", *fail, "{}", ":::", 4),
        world.start(*world.script("fifopool_open p; fifopool_spawn sh -c 'job j5; exit 5'; fifopool_wait")),
    ]
    world.await_running(3)
    clients.append(world.start("fifopool", "run", "-p", "p", "--weight", "all", "true"))
    await_waiters(pool)
    eventually(lambda: time.sleep(0.1) or pool.status().waiters[0].age > 1)
    world.open()
    for each in clients:
        each.wait()
    began = time.monotonic()
    pool.acquire().release()
    slow = time.monotonic() - began > 0.5
    *failed, whole = logged(world)[: 4 if slow else None]
    assert sorted(record["status"] for record in failed) == [3, 4, 5]
    assert sorted(record["slots"] for record in failed) == [["2"], ["3"], ["5"]]
    assert (whole["command"], whole["weight"], whole["slots"]) == ("true", 3, ["2", "3", "5"]) and whole["waited"] >= 1
    assert "failed 3" in world.cli("log", "p").out


@pytest.mark.parametrize("kind", ["acquire", "fork", "process", "run", "spawn", "lines"])
def test_a_kill_is_logged_however_brief(world, kind):
    pool = created(world, "-j", 1)
    launcher = world.jobs(kind, "j")
    world.await_running(1)
    kill(-launcher.pid)
    await_whole(pool)
    (record,) = logged(world)
    assert (record["ended"], record["status"]) == ("killed", 137)


def test_a_signal_a_cancel_and_a_keepers_death(world):
    pool = created(world, "-j", 2)
    launchers = [world.jobs("run", name) for name in "ab"]
    running = world.await_running(2)
    await_pids(pool, *launchers)
    kill(*world.keepers())
    kill(running["a0"], 15)
    world.cli("cancel", "p", running["b0"])
    assert [launcher.wait() for launcher in launchers] == [143, 143]
    await_whole(pool)
    assert {record["command"]: record["ended"] for record in logged(world)} == {
        "job a 0": "killed",
        "job b 0": "cancelled",
    }


def test_only_a_created_pool_has_a_log_and_remove_deletes_it(world):
    world.pool(1, "q")
    assert "fifopool create" in world.refuses("log", "q")
    pool = created(world, "-j", 1)
    assert world.cli("log", "p").out == world.cli("log", "p", "--timeline").out == "no holds of a second or more\n"
    write(saved(pool))
    assert len(logged(world)) == 1
    pool.close()
    world.cli("remove", "p")
    world.cli("create", "-j", 1, "p")
    assert logged(world) == []


def test_since_keeps_holds_that_reach_into_the_period(world):
    folder, now = saved(created(world, "-j", 1)), time.time()
    write(folder, command="new")
    write(folder, command="old", started=now - 9000)
    write(folder, command="long", started=now - 8000, duration=7000.0)
    assert [record["command"] for record in logged(world)] == ["old", "long", "new"]
    assert [record["command"] for record in logged(world, "--since", "1h")] == ["long", "new"]


def test_any_text_survives_and_reaches_no_terminal(world):
    text = "a\tb\n\\n\x1b[2J\x9b é界\udcff\t."
    write(saved(created(world, "-j", 1)), command=text, slots="\x1b[H", ended="\x07")
    assert logged(world)[0]["command"] == text
    lines = world.cli("log", "p").out.split("\n")
    assert len(lines) == 3 and all(line.isprintable() for line in lines)


def test_a_line_cut_at_any_byte_spoils_no_other(tmp_path):
    path = tmp_path / "history"
    write(tmp_path, command="before")
    before = path.read_bytes()
    write(tmp_path, command=".\t.é")
    whole = path.read_bytes()
    for size in range(len(before), len(whole)):
        path.write_bytes(whole[:size])
        write(tmp_path, command="after")
        with Directory(str(tmp_path)) as directory:
            assert [record.command for record in history.read(directory)] == ["before", "after"]


def test_nonsense_is_skipped_and_a_newer_format_refused(world):
    folder = saved(created(world, "-j", 1))
    for nonsense in {"started": float("nan")}, {"duration": 1e300}, {"weight": 10**400}, {"uid": -(10**30)}:
        write(folder, **nonsense)
    assert logged(world) == [] and "no holds" in world.cli("log", "p", "--timeline").out
    with open(f"{folder}/history", "w") as file:
        file.write("fifopool history 2")
    assert "format" in world.refuses("log", "p")


def test_the_history_is_bounded_and_keeps_the_newest(tmp_path):
    for pid in range(100):
        write(tmp_path, pid=pid, command="x" * 200_000)
    assert sum(os.path.getsize(tmp_path / name) for name in history.FILES) < 9 << 20
    with Directory(str(tmp_path)) as directory:
        pids = [record.pid for record in history.read(directory)]
    assert len(pids) > 20 and pids == list(range(100 - len(pids), 100))


def test_the_timeline_draws_mean_levels():
    held, waited = [(-5, 4, 1), (2, 6.5, 1)], [(0, 2, 1)]
    assert timeline.averages(held, 0, 8, 8) == [1, 1, 2, 2, 1, 1, 0.5, 0]
    assert timeline.draw(held, waited, 2, 0, 8, 11, "utf-8")[:12] == [
        "tokens in use, 1.1 on average",
        "2 |  ██",
        "  |  ██",
        "  |  ██",
        "  |██████",
        "  |██████▄",
        "0 |███████",
        "waiting, 0.2 on average",
        "1 |██",
        "  |██",
        "0 |██",
        "  +--------",
    ]
    assert "".join(timeline.draw(held, waited, 2, 0, 8, 80, "ascii")).isascii()


@pytest.mark.parametrize("columns", [34, 200])
def test_the_log_and_its_timeline_fit_the_terminal(world, columns):
    pool = created(world, "-j", 1)
    write(saved(pool), started=time.time() - 200_000, duration=90_000.0, weight=120, command="y" * 300)
    with pool.acquire():
        for options in [], ["--timeline"]:
            with Screen(world, columns, 24, "log", "p", *options) as screen:
                lines = screen.frame()
            assert max(map(len, lines)) == columns - 1
    assert lines[1].startswith("120 |█")


def test_removing_a_pool_keeps_a_file_that_is_not_its_history(world):
    (world.pools / "p").mkdir(parents=True)
    (world.pools / "p/history").write_text("mine\n")
    world.cli("create", "-j1", "p")
    world.cli("remove", "p")
    assert (world.pools / "p/history").read_text() == "mine\n"
