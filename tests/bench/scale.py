"""Each kind of work at a usual size and at ten times that: the cost per unit should not grow."""

import time

import fifopool

from . import peers
from .measure import cpu_seconds, peak_memory, printed, python, resident_mb, seconds, shell

LOG = '"$FIFOPOOL_DIR.log"'
ROWS = "awk '{print $1 \"\\t:\\t0\\t0\\t0\\t0\\t0\\t0\\techo \" $1}'"


def command(script, units):
    elapsed, megabytes = peak_memory(script)
    return f"{seconds(elapsed / units)} each, {megabytes:.0f} MB"


def resume(rows):
    shell(f"rm -f {LOG}; fifopool map --joblog {LOG} true; seq {rows} | {ROWS} >> {LOG}")()
    return command(f"seq {rows} | fifopool map --joblog {LOG} --resume echo", rows)


def clients(count):
    client = "import fifopool, time\nwith fifopool.Pool('many', 4) as pool:\n for _ in range(200):\n"
    client += "  with pool.acquire(): time.sleep(0.001)"
    return seconds(shell(f'for i in $(seq {count}); do python -c "{client}" & done; wait', per=count * 200)()) + " each"


def status(holders):
    setup = f"import fifopool; pool = fifopool.Pool(limit={holders}); [pool.acquire() for _ in range({holders})]"
    return seconds(python(setup + "; pool.status()", "pool.status()", per=holders)()) + " a holder"


def payload(megabytes):
    timed = f"with fifopool.ProcessExecutor(pool) as e: e.submit(echo, bytes({megabytes} << 20)).result()"
    return seconds(python(peers.POOL, timed, per=megabytes)()) + " a MB"


def coroutines(count):
    program = f"""
import asyncio, fifopool, time
async def one():
    async with pool.acquire_async(): await asyncio.sleep(0)
async def main(): await asyncio.gather(*[one() for _ in range({count})])
pool = fifopool.Pool(limit=4); began = time.perf_counter(); asyncio.run(main())
print((time.perf_counter() - began) / {count})"""
    return seconds(printed(program)()) + " each"


def each(measure, units):
    return seconds(measure() / units) + " each"


SIZES = {
    "map, jobs": (lambda n: command(f"seq {n} | fifopool map -j4 /bin/true", n), (10_000, 100_000)),
    "map --dry-run, lines": (lambda n: command(f"seq {n} | fifopool map --dry-run echo", n), (100_000, 1_000_000)),
    "map -k, jobs behind a slow one": (
        lambda n: command(
            f"rm -f {LOG}; (echo 'until [ -e {LOG} ]; do sleep 1; done'; yes 'seq 500' | head -{n}; "
            f"echo 'touch {LOG}') | fifopool map -j4 -k",
            n,
        ),
        (2_000, 20_000),
    ),
    "map, 4,000 x sleep 0.001 at limit": (
        lambda n: command(f"yes 0.001 | head -4000 | fifopool map -j{n} sleep", 4000),
        (1, 200, 2_000),
    ),
    "map, jobs running at once": (
        lambda n: command(f"yes {n / 400} | head -{n} | fifopool map -j{n} --slot-var S sleep", n),
        (200, 2_000),
    ),
    "map, MB from one job": (lambda n: command(f"echo {n}M | fifopool map head /dev/zero -c", n), (100, 1_000)),
    "map --resume, rows": (resume, (100_000, 1_000_000)),
    "fifopool_spawn, 2,000 jobs at limit": (lambda n: each(peers.spawn_loop(2000, n), 2000), (1, 200, 2_000)),
    "1 ms holds at limit 4, clients": (clients, (10, 100)),
    "status, holders": (status, (200, 2_000)),
    "ProcessExecutor, MB there and back": (payload, (10, 100)),
    "acquire_async, coroutines": (coroutines, (10_000, 100_000)),
}


def idle_keeper():
    with fifopool.Pool("idle", 4) as pool, pool.acquire():
        time.sleep(2)
        keeper = pool._client.connection.state.keeper_pid
        with open(f"/proc/{keeper}/stat") as stat:
            both = [keeper, int(stat.read().rpartition(")")[2].split()[1])]
        before = sum(map(cpu_seconds, both))
        time.sleep(10)
        share = (sum(map(cpu_seconds, both)) - before) / 10
        return f"{share:.2%} of a core, {sum(map(resident_mb, both)):.1f} MB with its standby"
