"""The kill storm: `python tests/storm.py KILLS [SEED] [--server]`.

Clients of every kind run jobs on one pool while processes, groups and the keeper are killed at random.
With --server, which needs root, the pool is a group's: clients and keepers run as three users, half of them in
PID namespaces of their own, and whole namespaces are killed too.

programs/witness.py judges whether the limit ever broke, or a slot was given twice. At the end every client that
survives must finish, and the pool must have all its tokens.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter

from harness import PROGRAMS, WITNESS, World, alive, client, eventually, kill, proc, stat, tokens_in
from server import CONTAINER, GROUP, MEMBERS, Server, as_user, install, public_python

import fifopool

LIMIT = 4

_JOIN = 'pipe=$(fifopool path p) || exit; exec 9<>"$pipe"; '
_CLASSIC = {
    "words": _JOIN
    + 'rm -f "$pipe"; for i in {1..8}; do read -u 9 || exit; { "$@"; echo "token $i" >&9; } & done; wait',
    "reopening": "p=$(fifopool path p) || exit; "
    'for i in {1..8}; do read <"$p" || exit; { "$@"; echo >"$p"; } & done; wait',
    "forgetful": _JOIN + 'for i in {1..4}; do read -u 9 || exit; { "$@"; ((i == 2)) || echo >&9; } & done; wait',
}
_VIA_SUBPROCESS = "import subprocess, sys; subprocess.run(sys.argv[1:])"


def _clients(world, pick, in_container):
    def job(weight=1):
        return [*WITNESS, weight, pick.choice([0, 0.005, 0.02])]

    clients = {kind: client(kind, "p", *job(), count=50) for kind in ("spawn", "map", "batch", "lines", "foreground")}
    for kind in ("acquire", "fork", "thread", "process", "async"):
        clients[kind] = [sys.executable, PROGRAMS / "stormer.py", kind, "p"]
    for kind in ("run", "spawn", "map"):
        clients[f"heavy {kind}"] = client(kind, "p", *job(2), count=20, weight=2, slots=True)
        inner = client(pick.choice(["spawn", "map", "batch"]), None, *job(), count=3, slots=True)
        clients[f"nested {kind}"] = client(kind, "p", *inner, count=5)
    # With its launcher killed as well, nobody could see such a subprocess from outside its namespace.
    for kind in () if in_container else ("run", "spawn", "map", "acquire", "fork", "thread"):
        clients[f"subprocess {kind}"] = client(kind, "p", sys.executable, "-ISc", _VIA_SUBPROCESS, *job(), count=8)
    clients["build"] = ["fifopool", "run", "-p", "p", "--jobserver", "make"]
    clients["classic"] = client("classic", "p", *job(), count=8)
    for habit, script in _CLASSIC.items():
        clients[f"classic {habit}"] = ["bash", "-c", script, "bash", *job()]
    clients["classic in a job"] = client("run", "p", "bash", "-c", _CLASSIC["words"], "bash", *job())
    return clients


class Storm:
    def __init__(self, world, seed):
        self.world, self.pick = world, random.Random(seed)
        self.shared = isinstance(world, Server)
        self.running, self.kills = {}, Counter()
        self.containers = set()
        witness = " ".join(self.public([*WITNESS, 1, 0.005]))
        (world.folder / "Makefile").write_text(f"all: a b c d e f\n%:\n\t@{witness}\nMakefile:;\n")
        if self.shared:
            world.cli("create", "--group", GROUP, "-j", LIMIT, "p")
        self.pool = world.pool(LIMIT)

    def public(self, argv):
        return self.world.public(argv) if self.shared else list(map(str, argv))

    def start_one(self):
        pick = self.pick
        contained = self.shared and pick.random() < 0.5
        choices = [each for each in _clients(self.world, pick, contained).items() if each[0] not in self.running]
        name, argv = pick.choice(choices)
        prefix = [*CONTAINER * contained, *as_user(pick.choice(MEMBERS))] if self.shared else []
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {"SEATS": str(LIMIT), "CLIENT": name}
        self.running[name] = process = self.world.start(*prefix, *self.public(argv), env=env, **quiet)
        if contained:
            self.containers.add(process)

    def is_keeper(self, pid):
        return b"FIFOPOOL_KEEPER=" in proc(pid, "environ")

    def victims(self, sort):
        ours = self.world.processes()
        keepers = list(filter(self.is_keeper, ours))
        others = [pid for pid in ours if pid not in keepers]
        if sort == "holder":
            return [holder.pid for holder in self.pool.status().holders if holder.pid in others]
        if sort == "group":
            return [
                -group for pid in others if (fields := stat(pid)) and (group := int(fields[2])) not in (0, os.getpgrp())
            ]
        if sort == "namespace":
            return [process.pid for process in self.containers if process.poll() is None]
        return keepers if sort == "keeper" else others

    def strike(self):
        pick = self.pick
        self.running = {name: process for name, process in self.running.items() if process.poll() is None}
        self.containers &= set(self.running.values())
        if len(self.running) < 6:
            self.start_one()
        time.sleep(pick.random() * 0.05)
        sorts = {"process": 30, "holder": 40, "group": 10, "keeper": 15, "resize": 5, "namespace": 5 * self.shared}
        sort = pick.choices(list(sorts), list(sorts.values()))[0]
        if sort == "resize":
            self.pool.resize(pick.randrange(LIMIT))
            time.sleep(pick.random() * 0.03)
            self.pool.resize(LIMIT)
        elif victims := self.victims(sort):
            kill(pick.choice(victims))
            self.kills[sort] += 1

    def finish(self):
        """Nothing is killed from here on, so whatever runs must end by itself."""
        world = self.world
        (world.folder / "stop").touch()

        def left():
            for process in world.started:
                process.poll()
            self.pool.status()  # which starts the keeper, if a namespace has just taken it along
            return [pid for pid in world.processes() if not self.is_keeper(pid)]

        try:
            eventually(lambda: not left())
        except AssertionError:
            stuck = [(pid, proc(pid, "cmdline")[-90:], proc(pid, "wchan")) for pid in left() if alive(pid)]
            raise AssertionError(f"clients are stuck: {stuck}\n{self.pool.status()}") from None
        eventually(lambda: self.pool.status().free == LIMIT)
        time.sleep(1)  # a keeper that minted too many would have done so by now
        assert tokens_in(self.pool._client.connection.folder.path + "/pipe") == LIMIT and not self.pool.status().holders


def storm(world, kills, seed):
    """Returns how many kills of each sort there were, and how many jobs of each client ran."""
    run = Storm(world, seed)
    while run.kills.total() < kills and not world.witnessed("faults"):
        run.strike()
    assert not world.witnessed("faults"), Counter(world.witnessed("faults"))
    run.finish()
    assert not world.witnessed("faults"), Counter(world.witnessed("faults"))
    assert max(map(int, world.witnessed("peak"))) == LIMIT
    run.pool.close()
    return run.kills, Counter(world.witnessed("jobs"))


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word != "--server"]
    with tempfile.TemporaryDirectory() as folder:
        world = Server(install(folder, public_python())) if "--server" in sys.argv else World(folder)
        os.environ.update(world.env)
        try:
            done, jobs = storm(world, numbers[0], numbers[-1] if numbers[1:] else 0)
        finally:
            world.end()
    print(f"{done.total()} kills: {dict(done)}\n{jobs.total()} jobs: {dict(jobs)}")
    print(
        f"never over {LIMIT}, no slot given twice, nobody stuck, and whole at the end (fifopool {fifopool.__version__})"
    )
