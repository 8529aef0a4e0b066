"""Classic scripts as people write them, on the pool's own pipe and over a bridge."""

import os
import signal
import subprocess
import time

import pytest
from harness import ROOT, after_a_recount, alive, await_waiters, await_whole, eventually, kill, proc, succeed
from server import FIRST, as_user

from fifopool.jobs import bridge
from fifopool.store import scripts

JOIN = 'pipe=$(fifopool path p) || exit; exec 9<>"$pipe"\n'
LOOP = "for n in 0 1 2 3 4 5; do {take}; {{ job c$n; {give}; }} & done; {end}"


def loop(take="read -r _ <&9 || exit", give="echo >&9", end="wait", join=JOIN):
    return join + LOOP.format(take=take, give=give, end=end)


HABITS = {
    "plain": loop(),
    "a word": loop(give="echo token >&9"),
    "a number": loop(give='echo "$n" >&9'),
    "the line that was read": loop(take="read -r line <&9", give='echo "$line" >&9'),
    "removing the path": loop(join=JOIN + 'rm "$pipe"\n'),
    "removing its folder": loop(end='wait; rm -rf "$(dirname "$pipe")"'),
    "reopening the path": loop('read -r _ <"$pipe"', 'echo >"$pipe"', join="pipe=$(fifopool path p)\n"),
    "no write-back": loop(give=":"),
    "reading every token": loop(end="for n in 1 2 3; do read -r _ <&9; done"),
}


@pytest.fixture(params=["direct", "bridge"])
def start(request, world):
    """Starts a script. Inside a job it gets a bridge, and the job's token is one of those that it may use."""
    outer = ["fifopool", "run", "-p", "p", "--"] if request.param == "bridge" else []
    return lambda text, shell="bash", **options: world.start(*outer, shell, "-c", text, **options)


def await_blocked(world, text):
    """The pid of a shell that runs this script, once it waits on a pipe other than that of `fifopool path`."""

    def blocked():
        for pid in world.processes():
            if proc(pid, "cmdline") == f"bash\0-c\0{text}\0".encode() and os.path.exists(f"/proc/{pid}/fd/9"):
                if b"pipe_read" in proc(pid, "wchan"):
                    return pid

    return eventually(blocked)


def relays(world):
    return [pid for pid in world.processes() if b"\0path\0p\0" in proc(pid, "cmdline")]


@pytest.mark.parametrize(("habit", "shell"), [(habit, "bash") for habit in HABITS] + [("plain", "dash")])
def test_a_habit_neither_exceeds_the_limit_nor_loses_a_token(world, start, tool, habit, shell):
    pool = world.pool(3)
    script = start(HABITS[habit], tool(shell))
    world.await_running(3)
    status = after_a_recount(pool)
    assert status.free == 0 and any("for n in" in each.command for each in status.classic)
    other = world.jobs("map", "m", count=3)
    await_waiters(pool)
    world.open()
    succeed(script, other)
    assert (world.peak(), len(world.starts())) == (3, 9)
    await_whole(pool)
    world.run("bash", "-c", JOIN + "read -r _ <&9; echo >&9")


def test_nothing_is_minted_while_a_script_has_a_job(world, start):
    pool = world.pool(3)
    text = JOIN + "read -u 9; { job a; echo >&9; } & for n in 1 2 3; do read -u 9; done; touch passed"
    script = start(text)
    world.await_running(1)
    await_blocked(world, text)
    eventually(lambda: pool.status().free == 0)
    after_a_recount(pool)
    if relays(world):
        time.sleep(0.7)  # nothing can make a relay recount at once
    assert not os.path.exists("passed")
    world.open()
    succeed(script)


def test_a_script_that_reads_its_input_from_a_pipe_gets_past_lost_tokens(world, start):
    world.pool(3)
    world.open()
    succeed(start(JOIN + "seq 5 | { while read -r n; do read -u 9; job c$n & done; wait; }"))
    assert len(world.starts()) == 5 and world.peak() <= 3


def test_two_scripts_that_read_every_token_do_not_hang_each_other(world, start):
    world.pool(3)
    world.open()
    both = 'bash -c "$SCRIPT" & bash -c "$SCRIPT"; wait'
    succeed(start(both, env={"SCRIPT": HABITS["reading every token"]}))
    assert len(world.starts()) == 12 and world.peak() <= 3


def test_a_killed_scripts_jobs_keep_their_tokens(world, start):
    pool = world.pool(3)
    text = loop(give=":")
    start(text)
    world.await_running(3)
    kill(await_blocked(world, text))
    assert after_a_recount(pool).free == 0
    world.open()
    await_whole(pool)


def test_tokens_that_a_script_adds_are_taken_out_again(world, start):
    pool = world.pool(2)
    script = start(loop(join=JOIN + "printf '\\n\\n\\n' >&9; job filled\n"))
    world.await_running(1)
    with pool.acquire(timeout=60):
        after_a_recount(pool)
    world.open()
    succeed(script)
    assert world.peak() <= 2


def test_a_script_inside_a_job_runs_on_its_loan_at_limit_one(world):
    world.pool(1)
    world.open()
    world.cli("run", "-p", "p", "--", "bash", "-c", loop())
    assert (world.peak(), len(world.starts())) == (1, 6)


@pytest.mark.parametrize("call", ["work()", "pool.fork(work).result()", "executor.submit(work).result()"])
def test_the_path_from_python(world, call):
    world.pool(1)
    world.open()
    text = loop(join='exec 9<>"$1"\n')
    world.python(f"""
        import subprocess
        def work():
            subprocess.run(["bash", "-c", {text!r}, "bash", pool.path], check=True)
        with fifopool.Pool("p") as pool, fifopool.ThreadExecutor(pool) as executor:
            {call}
    """)
    assert (world.peak(), len(world.starts())) == (1, 6)


def test_a_path_that_was_passed_on_and_is_reopened_for_each_token(world):
    pool = world.pool(3)
    text = loop('read -r _ <"$1"', 'echo >"$1"', join="")
    script = world.start("bash", "-c", text, "bash", pool.path)
    world.await_running(3)
    assert after_a_recount(pool).free == 0
    world.open()
    succeed(script)
    assert world.peak() == 3


def test_a_login_shell_that_once_used_the_path_bars_no_recount(world):
    pool = world.pool(2)
    login = world.start("bash", "--norc", "-i", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    login.stdin.write(b'pipe=$(fifopool path p); read <"$pipe"; echo >"$pipe"; >asked\n')
    login.stdin.flush()
    eventually(lambda: os.path.exists("asked"))
    world.run("bash", "-c", JOIN + "read -u 9")
    await_whole(pool)
    assert login.poll() is None
    login.kill()


@pytest.mark.parametrize("victims", [slice(0, 1), slice(1, 2)], ids=["supervisor", "relay"])
def test_a_killed_relay_is_replaced(world, victims):
    pool = world.pool(3)
    script = world.start("fifopool", "run", "-p", "p", "--", "bash", "-c", loop())
    world.await_running(3)
    (victim,) = sorted(relays(world), key=lambda pid: os.getsid(pid) != pid)[victims]
    kill(victim)
    eventually(lambda: not alive(victim) and len(relays(world)) == 2)
    assert after_a_recount(pool).free == 0
    other = world.jobs("map", "m", count=3)
    world.open()
    succeed(script, other)
    assert (world.peak(), len(world.starts())) == (3, 9)


@pytest.mark.parametrize("paused", [False, True])
def test_removing_the_pool_ends_a_blocked_script(world, start, paused):
    pool = world.pool(1)
    text = JOIN + "job first; read -u 9; read -u 9; job late"
    holder = None if paused else JOIN + "read -u 9; { job held; } & read -u 9; job late"
    script = start(holder or text)
    world.await_running(1)
    if paused:
        pool.resize(0)
        world.open("first")
    await_blocked(world, holder or text)
    world.cli("remove", "--force", "p")
    assert script.wait(60) in (-signal.SIGTERM, 128 + signal.SIGTERM) and "late" not in world.starts()


@pytest.mark.parametrize("setting", [("--rate", "5/s"), ("--load", "9000"), ("--memfree", "1M")])
def test_a_setting_that_a_script_cannot_obey_is_refused(world, setting):
    assert "helper" in world.refuses("path", "-j2", *setting, "p")


def test_a_script_gets_its_share_beside_managed_clients(world, start):
    pool = world.pool(2)
    text = JOIN + "for n in {1..30}; do read -u 9; { job c$n; echo >&9; } & done; wait"
    linger = {"LINGER": "0.02"}
    clients = [start(text, env=linger)]
    world.await_running(2)
    clients += [world.jobs(kind, kind[0], count=30, env=linger) for kind in ("map", "spawn")]
    eventually(lambda: {each.pid for each in pool.status().waiters} >= {each.pid for each in clients[1:]})
    world.open()
    succeed(*clients)
    first = [name[0] for name in world.starts()[2:44]]
    assert all(first.count(letter) >= 6 for letter in "cms"), "".join(first)
    assert world.peak() == 2


def test_the_links_of_many_ended_scripts_are_cleared_away_while_another_runs(world):
    pool = world.pool(2)
    folder = pool._client.connection.folder
    world.start("bash", "-c", JOIN + "for n in 1 2 3; do pipe=$(fifopool path p); done; read -u 9; job a; echo >&9")
    world.await_running(1)
    (real,) = scripts.links(folder)
    for number in range(1000):  # as if scripts had asked, whose pids are above any real one
        name = f"{scripts.SCRIPT_PREFIX}{real.view:x}-{(1 << 23) + number:x}-1-{real.session:x}"
        os.mkdir(f"{folder.path}/{name}.d")
    world.cli("path", "p")
    eventually(lambda: len(scripts.links(folder)) < 100)
    assert os.path.exists(real.path) and after_a_recount(pool).free == 1


def test_a_pool_that_a_script_uses_cannot_be_given_a_rate(world, start):
    world.pool(2)
    start(loop())
    world.await_running(2)
    assert "classic script" in world.refuses("set", "p", "--rate", "1/s")


def test_the_folder_of_a_bridge_whose_relay_was_killed_is_cleared_away(world, monkeypatch):
    monkeypatch.setattr(bridge, "PREFIX", f"{world.folder}/bridge-")
    abandoned, in_use, new = map(bridge.make_folder, "abc")
    for folder in (abandoned, in_use):
        os.utime(folder, (0, 0))
    with open(f"{in_use}/pipe", "r+b", buffering=0):
        bridge.make_folder("d")
    assert list(map(os.path.exists, (abandoned, in_use, new))) == [False, True, True]


def test_the_same_user_in_another_primary_group(server):
    usual = as_user(FIRST)
    other = [
        str(FIRST + 50) if before == "--regid" else word for before, word in zip(["", *usual], usual, strict=False)
    ]
    home = server.folder / "own"
    home.mkdir(mode=0o700)
    os.chown(home, FIRST, FIRST)
    server.env["FIFOPOOL_DIR"] = str(home)
    server.run(*usual, "fifopool", "create", "-j3", "p")
    script = server.start(*other, "bash", "-c", HABITS["no write-back"])
    server.await_running(3)
    server.run(*usual, "fifopool", "run", "-p", "p", "--wait", "1", "true", status=75)
    server.open()
    succeed(script)
    assert (server.peak(), len(server.starts())) == (3, 6)
    server.run(*usual, "fifopool", "run", "-p", "p", "--weight", "3", "true")


def test_the_manuals_script_keeps_to_the_limit_under_dash(world, tool):
    text = (ROOT / "docs/classic.md").read_text().split("```sh\n")[1].split("```")[0]
    pool = world.pool(2, "db")
    script = world.start(tool("dash"), "-c", text.replace("sleep 2", 'job "$table"'), stdout=subprocess.DEVNULL)
    world.await_running(2)
    assert after_a_recount(pool).free == 0
    world.open()
    succeed(script)
    assert (world.peak(), len(world.starts())) == (2, 3)


def test_a_path_whose_caller_is_gone_is_not_given_to_init(world):
    """The script still reads the answer, but the subshell between the two has ended, as after a kill."""
    pool = world.pool(1)
    orphan = 'own=$BASHPID; while grep -q "^PPid:.$between$" /proc/$own/status; do sleep 0.01; done; fifopool path p'
    world.cli("run", "-p", "p", "bash", "-c", f"path=$(between=$BASHPID; {{ {orphan}; }} &)")
    eventually(lambda: set(world.processes()) <= {*world.keepers(), *world.standbys()})
    await_whole(pool)
