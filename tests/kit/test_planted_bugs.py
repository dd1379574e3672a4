import math

import pytest

from sagaflow import Applied, NotApplied
from sagaflow.testing import ExplorationFailed, FakeProvider, explore
from tests.kit.trip import declare


def test_the_correct_saga_passes(sagas, saga_kit):
    trip = declare(sagas, saga_kit)

    found = explore(trip.saga, check=trip.check)

    assert set(found.ends) == {"completed", "compensated", "parked"}
    assert found.unreached == []
    assert trip.gateway.ledger == []
    assert saga_kit.sql("SELECT seats FROM stock") == [(10,)]


@pytest.mark.parametrize(
    ("bug", "schedule", "words"),
    [
        ("no key", "charge:cancel,refund:lost-reply", "charge, refund, refund"),
        ("random key", "charge:lost-reply", "charge, charge"),
        ("window too long", "charge:late-repeat", "as late as idempotent= allows"),
        ("stock added twice", "reserve:cancel,release:lost-reply", "[-1, 0, 0, 0, 0]"),
        ("already cancelled", "book:cancel,cancel:lost-reply", "fails when it is repeated"),
        ("not safe if absent", "grant:down", "[0, 0, 0, -1, 0]"),
        ("needs a result", "grant:lapsed-window", "revoke fails by itself"),
        ("atomic on another connection", "reserve:cancel,release:crash-after", "[-1, 0, 0, 0, 0]"),
        ("timeout taken for a no", "charge:lost-reply", "[0, 1, 0, 0, 0]"),
        ("blind verify", "ship:lost-reply", "ship, ship"),
    ],
)
def test_a_planted_bug_is_caught_by_its_shortest_schedule(sagas, saga_kit, bug, schedule, words):
    trip = declare(sagas, saga_kit, bug)

    with pytest.raises(ExplorationFailed) as caught:
        explore(trip.saga, check=trip.check)
    with pytest.raises(ExplorationFailed) as replayed:
        explore(trip.saga, check=trip.check, replay=caught.value.schedule)

    assert caught.value.schedule == schedule
    assert words in str(caught.value)
    assert words in str(replayed.value)
    assert replayed.value.__cause__ is not None


def test_an_action_that_is_meant_to_fail_may(sagas, saga_kit):
    trip = declare(sagas, saga_kit, "already cancelled")
    schedule = "book:cancel,cancel:lost-reply"

    found = explore(trip.saga, check=trip.check, may_fail=[trip.cancel], replay=schedule)

    assert found.ends == {"parked": 1}


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_verify_does_not_hide_a_compensation_that_is_not_safe_if_absent(sagas, idempotent):
    gateway = FakeProvider("charge", "credit", window=math.inf)

    @sagas.step(idempotent=idempotent)
    def charge(ctx):
        gateway.charge(idempotency_key=ctx.key)

    @charge.verify
    def find(ctx):
        return Applied(None) if gateway.find("charge", ctx.key) else NotApplied()

    @charge.compensation(idempotent=True, safe_if_absent=True)
    def credit(ctx):
        gateway.credit(idempotency_key=ctx.key)

    with pytest.raises(ExplorationFailed) as caught:
        explore(
            sagas.saga("pay", charge),
            check=lambda run: gateway.count("credit") <= gateway.count("charge"),
        )

    assert caught.value.schedule == "charge:outage"
