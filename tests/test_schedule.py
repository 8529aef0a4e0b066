"""`schedule` and the choice of slots, as tables and seeded properties."""

import random
from collections import Counter

import pytest

from fifopool.keeper.schedule import Request, Snapshot, choose_slots, lowest_free, need, next_place, schedule

ALL = 0


def make(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


def ask(name, weight=1, priority=10, **fields):
    return make(Request, name=name, weight=weight, priority=priority, **fields)


def child(name, parent_weight, weight=1, owner="parent", **fields):
    return ask(name, weight, owner=owner, pinned=parent_weight, parents=parent_weight, **fields)


def snapshot(waiters, idle=None, **fields):
    for arrival, waiter in enumerate(waiters):
        waiter.arrival = arrival
    line = sorted(waiters, key=lambda each: each.order)
    first_children = {each.owner: each for each in reversed(line) if each.parents}
    borrowers = [(each, (idle or {}).get(owner, 0)) for owner, each in first_children.items()]
    return make(Snapshot, waiters=line, insiders=[each for each in line if each.pinned], borrowers=borrowers, **fields)


def said(decision):
    if decision.request:
        return f"{'lend' if decision.loan else 'grant'} {decision.request.name}"
    return f"keep {decision.tokens} {decision.reason}".strip()


TABLE = {
    "nobody waits": ([], dict(limit=2, spare=1), "keep 0"),
    "first come": ([ask("a"), ask("b")], dict(limit=2, spare=1), "grant a"),
    "full": ([ask("a")], dict(limit=2), "keep 1 full"),
    "paused": ([ask("a")], dict(limit=0), "keep 0 paused"),
    "priority": ([ask("a"), ask("b", priority=11)], dict(limit=1, spare=1), "grant b"),
    "turns": ([ask("a", place=2), ask("b", place=1)], dict(limit=1, spare=1), "grant b"),
    "a heavy one gathers": ([ask("a", 3), ask("b")], dict(limit=4, spare=2), "keep 3 full"),
    "too heavy for now": ([ask("a", 3), ask("b")], dict(limit=2, spare=1), "grant b"),
    "all": ([ask("a", ALL), ask("b")], dict(limit=3, spare=2), "keep 3 full"),
    "all, paused": ([ask("a", ALL)], dict(limit=0), "keep 0 paused"),
    "all is held, and the pool grew": ([ask("a")], dict(limit=5, spare=1, exclusive=True), "keep 5 full"),
    "a holder passes who needs its token": (
        [ask("a", 8), ask("b", owner="t", pinned=1)], dict(limit=8, spare=7), "grant b"),
    "but not who does not": ([ask("a", 7), ask("b", owner="t", pinned=1)], dict(limit=8, spare=5), "keep 7 full"),
    "two holders, of whom it needs one": (
        [ask("a", 7), ask("b", owner="t", pinned=1), ask("c", owner="u", pinned=1)], dict(limit=8, spare=6), "grant b"),
    "one holder, counted once": (
        [ask("a", 7), ask("b", owner="t", pinned=1), ask("c", owner="t", pinned=1)], dict(limit=8, spare=5),
        "keep 7 full"),
    "a thread may have released since": ([ask("a", owner="t", pinned=1)], dict(limit=1, spare=1), "grant a"),
    "one that waits for its own token holds up nobody": (
        [ask("a", ALL, owner="t", pinned=1), ask("b")], dict(limit=4, spare=3), "grant b"),
    "a loan before a free token": ([child("a", 1)], dict(limit=2, spare=1, idle={"parent": 1}), "lend a"),
    "a second child takes a free one": ([child("a", 1)], dict(limit=2, spare=1), "grant a"),
    "a child that only a loan can serve": ([child("a", 2, 2), ask("b")], dict(limit=3, spare=1), "grant b"),
    "a loan passes a heavy one": ([ask("a", 2), child("b", 1)], dict(limit=2, idle={"parent": 1}), "lend b"),
    "a loan while paused": ([child("a", 1)], dict(limit=0, idle={"parent": 1}), "lend a"),
    "rate": ([ask("a")], dict(limit=1, spare=1, pace="rate"), "keep 1 rate"),
    "a loan obeys the rate": ([child("a", 1)], dict(limit=1, pace="rate", idle={"parent": 1}), "keep 0 rate"),
    "and waits its turn under it": ([ask("a"), child("b", 1)], dict(limit=2, spare=1, idle={"parent": 1}), "grant a"),
    "memory": ([ask("a")], dict(limit=1, spare=1, pace="memory"), "keep 1 memory"),
    "a loan ignores memory": ([ask("a"), child("b", 1)], dict(limit=2, spare=1, pace="memory", idle={"parent": 1}),
        "lend b"),
    "a higher priority is expected": ([ask("a")], dict(limit=1, spare=1, expected=11), "keep 1 full"),
    "an equal one is not waited for": ([ask("a")], dict(limit=1, spare=1, expected=10), "grant a"),
    "too few different labels": ([ask("a", 2)], dict(limit=4, spare=2, free_labels=1), "keep 2 full"),
}  # fmt: skip


@pytest.mark.parametrize("case", TABLE)
def test_the_table(case):
    waiters, fields, expected = TABLE[case]
    assert said(schedule(snapshot(waiters, **fields))) == expected


@pytest.mark.parametrize("seed", range(200))
def test_any_order_of_events_keeps_the_limit_and_ends(seed):
    """Jobs arrive, start children or ask for more, end, and are killed at any step. A job ends only after those."""
    pick = random.Random(seed)
    limit = pick.randint(2, 6)
    waiters, running, arrivals = [], [], 30
    while arrivals or waiters or running:
        while True:
            out = sum(job.tokens for job in running if not job.lender)
            idle = {job: job.tokens - sum(each.tokens for each in running if each.lender is job) for job in running}
            assert out <= limit and min(idle.values(), default=0) >= 0
            exclusive = any(job.weight == ALL and not job.lender for job in running)
            decision = schedule(snapshot(waiters, idle, limit=limit, spare=limit - out, exclusive=exclusive))
            if not (job := decision.request):
                break
            assert decision.loan or not exclusive
            waiters.remove(job)
            job.tokens, job.lender = need(job, limit), job.owner if decision.loan else None
            running.append(job)
        blocked = {each.owner for each in waiters + running}
        free = [job for job in running if job not in blocked]
        assert free or not waiters, "a deadlock"
        event = pick.random()
        if arrivals and (event < 0.3 or not free):
            arrivals -= 1
            waiters.append(ask("", pick.choice([1, 1, 2, limit, ALL]), pick.choice([9, 10, 11])))
        elif arrivals and event < 0.5 and not (parent := pick.choice(free)).lender:
            arrivals -= 1
            waiters += [child("", parent.tokens, pick.randint(1, parent.tokens), parent) for _ in range(2)]
        elif event < 0.6 and waiters:
            waiters.remove(pick.choice(waiters))
        elif free:
            running.remove(pick.choice(free))


@pytest.mark.parametrize("seed", range(20))
def test_clients_take_turns_however_many_requests_each_has(seed):
    pick = random.Random(seed)
    depths = {name: pick.choice([1, 2, 50]) for name in "abcd"}
    waiters, served, last_served = [], [], 0
    for _ in range(200):
        for name, depth in depths.items():
            while len(own := [each for each in waiters if each.name == name]) < depth:
                waiters.append(ask(name, place=next_place(last_served, own[-1].place if own else 0)))
        waiters.remove(granted := schedule(snapshot(waiters, limit=1, spare=1)).request)
        last_served = granted.place
        served.append(granted.name)
    assert all(len(set(served[at : at + 7])) == 4 for at in range(len(served) - 7))
    assert set(Counter(served).values()) == {50}


def slots(text):
    return list(enumerate(text))


@pytest.mark.parametrize(
    ("labels", "taken", "count", "expected"),
    [
        ("235", [], 1, [(0, "2")]),
        ("235", [(0, "2")], 2, [(1, "3"), (2, "5")]),
        ("0011", [(0, "0")], 1, [(2, "1")]),
        ("0011", [], 2, [(0, "0"), (2, "1")]),
        ("0011", [(0, "0"), (1, "0")], 2, None),
        ("35", [(1, "3")], 1, [(0, "5")]),  # the labels were 2,3 when that job started
        ("35", [(0, "2"), (1, "3")], 1, [(2, "5")]),
    ],
)
def test_slots(labels, taken, count, expected):
    assert choose_slots(slots(labels), taken, count) == expected


@pytest.mark.parametrize("seed", range(20))
def test_no_label_is_ever_used_more_often_than_it_is_listed(seed):
    pick, held = random.Random(seed), []
    labels = slots(pick.choices("abcd", k=6))
    for _ in range(200):
        if held and pick.random() < 0.4:
            held.pop(pick.randrange(len(held)))
        elif chosen := choose_slots(labels, [slot for job in held for slot in job], count := pick.randint(1, 3)):
            assert len({label for _, label in chosen}) == count and set(chosen) <= set(labels)
            held.append(chosen)
        taken = [slot for job in held for slot in job]
        assert len(set(taken)) == len(taken)
        numbers = {number for number, _ in taken}
        assert lowest_free(numbers, 3) == [n for n in range(10) if n not in numbers][:3]
