"""`fifopool run --jobserver`, with the real make, ninja and cargo."""

import signal
import subprocess

import pytest
from harness import after_a_recount, await_whole, eventually, kill, parent, succeed

TOOLS = {"make 4.3": "GNU Make 4.3", "make 4.4": "GNU Make 4.4", "ninja": "1.13.", "cargo": "cargo"}
NAMES = [f"build{n}" for n in range(6)]


@pytest.fixture(params=TOOLS)
def build(request, world, tool):
    """Starts a build of barrier jobs."""
    name = request.param.split()[0]
    program = tool(name, TOOLS[request.param])

    def start(names=NAMES, env=None):
        def write(path, text):
            (world.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (world.folder / path).write_text(text)

        targets = " ".join(names)
        write("Makefile", f"all:\n\t+$(MAKE) -s {targets}\n{targets}:\n\t@job $@\n.PHONY: {targets}\n")
        write("build.ninja", "rule job\n  command = exec job $out\n" + "".join(f"build {n}: job\n" for n in names))
        write("Cargo.toml", f"[workspace]\nresolver = '2'\nmembers = {names}\n")
        for each in names:
            write(f"{each}/Cargo.toml", f"[package]\nname = '{each}'\nversion = '0.1.0'\nedition = '2021'\n")
            write(f"{each}/src/lib.rs", "")
        write("wrap", '#!/bin/sh\n[ -z "$CARGO_PKG_NAME" ] || job "$CARGO_PKG_NAME"\nexec "$@"\n')
        (world.folder / "wrap").chmod(0o755)
        argv = [program, *(["check", "--offline"] if name == "cargo" else [])]
        env = {"RUSTC_WRAPPER": str(world.folder / "wrap"), **(env or {})}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return world.start("fifopool", "run", "-p", "p", "--jobserver", *argv, env=env, **quiet)

    return start


def test_a_build_alone_reaches_the_limit(world, build):
    pool = world.pool(4)
    process = build()
    world.await_running(4)
    after_a_recount(pool)
    world.open()
    succeed(process)
    assert (world.peak(), sorted(world.starts())) == (4, NAMES)
    assert pool.status().free == 4


def test_a_build_shares_with_classic_scripts(world, build):
    world.pool(3)
    classic = world.jobs("classic", "classic", count=30, env={"LINGER": "0.02"})
    world.await_running(3)
    process = build(env={"LINGER": "0.05"})
    world.open()
    succeed(process, classic)
    assert world.peak() == 3


def test_a_build_gives_back_what_it_does_not_use(world, build):
    world.pool(4)
    process = build()
    world.await_running(4)
    for name in NAMES[1:]:
        world.open(name)
    eventually(lambda: len(world.starts()) == 6 and list(world.running()) == NAMES[:1])
    classic = world.jobs("classic", "classic", count=5)
    world.await_running(4)
    world.open()
    succeed(process, classic)
    assert world.peak() == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_build_loses_nothing(world, build, number):
    pool = world.pool(4)
    process = build()
    world.await_running(4)
    kill(-process.pid, number)
    process.wait()
    free = after_a_recount(pool).free
    assert free + len(world.running()) <= 4  # ninja's jobs have groups of their own, and outlive a kill
    world.open()
    await_whole(pool)


def test_a_build_keeps_its_tokens_when_the_relay_dies(world, build):
    pool = world.pool(4)
    process = build()
    world.await_running(4)
    process.kill()
    assert after_a_recount(pool).free == 0
    world.open()
    await_whole(pool)
    assert sorted(world.starts()) == NAMES


def test_the_users_flags_are_kept_and_a_private_pool_will_do(world, tool):
    (world.folder / "Makefile").write_text("all:\n\techo $(X)\n")
    env = {"MAKEFLAGS": "s -j99 -- X=kept"}
    done = world.cli("run", "-j2", "--jobserver", tool("make"), env=env)
    assert (done.out, done.err) == ("kept\n", "")


@pytest.mark.parametrize("limit", [1, 3])
def test_jobs_keep_their_tokens_when_make_is_killed_under_a_shell(world, tool, limit):
    pool = world.pool(limit)
    (world.folder / "Makefile").write_text("all: a b c\na b c:\n\t@job $@\n")
    process = world.start("fifopool", "run", "-p", "p", "--jobserver", "sh", "-c", f"{tool('make')} || exit")
    kill(parent(world.await_running(limit)["a"]))
    assert process.wait() == 137 and after_a_recount(pool).free == 0
