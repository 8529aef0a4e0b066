"""Managed clients on a pipe that a script made, whose tokens may be values such as GPU numbers."""

import os
import select

import pytest
from harness import MANAGED, ROOT, alive, client, eventually, kill, succeed

import fifopool

VALUES = ["2", "3", "gpu five"]


@pytest.fixture
def own(world):
    os.mkfifo("own")
    with open("own", "r+b", buffering=0) as pipe:
        yield pipe


def fill(own, values=VALUES):
    own.write("".join(f"{value}\n" for value in values).encode())


def take_all(own, count=3):
    """Read tokens as the script would, until there are `count`."""
    data = bytearray()

    def enough():
        if select.select([own], [], [], 0)[0]:
            data.extend(own.read(4096))
        return data.count(b"\n") >= count

    eventually(enough)
    return sorted(data.decode().splitlines())


@pytest.mark.parametrize("kind", MANAGED)
def test_the_very_tokens_come_back(world, own, kind):
    fill(own)
    world.open()
    succeed(world.start(*client(kind, "./own", "job", "a", count=5)))
    assert take_all(own) == VALUES


@pytest.mark.parametrize("kind", ["map", "spawn", "batch"])
def test_the_slot_variable_has_the_value(world, own, kind):
    fill(own, ["2", "3", "5"])
    process = world.jobs(kind, "a", "./own", count=6, slots=True)
    world.await_running(3)
    assert sorted(line[3] for line in world.log()) == ["2", "3", "5"]
    world.open()
    succeed(process)
    assert (world.peak(), take_all(own)) == (3, ["2", "3", "5"])


def test_labels_are_the_values_and_status_counts_lines(world, own):
    fill(own)
    with fifopool.Pool.from_fd(own.fileno()) as pool:
        with pool.acquire(2) as token:
            assert list(token.labels) == VALUES[:2]
            status = pool.status()
            assert (status.free, status.holders[0].slots) == (1, VALUES[:2])
    assert take_all(own) == VALUES


def test_a_child_borrows_its_parents_value(world, own):
    fill(own, ["7"])
    inner = ["fifopool", "run", "--slot-var", "GPU", "--", "printenv", "GPU"]
    assert world.cli("run", "-p", "./own", "--", *inner).out == "7\n"
    assert take_all(own, 1) == ["7"]


@pytest.mark.parametrize("victims", ["job", "group", "keeper", "keeper and group"])
def test_values_survive_kills(world, own, victims):
    fill(own)
    process = world.jobs("map", "a", "./own", count=3)
    jobs = world.await_running(3).values()
    if "keeper" in victims:
        eventually(world.standbys)
        for keeper in world.keepers():
            kill(keeper)
            eventually(lambda keeper=keeper: not alive(keeper))
    if "group" in victims:
        kill(-process.pid)
    if victims != "keeper":
        for job in jobs:
            kill(job)
    world.open()
    process.wait()
    assert take_all(own) == VALUES
    eventually(lambda: not world.processes())
    assert not select.select([own], [], [], 0)[0]


def test_a_script_and_a_client_never_have_the_same_value(world, own):
    fill(own, ["10", "11", "12"])
    world.open()
    loop = 'exec 9<>own; for n in {1..40}; do read -r -u 9 v; { SLOTS=$v job c$n; echo "$v" >&9; } & done; wait'
    succeed(world.start("bash", "-c", loop), world.jobs("map", "m", "./own", count=40, slots=True))
    busy = set()
    for what, _, _, value in world.log():
        assert value in ("10", "11", "12") and (value in busy) == (what == "end")
        busy ^= {value}
    assert take_all(own) == ["10", "11", "12"]


@pytest.mark.parametrize("kind", ["run", "map", "spawn", "acquire", "async", "thread"])
def test_tokens_with_no_newline_are_refused_and_left(world, own, kind):
    own.write(b"000000")
    done = world.run(*client(kind, "./own", "job", "a"), status=None)
    assert done.returncode and "newline" in done.err and not world.log()
    assert own.read(100) == b"000000"


def test_bare_tokens_have_no_value_to_give(world, own):
    fill(own, ["", ""])
    assert "no values" in world.refuses("run", "-p", "./own", "--slot-var", "GPU", "true")
    assert take_all(own, 2) == ["", ""]


def test_bare_tokens_among_words_are_all_used(world, own):
    fill(own, ["token", "", ""])
    with fifopool.Pool("./own") as pool, pool.acquire(), pool.acquire(timeout=30), pool.acquire(timeout=30):
        assert pool.status().free == 0
    assert take_all(own) == ["", "", "token"]


def test_the_shipped_script_takes_words_for_tokens(world, own):
    fill(own, ["done!"])
    assert world.run("bash", ROOT / "shell/classic.sh", "own", "echo", input="a\nb\n").out == "a\nb\n"
