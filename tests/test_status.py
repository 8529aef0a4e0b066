"""`fifopool status`, as a table, as JSON and on a terminal."""

import fcntl
import json
import os
import signal
import struct
import termios

import pytest
from harness import CONCURRENT, await_waiters, eventually, kill

from fifopool.cli.tables import brief
from fifopool.client.status import user_name

ME = user_name(os.geteuid())


def as_json(world, name="p"):
    return json.loads(world.cli("status", name, "--json").out)


def await_pids(pool, *launchers):
    """The holders, once each has its job's pid. A job can run for a moment before its launcher has noted that."""
    pids = {launcher.pid for launcher in launchers}
    eventually(lambda: not pids & {entry.pid for entry in pool.status().holders})
    return pool.status().holders


def run(world, name, *options):
    return world.start("fifopool", "run", "-p", "p", *options, "job", name)


class Screen:
    """A command on a terminal of a given size."""

    def __init__(self, world, columns, rows, *arguments):
        self._fd, other = os.openpty()
        fcntl.ioctl(other, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = world.start("fifopool", *arguments, stdout=other, env={"PYTHONUTF8": "1"})
        os.close(other)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        os.close(self._fd)

    def frame(self):
        """The lines of the next picture of a watch, or else of all the output."""
        data = b""
        while not data.endswith(b"\x1b[J\r\n"):
            try:
                data += os.read(self._fd, 1)
            except OSError:
                break
        return data.decode().removeprefix("\x1b[H").replace("\x1b[K", "").replace("\x1b[J", "").splitlines()


def test_holders_the_queue_in_order_and_the_settings(world):
    world.cli("create", "--slots", "2,3,5", "--rate", "900/s", "p")
    pool = world.pool(None)
    launcher = run(world, "a", "--weight", 2, "--priority", 3)
    job = world.await_running(1)["a"]
    await_pids(pool, launcher)
    waiters = {}
    for name, priority in ("heavy", 20), ("low", 5), ("first", 10), ("second", 10):
        waiters[name] = run(world, name, "--priority", priority, "--weight", 3 if name == "heavy" else 1).pid
        await_waiters(pool, len(waiters))
    found = as_json(world)
    (holder,) = found["holders"]
    assert holder.pop("age") >= 0 and holder.pop("command").endswith("job a")
    assert holder == {
        "pid": job,
        "weight": 2,
        "tokens": 2,
        "user": ME,
        "slots": ["2", "3"],
        "priority": 3,
        "survivors": [],
    }
    queue = [(entry["pid"], entry["priority"], entry["tokens"]) for entry in found["waiters"]]
    order = [waiters[name] for name in ("heavy", "first", "second", "low")]
    assert queue == list(zip(order, (20, 10, 10, 5), (1, 0, 0, 0), strict=True))
    assert (found["reason"], found["lasting"], found["free"], found["unaccounted"]) == ("full", True, 0, 0)
    assert found["settings"] == {"slots": ["2", "3", "5"], "rate": 900, "memfree": None, "load": None}
    lines = [line.split() for line in world.cli("status").out.splitlines()]
    assert lines[1] == ["p", "3", "0", "3", "4", "0"]
    assert lines[3] == "p: lasts; slots 2,3,5; rate 900/s; full".split()
    assert lines[6][:4] == ["p", "holds", str(job), ME] and lines[6][5:8] == ["2", "2,3", "3"]
    assert [int(line[2]) for line in lines[7:]] == order


def test_a_paused_pool_lasts_and_says_why_it_waits(world):
    pool = world.pool(1)
    assert (pool.status().lasting, pool.status().reason) == (False, None)
    pool.resize(0)
    assert "p: lasts; paused" in world.cli("status", "p").out
    run(world, "a")
    await_waiters(pool)
    assert pool.status().reason == "paused"
    pool.resize(1)


@pytest.mark.parametrize("kind", CONCURRENT)
def test_a_client_with_a_backlog_and_every_token_is_a_waiter(world, kind):
    pool = world.pool(2)
    launcher = world.jobs(kind, "j", count=3)
    world.await_running(2)
    await_waiters(pool)
    status = pool.status()
    assert [entry.pid for entry in status.waiters] == [launcher.pid] and status.reason == "full"
    assert len(status.holders) == 2 and status.free == status.unaccounted == 0


def test_a_loan_is_no_second_holder_and_what_a_killed_job_left_is_named(world):
    pool = world.pool(2)
    launcher = world.start("fifopool", "run", "-p", "p", "sh", "-c", "job a & fifopool run job b; :")
    running = world.await_running(2)
    (holder,) = await_pids(pool, launcher)
    assert pool.status().free == 1
    kill(holder.pid)
    launcher.wait()
    left = {int(line.split()[2]) for line in world.cli("status").out.splitlines() if " left " in line}
    assert left >= set(running.values())


def test_a_stopped_keeper_is_the_reason(world):
    world.pool(1)
    run(world, "a")
    world.await_running(1)
    (keeper,) = world.keepers()
    kill(keeper, signal.SIGSTOP)
    try:
        found = as_json(world)
        assert found["reason"] == "keeper" and len(found["holders"]) == 1
        assert "keeper does not answer" in world.cli("status").out
    finally:
        kill(keeper, signal.SIGCONT)


def test_control_characters_reach_no_terminal(world):
    world.pool(1)
    world.start("fifopool", "run", "-p", "p", "sh", "-c", "job a; :", b"\x1b]0;x\x07\n\xc2\x9b\xff")
    world.await_running(1)
    assert r"\x1b]0;x\x07\n\x9b\xff" in world.cli("status").out.replace("\\xc2", "")
    assert world.cli("status", "--json").out.strip().isprintable()


def test_a_watch_fits_the_terminal_and_follows_the_pool(world):
    with Screen(world, 40, 7, "status", "p", "--watch") as screen:
        assert screen.frame() == ["no such pool at the moment"]
        world.pool(4)
        for name in "abcd":
            run(world, name + "界" * 30)
        world.await_running(4)
        lines = eventually(lambda: (frame := screen.frame())[1:2] == ["p         4     0     4        0"] and frame)
        assert {"STATE", "PID", "COMMAND"} <= set(lines[3].split())
        assert lines[5] == "... and 3 more" and len(lines) == 6
        assert "界" in lines[4] and all(len(line) + line.count("界") < 40 for line in lines)
        screen.process.send_signal(signal.SIGINT)
        assert screen.process.wait() == -signal.SIGINT


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("/bin/sh ./train.sh --out /data/x", "./train.sh --out /data/x"),
        ("/venv/bin/python3.12 /venv/bin/fifopool map x", "fifopool map x"),
        ("python3 /home/user1/fit.py 3", "python3 fit.py 3"),
        ("/usr/bin/rm /data/old/file", "rm /data/old/file"),
        ("/bin/bash -c true", "bash -c true"),
    ],
)
def test_a_screen_shows_the_telling_part_of_a_command(command, shown):
    assert (brief(command, 80), brief(command, None)) == (shown, command)
