"""`decide` against a model provider, judged by that provider's ledger."""

import random
from collections import Counter
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaflow.core.log.address import Address
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.views.history import history_of
from sagaflow.core.views.statuses import statuses
from tests.core.shapes import random_saga
from tests.core.world import World


def play(seed, trouble=0.4, cancel_after=None, operator_moves=0):
    world = World(*random_saga(random.Random(seed)), seed, trouble)
    world.operator_moves = operator_moves
    if cancel_after is not None:
        world.after(cancel_after, world.cancel)
    world.run()
    return world


def check(world):
    log, provider = world.log, world.provider

    def step(text):
        return world.catalog.step(Address.parse(text).name)

    assert not world.overtaken, "a call landed after its action was done"
    for address in (address for address, count in provider.applied.items() if count > 1):
        # Nothing can stop a thread from calling after its window, but a person must hear of it.
        assert address in world.overran, "an effect was repeated"
        assert 0 < world.catalog.action(address).contract.window < float("inf"), (
            "an effect was repeated"
        )
        assert (address, "late_report") in [
            (letter.address, letter.reason) for letter in log.dead_letters.values()
        ]
        return
    assert all(step(name).contract.safe_if_absent for name in provider.undone_while_absent)
    assert log.state not in ("running", "compensating"), "the run is stranded"
    assert (log.state == "parked") == (log.parking_letter() is not None)
    if log.state == "compensated":
        assert all(step(name).contract.harmless for name in provider.standing), "an effect stands"
    if log.state == "closed":
        assert any(entry.data.get("by") for entry in log.entries)
    for attempts in map(log.attempts.of, log.attempts.addresses()):
        assert len({attempt.key for attempt in attempts}) == 1
    for text, status in statuses(log, world.now).items():
        address = Address.parse(text)
        name, state = address.name, status.state
        if name in log.plan.pauses or log.plan.listing_below(address):
            continue
        if name in log.plan.hooks:
            expected = log.state == "compensated" or (
                name in log.plan.on_rollback and log.first("rollback")
            )
            assert (state != "pending") == bool(expected), "a hook ran, or did not, out of turn"
            failed = [
                letter.address for letter in log.open_letters() if letter.reason == "hook_failed"
            ]
            assert not (state == "completed" and address in failed), "a letter is stale"
        elif log.state == "completed" and state != "skipped":
            assert text in provider.standing | world.passed_over(), "a step is missing"
        if state in ("completed", "compensation_failed"):
            assert text in provider.standing or step(text).contract.safe_if_absent
        if state in ("pending", "skipped", "failed", "compensation_complete"):
            assert text not in provider.standing
    check_order(log)
    assert history_of(log)[0].event == "started"


def check_order(log):
    """A rollback starts no new step, and undoes one thing at a time."""
    firsts = {address: log.attempts.of(address)[0].seq for address in log.attempts.addresses()}
    if rollback := log.first("rollback"):
        steps = (
            address
            for address in firsts
            if address.role == "step" and address.name not in log.plan.hooks
        )
        assert all(firsts[address] < rollback.seq for address in steps)
    undoing = [
        a for address in firsts if address.role == "compensation" for a in log.attempts.of(address)
    ]
    turns = [
        address for address, _ in groupby(a.address for a in sorted(undoing, key=lambda a: a.seq))
    ]
    assert len(turns) == len(set(turns))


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
