"""`recover`, as tables and in every interleaving with a client."""

from itertools import combinations_with_replacement

import pytest

from fifopool.keeper.recover import Count, lost
from fifopool.store.rows import HELD, IDLE, RELEASING
from fifopool.store.scripts import BLOCKED, BUSY, READING, STUCK, WAITING

# What a client does to its row and the pipe, one step at a time.
STEPS = ["read", "stamp", "note", "stamp", "write", "clear"] * 2


def states():
    """The row, and the tokens in the pipe, after each number of steps."""
    step, stamp, in_pipe = IDLE, 0.5, 1
    yield (step, stamp), in_pipe
    for clock, what in enumerate(STEPS, 1):
        step = {"read": HELD, "note": RELEASING, "clear": IDLE}.get(what, step)
        stamp = clock if what == "stamp" else stamp
        in_pipe += {"read": -1, "write": 1}.get(what, 0)
        yield (step, stamp), in_pipe


@pytest.mark.parametrize(("minted", "missing", "surplus"), [(1, 0, 0), (2, 1, 0), (0, 0, 1)])
def test_a_count_never_overstates_in_any_interleaving(minted, missing, surplus):
    found = set()
    for (before, _), (_, in_pipe), (after, _) in combinations_with_replacement(list(states()), 3):
        count = Count(minted, {0: before}, in_pipe, {0: after})
        assert count.missing <= missing and count.surplus <= surplus, (before, in_pipe, after)
        found.add((count.missing, count.surplus))
    assert (missing, surplus) in found


@pytest.mark.parametrize("steps", range(len(STEPS) + 1))
def test_a_kill_at_each_step_ends_whole(steps):
    """The keeper takes the token of a dead client's row only if that says HELD."""
    (step, _), in_pipe = list(states())[steps]
    in_hand = in_pipe + (step == HELD)
    assert in_hand <= 1 and in_hand + Count(1, {}, in_hand, {}).missing == 1


def test_a_row_that_is_new_may_have_had_a_token():
    assert Count(1, {}, 0, {0: (IDLE, 2.0)}).missing == 0
    assert Count(1, {}, 0, {0: (IDLE, 0.0)}).missing == 1


@pytest.mark.parametrize(
    ("doing", "all_still", "expected"),
    [
        ([], False, 3),
        ([BUSY], True, 0),
        ([WAITING], True, 0),
        ([BLOCKED], True, 3),
        ([BLOCKED], False, 0),
        ([BLOCKED, BUSY], True, 0),  # it may be reading every token, to wait for that job
        ([READING], True, 2),
        ([WAITING, STUCK, READING], True, 1),  # cat list | while read
        ([STUCK, READING, READING, READING], True, 0),
    ],
)
def test_which_of_three_missing_tokens_are_lost(doing, all_still, expected):
    assert lost(3, doing, all_still) == expected
