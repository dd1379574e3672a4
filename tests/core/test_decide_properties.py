"""`decide` against a model provider, judged by that provider's ledger."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaflow.core.rules.evidence import Evidence
from tests.core.endings import check
from tests.core.shapes import random_saga
from tests.core.world import World


def play(seed, trouble=0.4, cancel_after=None, operator_moves=0):
    world = World(*random_saga(random.Random(seed)), seed, trouble)
    world.operator_moves = operator_moves
    if cancel_after is not None:
        world.after(cancel_after, world.cancel)
    world.run()
    return world


@settings(max_examples=800, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    trouble=st.sampled_from([0.03, 0.15, 0.4, 0.8]),
    cancel_after=st.none() | st.floats(0, 200),
    operator_moves=st.sampled_from([0, 6]),
)
def test_every_ending_is_true_to_the_ledger(seed, trouble, cancel_after, operator_moves):
    check(play(seed, trouble, cancel_after, operator_moves))


def test_the_model_reaches_every_ending_and_reason():
    logs = [play(seed).log for seed in range(400)]
    assert min(Counter(log.state for log in logs).values()) > 20
    assert {letter.reason for log in logs for letter in log.dead_letters.values()} >= {
        "indeterminate",
        "failed",
        "irreversible",
        "compensation_failed",
        "hook_failed",
        "compensation_indeterminate",
    }


def test_without_trouble_only_a_deadline_or_a_missing_signal_stops_a_run():
    for seed in range(100):
        log = play(seed, trouble=0).log
        assert log.state == "completed" or log.deadline or log.first("timed_out")


@pytest.mark.parametrize(
    ("method", "broken"),
    [
        ("repeat_until", lambda self: float("inf")),
        ("settles_at", lambda self, before=None: 0),
        ("doubts", lambda self: [c for c in self.unanswered() if c is self.calls[-1]]),
        ("quiet_at", lambda self: 0),
    ],
    ids=[
        "repeats outside the window",
        "does not wait to settle",
        "forgets earlier doubt",
        "goes on ahead of a slow call",
    ],
)
def test_the_check_catches_a_broken_rule(monkeypatch, method, broken):
    monkeypatch.setattr(Evidence, method, broken)

    def check_many():
        for seed in range(1000):
            check(play(seed))

    with pytest.raises(AssertionError):
        check_many()
