"""The kill storm: `python tests/storm.py KILLS [SEED]`.

Clients of every kind run jobs on one pool while processes, groups and the keeper are killed at
random. programs/witness.py judges whether the limit ever broke, or a slot was given twice.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter

from harness import PROGRAMS, WITNESS, World, client, eventually, kill, proc, stat, tokens_in

import fifopool

LIMIT = 4


def _clients(world, pick):
    def job(weight=1):
        return [*WITNESS, weight, pick.choice([0, 0.005, 0.02])]

    (world.folder / "Makefile").write_text(f"all: a b c d e f\n%:\n\t@{' '.join(map(str, job()))}\nMakefile:;\n")
    clients = {kind: client(kind, "p", *job(), count=50) for kind in ("spawn", "map", "batch", "lines", "foreground")}
    for kind in ("acquire", "fork", "thread", "process", "async"):
        clients[kind] = [sys.executable, PROGRAMS / "stormer.py", kind, "p"]
    for kind in ("run", "spawn", "map"):
        clients[f"heavy {kind}"] = client(kind, "p", *job(2), count=20, weight=2, slots=True)
        inner = client(pick.choice(["spawn", "map", "batch"]), None, *job(), count=3, slots=True)
        clients[f"nested {kind}"] = client(kind, "p", *inner, count=5)
    clients["build"] = ["fifopool", "run", "-p", "p", "--jobserver", "make"]
    clients["classic"] = client("classic", "p", *job(), count=8)
    return clients


def storm(world, kills, seed):
    """Returns how many kills of each sort there were, and how many jobs of each client ran."""
    pick, done = random.Random(seed), Counter()
    pool = world.pool(LIMIT)
    running = {}
    while done.total() < kills:
        running = {name: process for name, process in running.items() if process.poll() is None}
        if len(running) < 6:
            name, argv = pick.choice([each for each in _clients(world, pick).items() if each[0] not in running])
            env = {"SEATS": str(LIMIT), "CLIENT": name}
            running[name] = world.start(*argv, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(pick.random() * 0.06)
        sort = pick.choices(["process", "holder", "group", "keeper", "resize"], [30, 45, 10, 10, 5])[0]
        if sort == "resize":
            pool.resize(pick.randrange(LIMIT))
            time.sleep(pick.random() * 0.03)
            pool.resize(LIMIT)
            continue
        ours = world.processes()
        keepers = [pid for pid in ours if b"FIFOPOOL_2=" in proc(pid, "environ")]
        victims = {
            "process": lambda: [pid for pid in ours if pid not in keepers],
            "holder": lambda: [holder.pid for holder in pool.status().holders if holder.pid in ours],
            "group": lambda: [-int(fields[2]) for pid in ours if pid not in keepers and (fields := stat(pid))],
            "keeper": lambda: keepers,
        }[sort]()
        if victims := [pid for pid in victims if pid not in (0, -os.getpgrp())]:
            kill(pick.choice(victims))
            done[sort] += 1

    def clients_gone():
        left = [pid for pid in world.processes() if b"FIFOPOOL_2=" not in proc(pid, "environ")]
        for process in world.started:
            process.poll()
        for pid in left:
            if (fields := stat(pid)) and int(fields[2]) != os.getpgrp():
                kill(-int(fields[2]))
        return not left

    eventually(clients_gone)
    eventually(lambda: pool.status().free == LIMIT)
    time.sleep(1)  # a keeper that minted too many would have done so by now
    assert tokens_in(pool.path) == LIMIT and not pool.status().holders
    assert not world.witnessed("faults"), Counter(world.witnessed("faults"))
    assert max(map(int, world.witnessed("peak"))) == LIMIT
    return done, Counter(world.witnessed("jobs"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        world = World(folder)
        os.environ.update(world.env)
        try:
            done, jobs = storm(world, int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
        finally:
            world.end()
    print(f"{done.total()} kills: {dict(done)}\n{jobs.total()} jobs: {dict(jobs)}")
    print(f"never over {LIMIT}, no slot given twice, and {LIMIT} tokens at the end (fifopool {fifopool.__version__})")
