"""Runs on a healthy system: what each kind of answer from a provider leads to."""

from uuid import UUID

import pytest

from sagaflow import NoResult
from tests.support.provider import APPLY_THEN_500, BUSY, FAIL_WITH_500, REFUSE


def test_a_run_applies_each_step_once_under_its_own_key(shop):
    ledger = shop.ledger()

    run = shop.finish("orders.checkout", ledger)

    assert run.state == "completed"
    assert shop.journal(ledger) == ["reserve"]
    assert ledger.called == ledger.effects == ["charge", "ship"]
    assert run.result(shop.app.orders.ship) == ledger.effect("ship").id
    keys = [run.steps[name].key for name in ("charge", "ship")]
    assert keys == [ledger.effect("charge").key, ledger.effect("ship").key]
    assert len({UUID(key) for key in keys}) == 2


def test_the_key_and_attempt_are_committed_before_the_call(shop):
    ledger = shop.ledger()
    hold = ledger.hold("charge")
    shop.start("orders.checkout", ledger)
    call = hold.wait()

    step = shop.app.sagas.get(ledger.run_id).steps["charge"]

    assert (step.state, step.key, step.attempts) == ("in_progress", call.key, 1)


def test_a_rejection_compensates_what_was_applied(shop):
    ledger = shop.ledger()
    ledger.script("ship", REFUSE)

    run = shop.finish("orders.checkout", ledger)

    assert run.state == "compensated"
    assert (run.failure.step, run.failure.cause) == ("ship", "rejected")
    assert ledger.called == ["charge", "ship", "refund"]
    assert ledger.effects == ["charge", "refund"]
    assert ledger.calls("refund")[0].detail == ledger.effect("charge").id
    assert shop.journal(ledger) == ["reserve", "release"]
    with pytest.raises(NoResult, match="ship"):
        run.result(shop.app.orders.ship)


def test_every_attempt_of_an_idempotent_step_has_the_same_key(shop):
    ledger = shop.ledger()
    ledger.script("charge", FAIL_WITH_500, APPLY_THEN_500)

    run = shop.finish("orders.checkout", ledger)

    assert run.state == "completed"
    assert ledger.effects == ["charge", "ship"]
    key = run.steps["charge"].key
    assert [(call.attempt, call.key) for call in ledger.calls("charge")] == [
        (1, key),
        (2, key),
        (3, key),
    ]


def test_try_again_repeats_even_a_step_that_is_not_idempotent(shop):
    ledger = shop.ledger()
    ledger.script("ship", BUSY)

    run = shop.finish("orders.checkout", ledger)

    assert run.state == "completed"
    assert ledger.called == ["charge", "ship", "ship"]


def test_a_compensation_that_keeps_failing_parks_the_run_and_those_behind_it_wait(shop):
    ledger = shop.ledger()
    ledger.script("ship", REFUSE)
    ledger.script("refund", *[BUSY] * 10)

    run = shop.finish("orders.checkout", ledger)

    assert run.state == "parked"
    assert [letter.reason for letter in run.dead_letters] == ["compensation_failed"]
    assert shop.alerts(ledger) == ["dead_letter.opened"]
    assert len(ledger.calls("refund")) == 4
    assert ledger.effects == ["charge"]
    assert shop.journal(ledger) == ["reserve"]


def test_async_actions_are_awaited(shop):
    ledger = shop.ledger()
    ledger.script("pack", REFUSE)

    run = shop.finish("orders.loyalty", ledger)

    assert run.state == "compensated"
    assert ledger.effects == ["add_points", "remove_points"]
    assert ledger.calls("remove_points")[0].detail == ledger.effect("add_points").id
