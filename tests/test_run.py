"""`fifopool run`, and the command line as a whole."""

import os
import pty
import signal
import sys

import pytest
from harness import eventually, kill

import fifopool

RUN = ["run", "-p", "p", "-j1"]


def test_argv_stdio_and_status_pass_through(world):
    done = world.cli(*RUN, "sh", "-c", 'cat; echo "$0" >&2; exit 7', "--wait $(x)", input="in", status=7)
    assert (done.out, done.err) == ("in", "--wait $(x)\n")


def test_a_person_is_told_that_the_pool_is_paused(world):
    pool = world.pool(1)
    pool.resize(0)
    master, slave = pty.openpty()
    with open(master, "rb", buffering=0) as screen, open(slave, "wb") as terminal:
        waiter = world.start("fifopool", "run", "-p", "p", "true", stderr=terminal)
        assert b"pool 'p' is paused" in screen.read(1000)
        pool.resize(1)
        assert waiter.wait() == 0


def test_statuses_of_its_own(world):
    assert "not found" in world.cli(*RUN, "no-such-program", status=127).err
    assert "not a shell line" in world.cli(*RUN, "ls | wc", status=127).err
    (world.folder / "crlf").write_bytes(b"#!/bin/sh\r\n")
    os.chmod("crlf", 0o755)
    assert "#! line" in world.cli(*RUN, "./crlf", status=127).err
    assert "Permission denied" in world.cli(*RUN, "./log", status=126).err
    world.cli(*RUN, "sh", "-c", "kill -9 $$", status=137)
    world.cli(*RUN, "--timeout", "0.3", "bash", "-c", "(setsid job orphan &); job a", status=124)
    assert not world.running()
    with world.pool(1).acquire():
        for wait in ("0", "0.1"):
            world.cli(*RUN, "--wait", wait, "touch", "ran", status=75)
    assert "-p NAME" in world.refuses("run", "-j2", "touch", "ran")
    assert not os.path.exists("ran")


def test_the_job_starts_as_it_would_from_a_shell(world):
    (world.folder / "bare").write_text("echo bare $1\n")
    os.chmod("bare", 0o755)
    assert world.cli(*RUN, "./bare", "x").out == "bare x\n"
    look = "grep -E '^Sig(Ign|Blk)' /proc/self/status; echo ${LC_CTYPE-unset}"
    env = {"LANG": "C", "LC_ALL": ""}
    ours, theirs = (world.run(*prefix, "sh", "-c", look, env=env).out.split() for prefix in (["fifopool", *RUN], []))
    assert [int(ours[n], 16) & 0x7FFFFFFF for n in (1, 3)] == [0, 0] and ours[4] == theirs[4]
    ignoring = "signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execvp('fifopool', sys.argv[1:])"
    world.run(*world.program(ignoring), "fifopool", *RUN, "sh", "-c", "exit 7", status=7)
    world.run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", "fifopool", *RUN, "sh", "-c", "exit 7", status=7)


@pytest.mark.parametrize("ignored", ["HUP", "ALRM", "RTMAX"])
def test_a_job_ignores_the_signals_that_its_caller_does(world, ignored):
    script = f"trap '' {ignored}; fifopool run -p p -j1 grep SigIgn /proc/self/status"
    mask = int(world.run("bash", "-c", script).out.split()[1], 16) & ~(3 << 31)  # glibc keeps 32 and 33 for itself
    assert mask == 1 << getattr(signal, f"SIG{ignored}") - 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signals_reach_the_job(world, number):
    process = world.start("fifopool", *RUN, "job", "a")
    world.await_running(1)
    kill(process.pid, number)
    assert process.wait() == 128 + number and not world.running()


def test_the_terminal_passes_through(world):
    master, slave = pty.openpty()
    script = "read -r x </dev/tty; echo got $x >/dev/tty; job a"
    process = world.start("sh", "-c", f'exec "$@" <{os.ttyname(slave)}', "sh", "fifopool", *RUN, "bash", "-c", script)
    os.write(master, b"it\n")
    eventually(lambda: b"got it" in os.read(master, 99))
    world.await_running(1)
    os.write(master, b"\x03")
    assert process.wait() == -signal.SIGINT
    os.close(master)
    os.close(slave)


def test_help_and_version(world):
    assert world.run(sys.executable, "-m", "fifopool", "--version").out == f"fifopool {fifopool.__version__}\n"
    for command in ("", "run", "map", "status", "create", "resize", "remove", "path", "shell-path"):
        assert "\nexamples:\n  " in world.cli(*command.split(), "--help").out
    assert os.path.isfile(world.cli("shell-path").out.strip())


@pytest.mark.parametrize(
    "line",
    ["", "nope", "run -p p -j1", "run --nope", "run -p", "run -p p -j1 --wait x true", "run -p p -j1 --timeout 0 true",
     "run -p p -j1 --weight 0 true", "create p", "create -j1", "resize p", "resize p -1", "status a b", "remove p"],
)  # fmt: skip
def test_bad_usage_is_one_line(world, line):
    assert ":" in world.refuses(*line.split())[len("fifopool: ") :] or not line


def test_a_short_command_imports_little(world):
    program = "from fifopool.cli import main, run; print(*sys.modules)"
    loaded = world.run(sys.executable, "-Sc", f"import sys; sys.path[:0] = {fifopool.__path__[0][:-9]!r},; {program}")
    assert not {"typing", "enum", "re", "threading", "collections"} & set(loaded.out.split())


def test_term_leaves_no_child_running_without_a_token(world):
    process = world.start("fifopool", *RUN, "sh", "-c", "job a; true")
    world.await_running(1)
    process.terminate()
    assert process.wait() == 143 and not world.running()
