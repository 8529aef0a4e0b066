"""A world for one test: its own pools' folder, the processes that it starts, a barrier and a log."""

import fcntl
import os
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path
from textwrap import dedent

import fifopool

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "tests/programs"
HELPER = ROOT / "shell/fifopool.sh"
WITNESS = [sys.executable, "-IS", str(PROGRAMS / "witness.py")]
PYTHON_KINDS = ["acquire", "async", "fork", "batch", "thread", "process"]
BASH_KINDS = ["run", "map", "spawn", "foreground", "lines"]
MANAGED = PYTHON_KINDS + BASH_KINDS
CONCURRENT = ["async", "fork", "batch", "thread", "process", "map", "spawn"]
HANG_SECONDS = float(os.environ.get("HANG_SECONDS", 60))


def eventually(condition):
    """Wait until `condition()` is true, and return that. The time limit only catches hangs."""
    give_up = time.monotonic() + HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.005)
    return result


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def stat(pid):
    return proc(pid, "stat").rpartition(b")")[2].split()


def alive(pid):
    return stat(pid)[:1] not in ([], [b"Z"], [b"X"])


def parent(pid):
    return int(stat(pid)[1])


def kill(pid, number=signal.SIGKILL):
    """`pid` is negative for a group."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def tokens_in(path):
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
    finally:
        os.close(fd)


def client(kind, pool, *command, count=1, weight=1, slots=False):
    """The argv that runs `command` through one of fifopool's interfaces."""
    program = [sys.executable, PROGRAMS / "client.py"] if kind in PYTHON_KINDS else [PROGRAMS / "client.sh"]
    return [*map(str, (*program, kind, pool or "-", count, weight, "SLOTS" if slots else "-", *command))]


def _usual_signals():
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class World:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.pools = self.folder / "pools"
        for name in ("gates", "witness"):
            (self.folder / name).mkdir()
        os.mkfifo(self.folder / "nap")
        os.mkfifo(self.folder / "quiet")
        (self.folder / "log").touch()
        self.started, self.opened = [], []
        path = [str(PROGRAMS), os.path.dirname(sys.executable), os.environ["PATH"]]
        self.env = {"WORLD": str(self.folder), "FIFOPOOL_DIR": str(self.pools), "PATH": ":".join(path)}

    def start(self, *argv, env=None, **options):
        """Start a process in a group of its own."""
        options = {"stdin": subprocess.DEVNULL, "cwd": self.folder, **options}
        if any(signal.getsignal(number) == signal.SIG_IGN for number in (signal.SIGINT, signal.SIGHUP)):
            options.setdefault("preexec_fn", _usual_signals)
        argv = [word if isinstance(word, bytes) else str(word) for word in argv]
        process = subprocess.Popen(
            argv, env={**os.environ, **self.env, **(env or {})}, start_new_session=True, **options
        )
        self.started.append(process)
        return process

    def run(self, *argv, input=None, status=0, **options):
        """Run to the end and check the status. Returns the process, with `out` and `err` as text."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.start(*argv, **{**pipes, **options})
        output = process.communicate(input if input is None else os.fsencode(input), timeout=2 * HANG_SECONDS)
        process.out, process.err = (os.fsdecode(each or b"") for each in output)
        assert status in (None, process.returncode), (process.returncode, process.out[-2000:], process.err[-2000:])
        return process

    def cli(self, *arguments, **options):
        return self.run("fifopool", *arguments, **options)

    def refuses(self, *arguments, **options):
        """The one line with which the command refuses."""
        process = self.cli(*arguments, status=125, **options)
        assert process.err.startswith("fifopool: ") and process.err.count("\n") == 1, process.err
        return process.err

    def script(self, text):
        return ["bash", "-c", f"source {HELPER}\n{dedent(text)}"]

    def bash(self, text, **options):
        return self.run(*self.script(text), **options)

    def program(self, text):
        return [sys.executable, "-W", "error", "-c", f"import fifopool, os, signal, sys, time\n{dedent(text)}"]

    def python(self, text, **options):
        return self.run(*self.program(text), **options)

    def pool(self, limit, name="p"):
        self.opened.append(fifopool.Pool(name, limit))
        return self.opened[-1]

    def jobs(self, kind, name, pool="p", env=None, stderr=None, **options):
        """Start barrier jobs called NAME0, NAME1 and so on."""
        return self.start(*client(kind, pool, "job", name, **options), env=env, stderr=stderr)

    def open(self, name="all"):
        (self.folder / "gates" / name).touch()
        with open(self.folder / "nap", "r+b", buffering=0) as nap:
            nap.write(b"\n" * sum(what == "start" and alive(pid) for what, _, pid, _ in self.log()))

    def log(self):
        return [line.split() for line in (self.folder / "log").read_text().split("\n")[:-1]]  # whole lines only

    def starts(self):
        return [name for what, name, *_ in self.log() if what == "start"]

    def running(self):
        """The pids of the barrier jobs that are running, by name."""
        return {name: int(pid) for what, name, pid, _ in self.log() if what == "start" and alive(pid)}

    def await_running(self, count):
        return eventually(lambda: len(found := self.running()) >= count and found)

    def peak(self, weight=lambda name: 1):
        now = most = 0
        for what, name, *_ in self.log():
            now += weight(name) if what == "start" else -weight(name)
            most = max(most, now)
        return most

    def witnessed(self, name):
        path = self.folder / "witness" / name
        return path.read_text().splitlines() if path.exists() else []

    def processes(self):
        """Every live process that was started in this world."""
        mark = b"WORLD=%s\0" % bytes(self.folder)
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return [pid for pid in pids if mark in proc(pid, "environ") and alive(pid)]

    def keepers(self):
        return [pid for pid in self.processes() if b"\0_keeper\0" in proc(pid, "cmdline")]

    def standbys(self):
        return [pid for pid in self.processes() if b"\0fifopool-standby" in proc(pid, "cmdline")]

    def end(self):
        for pid in self.processes():
            kill(pid)
        for process in self.started:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream:
                    stream.close()


def await_waiters(pool, count=1):
    return eventually(lambda: len(pool.status().waiters) >= count)


def await_whole(pool):
    def whole():
        status = pool.status()
        return status.free == status.limit and not (status.holders or status.unaccounted)

    eventually(whole)


def after_a_recount(pool):
    """The status once the keeper has swept and recounted twice, for tests that something does *not* happen."""
    for _ in range(2):
        pool._client.connection.call("retire", patient=True)  # it checks all this before it declines
    return pool.status()


def succeed(*processes):
    assert [process.wait(2 * HANG_SECONDS) for process in processes] == [0] * len(processes)
