"""`fifopool run --jobserver`, with the real make, ninja and cargo."""

import contextlib
import fcntl
import os
import shlex
import signal
import subprocess

import pytest
from harness import after_a_recount, await_whole, eventually, kill, parent, proc, succeed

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


@pytest.mark.parametrize("flags", ["s -j99", "-s -j 8", "-sj8", "-s --jobs 8"])
def test_the_users_flags_are_kept_and_a_private_pool_will_do(world, tool, flags):
    (world.folder / "Makefile").write_text("all:\n\techo $(X)\n")
    env = {"MAKEFLAGS": f"{flags} -- X=kept"}
    done = world.cli("run", "-j2", "--jobserver", tool("make"), env=env)
    assert (done.out, done.err) == ("kept\n", "")


@pytest.mark.parametrize("limit", [1, 3])
def test_jobs_keep_their_tokens_when_make_is_killed_under_a_shell(world, tool, limit):
    pool = world.pool(limit)
    (world.folder / "Makefile").write_text("all: a b c\na b c:\n\t@job $@\n")
    process = world.start("fifopool", "run", "-p", "p", "--jobserver", "sh", "-c", f"{tool('make')} || exit")
    kill(parent(world.await_running(limit)["a"]))
    assert process.wait() == 137 and after_a_recount(pool).free == 0


@pytest.fixture(params=["4.3", "4.4"])
def make(request, tool):
    return tool("make", f"GNU Make {request.param}")


def write_makefile(world, via=""):
    targets = " ".join(NAMES)
    (world.folder / "Makefile").write_text(f"all: {targets}\n{targets}:\n\t@{via} job $@\n")


def assert_builds_at_the_limit(world, *command, env=None):
    pool = world.pool(3)
    process = world.start("fifopool", "run", "-p", "p", "--jobserver", "--", *command, env=env)
    world.await_running(3)
    assert after_a_recount(pool).free == 0
    world.open()
    succeed(process)
    assert (world.peak(), sorted(world.starts())) == (3, NAMES)


@pytest.mark.parametrize("via", ["fifopool run --", "fifopool run --slot-var SLOTS --"])
def test_recipes_that_use_the_pool_borrow_the_builds_tokens(world, make, via):
    write_makefile(world, via)
    assert_builds_at_the_limit(world, make)


@pytest.mark.parametrize("env", [{"MAKEFLAGS": "-j 8"}, {"MAKEFLAGS": "-kj8"}, {"GNUMAKEFLAGS": "-j8"}], ids=str)
def test_a_number_of_jobs_in_the_environment_is_overruled(world, make, env):
    write_makefile(world)
    assert_builds_at_the_limit(world, make, env=env)


@pytest.mark.parametrize("first_line", ["", "MAKEOVERRIDES="])
def test_make_calls_ninja(world, make, tool, first_line):
    (world.folder / "Makefile").write_text(f"{first_line}\nall:\n\t@{tool('ninja', '1.13.')}\n")
    steps = "".join(f"build {name}: job || first\n" for name in NAMES)
    (world.folder / "build.ninja").write_text(f"rule job\n  command = exec job $out\nbuild first: job\n{steps}")
    pool = world.pool(3)
    process = world.start("fifopool", "run", "-p", "p", "--jobserver", "--", make, "X=1")
    world.await_running(1)
    eventually(lambda: pool.status().free == 0)  # ninja looks for these tokens when its first job ends
    world.open("first")
    world.await_running(3)
    after_a_recount(pool)
    world.open()
    succeed(process)
    assert (world.peak(), len(world.starts())) == (3, 7)


def test_a_cargo_build_script_hands_its_flags_to_make(world, make, tool):
    write_makefile(world)
    (world.folder / "Cargo.toml").write_text(
        "[package]\nname = 'a'\nversion = '0.1.0'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n"
    )
    (world.folder / "lib.rs").touch()
    (world.folder / "build.rs").write_text(f"""fn main() {{
        let flags = std::env::var("CARGO_MAKEFLAGS").unwrap();
        assert!(std::process::Command::new("{make}").env("MAKEFLAGS", flags).status().unwrap().success());
    }}""")
    assert_builds_at_the_limit(world, tool("cargo"), "check", "--offline")


def test_a_long_ninja_step_outlasts_a_page_of_offers(world, tool):
    """Parked tokens pass through the bridge over and over. We do minutes of that at once, on the smallest pipe."""
    pool = world.pool(8)
    (world.folder / "build.ninja").write_text("rule job\n  command = exec job $out\nbuild long: job\n")
    process = world.start("fifopool", "run", "-p", "p", "--jobserver", tool("ninja", "1.13."))
    environment = proc(world.await_running(1)["long"], "environ")
    fd = os.open(environment.partition(b"=fifo:")[2].partition(b"\0")[0], os.O_RDWR | os.O_NONBLOCK)

    def read_token():
        with contextlib.suppress(BlockingIOError):
            return os.read(fd, 1)

    def write_token():
        with contextlib.suppress(BlockingIOError):
            return os.write(fd, b"+")

    world.cli("path", "p")  # a classic script may now be waiting unseen, so the relay keeps passing tokens on
    fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 1)
    for _ in range(3 * os.sysconf("SC_PAGESIZE")):
        eventually(read_token)
        eventually(write_token)
    os.close(fd)
    pool.acquire(7, timeout=60).release()
    world.open()
    succeed(process)


@pytest.mark.parametrize(
    "command",
    ["make -j8", "make -j 8", "make -kj", "make --jobs=8", "sh -c 'cd .;make -j8;:'", "cmake --build . --parallel 8"],
)
def test_a_number_of_jobs_in_the_command_is_refused(world, command):
    assert "would ignore the pool; leave -" in world.refuses("run", "-j2", "--jobserver", "--", *shlex.split(command))


def test_ninja_with_a_number_of_jobs_is_refused(world, tool):
    assert "leave -j8 out" in world.refuses("run", "-j2", "--jobserver", "--", tool("ninja", "1.13."), "-j8")


def test_an_old_ninja_is_refused_but_not_a_target_of_that_name(world, tool):
    (world.folder / "ninja").write_text("#!/bin/sh\necho 1.11.1\n")
    (world.folder / "ninja").chmod(0o755)
    assert "install ninja 1.13" in world.refuses("run", "-j2", "--jobserver", "./ninja")
    world.cli("run", "-j2", "--jobserver", "--", tool("make"), "-j1", "./ninja")
