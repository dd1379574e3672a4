"""The carrier makes the label and answers 500, and has forgotten the key by the retry."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY_THEN_500, FAIL_WITH_500, PATIENCE


@pytest.fixture
def ledger(shop):
    ledger = shop.ledger()
    ledger.remember_keys("label", shop.app.doubt.CARRIER_WINDOW)
    return ledger


def test_with_verify_the_label_is_found_and_the_run_completes(shop, ledger):
    ledger.script("label", APPLY_THEN_500)

    run = shop.finish("doubt.verified_shipment", ledger)

    assert run.state == "completed"
    assert ledger.called == ledger.effects == ["charge", "label"]
    assert run.result(shop.app.doubt.verified_label) == ledger.effect("label").id


def test_without_verify_the_run_parks(shop, ledger):
    ledger.script("label", APPLY_THEN_500)

    run = shop.finish("doubt.shipment", ledger)

    assert run.state == "parked"
    assert ledger.called == ledger.effects == ["charge", "label"]
    assert run.steps["label"].state == "indeterminate"
    assert "HTTP 500" in run.steps["label"].error.text
    assert [(d.action, d.reason) for d in run.dead_letters] == [("label", "indeterminate")]


def test_the_label_is_ordered_again_once_verify_shows_that_none_was_made(shop, ledger):
    ledger.script("label", FAIL_WITH_500)

    run = shop.finish("doubt.verified_shipment", ledger)

    assert run.state == "completed"
    assert ("label", False) in ledger.lookups
    assert ledger.effects == ["charge", "label"]


def test_a_retry_that_was_due_inside_the_window_is_not_made_outside_it(deploy):
    shop = deploy(sweeper=False)  # So the retry waits for the test's wake-up.
    shop.worker()
    ledger = shop.ledger()
    ledger.remember_keys("label", 5)
    ledger.script("label", APPLY_THEN_500)
    shop.start("doubt.express_shipment", ledger)
    shop.wait_for(ledger, lambda run: run.steps["express_label"].error, "the 500")
    [call] = ledger.calls("label")
    wait_until(lambda: not ledger.remembers(call), PATIENCE, "the carrier to forget the key")

    shop.wake(ledger)

    assert shop.wait(ledger).state == "parked"
    assert ledger.called == ledger.effects == ["label"]
