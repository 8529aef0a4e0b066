"""What outsiders and members of a group's pool cannot do to the others."""

import json
import os
import select
import signal
import subprocess

import pytest
from harness import HANG_SECONDS, alive, client, eventually, kill, proc, stat, succeed
from machine import POOL, ROOT_USER
from server import FIRST, GROUP, OUTSIDER, SECOND, THIRD

from fifopool.store import rows
from fifopool.store.state import ROWS_AT

ESCAPE = "\x1b]0;title\x07\x9b2J"


def snapshot(folder):
    found = {}
    for path in (folder, *folder.rglob("*")):
        info = path.lstat()
        found[path] = info.st_mode, info.st_uid, info.st_gid, info.st_mtime_ns, path.is_file() and path.read_bytes()
    return found


def is_plain(text):
    return text.replace("\n", "").isprintable()


@pytest.fixture
def outside(server):
    """Root's own files, which no use of a pool may change."""
    folder = server.folder / "outside"
    (folder / "folder").mkdir(parents=True)
    for name in ("file", "folder/state", "folder/settings"):
        (folder / name).write_bytes(b"\2".ljust(20000, b"\0"))
    os.mkfifo(folder / "fifo", 0o600)
    with open(os.open(folder / "fifo", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as fifo:
        fifo.write(b"kept\n")
        before = snapshot(folder)
        yield folder
        assert snapshot(folder) == before and fifo.read() == b"kept\n"


def use_as_root(machine):
    """Every way in which root writes to a pool. Each may be refused, but only in a plain line."""
    commands = [client(kind, POOL, "true") for kind in ("spawn", "run")]
    commands += [["fifopool", *words] for words in (["set", POOL, "--slots", "a,b"], ["log", POOL], ["status"])]
    for command in (*commands, ["fifopool", "remove", "--force", POOL]):
        done = machine.run(ROOT_USER, *command, status=None)
        assert done.returncode in (0, 125) and "Traceback" not in done.err and is_plain(done.out + done.err), done.err


def test_an_outsider_can_neither_join_nor_read(machine, server):
    machine.create("-j1")
    machine.jobs(FIRST, "run", "secret")
    server.await_running(1)
    live = f"/var/lib/fifopool/{POOL}/{machine.live().name}"
    for words in (["run", "-p", POOL, "-j1", "true"], ["status", POOL], ["log", POOL], ["remove", "-f", POOL]):
        assert f"for the group {GROUP}" in machine.refuses(OUTSIDER, *words)
    machine.refuses(OUTSIDER, "run", "-p", f"{live}/pipe", "true")
    machine.run(OUTSIDER, *client("spawn", POOL, "true"), status=125)
    assert "PoolError" in machine.run(OUTSIDER, *client("acquire", POOL, "true"), status=1).err
    assert machine.cli(OUTSIDER, "status").out == "no pools\n"
    found = machine.run(OUTSIDER, "find", "/var/lib/fifopool", "-mindepth", 1, "-readable", status=None)
    assert not found.out and machine.run(OUTSIDER, "cat", f"{live}/state", status=1)


def test_an_outsider_cannot_hold_up_a_pool(machine, server):
    machine.create("-j1")
    program = f"""
        import fcntl
        os.mkdir("/tmp/fifopool-{SECOND}")
        for path in ("/", "/tmp", "/var/lib/fifopool"):
            fcntl.lockf(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
            if path == "/var/lib/fifopool":
                fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
        print(flush=True)
        time.sleep(1000)
    """
    lookalikes = [f"/var/lib/fifopool/{POOL}", f"/tmp/fifopool-{FIRST}/own-{POOL}"]
    for path in lookalikes:
        title = ["_keeper", f"{path}/life-0123456789ab", "."]
        machine.start(OUTSIDER, "sh", "-c", "sleep 1000; :", *title)
    assert machine.start(OUTSIDER, *server.program(program), stdout=subprocess.PIPE).stdout.readline()
    machine.kill_keeper()
    (machine.live() / "state").unlink()  # so that the pool has to be made anew
    machine.run(SECOND, *client("spawn", POOL, "true"))
    machine.cli(FIRST, "run", "-p", f"own-{POOL}", "-j1", "--wait", 0, "true")


@pytest.mark.parametrize(
    "links",
    [
        {"settings": "file"},
        {"history": "file", "settings.new": "file", "history.new": "none", "life-0123456789ab": "folder"},
        {"LIVE/state": "folder/state"},
        {"LIVE/pipe": "fifo"},
        {"LIVE/requests": "fifo", "LIVE/clients": "fifo"},
        {"LIVE/errors": "none", "LIVE/settings.new": "file", "LIVE/0123456789ab.rows": "file", "LIVE/x": "folder"},
    ],
    ids=lambda links: next(iter(links)),
)
def test_links_that_a_member_leaves_lead_nobody_outside(machine, outside, links):
    machine.create("-j2")
    machine.kill_keeper()
    live = f"/var/lib/fifopool/{POOL}/{machine.live().name}"
    for name, target in links.items():
        path = name.replace("LIVE", live) if "LIVE" in name else f"{live}/../{name}"
        machine.run(FIRST, "ln", "-sfT", outside / target, path)
    machine.cli(ROOT_USER, "_check", f"{live}/pipe", status=None)  # as a shell that has lost its keeper does
    assert all(b"@pipe" not in proc(pid, "cmdline") for pid in machine.server.standbys())
    use_as_root(machine)


@pytest.mark.parametrize("way", ["link", "rename"])
def test_another_users_file_is_not_written_under_a_name_of_the_pool(machine, server, way):
    machine.create("-j1")
    (private := server.folder / "private").write_text("fifopool history 1")
    private.chmod(0o600)
    with private.open() as file:
        getattr(os, way)(private, machine.pools / POOL / "history")
        machine.cli(ROOT_USER, "run", "-p", POOL, "sh", "-c", "kill -9 $$", status=137)
        eventually(lambda: machine.status()["free"])
        assert file.read() == "fifopool history 1"


def test_garbage_from_a_member_stops_no_keeper(machine, server, outside):
    machine.create("-j2")
    keepers = eventually(server.keepers)
    lines = [os.urandom(3000), b"ask", b"ask 0123456789ab-1 weight=x", b"pid 0123456789ab-1 pid=-1", b"x" * 9000]
    for name in (outside / "fifo", f"../../../../../../..{outside}/fifo", "pipe"):
        lines += [b"%s %s pid=1" % (verb, os.fsencode(name)) for verb in (b"ask", b"sync", b"hello", b"exit")]
    (machine.live() / "requests").write_bytes(b"\n".join(lines))
    machine.run(SECOND, *client("spawn", POOL, "true", count=3))
    assert server.keepers() == keepers
    machine.kill_keeper()
    for name in ("0123456789ab.rows", "errors", "script-zz", "../history", "../life-ffffffffffff"):
        (machine.live() / name).write_bytes(ESCAPE.encode() * 500)
    use_as_root(machine)


@pytest.mark.parametrize("step", [rows.HELD, rows.KILLED, rows.WAITING])
def test_a_forged_pid_gets_no_process_signalled(machine, server, step):
    machine.create("-j2")
    bystander = machine.start(ROOT_USER, "job", "bystander")
    holder = machine.jobs(FIRST, "spawn", "holder")
    server.await_running(2)
    row = eventually(lambda: [row for row in machine.rows(rows.HELD) if row.pid])[0]
    machine.kill_keeper()
    row.id, row.step, row.uid, row.since = "0123456789ab-1", step, 0, 0.0
    row.pid = row.client = row.group = bystander.pid
    with open(machine.live() / "state", "r+b") as state:
        os.pwrite(state.fileno(), row.pack(), ROWS_AT + 8 * rows.SIZE)
    machine.cli(ROOT_USER, "cancel", POOL, bystander.pid, status=None)
    machine.cli(ROOT_USER, "remove", "--force", POOL)
    assert alive(bystander.pid)
    kill(-holder.pid)
    server.open()
    succeed(bystander)


def answer_as_keeper(machine, launcher, answer):
    """With the keeper stopped, write this to the ticket of the first request."""
    requests = os.open(machine.live() / "requests", os.O_RDWR | os.O_NONBLOCK)
    try:
        for _ in range(100):
            assert select.select([requests], [], [], HANG_SECONDS)[0], launcher.poll()
            for line in os.read(requests, 1 << 16).split(b"\n"):
                if line.startswith(b"ask "):
                    (machine.live() / line.split()[1].decode()).write_bytes(answer.encode())
                    return
    finally:
        os.close(requests)


@pytest.mark.parametrize("kind", ["foreground", "run", "acquire"])
@pytest.mark.parametrize("answer", ["+0 a[$(>RAN)]`>RAN`;>RAN.\n", f"-failed {ESCAPE}$(>RAN).\n"], ids=["yes", "no"])
def test_a_keepers_answer_is_only_data(machine, server, kind, answer):
    machine.create("--slots", "a")
    machine.status()
    (keeper,) = eventually(server.keepers)
    kill(keeper, signal.SIGSTOP)
    eventually(lambda: stat(keeper)[0] == b"T")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    launcher = machine.start(SECOND, *client(kind, POOL, "sh", "-c", 'echo "$SLOTS"', slots=True), **pipes)
    answer_as_keeper(machine, launcher, answer)
    out, err = launcher.communicate(timeout=HANG_SECONDS)
    if answer.startswith("+"):
        assert out == ("0\n" if kind == "acquire" else f"{answer[3:-2]}\n"), err
    else:
        assert launcher.returncode and "$(>RAN)" in err and not out
    assert is_plain(err) and not (server.folder / "RAN").exists()


def test_control_characters_in_a_command_reach_no_terminal(machine, server):
    machine.create("-j2")
    launchers = [machine.jobs(FIRST, kind, ESCAPE.replace(";", "")) for kind in ("run", "spawn")]
    eventually(lambda: len(server.starts()) == 2)
    machine.start(SECOND, "fifopool", "run", "-p", POOL, "true", ESCAPE)
    machine.await_waiters()
    shown = [machine.cli(THIRD, "status", *options).out for options in ([], [POOL, "--json"])]
    for launcher in launchers:
        kill(-launcher.pid)
    eventually(lambda: len(json.loads(machine.cli(THIRD, "log", POOL, "--json").out)) >= 2)
    shown += [machine.cli(THIRD, "log", POOL, *options).out for options in ([], ["--json"])]
    assert all("title" in text and is_plain(text) for text in shown), shown
    assert is_plain(machine.cli(THIRD, "log", POOL, "--timeline").out)
