"""The job log, `--resume` and `--resume-failed`."""

import os
import random
import subprocess

import pytest
from harness import eventually, kill, succeed

HEADER = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"


def resume(world, lines, *options, status=0):
    arguments = ["map", "-k", "--joblog", "j", *(options or ["--resume"]), "sh", "-c", 'echo $0; [ ! -e "$0.bad" ]']
    return "".join(world.cli(*arguments, "{}", input="\n".join(lines), status=status).out.split())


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


RESUMES = {
    "map": ["fifopool", "map", "-j2", "--joblog", "j", "--resume", ":::", "job daemon >&- 2>&- &", "job a"],
    "run": "list(fifopool.Pool(limit=2).run(['job daemon &', 'job a'], joblog='j', resume=True))",
    "popen": "list(fifopool.Pool(limit=2).run(['job daemon &', 'job a'], joblog='j', resume=True, popen=shell))",
}


@pytest.mark.parametrize("kind", RESUMES)
def test_a_resume_waits_for_the_jobs_of_a_killed_batch_but_not_for_its_daemons(world, kind):
    setup = "import functools, logging, subprocess; logging.basicConfig(level='INFO')\n"
    setup += "shell = functools.partial(subprocess.Popen, shell=True, preexec_fn=os.setsid)\n"
    argv = RESUMES[kind] if kind == "map" else world.program(setup + RESUMES[kind])
    killed = world.start(*argv)
    orphan = world.await_running(2)["a"]
    eventually(lambda: "daemon" in (world.folder / "j").read_text())
    kill(killed.pid)
    resumed = world.start(*argv, stderr=subprocess.PIPE)
    named = resumed.stderr.readline().rpartition(b":")[2].split()
    assert b"%d" % orphan in named and b"%d" % world.running()["daemon"] not in named and len(world.starts()) == 2
    world.open("a")
    succeed(resumed)
    assert [what for what, name, *_ in world.log() if name == "a"] == ["start", "end"] * 2


def test_a_fork_of_the_program_holds_up_no_resume(world):
    with world.pool(2) as pool:
        for job in pool.run(["true", "exec job a"], joblog="j"):
            if not job.returncode:
                victim = world.await_running(1)["a"]
                pool.fork(eventually, lambda: os.path.exists("resumed"))
                kill(victim)
        world.open()
        assert [job.returncode for job in pool.run(["true", "exec job a"], joblog="j", resume="failed")] == [0]
        (world.folder / "resumed").touch()


def test_each_of_many_logged_jobs_has_its_guard(world):
    """Our own descriptors reach the numbers that a job gets them under."""
    program = """
        pool = fifopool.Pool(limit=1)
        while os.dup(0) < 235: pass
        for _ in range(20):
            (job,) = pool.run([["test", "-p", "/dev/fd/251"]], joblog="j")
            assert job.returncode == 0
            os.dup(0)
    """
    world.python(program)


def test_a_row_waits_for_its_output(world):
    """Enough jobs end behind the first that some of their rows wait on disk."""
    (world.folder / "list").write_text("job a; echo 0\n" + "".join(f"echo {n}\n" for n in range(1, 100)) + "job b\n")
    argv = ["fifopool", "map", "-j2", "-k", "-a", "list", "--joblog", "j", "--resume"]
    process = world.start(*argv, stdout=subprocess.PIPE)
    world.await_running(2)
    kill(-process.pid)
    assert process.communicate()[0] == b"" and (world.folder / "j").read_text() == HEADER
    process = world.start(*argv, stdout=subprocess.PIPE)
    eventually(lambda: world.starts().count("b") == 2)
    world.open()
    assert process.communicate()[0].split() == [b"%d" % n for n in range(100)]
    assert world.run(*argv).err == "fifopool: skipped 101 jobs found in the log\n"


@pytest.mark.parametrize("moved", ["a", "ba"])
def test_the_newest_row_counts(world, moved):
    resume(world, "a", "-j1")
    (world.folder / "a.bad").touch()
    resume(world, moved, "-j1", status=1)
    assert resume(world, "a", status=1) == ""
    assert resume(world, "a", "--resume-failed", status=1) == "a"
    os.unlink("a.bad")
    assert resume(world, "ca", "--resume-failed") == "ca"
    assert resume(world, "a") == resume(world, "ca") == ""


@pytest.mark.parametrize("seed", range(3))
def test_any_edits_and_failures_end_with_each_job_done_once(world, seed):
    pick, done = random.Random(seed), ""
    lines = pick.choices("abc", k=4)
    for bad in [*pick.choices("abc", k=3), "none"]:
        lines += pick.choices("abcd", k=2)
        pick.shuffle(lines)
        (world.folder / f"{bad}.bad").touch()
        done += resume(world, lines, "--resume-failed", status=None).replace(bad, "")
        os.unlink(f"{bad}.bad")
        assert sorted(done.replace(bad, "")) == sorted("".join(lines).replace(bad, ""))
    assert resume(world, lines) == ""


@pytest.mark.parametrize("command", [["cp", "{}", "page{#}"], ["--shell", 'cp "$1" page$FIFOPOOL_SEQ']])
def test_a_command_that_uses_its_number_matches_only_that_number(world, command):
    for name in "abc":
        (world.folder / name).write_text(name)
    errors = [
        world.cli("map", "--joblog", "j", "--resume", *command, ":::", *names).err for names in ("bc", "abc", "abc")
    ]
    assert world.run("cat", "page1", "page2", "page3").out == "abc" and "skipped 3 jobs" in errors[-1]


def test_a_resume_has_the_log_to_itself(world):
    first = world.start("fifopool", "map", "--joblog", "j", "job", ":::", "a")
    world.await_running(1)
    world.cli("map", "--joblog", "j", "true", ":::", "b")
    assert "in use" in world.refuses("map", "--joblog", "j", "--resume", "job", ":::", "a")
    world.open()
    succeed(first)
    assert world.starts() == ["a"] and (world.folder / "j").read_text().count("\n") == 3


@pytest.mark.parametrize("command", [["echo"], ["echo", "a=b", "x{}y", "{/}"], ["echo", "{#}", "{}"]])
def test_a_log_of_gnu_parallel_resumes(world, tool, command):
    items = "https://example.org/a?b=c&d\0k=v\0u@h\0a,b\0it's\0'q'\0a b\0é\0a\tb\0a\nb\0\0\udcff\0"
    options = {"env": {"PARALLEL_HOME": str(world.folder)}}
    world.run(tool("parallel", "GNU"), "--will-cite", "-0", "--joblog", "j", *command, input=items, **options)
    done = world.cli("map", "-0", "--joblog", "j", "--resume", *command, input=items + "new\0")
    assert done.out.count("\n") == 1 and "new" in done.out and "skipped 12 jobs" in done.err


def test_a_log_of_version_0_1_resumes_whole(world):
    """As that version wrote it: a script, {#} and {slot}, a duplicate, a timeout, and a failure that was mended."""
    command = r"""sh -c $'echo "$0"\x0a' %s 'p{#}' '{slot}'"""
    rows = [(2, 0, 0, "'b c'"), (1, 0, 0, "a"), (3, 1, 0, "a"), (4, -1, 15, "$'\\xff'"), (3, 0, 0, "a")]
    text = "".join(f"{n}\t:\t1.000\t     0.002\t0\t2\t{code}\t{sig}\t{command % word}\n" for n, code, sig, word in rows)
    (world.folder / "j").write_text(HEADER + text)
    argv = ["--joblog", "j", "sh", "-c", 'echo "$0"\n', "{}", "p{#}", "{slot}", ":::", "a", "b c", "a", "\udcff"]
    assert world.cli("map", "--resume", *argv, status=1).out == ""
    assert world.cli("map", "--resume-failed", *argv).out == "\udcff\n"


@pytest.mark.parametrize("grouping", [[], ["-X"]])
def test_a_changed_command_is_named_before_anything_runs(world, grouping):
    def first_line(script, *values):
        argv = ["map", *grouping, "--joblog", "j", "--resume", "--shell", script, ":::", *values]
        return world.cli(*argv, stderr=subprocess.STDOUT).out.partition("\n")[0]

    assert first_line("echo tpyo\n", "a", "b") == "tpyo"
    assert "no row of j matches" in first_line("echo typo\n", "a", "b")
    assert first_line("echo typo\n", "new", "a", "b") == "typo"


@pytest.mark.parametrize("regrouped", [["-n2"], ["-n3"], ["-X"], []])
def test_lines_are_skipped_however_they_were_grouped(world, regrouped):
    log = ["-k", "-j2", "--joblog", "j", "--resume-failed"]
    command = ["--shell", 'echo "$@"; [[ -e mended || $1 != c ]]', ":::"]
    world.cli("map", *log, "-n2", *command, *"abcdef", status=1)
    (world.folder / "mended").touch()
    assert world.cli("map", *log, *regrouped, *command, *"xabcdefa").out.split() == list("xcda")
    assert world.cli("map", *log, "-X", *command, *"xabcdefa").out == ""


def test_pairs_stay_pairs_and_keep_their_numbers(world):
    argv = ["map", "-k", "-n2", "--joblog", "j", "--resume", "echo", "{#}", "{}", ":::", *"xaxbxc"]
    world.cli(*argv)
    rows = (world.folder / "j").read_text().splitlines(keepends=True)
    (world.folder / "j").write_text(HEADER + "".join(rows[3:5]))
    assert world.cli(*argv).out == "1 x a\n3 x c\n"
    assert world.cli(*argv[:-6], "new", *"xaxbxc").out == "4 new\n"
