"""`fifopool map`: input, commands and output."""

import fcntl
import os
import pty
import random
import signal
import struct
import subprocess
import sys
import termios

import pytest
from harness import alive, await_whole, eventually, kill, succeed

AWKWARD = [b"a b", b" lead ", b"it's", b'"q"', b"a&b #c", b"`touch x`", b"$(touch x)", b"{} {#}", b"a\tb", b"\xff\xe9",
           b"*", b"-n", b"\\n", b"a\rb", "é".encode()]  # fmt: skip
PATHS = ["a.txt", "d/a.tar.gz", "/a", "a", ".rc", "d.x/a", "d/", "/", "d//a", "a.", "d/.rc", "../a b.c", "d/e/"]


def text(lines):
    return b"".join(os.fsencode(line) + b"\n" for line in lines)


@pytest.mark.parametrize(
    "command", [["printf", "%s\\n"], ["printf", "%s\\n", "{}"], ["--shell", 'printf "%s\\n" "$1"']]
)
def test_lines_reach_the_job_byte_for_byte(world, command):
    done = world.cli("map", "-k", "--joblog", "joblog", *command, input=text(AWKWARD))
    assert os.fsencode(done.out) == text(AWKWARD) and not os.path.exists("x")
    rows = (world.folder / "joblog").read_text().splitlines()
    assert [row.count("\t") for row in rows] == [8] * (1 + len(AWKWARD))
    script = world.cli("map", "--dry-run", *command, input=text(AWKWARD)).out
    assert os.fsencode(world.run("bash", input=script).out) == text(AWKWARD)


@pytest.mark.parametrize(
    "saved", ["é a\r\nb\r\n", "\ufeffé a\r\n\r\nb", "\n\né a\n \t\nb\n\n", "é a\rb\r", "\ufeff\né a\r\r\nb\r"]
)
def test_lists_as_people_save_them(world, saved):
    (world.folder / "list").write_bytes(saved.encode())
    assert world.cli("map", "-k", "-a", "list", "printf", "[%s %s]", "{#}").out == "[1 é a][2 b]"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_named(world, encoding):
    assert "UTF-16" in world.refuses("map", "touch", input="ran\nb\n".encode(encoding))
    assert not os.path.exists("ran")


def test_null_mode_alters_nothing(world):
    done = world.cli("map", "-0k", "printf", "[%s]", input="\ufeffa\r\n\0\0 b")
    assert done.out == "[\ufeffa\r\n][][ b]"


@pytest.mark.parametrize("seed", range(3))
def test_reads_may_split_anywhere(world, seed):
    pick = random.Random(seed)
    lines = ["x" * pick.choice([1, 70000, 65535]) + str(n) for n in range(12)]
    data = "\ufeff" + "".join(line + pick.choice(["\n", "\r\n", "\r\n\r\n"]) for line in lines)
    assert world.cli("map", "--dry-run", input=data).out.split("\n")[:-1] == lines


def test_an_empty_file_ends_at_once_while_stdin_stays_open(world):
    succeed(world.start("fifopool", "map", "-a", os.devnull, "touch", "ran", stdin=subprocess.PIPE))
    assert not os.path.exists("ran")


def test_an_overlong_line_fails_alone_and_endless_input_is_refused(world):
    done = world.cli("map", "-k", "echo", input=text(["a", "x" * 140_000, "y" * 3_000_000, "b\0", "c"]), status=3)
    assert done.out == "a\nc\n" and done.err.count("too long") == 2 and "NUL" in done.err and len(done.err) < 1000
    assert "64 MiB" in world.bash("tr '\\0' x </dev/zero | fifopool map echo", status=125).err


@pytest.mark.parametrize(
    "command",
    [["--shell", "echo {}"], ["sh", "-c", "echo {/}"], ["env", "X=1", "/bin/bash", "-eo", "pipefail", "-c", "echo {}"],
     ["bash", "-c"], ["bash", "-lc", "--", "echo {}"]],
)  # fmt: skip
def test_a_line_never_becomes_code(world, command):
    assert '"$1"' in world.refuses("map", *command, input="; touch ran\n")
    assert not os.path.exists("ran")


def test_scripts_functions_and_command_lines(world):
    assert world.cli("map", "sh", "-c", 'echo ${#} "$1"', "sh", "{}", input="a;b\n").out == "1 a;b\n"
    assert world.bash('f() { echo "f $1"; }; export -f f; fifopool map f', input="$x\n").out == "f $x\n"
    assert world.cli("map", "-k", input="cat; echo $((1+1))\n-x\necho a|tr a b\n", status=1).out == "2\nb\n"
    assert (
        world.cli("map", "-j1", "--slot-var", "S", "sh", "-c", "echo $S $0", "{slot}", input="a\nb").out == "0 0\n" * 2
    )
    world.cli("map", "false", input="x\n" * 256, status=101)


@pytest.mark.parametrize(
    "arguments",
    [["-k", "echo", "{}", "{.}", "{/}", "{//}", "{/.}", "{#}", "x{/}y{.}"], ["-k", "--tag", "basename", "--"],
     ["-k", "--tag", "seq", "-f", "{/}%g", "2"], ["-k", "--tag", "ls", "-d", "/no/{}"]],
)  # fmt: skip
def test_against_gnu_parallel(world, tool, arguments):
    options = {"input": text(PATHS), "status": None, "env": {"PARALLEL_HOME": str(world.folder)}}
    ours = world.cli("map", "--quiet", "--joblog", "ours", *arguments, **options)
    theirs = world.run(tool("parallel", "GNU"), "--will-cite", "--joblog", "theirs", *arguments, **options)
    assert (ours.out, ours.err, ours.returncode) == (theirs.out, theirs.err, theirs.returncode)
    logs = [[row.split("\t") for row in (world.folder / name).read_text().splitlines()] for name in ("ours", "theirs")]
    assert logs[0][0] == logs[1][0]
    ours, theirs = (sorted((row[0], row[1], row[4], row[6], row[7], len(row)) for row in log) for log in logs)
    assert ours == theirs


def test_the_log_is_parallels_for_signals_and_quoting(world, tool):
    options = {"input": "echo hi\nexit 3\nkill -9 $$\n", "status": 2, "env": {"PARALLEL_HOME": str(world.folder)}}
    world.cli("map", "-j1", "--joblog", "ours", **options)
    world.run(tool("parallel", "GNU"), "--will-cite", "-j1", "--joblog", "theirs", **options)
    assert world.run("cut", "-f1,2,5-", "ours").out == world.run("cut", "-f1,2,5-", "theirs").out


@pytest.mark.parametrize("mode", [[], ["--line-buffer"], ["--line-buffer", "-k", "--tag"]])
def test_long_lines_written_in_pieces_are_not_spliced(world, mode):
    job = "import os, sys\nfor _ in range(3):\n for _ in range(200): os.write(1, sys.argv[1].encode() * 1000)\n print()"
    done = world.cli("map", "-j8", *mode, sys.executable, "-IuSc", job, input=text("abcdefgh"))
    expected = [(f"{c}\t" if "--tag" in mode else "") + c * 200_000 for c in "abcdefgh" for _ in range(3)]
    assert (list if "-k" in mode else sorted)(done.out.splitlines()) == expected


@pytest.mark.parametrize("mode", ["--line-buffer", "-u"])
def test_output_can_come_before_the_job_ends(world, mode):
    process = world.start("bash", "-c", f"echo 'echo early; job a' | fifopool map {mode}", stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"early\n"
    world.open()
    succeed(process)


def megabytes(world, script, expected):
    probe = "import os, resource as r, sys; os.system(sys.argv[1]); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    *output, kilobytes = world.run(sys.executable, "-IuSc", probe, script).out.split()
    assert output == [str(expected)]
    return int(kilobytes) / 1024


def test_memory_stays_flat(world):
    assert megabytes(world, "echo 256M | fifopool map head /dev/zero -c | wc -c", 1 << 28) < 40
    assert megabytes(world, "seq 1000000 | fifopool map --dry-run echo | wc -l", 10**6) < 40
    slow = "echo 'job a; echo 0'; seq 1000 | sed 's/.*/yes & | head -20000/'; echo touch gates/a"
    script = f"({slow}) | fifopool map -k -j2 | uniq | awk '$1 == NR - 1' | wc -l"
    assert megabytes(world, script, 1001) < 40


@pytest.mark.parametrize(("descriptors", "peak"), [(1024, 200), (64, 1)])
def test_few_descriptors_lose_no_job(world, descriptors, peak):
    script = f"ulimit -n {descriptors}; seq 200 | fifopool map -j200 --shell 'job $1; echo' | wc -l"
    process = world.start("bash", "-c", script, stdout=subprocess.PIPE)
    world.await_running(peak)
    world.open()
    assert process.communicate()[0] == b"200\n"


def test_few_processes_lose_no_job(world):
    unshare = ["unshare", "--user", "--map-current-user"]  # so that only these processes count
    if not os.geteuid() or world.run(*unshare, "true", status=None).returncode:
        pytest.skip("needs an ordinary user, and namespaces")
    script = "ulimit -u 14; exec fifopool map -j40 --joblog joblog sleep"
    world.run(*unshare, "bash", "-c", script, input="0.05\n" * 60)
    assert len((world.folder / "joblog").read_text().splitlines()) == 61


def test_a_followed_list_is_a_queue(world):
    pool = world.pool(1)
    process = world.start("fifopool", "map", "-p", "p", "--joblog", "j", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for n in (1, 2):
        process.stdin.write(b"echo %d\n" % n)
        process.stdin.flush()
        assert process.stdout.readline() == b"%d\n" % n
        eventually(lambda: (world.folder / "j").read_text().endswith(f"echo {n}\n"))
        assert pool.status().free == 1
    process.stdin.close()
    succeed(process)


def test_a_timed_out_jobs_orphans_are_gone_before_the_next_starts(world):
    lines = (
        "(trap '' TERM; setsid job orphan &); job a\nfor p in $(cut -d' ' -f3 log); do cat /proc/$p/cmdline; done; :"
    )
    done = world.cli("map", "-j1", "--timeout", "0.5", "--joblog", "j", input=lines, status=1)
    assert len(world.starts()) == 2 and done.out == "" and "job 1 timed out" in done.err
    assert (world.folder / "j").read_text().splitlines()[1].split("\t")[6:8] == ["-1", "15"]


def test_retries_show_and_log_the_last_try(world):
    line = "echo >>tries; wc -l <tries; false"
    assert world.cli("map", "--retries", "2", "--joblog", "j", input=line, status=1).out == "3\n"
    assert len((world.folder / "j").read_text().splitlines()) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("whole_group", [False, True])
def test_a_signal_stops_cleanly_and_interrupted_jobs_resume(world, number, whole_group):
    pool = world.pool(2)
    ignore = "trap '' TERM INT HUP; " * (number == signal.SIGTERM)
    (world.folder / "list").write_text(f"job a\necho kept\n{ignore}job b\njob c\n")
    arguments = ["map", "-p", "p", "-k", "-a", "list", "--joblog", "j", "--resume"]
    process = world.start("fifopool", *arguments, stdout=subprocess.PIPE)
    world.await_running(2)
    kill(-process.pid if whole_group else process.pid, number)
    assert (process.communicate()[0], process.returncode) == (b"kept\n", -number) and not world.running()
    await_whole(pool)
    world.open()
    assert world.cli(*arguments).out == ""
    assert sorted(world.starts()) == list("aabbc")


def test_a_signal_ends_a_runner_whose_stdout_is_stalled(world):
    (world.folder / "list").write_text("seq 1000000\njob a\n")
    process = world.start("fifopool", "map", "-j1", "-a", "list", stdout=subprocess.PIPE)
    world.await_running(1)
    process.terminate()
    assert process.wait() == -signal.SIGTERM and not world.running()


def test_a_closed_stdout_is_a_quiet_stop(world):
    done = world.bash("yes 'seq 5' | fifopool map -j2 | head -1; echo ${PIPESTATUS[1]}")
    assert (done.out, done.err) == ("1\n141\n", "")
    assert "No space" in world.bash("echo a | fifopool map echo >/dev/full", status=125).err


def test_progress_without_a_terminal(world):
    assert world.cli("map", "true", input="a\nb\n").err == ""
    error = world.cli("map", "--progress", "true", input="a\nb\n").err
    assert "2/2 done" in error and "\x1b" not in error and "\r" not in error


@pytest.mark.parametrize(("columns", "options"), [(100, []), (30, []), (100, ["--no-progress"])])
def test_the_bar_fits_the_terminal(world, columns, options):
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    world.cli("map", "-j1", *options, "sleep", input="0.15\n" * 3, stderr=slave, env={"TERM": "xterm"})
    os.write(slave, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(master, 9999)
    os.close(master)
    os.close(slave)
    lines = shown[:-1].decode().replace("\x1b[K", "").splitlines()
    assert not lines if options else max(map(len, lines)) < columns and "ETA" in str(lines) and "3/3" in lines[-1]


def test_tmux_gives_each_job_a_window(world, tool, tmp_path_factory):
    tool("tmux")
    pool = world.pool(2)
    env = {"TMUX_TMPDIR": str(tmp_path_factory.mktemp("t")), "SHELL": "/bin/sh", "HOME": str(world.folder)}
    (world.folder / ".tmux.conf").write_text("set -g destroy-unattached on\n")
    lines = ["[ -t 1 ] && job a", "job b; exit 3;", "job c #(touch ran)", "job d"]
    (world.folder / "list").write_bytes(text(lines))
    process = world.start("fifopool", "map", "-p", "p", "--tmux", "-a", "list", "--joblog", "j", env=env)
    world.await_running(2)
    assert len(world.run("tmux", "list-windows", "-a", env=env).out.splitlines()) == 3
    world.open()
    assert process.wait() == 1 and world.peak() == 2 and not os.path.exists("ran")
    assert sorted(row.split("\t")[6] for row in (world.folder / "j").read_text().splitlines()[1:]) == list("0003")

    os.unlink("gates/all")
    world.cli("map", "--tmux", "--timeout", "2", input="job slow", env=env, status=1)
    assert "slow" in world.starts() and not world.running()

    process = world.start("bash", "-c", "echo job orphan | fifopool map -p p --tmux", env=env)
    (job,) = world.await_running(1).values()
    kill(-process.pid)
    with pytest.raises(TimeoutError):
        pool.acquire(2, timeout=0.5)
    assert alive(job)


@pytest.mark.parametrize(
    "line",
    ["--resume", "-u -k", "--halt never", "--retries -1", "-a missing", "-a .", "--shell x y", "echo ::::",
     "--halt soon,fail=0", "--halt now,fail=101%", "--halt now,success=1", "--retry-delay 1", "-n -1 touch", "-n2",
     "-u --results r", "--results r/{}", "--trim n", "touch :::: - -", "touch {%}", "--colsep (( touch",
     "touch {=s/a/b/=}",
     "--joblog .", "--slot-var 1x", "-j1 --weight 2"],
)  # fmt: skip
def test_bad_usage_runs_nothing(world, line):
    world.refuses("map", *line.split(), input="touch ran\n")
    assert not os.path.exists("ran")


def test_a_job_that_dies_by_a_signal_is_named(world):
    result = world.cli("map", "-j1", "--quiet", "--shell", 'kill -"$1" $$', input="KILL\nPIPE\n", status=2)
    assert result.err.startswith("fifopool: job 1 was killed by SIGKILL") and result.err.count("\n") == 1
