"""With `task_always_eager`, as in many test suites, the calling process drives the run."""

import os

import pytest

from tests.support.provider import APPLY_THEN_500, REFUSE


@pytest.fixture
def shop(deploy):
    return deploy(celery={"task_always_eager": True})


def test_start_drives_the_run(shop):
    ledger = shop.ledger()

    shop.start("orders.checkout", ledger)

    assert shop.app.sagas.get(ledger.run_id).state == "completed"
    assert ledger.called == ["charge", "ship"]
    assert ledger.calls("ship")[0].pid == os.getpid()


def test_wait_drives_retries_and_the_rollback(shop):
    ledger = shop.ledger()
    ledger.script("ship", REFUSE)
    ledger.script("refund", APPLY_THEN_500, APPLY_THEN_500)

    run = shop.finish("orders.checkout", ledger)

    assert run.state == "compensated"
    assert len(ledger.calls("refund")) == 3
    assert ledger.effects == ["charge", "refund"]
    assert shop.journal(ledger) == ["reserve", "release"]


def test_a_step_on_another_queue_needs_no_worker(shop):
    ledger = shop.ledger()

    assert shop.finish("routing.warehouse_order", ledger).state == "completed"
    assert ledger.called == ["charge", "pick", "pack"]
