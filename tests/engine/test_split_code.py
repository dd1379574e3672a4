"""Each queue's worker has only its own steps, so neither can judge the other's."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY_THEN_500, BUSY, FAIL_WITH_500, PATIENCE, REFUSE


@pytest.fixture
def split(deploy):
    shop = deploy("tests.apps.split")
    for part in ("pay", "mail"):
        shop.worker(env={"TEST_PART": part}, queues=[part], pool="solo", wait=False)
    return shop


def test_doubt_that_stays_on_one_queue_does_not_hold_up_a_refund_on_another(split):
    ledger = split.ledger()
    ledger.script("email", APPLY_THEN_500)

    assert split.finish("mailing", ledger, 1).state == "compensated"
    assert ledger.called == ["charge", "email", "refund"]


def test_not_applied_is_taken_up_where_the_step_runs(split):
    ledger = split.ledger()
    ledger.script("ship", FAIL_WITH_500)

    run = split.finish("shipping", ledger, 1).resolve(applied=False)

    assert run.wait(PATIENCE).state == "completed"
    assert ledger.effects == ["charge", "ship"]


def test_a_hook_runs_while_the_run_is_parked_on_another_queue(split):
    ledger = split.ledger()
    ledger.script("book", REFUSE)
    ledger.script("refund", FAIL_WITH_500)
    ledger.script("tell", BUSY)

    assert split.finish("booking", ledger, 1).state == "parked"

    wait_until(lambda: "tell" in ledger.effects, PATIENCE, "the hook")
    assert split.alerts(ledger) == ["dead_letter.opened"]


def test_branches_in_backoff_are_not_passed_to_and_fro(split):
    ledger = split.ledger()
    ledger.script("book", BUSY)
    ledger.script("ask", BUSY)

    split.start("both", ledger, 1)

    later = "SELECT FROM sagaflow.wake WHERE due_at > now() + interval '30 min'"
    wait_until(lambda: len(split.query(later)) == 2, PATIENCE, "both queues to come to rest")
    assert sorted(ledger.called) == ["ask", "book"]
