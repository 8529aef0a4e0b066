"""`Pool.run`."""

import itertools
import os
import queue
import signal
import subprocess

import pytest
from harness import await_whole, eventually

import fifopool


def test_jobs_come_as_they_end_and_input_is_lazy(world):
    commands = queue.SimpleQueue()
    jobs = world.pool(2).run(iter(commands.get, None))
    for name in "ab":
        commands.put(["job", name])
    world.open("b")
    assert next(jobs).command == ["job", "b"]
    world.open("a")
    assert next(jobs).command == ["job", "a"]
    commands.put(None)
    assert list(jobs) == list(jobs) == []


def test_capture_order_and_statuses(world):
    commands = ["sleep 0.1; echo $((1+1)); echo e >&2; exit 3", ["echo", "$x"], ["no-such"], "kill $$", "cat", ["a\0"]]
    jobs = list(world.pool(4).run([*commands, "head -c 1000000 /dev/zero"], capture=True, ordered=True))
    assert [job.returncode for job in jobs] == [3, 0, 127, -signal.SIGTERM, 0, 126, 0]
    assert (jobs[0].stdout, jobs[0].stderr, jobs[1].stdout) == (b"2\n", b"e\n", b"$x\n")
    assert b"not found" in jobs[2].stderr and len(jobs[-1].stdout) == 10**6 and jobs[0].duration >= 0.1


@pytest.mark.parametrize("line", ["env", "/usr/bin/env", "echo -e a", "pwd", "./bare x", "X=1 env", "no-such", "./log"])
def test_a_plain_line_behaves_as_under_bash(world, line):
    (world.folder / "bare").write_text("echo $0 $1 ${BASH_VERSION:+bash}")
    os.chmod("bare", 0o755)
    jobs = world.pool(1).run([line, ["bash", "-c", line]], capture=True, ordered=True)
    ours, theirs = (
        (job.returncode, job.stderr, sorted(x for x in job.stdout.split(b"\n") if not x.startswith(_VARIES)))
        for job in jobs
    )
    assert ours == theirs


_VARIES = (b"FIFOPOOL_HOLDS=", b"SHLVL=", b"OLDPWD=")  # versions of bash differ in the last two


def test_timeouts_and_retries(world):
    stubborn = "trap '' TERM; (setsid job orphan &); (env -i PATH=$PATH WORLD=$WORLD setsid job bare &); job a"
    (job,) = world.pool(1).run([stubborn], timeout=0.5)
    assert job.timed_out and job.returncode == -signal.SIGKILL and not world.running()
    (job,) = world.pool(1).run(["trap 'exit 0' TERM; job b & wait"], timeout=0.2)
    assert job.returncode != 0
    commands = ["echo >>tries; wc -l <tries; (($(wc -l <tries) == 3))", "false"]
    jobs = world.pool(1).run(commands, retries=4, capture=True, ordered=True)
    assert [(job.returncode, job.tries, job.stdout) for job in jobs] == [(0, 3, b"3\n"), (1, 5, b"")]


def test_the_popen_hook(world):
    def start(folder, **options):
        return subprocess.Popen("pwd; echo $FIFOPOOL; exit 4", shell=True, cwd=folder, **options)

    good, bad = world.pool(1).run(["/usr", "/missing"], popen=start, capture=True)
    assert (good.command, good.stdout, good.returncode, good.process.returncode) == ("/usr", b"/usr\np\n", 4, 4)
    assert bad.returncode == 127


def test_tokens_go_back_while_the_consumer_is_busy_and_reading_stays_bounded(world):
    pool, counter = world.pool(2), itertools.count()
    for _ in pool.run("true" for _ in counter):
        await_whole(pool)
        assert next(counter) < 500
        break


def test_leaving_the_loop_stops_the_jobs(world):
    pool = world.pool(2)
    jobs = pool.run(["job a", "until [ -s log ]; do :; done", "job b", "job c"])
    for _ in jobs:
        break
    assert not world.running() and pool.status().free == 2 and "c" not in world.starts()
    with pytest.raises(fifopool.PoolError, match="stopped"):
        next(jobs)


def test_unseen_work_fails_the_block(world):
    with pytest.raises(fifopool.PoolError, match="never ran"), fifopool.Pool() as pool:
        pool.run(["touch ran"])
    with pytest.raises(fifopool.PoolError, match="status 3"), fifopool.Pool(limit=1) as pool:
        jobs = pool.run(["true", "exit 3", "job a"])
        next(jobs)
        eventually(world.running)
    assert not os.path.exists("ran")


def test_bad_input_raises_after_the_jobs_before_it(world):
    def commands():
        yield "true"
        raise KeyError

    pool, seen = world.pool(1), []
    for source, error in ((commands(), KeyError), (["true", 5], fifopool.PoolError)):
        with pytest.raises(error):
            for job in pool.run(source):
                seen.append(job.returncode)
    assert seen == [0, 0]
    with pytest.raises(fifopool.PoolError, match="list"):
        pool.run("true")


def test_ignored_sigchld_cannot_hide_a_failure(world):
    program = "signal.signal(signal.SIGCHLD, signal.SIG_IGN); list(fifopool.Pool().run(['exit 7']))"
    assert "SIGCHLD" in world.python(program, status=1).err


def test_a_signal_ignored_between_batches_stays_ignored_in_jobs(world):
    program = """
        pool, command = fifopool.Pool(), ["grep", "SigIgn", "/proc/self/status"]
        for handler in (signal.SIG_DFL, signal.SIG_IGN):
            signal.signal(signal.SIGALRM, handler)
            list(pool.run([command]))
    """
    masks = [int(mask, 16) for mask in world.python(program).out.split()[1::2]]
    assert [mask >> signal.SIGALRM - 1 & 1 for mask in masks] == [0, 1]


def test_running_out_of_descriptors_loses_no_job(world):
    program = """
        import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        with fifopool.Pool(limit=50) as pool:
            jobs, hog = pool.run(["sleep 0.01; echo"] * 200, capture=True), []
            first = next(jobs)
            try:
                while len(hog) < 20 or len(os.listdir("/proc/self/fd")) < 195: hog.append(os.dup(0))
            except OSError: pass
            print(sum(job.stdout == b"\\n" for job in [first, *jobs]))
    """
    assert world.python(program).out == "200\n"


def test_a_stopped_shell_runs_no_further_command(world):
    jobs = list(world.pool(8).run(["sleep 600; touch ran"] * 60, timeout=0.05))
    assert all(job.timed_out for job in jobs) and not os.path.exists("ran")


def test_output_through_a_process_substitution_arrives(world):
    assert {job.stdout for job in world.pool(1).run(["exec > >(cat); echo hi"] * 20, capture=True)} == {b"hi\n"}


def test_breaking_out_hides_no_failure(world):
    with pytest.raises(fifopool.PoolError, match="status 3"), fifopool.Pool(limit=1) as pool:
        for _ in pool.run(["true", "exit 3", "job a"]):
            eventually(world.running)
            break


def test_a_batch_resumes(world):
    pool, commands = world.pool(2), ["echo a", ["test", "-e", "mended"], "echo a", ["echo", "b\nc"]]

    def run(commands, resume):
        jobs = pool.run(commands, joblog=world.folder / "j", resume=resume, ordered=True, capture=True)
        return [(job.returncode, job.tries, job.stdout) for job in jobs]

    assert run(commands[:2], True) == [(0, 1, b"a\n"), (1, 1, b"")]
    assert run(commands, True) == [(1, 0, b""), (0, 1, b"a\n"), (0, 1, b"b\nc\n")]
    (world.folder / "mended").touch()
    assert run(commands, "failed") == [(0, 1, b"")]
    assert run(commands[::-1], True) == [] and len(run(commands, False)) == 4
    assert world.cli("map", "--joblog", "j", "--resume", input="echo a\necho new\n").out == "new\n"


def test_captured_output_that_was_not_dealt_with_comes_again(world):
    program = """
        for job in fifopool.Pool().run(["echo a", "echo b"], capture=True, ordered=True, joblog="j", resume=True):
            if job.stdout == b"b\\n" and not os.path.exists("mended"):
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(1, job.stdout)
    """
    assert world.python(program, status=-signal.SIGKILL).out == "a\n"
    (world.folder / "mended").touch()
    assert world.python(program).out == "b\n"


def test_a_skipped_failure_that_nobody_saw_fails_the_block(world):
    list(world.pool(1).run(["exit 3"], joblog="j"))
    with pytest.raises(fifopool.PoolError, match="status 3"), fifopool.Pool(limit=1) as pool:
        jobs = pool.run(["true", "exit 3", "job a"], joblog="j", resume=True)
        next(jobs)
        eventually(world.running)
        with pytest.raises(fifopool.PoolError, match="in use"):
            next(pool.run(["true"], joblog="j"))


@pytest.mark.parametrize(
    ("commands", "options"),
    [(["true"], {"resume": True}), (["true"], {"joblog": "j", "resume": "yes"}), (["true"], {"joblog": "no/j"}),
     ([{"true": 1}], {"joblog": "j"})],
)  # fmt: skip
def test_a_log_that_cannot_work_is_refused(world, commands, options):
    with pytest.raises(fifopool.PoolError, match=r"log|resume"):
        list(world.pool(1).run(commands, **options))


def test_a_daemon_that_keeps_a_jobs_output_open_holds_up_nothing(world):
    with fifopool.Pool(limit=20) as pool:
        jobs = list(pool.run(["echo hi; job daemon &"] * 40, capture=True))
    assert [job.stdout for job in jobs] == [b"hi\n"] * 40
