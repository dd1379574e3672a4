"""`decide` against a model provider, judged by that provider's ledger."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaflow.core.evidence import Evidence
from sagaflow.core.history import history_of
from sagaflow.core.snapshot import status_of
from tests.core.shapes import random_saga
from tests.core.world import World


def play(seed, trouble=0.4, cancel_after=None):
    world = World(*random_saga(random.Random(seed)), seed, trouble)
    if cancel_after is not None:
        world.after(cancel_after, world.cancel)
    world.run()
    return world


def check(world):
    log, provider, step = world.log, world.provider, world.catalog.step
    assert all(count == 1 for count in provider.applied.values()), "an effect was repeated"
    assert all(step(name).terms.safe_if_absent for name in provider.undone_while_absent)
    assert log.state in ("completed", "compensated", "parked")
    assert (log.state == "parked") == (log.parking_letter() is not None)
    if log.state == "completed":
        assert provider.standing >= set(log.plan.steps) - world.passed_over()
    if log.state == "compensated":
        assert all(step(name).terms.harmless for name in provider.standing), "an effect stands"
    for attempts in log.attempts.values():
        assert len({attempt.key for attempt in attempts}) == 1
    for name in log.plan.steps:
        state = status_of(log, name, world.now).state
        if state in ("completed", "compensation_failed"):
            assert name in provider.standing or step(name).terms.safe_if_absent
        if state in ("pending", "failed", "compensation_complete"):
            assert name not in provider.standing
    assert history_of(log)[0].event == "started"


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    trouble=st.sampled_from([0.15, 0.4, 0.8]),
    cancel_after=st.none() | st.floats(0, 200),
)
def test_every_ending_is_true_to_the_ledger(seed, trouble, cancel_after):
    check(play(seed, trouble, cancel_after))


def test_the_model_reaches_every_ending_and_reason():
    logs = [play(seed).log for seed in range(400)]
    assert min(Counter(log.state for log in logs).values()) > 20
    assert {letter.reason for log in logs for letter in log.letters} >= {
        "indeterminate",
        "failed",
        "irreversible",
        "compensation_failed",
        "compensation_indeterminate",
    }


def test_without_trouble_only_a_deadline_stops_a_run():
    for seed in range(100):
        log = play(seed, trouble=0).log
        assert log.state == "completed" or log.deadline


@pytest.mark.parametrize(
    ("method", "broken"),
    [
        ("repeat_until", lambda self: float("inf")),
        ("settles_at", lambda self, before=None: 0),
        ("doubts", lambda self: [c for c in self.unanswered() if c is self.calls[-1]]),
    ],
    ids=["repeats outside the window", "does not wait to settle", "forgets earlier doubt"],
)
def test_the_check_catches_a_broken_rule(monkeypatch, method, broken):
    monkeypatch.setattr(Evidence, method, broken)

    def check_many():
        for seed in range(1000):
            check(play(seed))

    with pytest.raises(AssertionError):
        check_many()
