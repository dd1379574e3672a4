"""Each queue's worker has only its own steps, so neither can judge the other's."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY_THEN_500, BUSY, FAIL_WITH_500, PATIENCE, REFUSE

IN_BACKOFF = "SELECT queue FROM sagaflow.wake WHERE due_at > now() + interval '30 min'"


@pytest.fixture
def split(deploy):
    shop = deploy("tests.apps.split")
    for part, queues in {"pay": ["pay", "stock"], "mail": ["mail"]}.items():
        shop.worker(env={"TEST_PART": part}, queues=queues, pool="solo", wait=False)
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


def test_a_rollback_that_goes_on_by_the_clock_alone_finds_its_queue(split):
    ledger = split.ledger()
    ledger.script("wrap", FAIL_WITH_500)
    split.start("wrapping", ledger, 1)
    run = split.wait_for(ledger, lambda run: run.steps["wrap"].state == "completed", "the repeat")

    assert run.cancel().wait(PATIENCE).state == "compensated"  # Once the first call has settled.
    assert ledger.effects == ["charge", "wrap", "unwrap", "refund"]


@pytest.mark.parametrize(
    ("saga", "called"), [("both", ["ask", "book"]), ("perhaps", ["when", "when"])]
)
def test_branches_in_backoff_are_not_passed_to_and_fro(split, saga, called):
    ledger = split.ledger()
    for operation in called:
        ledger.script(operation, BUSY)

    split.start(saga, ledger, 1)

    wait_until(lambda: len(split.query(IN_BACKOFF)) == 2, PATIENCE, "both queues to come to rest")
    assert sorted(ledger.called) == called


def test_a_stray_message_leaves_another_queues_wake_alone(split):
    ledger = split.ledger()
    ledger.script("email", REFUSE)
    ledger.script("release", BUSY)
    split.start("reserving", ledger, 1)
    wait_until(lambda: split.query(IN_BACKOFF), PATIENCE, "the compensation's backoff")

    stray = split.wake(ledger, "mail")

    split.workers[1].wait_for_output(f"[{stray.id}] succeeded")
    assert split.query("SELECT queue FROM sagaflow.wake") == split.query(IN_BACKOFF) == [("stock",)]
