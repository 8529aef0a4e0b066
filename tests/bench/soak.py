"""A mixed load for a long time: `python -m tests.bench.soak MINUTES`. The keeper should look the same at both ends."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time

import fifopool

from .measure import HELPER, resident_mb

PYTHON = "import fifopool, os, time\nwith fifopool.Pool('soak') as pool:\n "
CLIENTS = [
    [
        "bash",
        "-c",
        HELPER + "fifopool_open soak; for i in {1..30}; do fifopool_spawn --slot-var S sleep .05; done; wait",
    ],
    ["bash", "-c", "yes .05 | head -30 | fifopool map -p soak --priority 11 sleep"],
    ["fifopool", "run", "-p", "soak", "--weight", "2", "sh", "-c", "fifopool run sleep 1.1"],
    ["bash", "-c", 'exec 9<>"$(fifopool path soak)"; for i in {1..20}; do read -u 9; { sleep .1; echo x >&9; } & done'],
    [sys.executable, "-c", PYTHON + "for _ in range(100):\n  with pool.acquire(): time.sleep(0.01)"],
    [sys.executable, "-c", PYTHON + "for _ in range(30): pool.fork(time.sleep, 0.05)"],
]


def report(pool):
    time.sleep(11)  # until it has tidied up after the dead
    folder = pool._client.connection.folder
    keeper, status = folder.state.keeper_pid, pool.status()
    sizes = [os.lstat(f"{folder.path}/{name}").st_size for name in folder.names()]
    print(
        f"keeper {keeper}: {resident_mb(keeper):.1f} MB, {len(os.listdir(f'/proc/{keeper}/fd'))} descriptors; "
        f"{len(sizes)} files of {sum(sizes) // 1024} KB; {status.free} of {status.limit} tokens free",
        flush=True,
    )


def load(seconds, pick):
    """Returns how many clients ran. One in ten is killed."""
    end, running, count = time.monotonic() + seconds, [], 0
    while time.monotonic() < end:
        running = [each for each in running if each.poll() is None]
        if len(running) < 3:
            running.append(subprocess.Popen(pick.choice(CLIENTS), start_new_session=True, stderr=subprocess.DEVNULL))
            count += 1
            time.sleep(pick.random() / 2)
            if pick.random() < 0.1:
                os.killpg(running[-1].pid, signal.SIGKILL)
        time.sleep(0.05)
    for each in running:
        each.wait()
    return count


with tempfile.TemporaryDirectory() as folder:
    os.environ.update(FIFOPOOL_DIR=folder, PATH=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    subprocess.run(["fifopool", "create", "-j", "4", "soak"], check=True)
    with fifopool.Pool("soak") as pool:
        pick = random.Random(0)
        load(30, pick)
        report(pool)
        print(load(60 * float(sys.argv[1]), pick), "clients")
        report(pool)
    subprocess.run(["fifopool", "remove", "--force", "soak"], check=True)
