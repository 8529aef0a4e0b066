"""The job log, `--resume` and `--resume-failed`."""

import os
import random
import subprocess
import time
from collections import Counter

import pytest
from harness import eventually, kill

HEADER = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"


def resume(world, lines, *options, status=0):
    arguments = ["map", "-k", "--joblog", "j", *(options or ["--resume"]), "sh", "-c", 'echo $0; [ ! -e "$0.bad" ]']
    return "".join(world.cli(*arguments, "{}", "{#}", input="\n".join(lines), status=status).out.split())


def test_jobs_match_by_what_they_are_and_a_torn_row_is_dropped(world):
    resume(world, ["a", "b", "new"], "-j1")
    log = world.folder / "j"
    rows = log.read_text().splitlines(keepends=True)
    log.write_text("".join(rows)[:-3])
    assert resume(world, ["new", "b", "a"]) == "new"
    assert log.read_text().startswith("".join(rows[:3])) and log.read_text().count("\t") == 4 * 8
    assert resume(world, ["new", "b", "a"]) == ""


def test_duplicates_count(world):
    resume(world, "aab")
    assert resume(world, "abaaba") == "aba"


def test_failures_are_counted_or_tried_again(world):
    (world.folder / "b.bad").touch()
    assert resume(world, "abc", status=1) == "abc"
    assert resume(world, "abcd", status=1) == "d"
    assert resume(world, "abcd", "--resume-failed", status=1) == "b"
    os.unlink("b.bad")
    assert resume(world, "abcdb", status=1) == "b"  # two rows, but for one job
    assert resume(world, "abcdb", "--resume-failed") == "b"
    assert resume(world, "abcdb") == ""


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")])
def test_a_log_of_format_1_opens(world, saved):
    commands = ["echo a", "echo 'b c'", "echo $'d\\x09e'", "echo 'it'\"'\"'s'"]
    rows = [f"{n}\t:\t1798906757.640\t     0.002\t0\t2\t0\t0\t{command}\n" for n, command in enumerate(commands, 1)]
    (world.folder / "j").write_bytes(saved(HEADER + "".join(rows)).encode())
    assert world.cli("map", "--joblog", "j", "--resume", "echo", input="a\nb c\nd\te\nit's\nnew\n").out == "new\n"


@pytest.mark.parametrize("content", ["my notes, with no newline", HEADER + "1\ttwo\n"])
def test_a_file_that_is_no_log_is_left_alone(world, content):
    (world.folder / "j").write_text(content)
    world.refuses("map", "--joblog", "j", "--resume", "touch", input="ran\n")
    assert (world.folder / "j").read_text() == content and not os.path.exists("ran")


@pytest.mark.parametrize("seed", range(2))
def test_kill_9_at_random_moments_then_resume(world, seed):
    pick = random.Random(seed)
    (world.folder / "list").write_text("".join(f"{n}\n" for n in range(400)))
    argv = ["fifopool", "map", "-p", "p", "-j4", "-a", "list", "--joblog", "j", "--resume-failed"]
    argv += ["--shell", 'echo "$1" >>ran; ((RANDOM % 10))']
    ran, log = world.folder / "ran", world.folder / "j"
    succeeded = set()
    while True:
        ran.write_text("")
        process = world.start(*argv, stdout=subprocess.DEVNULL)
        eventually(lambda: ran.read_text() or process.poll() is not None)
        time.sleep(pick.random() * 0.05)
        if process.poll() is None:
            kill(pick.choice([1, -1]) * process.pid)
        process.wait()
        eventually(lambda: set(world.processes()) <= {*world.keepers(), *world.standbys()})
        assert not succeeded & set(ran.read_text().split())
        rows = [row.split("\t") for row in log.read_text().split("\n")[1:-1]]
        counts = Counter(row[8].split()[-1] for row in rows if row[6:8] == ["0", "0"])
        succeeded = set(counts)
        if process.returncode == 0:
            break
    assert counts == Counter(map(str, range(400)))
