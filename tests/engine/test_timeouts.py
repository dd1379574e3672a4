"""Prefork ends an attempt at its deadline. The threads pool cannot, so the engine waits."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import PATIENCE, REFUSE, ApplyLate
from tests.support.worker import is_running


@pytest.mark.parametrize("hang", ["sleep", "swallow"])
def test_prefork_interrupts_python_code_and_keeps_the_process(shop, hang):
    ledger = shop.ledger()

    run = shop.finish("hazards.hanging", ledger, hang)

    assert run.state == "completed"
    assert shop.outcomes(ledger, "hang_once") == ["timeout", "applied"]
    assert is_running(ledger.calls("hang_once")[0].pid)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_prefork_ends_the_process_of_an_attempt_that_blocks_in_c(deploy, start_method):
    shop = deploy(lease=2, celery={"worker_pool_start_method": start_method})
    shop.worker()
    ledger = shop.ledger()

    run = shop.finish("hazards.hanging", ledger, "c")

    assert run.state == "completed"
    assert ledger.called == ["charge", "hang_once", "hang_once"]
    blocked = ledger.calls("hang_once")[0].pid
    wait_until(lambda: not is_running(blocked), PATIENCE, "the blocked process to end")


def test_an_async_action_is_cancelled_and_keeps_the_process(shop):
    ledger = shop.ledger()

    assert shop.finish("hazards.awaiting", ledger).state == "completed"

    assert shop.outcomes(ledger, "await_once") == ["timeout", "applied"]
    assert is_running(ledger.calls("await_once")[0].pid)


@pytest.mark.parametrize("saga", ["authorization", "async_authorization"])
def test_on_threads_a_compensation_waits_for_an_attempt_that_outlives_its_deadline(deploy, saga):
    shop = deploy(lease=2)
    shop.worker(pool="threads").wait_for_sweeper()
    ledger = shop.ledger()
    ledger.script("authorize", ApplyLate(8))
    ledger.script("pack", REFUSE)

    run = shop.finish(f"doubt.{saga}", ledger)

    assert run.state == "compensated"
    assert not run.dead_letters
    assert ledger.effects == ["authorize", "void"]
    slow = ledger.calls("authorize")[0]
    assert ledger.calls("authorize")[1].at < slow.at + 8 < ledger.calls("void")[0].at


def test_on_threads_a_late_report_resumes_the_parked_run(deploy):
    shop = deploy(lease=2)
    shop.worker(pool="threads")
    ledger = shop.ledger()
    hold = ledger.hold("wire")
    assert shop.finish("doubt.transfer", ledger).state == "parked"

    hold.release()

    run = shop.wait_for(ledger, lambda run: run.state == "completed", "the run to resume")
    assert ledger.called == ledger.effects == ["wire", "pack"]
    assert run.result(shop.app.doubt.wire) == ledger.effect("wire").id
    [letter] = run.dead_letters
    assert letter.resolved_at is not None
