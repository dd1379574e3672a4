"""The code changes while runs are in flight."""

import pytest

from sagaflow import Refused
from tests.data.support import OLD
from tests.support.provider import FAIL_WITH_500, PATIENCE, REFUSE

GIFT_SHOP = "tests.apps.gift_shop"


def test_each_run_follows_the_plan_it_started_with(deploy):
    shop = deploy(inline=False)
    old_worker = shop.worker()
    completing, failing, new = shop.ledger(), shop.ledger(), shop.ledger()
    failing.script("pack", REFUSE)
    holds = [ledger.hold("charge") for ledger in (completing, failing)]
    for ledger, hold in zip((completing, failing), holds, strict=True):
        shop.start("orders.pickup", ledger)
        hold.wait()
    old_worker.begin_shutdown()
    for hold in holds:
        hold.release()
    old_worker.wait(PATIENCE)

    new_worker = shop.worker(module=GIFT_SHOP)
    shop.load(GIFT_SHOP).pickup.start(None, id=new.run_id)

    states = [shop.wait(ledger).state for ledger in (completing, failing, new)]
    assert states == ["completed", "compensated", "completed"]
    assert completing.called == ["charge", "pack"]
    assert failing.called == ["charge", "pack", "refund"]
    assert new.called == ["charge", "wrap", "pack"]
    [refund] = failing.calls("refund")
    assert (refund.worker, refund.detail) == (new_worker.name, failing.effect("charge").id)


def test_doubt_under_a_longer_settle_binds_an_operator_with_the_old_code(deploy):
    accounts = deploy("tests.apps.accounts", encryption_keys=OLD)
    old_worker, ledger = accounts.worker(), accounts.ledger()
    ledger.script("remit", FAIL_WITH_500)
    run = accounts.finish("remitting", ledger)
    old_worker.stop()
    run.resolve(applied=False)
    ledger.apply_later("remit", ledger.calls("remit")[0])

    new_worker = accounts.worker(env={"TEST_DEPLOY": "next"})
    run = accounts.wait(ledger)
    new_worker.stop()
    accounts.worker()

    assert (run.state, run.steps["remit"].state) == ("parked", "indeterminate")
    for move in (run.skip, run.retry, run.compensate):
        with pytest.raises(Refused, match="remit may have been applied"):
            move()
    assert run.resolve(applied=True).wait(PATIENCE).state == "completed"
    assert ledger.effects == ["remit", "look"]


def test_a_worker_that_lacks_a_step_alerts_and_uses_no_attempt(deploy):
    shop = deploy(missing_step_after=1)
    shop.worker()
    ledger = shop.ledger()
    shop.load(GIFT_SHOP).pickup.start(None, id=ledger.run_id)

    shop.wait_for_alert(ledger, "step.missing")

    run = shop.app.sagas.get(ledger.run_id)
    assert (run.state, run.steps["wrap"].attempts) == ("running", 0)
    assert ledger.called == ["charge"]

    shop.worker(module=GIFT_SHOP)  # The old worker stays, as in a rolling deploy.

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "wrap", "pack"]
    assert ledger.calls("wrap")[0].attempt == 1
    assert shop.alerts(ledger) == ["step.missing"]


def test_a_run_on_a_queue_that_was_removed_is_routed_afresh(deploy):
    queues = {"celery": {}, "warehouse": {}}
    shop = deploy(celery={"task_queues": queues, "task_create_missing_queues": False})
    ledger = shop.ledger()
    shop.start("orders.pickup", ledger)
    shop.app.celery.control.purge()
    shop.query("UPDATE sagaflow.wake SET queue = 'a-removed-queue'")

    shop.worker()
    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "pack"]
