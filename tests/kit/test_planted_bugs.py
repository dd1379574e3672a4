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
        ("error swallowed", "charge:cancel,refund:unreachable", "[0, 1, 0, 0, 0]"),
        ("no answer taken for a no", "ship:lost-reply,ship.verify:unreachable", "ship, ship"),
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


@pytest.mark.parametrize("place", ["compensation", "hook"])
def test_a_refund_is_struck_where_it_has_something_to_pay_back(sagas, place):
    keys, refunds = set(), []  # No FakeProvider, whose calls would tell the two cases apart.

    @sagas.step(idempotent=True, harmless=place == "hook")
    def charge(ctx):
        keys.add(ctx.key)

    def refund(ctx):
        refunds.extend(keys)

    if place == "hook":
        saga = sagas.saga("pay", charge, on_compensated=sagas.step(idempotent=True)(refund))
    else:
        charge.compensation(idempotent=True, safe_if_absent=True)(refund)
        saga = sagas.saga("pay", charge)

    with pytest.raises(ExplorationFailed, match="refund goes through, but its reply is lost"):
        explore(
            saga, check=lambda r: len(refunds) <= 1, reset=lambda: (keys.clear(), refunds.clear())
        )


def test_each_call_that_a_compensation_may_make_is_struck(sagas):
    gateway = FakeProvider("hold", "capture", "void", "refund", window=math.inf)

    @sagas.step(idempotent=True)
    def hold(ctx):
        gateway.hold(idempotency_key=ctx.key)

    @hold.compensation(idempotent=True)
    def give_back(ctx):
        if gateway.count("capture"):
            gateway.refund()
        else:
            gateway.void(idempotency_key=ctx.key)

    @sagas.step(idempotent=True, harmless=True)
    def capture(ctx):
        gateway.capture(idempotency_key=ctx.key)

    with pytest.raises(ExplorationFailed, match="capture, refund, refund"):
        explore(sagas.saga("pay", hold | capture), check=lambda run: gateway.count("refund") <= 1)


def test_a_compensation_is_repeated_where_it_has_nothing_to_undo(sagas):
    keys, tombstones = set(), []

    @sagas.step(idempotent=True)
    def hold(ctx):
        keys.add(ctx.key)

    @hold.compensation(idempotent=True, safe_if_absent=True)
    def void(ctx):
        if not keys:
            tombstones.append(ctx.step_key)

    with pytest.raises(ExplorationFailed) as caught:
        explore(
            sagas.saga("pay", hold),
            check=lambda run: len(tombstones) <= 1,
            reset=lambda: (keys.clear(), tombstones.clear()),
        )

    assert caught.value.schedule == "hold:down,void:lost-reply"
