"""`fifopool map`: halting, delays and the closing summary."""

import os
from itertools import pairwise

import pytest
from harness import await_waiters, eventually, succeed


def test_soon_lets_running_jobs_end_and_now_stops_them(world):
    lines = "until [ $(wc -l <j) = 2 ]; do sleep 0.01; done; echo finished\nfalse\ntouch ran\n"
    assert world.cli("map", "-j2", "--joblog", "j", "--halt", "soon", input=lines, status=1).out == "finished\n"
    world.cli("map", "-j2", "--halt", "now", input="job a\nfalse\ntouch ran\n", status=1)
    assert not os.path.exists("ran") and not world.running()


@pytest.mark.parametrize(
    ("halt", "failed"), [("soon,fail=3", 3), ("now,fail=2", 2), ("now,fail=25%", 3), ("soon,fail=90%", 5)]
)
def test_thresholds_are_gnu_parallels(world, tool, halt, failed):
    options = {"input": "".join(f"echo {n}; exit {n % 2}\n" for n in range(10)), "env": {"PARALLEL_HOME": "."}}
    theirs = world.run(tool("parallel", "GNU"), "--will-cite", "-j1", "--halt", halt, status=None, **options)
    ours = world.cli("map", "-j1", "--halt", halt, status=failed, **options)
    assert ours.out == theirs.out and ("halted" in ours.err) == (failed < 5)


def test_the_summary_names_the_first_failures(world):
    argv = ["--joblog", "j", "--resume", "test", "ok", "=", ":::", "ok", "\x1b[2J", *"abcdef"]
    assert world.cli("map", *argv, status=7).err == "fifopool: 7 of 8 jobs failed: \\x1b[2J, a, b, c, d, ...\n"
    assert "skipped 8 jobs found in the log; 7 had failed" in world.cli("map", *argv, status=7).err
    assert world.cli("map", "--quiet", *argv, "g", status=8).err == ""


def test_a_delay_spaces_the_starts(world):
    world.cli("map", "-j4", "--delay", "0.1", "--joblog", "j", "true", ":::", *"abcd")
    starts = sorted(float(row.split("\t")[2]) for row in (world.folder / "j").read_text().splitlines()[1:])
    assert len(starts) == 4 and min(later - earlier for earlier, later in pairwise(starts)) >= 0.098


def test_a_retry_delay_doubles(world):
    world.cli("map", "--retries", "3", "--retry-delay", "0.05", input="date +%s.%N >>tries; false", status=1)
    gaps = [later - earlier for earlier, later in pairwise(map(float, (world.folder / "tries").read_text().split()))]
    assert [gap >= least for gap, least in zip(gaps, (0.05, 0.1, 0.2), strict=True)] == [True] * 3


@pytest.mark.parametrize(
    "arguments",
    [["--delay", "1d", ":::", "touch first", "true"],
     ["--retries", "1", "--retry-delay", "1d", ":::", "false", "touch first"]],
)  # fmt: skip
def test_no_token_is_held_or_asked_for_during_a_delay(world, arguments):
    pool = world.pool(1)
    process = world.start("fifopool", "map", "-p", "p", *arguments)
    eventually(lambda: os.path.exists("first"))
    with pool.acquire():
        assert not pool.status().waiters and process.poll() is None
    process.terminate()
    process.wait()


def test_a_halt_reports_the_job_that_waited_for_its_retry(world):
    argv = ["-j1", "--retries", "1", "--retry-delay", "1d", "--halt", "soon"]
    assert "2 of 2 jobs failed" in world.cli("map", *argv, input="false\ncannot\0start\n", status=2).err


def test_a_backlog_shows_as_a_waiter(world):
    pool = world.pool(1)
    process = world.start("fifopool", "map", "-p", "p", "job", ":::", "a", "b")
    world.await_running(1)
    await_waiters(pool)
    world.open()
    succeed(process)
