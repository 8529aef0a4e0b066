"""shell/fifopool.sh and shell/classic.sh."""

import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest
from harness import HELPER, ROOT, after_a_recount, await_waiters, await_whole, eventually, kill, proc, succeed

MODES = ["", "set -euo pipefail", "set -euC -o posix; IFS=$'\\n\\t'; shopt -s failglob nocasematch"]


@pytest.mark.parametrize("mode", MODES)
def test_an_early_failure_is_counted_once(world, mode):
    script = f"""
        {mode}
        fifopool_open -j 2
        for n in 1 0 0 0 0; do fifopool_spawn sh -c "exit $n"; done
        fifopool_wait || echo $?
        fifopool_spawn --slot-var S true; fifopool_run true; fifopool_acquire; fifopool_release
        fifopool_wait; fifopool_close; echo $?
    """
    done = world.bash(script)
    assert (done.out, done.err) == ("1\n0\n", "")


@pytest.mark.parametrize(
    "before",
    ["readonly tag=1 change=1 pipe=1 failed=1 fd=1 pid=1 TMOUT=900", 'echo() { builtin echo "[log] $*"; }',
     "echo() { :; }; printf() { :; }; read() { :; }; wait() { :; }; kill() { :; }; trap() { :; }", "shopt -s xpg_echo"],
)  # fmt: skip
def test_failures_count_whatever_names_the_script_has_taken(world, before):
    script = f"{before}\nsource {HELPER}; fifopool_open -j 2 || exit; fifopool_acquire; fifopool_release\n"
    world.run("bash", "-c", script + "for n in 1 0 1; do fifopool_spawn exit $n; done; fifopool_wait", status=2)


def test_the_helper_finds_the_python_of_an_install_for_one_user(world):
    package = world.folder / ".local/lib/python3.99/site-packages/fifopool"
    shutil.copytree(ROOT / "fifopool", package)
    shutil.copytree(ROOT / "shell", package / "shell")
    (world.folder / ".local/bin").mkdir()
    (world.folder / ".local/bin/fifopool").write_text(f"#!{sys.executable}\n")
    os.symlink("/bin/false", ".local/bin/python3")
    script = f"PATH=$PWD/.local/bin:$PATH; source {package}/shell/fifopool.sh; fifopool_open && fifopool_run echo ok"
    assert world.run("bash", "-c", script).out == "ok\n"


def test_the_count_stops_at_101(world):
    world.bash("fifopool_open; for _ in {1..256}; do fifopool_spawn false; done; fifopool_wait", status=101)


@pytest.mark.parametrize(
    "body", ["exit 7", "exec sh -c 'exit 7'", "trap 'exit 7' EXIT", "exec 9>&- 10>&- 9>/dev/null; echo >&9; return 7"]
)
def test_a_job_keeps_its_status_and_gives_its_token_back(world, body):
    script = f"""
        f() {{ {body}; }}; fifopool_open -j 1
        fifopool_run f; echo $?
        fifopool_spawn f; wait $!; echo $?
        fifopool_spawn f; fifopool_wait; echo $?
    """
    assert world.bash(script).out.split() == ["7", "7", "2"]


def test_finished_jobs_leave_the_shells_table_but_keep_their_statuses(world):
    script = """
        fifopool_open -j2; fifopool_spawn exit 7; first=$!
        for _ in {1..200}; do fifopool_spawn true; done
        jobs -p >listed; wait $first; echo $?; fifopool_wait; echo $?
    """
    assert world.bash(script).out.split() == ["7", "1"]
    with open("listed") as listed:
        assert len(listed.readlines()) < 100


def test_ctrl_z_stops_a_foreground_job_which_keeps_its_token(world):
    pool = world.pool(1)
    master, slave = pty.openpty()
    terminal = os.ttyname(slave)
    shell = world.start("sh", "-c", f"exec bash --norc -i +o history <{terminal} >{terminal} 2>&1")
    os.write(master, f"source {HELPER}; fifopool_open p; fifopool_run job a; echo $? >status\n".encode())
    world.await_running(1)
    os.write(master, b"\x1a")
    eventually(lambda: os.path.exists("status") and os.path.getsize("status"))
    after_a_recount(pool)
    with open("status") as status:
        assert status.read() == "148\n" and pool.status().free == 0
    world.open()
    os.write(master, b"fg; exit\n")
    assert shell.wait() == 0
    await_whole(pool)
    os.close(master)
    os.close(slave)


def test_errexit_holds_inside_a_job(world):
    script = (
        "set -e; f() { false; echo on; }; fifopool_open; fifopool_spawn f; fifopool_wait || echo $?; fifopool_run f"
    )
    assert world.bash(script + "; echo on", status=1).out == "1\n"


def test_errexit_holds_inside_a_job_whose_launch_is_checked(world):
    script = """
        set -e; f() { false; echo on; }; fifopool_open
        fifopool_spawn f || exit; fifopool_wait || echo $?; fifopool_run f || echo $?
    """
    assert world.bash(script).out == "1\n1\n"


@pytest.mark.parametrize("launch", ["fifopool_spawn f; wait $!", "fifopool_run f", "fifopool_run f || exit"])
def test_an_exit_trap_sees_the_locals_of_a_job_that_errexit_ends(world, launch):
    job = """f() { local folder=kept; trap 'echo "$folder"' EXIT; false; }"""
    plain = world.bash(f"set -e; {job}; (f)", status=1).out
    assert world.bash(f"set -e; {job}; fifopool_open; {launch}", status=1).out == plain


@pytest.mark.parametrize("mode", ["+o posix", "-o posix"])
def test_each_job_can_be_waited_for_long_after_its_end(world, mode):
    script = f"""
        set {mode}; f() {{ return "$1"; }}; fifopool_open -j 1
        for n in {{1..20}}; do fifopool_spawn f "$n"; pids+=("$!"); done
        for pid in "${{pids[@]}}"; do wait "$pid"; echo $?; done
    """
    assert world.bash(script).out.split() == [str(n) for n in range(1, 21)]


@pytest.mark.parametrize("harm", ["ulimit -n 253", "exec {_fifopool_stock}<&-", "exec {_fifopool_requests}<&-"])
def test_lost_descriptors_are_an_error(world, harm):
    script = f"fifopool_open; fifopool_run true; {harm}; fifopool_spawn touch ran; echo $?; fifopool_wait"
    result = world.bash(script, status=1)
    assert result.out == "125\n" and "descriptors" in result.err and not os.path.exists("ran")


def test_the_helper_loads_through_a_link(world):
    os.symlink(HELPER, "link.sh")
    assert world.run("bash", "-c", "source link.sh; fifopool_open && fifopool_run echo ok").out == "ok\n"


def test_the_chosen_python_is_never_passed_over(world):
    assert "/no/python" in world.bash("FIFOPOOL_PYTHON=/no/python; fifopool_open", status=125).err


def test_jobs_do_not_eat_the_loops_input(world):
    script = 'f() { cat; echo "$1"; }; fifopool_open -j1; while read -r x; do fifopool_spawn f "$x"; done; wait'
    assert world.bash(script, input="1\n2\n3\n4\n5\n").out == "1\n2\n3\n4\n5\n"
    assert world.bash("fifopool_open; fifopool_run cat", input="in").out == "in"


def test_wait_covers_a_pipelines_jobs_and_a_bare_wait_erases_nothing(world):
    script = """
        f() { sleep 0.1; echo done; return 1; }; fifopool_open -j3
        seq 3 | while read -r _; do fifopool_spawn f; done; fifopool_wait; echo $?
        fifopool_spawn f; wait; fifopool_close; fifopool_wait; echo $?
    """
    assert world.bash(script).out.split() == ["done"] * 3 + ["3", "done", "1"]


def test_wait_covers_a_spawn_in_the_background_but_no_other_job(world):
    script = """
        f() { sleep 0.05; return 1; }; fifopool_open -j1; job other >/dev/null 2>&1 &
        for _ in 1 2 3; do fifopool_spawn f & done; fifopool_wait; echo $?
    """
    assert world.bash(script).out == "3\n"


def test_a_job_has_a_tally_of_its_own(world):
    script = """
        inner() { fifopool_wait && seq 2 | while read -r _; do fifopool_spawn false; done; fifopool_wait; echo $?; }
        fifopool_open -j1; fifopool_spawn false; fifopool_spawn inner; fifopool_wait; echo $?
    """
    assert world.bash(script).out.split() == ["2", "1"]


def test_the_callers_exit_trap_runs_once_and_capture_ends(world):
    script = f"source {HELPER}; trap 'echo bye' EXIT; fifopool_open -j2 p; fifopool_spawn echo hi; fifopool_wait"
    assert world.run("bash", "-c", 'x=$(bash -c "$0" 3>&1 20>&1); echo "$x"', script).out == "hi\nbye\n"


def test_the_helper_changes_nothing_of_the_callers(world):
    script = f"""
        look() {{ set +o; shopt; trap; ls /proc/$$/fd; echo "$IFS ${{FIFOPOOL-unset}}"; }}
        trap : USR1; look >1; source {HELPER}; look >2
        fifopool_open; fifopool_spawn true; fifopool_run true; fifopool_wait; fifopool_acquire; fifopool_close; look >3
        cmp 1 2 && cmp 1 3
    """
    assert world.run("bash", "-c", script).out == ""


def test_slots_weights_and_nesting_start_no_python(world):
    script = """
        inner() { fifopool_spawn --slot-var T /usr/bin/printenv T; fifopool_wait; }
        fifopool_open -j2; PATH=/none _fifopool_interpreter=/none
        fifopool_spawn --weight 2 --slot-var S inner; fifopool_wait
    """
    assert world.bash(script).out == "0\n"


def test_arguments_stay_text(world):
    script = "fifopool_open; fifopool_spawn printf '[%s]' '$(touch x)' '' '*' '%n'; fifopool_wait"
    assert world.bash(script).out == "[$(touch x)][][*][%n]"


@pytest.mark.parametrize("job", ["job", "f"])
def test_ctrl_c_ends_the_jobs_and_starts_none(world, job):
    pool = world.pool(2)
    script = f'f() {{ job "$1"; job more; }}; fifopool_open p; for n in 1 2 3; do fifopool_spawn {job} a$n; done'
    launcher = world.start(*world.script(script))
    world.await_running(2)
    await_waiters(pool)
    kill(-launcher.pid, signal.SIGINT)
    await_whole(pool)
    assert not world.running() and len(world.starts()) == 2


@pytest.mark.parametrize("how", ["kill $!", "kill -9 $!; touch gates/a"])
def test_a_killed_job_counts_as_failed(world, how):
    script = f"fifopool_open -j1; fifopool_spawn job a; until [[ -s log ]]; do :; done; {how}; fifopool_wait; echo $?"
    assert world.bash(script + "; fifopool_run echo next").out == "1\nnext\n"


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("fifopool_spawn touch ran", "no pool is open"),
        ("fifopool_run touch ran", "no pool is open"),
        ("fifopool_wait", "no pool is open"),
        ("fifopool_open; fifopool_release", "holds no token"),
        ("fifopool_open; fifopool_spawn", "nothing to run"),
        ("fifopool_open; fifopool_spawn --weight", "nothing to run"),
        ("fifopool_open; fifopool_spawn --nope 1 touch ran", "bad option"),
        ("fifopool_open; fifopool_spawn --wait '$(touch ran)' true", "--wait"),
        ("fifopool_open; fifopool_spawn --priority 'a[$(touch ran)]' true", "bad priority"),
        ("fifopool_open; fifopool_acquire --weight 'a[$(touch ran)]'", "bad weight"),
        ("FIFOPOOL_PYTHON=/bin/false; fifopool_open", "not a working Python"),
        ("fifopool_open -j2; fifopool_run --weight 3 touch ran", "weight 3"),
        ("fifopool_open; fifopool_run --slot-var 'a[$(touch ran)]' true", "bad variable"),
        ("fifopool_open a b", "usage"),
        ("fifopool_open --help", "usage"),
        ("fifopool_open -p db", "without it"),
        ("fifopool_open --slots 0-3", "not a range"),
        ("ulimit -n 200; fifopool_open", "ulimit -n"),
    ],
)
def test_misuse_is_refused_in_one_line(world, call, text):
    error = world.bash(f"set -u; {call}", status=125).err
    assert text in error and error.count("\n") == 1 and not os.path.exists("ran")


def test_a_subshell_never_releases_its_parents_token(world):
    script = "fifopool_open -j2 p; fifopool_acquire; (fifopool_release; fifopool_close); fifopool status p --json; exit"
    assert '"free": 1' in world.bash(script).out


def test_classic_script_keeps_its_limit_and_counts_failures(world):
    with open("list", "wb") as file:
        file.write(b"\xef\xbb\xbfa\r\n\r\nb\nc\nd")
    with open("list") as lines:
        process = world.start(ROOT / "shell/classic.sh", 2, "bash", "-c", 'job "$0"; [[ $0 == d ]]', stdin=lines)
    world.await_running(2)
    world.open()
    assert process.wait() == 3
    assert (world.peak(), sorted(world.starts())) == (2, list("abcd"))


def test_classic_scripts_python_jobs_join_by_descriptor(world):
    job = "import fifopool, os\nwith fifopool.Pool.from_fd(9) as p: [p.fork(os.system, f'job a{n}') for n in range(4)]"
    with open("list", "w+") as lines:
        print("one", file=lines, flush=True)
        lines.seek(0)
        process = world.start(ROOT / "shell/classic.sh", 3, sys.executable, "-c", job, stdin=lines)
    eventually(lambda: len(world.running()) == 2)
    world.open()
    succeed(process)
    assert (world.peak(), len(world.starts())) == (2, 4)


@pytest.mark.parametrize("trap", ["'fifopool_wait; echo $?; exit' TERM", "'fifopool_wait; echo $?' EXIT"])
def test_wait_works_in_a_trap_that_interrupts_a_spawn(world, trap):
    pool = world.pool(1)
    script = f"trap {trap}; fifopool_open p; fifopool_spawn job a; fifopool_spawn job b"
    launcher = world.start(*world.script(script), stdout=subprocess.PIPE)
    eventually(lambda: world.running() and pool.status().waiters and b") S" in proc(launcher.pid, "stat"))
    launcher.terminate()
    eventually(lambda: b") S" in proc(launcher.pid, "stat"))
    world.open()
    assert launcher.communicate()[0] == b"0\n"


def test_each_subshell_answers_for_its_own_jobs(world):
    script = """
        fifopool_open -j2; fifopool_spawn false
        echo "$(fifopool_spawn true; fifopool_wait; echo $?)"
        (seq 2 | while read -r _; do fifopool_spawn false; done; fifopool_wait; echo $?; fifopool_wait; echo $?)
        (fifopool_spawn false); fifopool_wait; echo $?
    """
    assert world.bash(script).out.split() == ["0", "2", "0", "2"]


def test_a_failed_open_leaves_no_pool_open(world):
    world.bash("fifopool_open; fifopool_open missing; fifopool_spawn touch ran; fifopool_wait", status=1)
    assert not os.path.exists("ran")


def test_a_jobs_wait_fails_once_the_pool_is_removed(world):
    script = """
        inner() { (fifopool_spawn false); fifopool remove --force p; fifopool_wait; }
        fifopool_open -j1 p; fifopool_run inner
    """
    assert world.bash(script, status=None).returncode in (1, 125)
