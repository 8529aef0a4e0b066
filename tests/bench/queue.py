"""The keeper's queue under load, its settings, and pools in harder places. Each at two sizes."""

import contextlib
import os
import subprocess

from . import peers
from .measure import printed, python, seconds, shell

# Each hand-over goes through the keeper: a client asks again as soon as it has released.
HAND_OVER = """
import fifopool, os, time
pool, (start, go) = fifopool.Pool(limit=1), os.pipe()
for _ in range({clients}):
    if not os.fork():
        pool.acquire(priority=10).release(); os.read(start, 1)
        for _ in range({each}):
            with pool.acquire(): os.sched_yield()
        os._exit(0)
time.sleep(0.5 + {clients} / 200)
with pool.acquire():
    os.write(go, bytes({clients}))
    while len(pool.status().waiters) < {clients}: time.sleep(0.01)
    began = time.perf_counter()
for _ in range({clients}): os.wait()
print((time.perf_counter() - began) / {clients} / {each})"""

# The keeper's CPU for each grant while the queue keeps its length.
GRANT = """
import fifopool, resource, time
from collections import deque
from fifopool.client.request import Wish
from fifopool.pool import client_of
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
pool = fifopool.Pool(limit=1); client = client_of(pool); wish = Wish(client.lender()); wish.by_grant = True
def ask():
    request = client.request(wish); request.poll(); return request
def cpu(): return int(open(f"/proc/{{client.connection.state.keeper_pid}}/schedstat").read().split()[0]) / 1e9
token, line = pool.acquire(), deque()
for n in range({waiters}):
    line.append(ask())
    if n % 100 == 0: client.connection.call("sync")
client.connection.call("sync"); began = cpu(); token.release()
for _ in range(5000):
    first = line.popleft()
    while not (hold := first.poll(1)): pass
    line.append(ask()); hold.end(); hold.forget()
print((cpu() - began) / 5000)"""

RATE = """
import fifopool, os, time
pool, (times, note) = fifopool.Pool(limit=20, rate=100), os.pipe()
for _ in range({clients}):
    if not os.fork():
        for _ in range(1000 // {clients}):
            with pool.acquire(): os.write(note, b"%f\\n" % time.monotonic())
        os._exit(0)
os.close(note); starts = sorted(map(float, open(times)))
print((len(starts) - 1) / (starts[-1] - starts[0]))"""


def hand_over(clients):
    return seconds(printed(HAND_OVER.format(clients=clients, each=10_000 // clients))()) + " each"


def group_pool(jobs):
    shell(f"fifopool create --group {os.getegid()} -j4 group")()
    timed = {
        "spawn": peers.spawn_loop(jobs, "4 group"),
        "map": shell(f"seq {jobs} | fifopool map -p group /bin/true"),
    }
    found = ", ".join(f"{name} {seconds(measure() / jobs)}" for name, measure in timed.items())
    shell("fifopool remove --force group")()
    return found


@contextlib.contextmanager
def other_processes(count):
    script = f"for ((i=0; i<{count}; i++)); do sleep 600 & done; echo; wait"
    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, start_new_session=True) as crowd:
        crowd.stdout.readline()
        yield
        os.killpg(crowd.pid, 9)


def crowded(count):
    with other_processes(count):
        first = shell(f"fifopool run -p crowd{count} -j1 true")()
        back = [peers.RACES["recovery"][1][name]() for name in ("fifopool", "fifopool, classic holder")]
    return f"a new pool's first run {seconds(first)}, token back {seconds(back[0])}, from a script {seconds(back[1])}"


def log(records):
    shell(f"fifopool create -j4 log{records}")()
    setup = f"""
        from fifopool.store import directory, history
        record, folder = history.Record(), directory.Directory(os.environ["FIFOPOOL_DIR"] + "/log{records}")
        vars(record).update(waited=1, duration=9, status=0, ended="exited", uid=0, pid=1, weight=1, slots="0")
        record.command = "python train.py --rate 0.01 --seed 1 --out results/run"
        for n in range({records}): record.started = time.time() - 3 * ({records} - n); history.append(folder, record)
    """
    python("import os\n" + "\n".join(line[8:] for line in setup.splitlines()), "pass")()
    forms = {form or "table": shell(f"fifopool log log{records} {form}")() for form in ("", "--json", "--timeline")}
    shell(f"fifopool remove log{records}")()
    return ", ".join(f"{form} {seconds(time)}" for form, time in forms.items())


SIZES = {
    "a contended hand-over, clients": (hand_over, (2, 200)),
    "the keeper's CPU for a grant, waiters": (lambda n: seconds(printed(GRANT.format(waiters=n))()), (20, 2_000)),
    "--rate 100/s, clients": (lambda n: f"{printed(RATE.format(clients=n))():.2f} starts a second", (1, 10)),
    "a group's pool, jobs": (group_pool, (500, 5_000)),
    "a host with other processes": (crowded, (500, 5_000)),
    "log, records": (log, (8_000, 80_000)),
}
