"""`cancel()` and `deadline=` roll a run back like a failure."""

import pytest

from sagaflow import CannotCancel
from tests.support.provider import BUSY, FAIL_WITH_500, REFUSE


def test_cancel_during_a_step_compensates_it_and_starts_no_other(shop):
    ledger = shop.ledger()
    hold = ledger.hold("charge")
    run = shop.start("orders.pickup", ledger)
    hold.wait()

    run.cancel()
    hold.release()

    run = shop.wait(ledger)
    assert (run.state, run.failure.cause) == ("compensated", "cancelled")
    assert ledger.called == ledger.effects == ["charge", "refund"]


def test_cancel_during_the_last_step_compensates_all_newest_first(shop):
    ledger = shop.ledger()
    hold = ledger.hold("pack")
    run = shop.start("orders.pickup", ledger)
    hold.wait()

    run.cancel()
    hold.release()

    assert shop.wait(ledger).state == "compensated"
    assert ledger.called == ledger.effects == ["charge", "pack", "unpack", "refund"]


def test_cancel_resolves_doubt_before_it_compensates(shop):
    ledger = shop.ledger()
    hold = ledger.hold("pack", applied=True)
    run = shop.start("orders.pickup", ledger)
    hold.wait()

    run.cancel()
    hold.release(FAIL_WITH_500)

    assert shop.wait(ledger).state == "compensated"
    assert ledger.called == ["charge", "pack", "pack", "unpack", "refund"]
    assert ledger.effects == ["charge", "pack", "unpack", "refund"]


def test_cancel_during_backoff_does_not_wait_for_the_retry(shop):
    ledger = shop.ledger()
    ledger.script("ask_supplier", BUSY)
    shop.start("orders.back_order", ledger)
    run = shop.wait_for(ledger, lambda run: run.steps["ask_supplier"].error, "an hour's backoff")

    run.cancel()

    assert shop.wait(ledger).state == "compensated"
    assert ledger.called == ["charge", "ask_supplier", "refund"]


def test_cancel_during_a_compensation_leaves_it_alone(shop):
    ledger = shop.ledger()
    ledger.script("ship", REFUSE)
    hold = ledger.hold("refund")
    run = shop.start("orders.checkout", ledger)
    hold.wait()

    run.cancel()
    hold.release()

    run = shop.wait(ledger)
    assert (run.state, run.failure.cause) == ("compensated", "rejected")
    assert ledger.called == ["charge", "ship", "refund"]
    assert shop.journal(ledger) == ["reserve", "release"]


def test_cancel_is_refused_while_an_irreversible_step_is_claimed(shop):
    ledger = shop.ledger()
    hold = ledger.hold("ship")
    run = shop.start("orders.checkout", ledger)
    hold.wait()

    with pytest.raises(CannotCancel, match="ship"):
        run.cancel()
    hold.release()

    assert shop.wait(ledger).state == "completed"
    assert ledger.effects == ["charge", "ship"]


def reach_the_deadline(shop, ledger):
    shop.query(
        "WITH run AS (UPDATE sagaflow.run SET deadline = now() WHERE id = %s) "
        "UPDATE sagaflow.wake SET due_at = now() WHERE run_id = %s",
        ledger.run_id,
        ledger.run_id,
    )


def test_a_deadline_rolls_back_a_waiting_run(shop):
    ledger = shop.ledger()
    ledger.script("ask_supplier", BUSY)

    shop.start("orders.rushed_back_order", ledger)
    shop.wait_for(ledger, lambda run: run.steps["ask_supplier"].error, "the backoff")

    reach_the_deadline(shop, ledger)

    run = shop.wait(ledger)
    assert (run.state, run.failure.cause) == ("compensated", "deadline")
    assert ledger.effects == ["charge", "refund"]


def test_a_deadline_only_alerts_while_an_irreversible_step_is_claimed(shop):
    ledger = shop.ledger()
    hold = ledger.hold("ship")
    shop.start("orders.rushed_checkout", ledger)
    hold.wait()

    reach_the_deadline(shop, ledger)

    shop.wait_for_alert(ledger, "run.deadline")
    hold.release()

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ledger.effects == ["charge", "ship"]
    assert shop.alerts(ledger) == ["run.deadline"]
