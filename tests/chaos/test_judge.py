"""The judge finds the kinds of wrong that no planted flaw produces."""

from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from sagaflow.core.declare.context import Failure
from sagaflow.core.views.snapshot import DeadLetter
from tests.chaos.judge import Case, judge
from tests.chaos.ledger import Effect
from tests.chaos.orders import Order

NOW = datetime.now(UTC)


def case(saga, state, steps, effects, *, failure=None, letters=(), id="run", began=1):
    """`steps` has the states, and `effects` the slots in the order they were applied."""
    run = SimpleNamespace(
        state=state,
        steps={name: SimpleNamespace(state=each, attempts=1) for name, each in steps.items()},
        result=lambda step: step,
        failure=failure,
        dead_letters=letters,
        created_at=NOW,
        updated_at=NOW,
    )
    order = Order(id, saga, "account", 0, False, False, None, None)
    ledger = {
        slot: [Effect(id, slot, at, slot, {"release": "reserve"}.get(slot))]
        for at, slot in enumerate(effects, began)
    }
    return Case(order, run, {name: name for name in steps}, None, None, ledger)


def completed(**options):
    steps = ["reserve", "hold", "book"]
    return case("account", "completed", dict.fromkeys(steps, "completed"), steps, **options)


def compensated():
    steps = {"reserve": "compensation_complete", "charge": "failed"}
    failure = Failure("rejected", "charge", "refused")
    made = case("checkout", "compensated", steps, ["reserve", "release"], failure=failure)
    return replace(made, refused={"charge"})


def parked(saga="payout", action="debit", before=()):
    letter = DeadLetter("run", saga, action, "indeterminate", "in doubt", NOW, None)
    steps = dict.fromkeys(before, "completed") | {action: "indeterminate"}
    data = {"action": action, "reason": "indeterminate", "dead_letter": 3}
    made = case(saga, "parked", steps, before, letters=[letter])
    return replace(made, alerts=[{"type": "dead_letter.opened", "data": data}])


def with_run(made, **changes):
    vars(made.run).update(changes)
    return made


def test_true_runs_pass():
    assert judge([completed(), completed(began=9), compensated(), parked()]) == []


@pytest.mark.parametrize(
    ("kind", "cases"),
    [
        ("lost", [replace(completed(), run=None)]),
        ("unfinished", [with_run(completed(), state="running")]),
        ("alert", [replace(parked(), alerts=[])]),
        ("parking", [with_run(parked(), dead_letters=[])]),
        ("parking", [parked("checkout", "charge", ["reserve"])]),  # It has a verify to ask.
        ("rollback", [replace(compensated(), refused=set())]),
        ("rollback", [replace(completed(), cancel_taken=True)]),
        ("stray effect", [replace(done := completed(), order=replace(done.order, overdrawn=True))]),
        ("lock", [completed(), completed(id="next", began=2)]),
    ],
)
def test_a_wrong_is_found(kind, cases):
    assert [violation.kind for violation in judge(cases)] == [kind]
