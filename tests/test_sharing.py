"""Slots, weights, nesting (promise 4) and fairness (promise 3)."""

import random
import subprocess
from collections import Counter

import pytest
from harness import (
    CONCURRENT,
    MANAGED,
    after_a_recount,
    await_waiters,
    await_whole,
    client,
    eventually,
    kill,
    parent,
    succeed,
)

import fifopool


def test_slots_are_distinct_across_programs(world):
    world.pool(4)
    clients = [world.jobs(kind, kind, count=3, slots=True, env={"LINGER": "0.01"}) for kind in MANAGED]
    clients.append(world.jobs("spawn", "heavy", count=3, weight=2, slots=True))
    world.await_running(3)
    world.open()
    succeed(*clients)
    taken, seen = set(), set()
    for what, name, _, slots in world.log():
        slots = set(slots.split(","))
        assert len(slots) == 1 + name.startswith("heavy") and (what == "end" or not slots & taken)
        taken, seen = taken ^ slots, seen | slots
    assert seen == set("0123")


def test_a_slot_stays_taken_as_long_as_its_token(world):
    pool = world.pool(2)
    launcher = world.jobs("run", "a", slots=True)
    world.await_running(1)
    launcher.kill()
    with pool.acquire() as token:
        assert token.slots == (1,)
        kill(-launcher.pid)
        with pool.acquire() as other:
            assert other.slots == (0,)


def test_heavy_jobs_neither_deadlock_nor_starve(world):
    world.pool(4)
    world.open()
    env = {"LINGER": "0.01"}
    stream = [world.jobs(kind, "light", count=10**6, env=env) for kind in ("spawn", "map", "classic")]
    eventually(world.starts)
    succeed(*[world.jobs(kind, "heavy", count=2, weight=3, env=env) for kind in MANAGED if kind != "fork"])
    assert world.peak(lambda name: 3 if name.startswith("heavy") else 1) == 4
    for process in stream:
        kill(-process.pid)


@pytest.mark.parametrize("kind", [kind for kind in MANAGED if kind != "fork"])
def test_a_weight_above_the_limit_is_refused(world, kind):
    world.pool(4)
    refused = world.run(*client(kind, "p", "job", "a", weight=5), status=None)
    assert refused.returncode and "weight 5" in refused.err and not world.starts()


def test_a_weight_waits_out_a_shrink_holding_nothing(world):
    pool = world.pool(4)
    tokens = [pool.acquire(), pool.acquire()]
    heavy = world.jobs("run", "a", weight=3)
    eventually(lambda: pool.status().free == 0)
    pool.resize(2)
    for token in tokens:
        token.release()
    await_whole(pool)
    world.run(*client("spawn", "p", "true", weight=2))
    assert not world.starts()
    pool.resize(3)
    world.open()
    succeed(heavy)


def chains():
    """Each kind stands at each depth, beside different neighbours."""
    pick = random.Random(0)
    return [
        chain for _ in range(2) for chain in zip(*(pick.sample(MANAGED, len(MANAGED)) for _ in range(3)), strict=True)
    ]


@pytest.mark.parametrize(("limit", "chain"), [(1 + 2 * (n % 2), chain) for n, chain in enumerate(chains())], ids=str)
def test_nesting_three_deep(world, limit, chain):
    world.pool(limit)
    world.open()
    command = ["job", "leaf"]
    for kind, pool in zip(chain, (None, "p", "p"), strict=True):
        command = client(kind, pool, *command, count=2, slots=limit == 3)
    succeed(world.start(*command, env={"LINGER": "0.01"}))
    assert len(world.starts()) == 2 ** sum(kind != "run" for kind in chain) and world.peak() <= limit
    taken = set()
    for what, *_, slot in world.log() if limit == 3 else ():
        assert slot in "012" and (what == "end" or slot not in taken)
        taken ^= {slot}


@pytest.mark.parametrize("kind", CONCURRENT)
def test_inner_jobs_use_free_tokens(world, kind):
    world.pool(3)
    outer = world.start(*client("run", "p", *client(kind, None, "job", "leaf", count=5)))
    world.await_running(3)
    world.open()
    succeed(outer)
    assert world.peak() == 3


def test_outer_jobs_stay_bounded(world):
    pool = world.pool(2)
    outer = world.start(*client("spawn", "p", "bash", "-c", "echo >>outers; fifopool run job leaf$0", count=6))
    world.await_running(2)
    after_a_recount(pool)
    assert (world.folder / "outers").read_text() == "\n\n"
    world.open()
    succeed(outer)


def test_three_children_at_limit_one_run_in_turn(world):
    pool = world.pool(1)
    outer = world.start(*client("run", "p", "bash", "-c", "for n in a b c; do fifopool run job $n & done; wait"))
    world.await_running(1)
    await_waiters(pool, 2)
    world.open()
    succeed(outer)
    assert (world.peak(), len(world.starts())) == (1, 3)


@pytest.mark.parametrize("kind", MANAGED)
@pytest.mark.parametrize("inner", ["run", "spawn"])
def test_a_child_that_outlives_its_parent_keeps_the_token_out(world, kind, inner):
    pool = world.pool(1)
    script = '"${@:1:$#-1}" >/dev/null 2>&1 & until [[ -s log ]]; do sleep 0.01; done'
    succeed(world.start(*client(kind, "p", "bash", "-c", script, "bash", *client(inner, None, "job", "child"))))
    with pytest.raises(TimeoutError):
        pool.acquire(timeout=0.1)
    (job,) = world.running().values()
    eventually(lambda: [holder.pid for holder in pool.status().holders] == [job])
    kill(parent(job))
    kill(job)
    await_whole(pool)


def test_a_borrower_has_its_parents_slots_and_may_not_outweigh_it(world):
    with world.pool(4).acquire() as other:
        assert other.slots == (0,)
        script = """
            fifopool run --weight 2 --slot-var S sh -c 'echo $S'; fifopool run --slot-var S sh -c 'echo $S'
            fifopool run --weight 3 true
        """
        done = world.cli("run", "-p", "p", "--weight", "2", "bash", "-c", script, status=125)
    assert done.out == "1,2\n1\n" and "has weight 2" in done.err


def test_a_loan_reaches_through_another_pool(world):
    world.cli(*"run -p a -j1 fifopool run -p b -j1 fifopool run -p a --wait 0 true".split())


def test_a_second_acquire_takes_a_second_token(world):
    pool = world.pool(2)

    def inner():
        with fifopool.Pool() as same, same.acquire():
            free = [same.status().free]
            with same.acquire():
                return [*free, same.status().free]

    assert pool.fork(inner).result() == [1, 0]
    with fifopool.ThreadExecutor(pool) as executor:
        assert executor.submit(inner).result() == [1, 0]
    script = "fifopool_open p; fifopool_acquire; fifopool_acquire --slot-var S; fifopool status p --json; exit"
    assert '"free": 0' in world.bash(script).out


@pytest.mark.parametrize("fourth", [None, "acquire", "process", "thread", "async", "foreground", "fork"])
@pytest.mark.parametrize("limit", [1, 3])
def test_backlogged_clients_each_get_a_fifth_of_the_starts(world, fourth, limit):
    kinds = ["map", "spawn", "classic", *([fourth] if fourth else [])]
    pool = world.pool(limit if fourth not in ("acquire", "foreground") else 1)  # a loop can use only one token
    world.open()
    env = {"LINGER": "0.02"}
    clients = [world.jobs(kind, f"{kind}-", count=2000, env=env, stderr=subprocess.DEVNULL) for kind in kinds]
    eventually(lambda: {name.split("-")[0] for name in world.starts()} == set(kinds))
    first, window = len(world.starts()), 120 * pool.limit
    eventually(lambda: len(world.starts()) >= first + window)
    shares = Counter(name.split("-")[0] for name in world.starts()[first : first + window])
    for process in clients:
        kill(-process.pid)
    assert min(shares[kind] for kind in kinds) >= window / 5, shares


@pytest.mark.parametrize("hog", [kind for kind in MANAGED if kind != "run"])
@pytest.mark.parametrize("newcomer", ["run", "spawn"])
def test_a_newcomer_starts_within_two_jobs(world, hog, newcomer):
    pool = world.pool(1)
    busy = world.jobs(hog, "hog", count=20)
    world.await_running(1)
    new = world.jobs(newcomer, "new")
    eventually(lambda: new.pid in [waiter.pid for waiter in pool.status().waiters])
    world.open()
    succeed(busy, new)
    assert world.starts().index("new0") <= 3


def test_a_tight_loop_shuts_nobody_out(world):
    world.pool(1)
    program = "pool = fifopool.Pool('p'); print(flush=True)\nwhile True: pool.acquire().release()"
    loop = world.start(*world.program(program), stdout=subprocess.PIPE)
    loop.stdout.readline()
    succeed(*[world.start(*client(kind, "p", "true", count=20)) for kind in ("spawn", "map", "classic")])
    loop.kill()


def test_the_helper_does_not_shut_out_a_waiter_that_needs_the_gil(world):
    world.pool(1)
    world.open()
    busy = world.jobs("spawn", "hog", count=1000, env={"LINGER": "0.005"}, stderr=subprocess.DEVNULL)
    eventually(world.starts)
    program = """
        import threading
        def spin():
            while True: pass
        pool = fifopool.Pool("p")
        threading.Thread(target=spin, daemon=True).start()
        for _ in range(10):
            with pool.acquire(): time.sleep(0.005)
    """
    world.python(program)
    assert len(world.starts()) < 1000
    kill(-busy.pid)


def test_a_grandchild_borrows_from_the_outer_job_once_the_middle_one_has_ended(world):
    middle = "(job gate; fifopool run echo inner) &"
    outer = 'x=$(fifopool run bash -c "$0"; touch gates/gate); echo $x'
    assert world.cli("run", "-p", "p", "-j1", "bash", "-c", outer, middle).out == "inner\n"
