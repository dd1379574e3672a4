"""An atomic action's writes and its log entry are one commit."""

import os
import signal

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.database import DEADLOCK, DROP_CONNECTION, failing_reports, set_isolation
from tests.support.provider import FAIL_WITH_500, PATIENCE, REFUSE


def test_a_kill_between_the_write_and_the_commit_leaves_only_the_next_attempts_write(shop):
    ledger = shop.ledger()
    hold = ledger.hold("pause")
    shop.start("stock.stock_take", ledger)

    os.kill(hold.wait().pid, signal.SIGKILL)

    assert shop.wait(ledger).state == "completed"
    assert shop.journal(ledger) == ["attempt 2"]


def test_an_error_undoes_the_write_and_is_retried(shop):
    ledger = shop.ledger()
    ledger.script("pause", FAIL_WITH_500)

    assert shop.finish("stock.stock_take", ledger).state == "completed"
    assert shop.journal(ledger) == ["attempt 2"]


def test_a_rejection_undoes_the_write(shop):
    ledger = shop.ledger()
    ledger.script("pause", REFUSE)

    assert shop.finish("stock.stock_take", ledger).state == "compensated"
    assert ledger.called == ["pause"]
    assert shop.journal(ledger) == []


@pytest.mark.parametrize("fault", [DEADLOCK, DROP_CONNECTION], ids=["deadlock", "dropped"])
def test_the_write_is_made_once_when_its_log_entry_fails(shop, fault):
    ledger = shop.ledger()

    with failing_reports(shop.database_url, ledger.run_id, "reserve", fault) as failures:
        run = shop.finish("orders.checkout", ledger)
        assert failures() == 1

    assert run.state == "completed"
    assert shop.journal(ledger) == ["reserve"]


@pytest.mark.parametrize("way", ["session", "connection", "driver", "statement"])
def test_an_action_cannot_commit_early(shop, way):
    ledger = shop.ledger()

    run = shop.finish("stock.early_commit", ledger, way)

    assert (run.state, run.steps["commit_early"].state) == ("compensated", "failed")
    assert run.steps["commit_early"].error.text == "failed after trying to commit"
    assert shop.journal(ledger) == []


def test_a_result_that_cannot_be_stored_undoes_the_write_and_fails_the_step(shop):
    ledger = shop.ledger()

    run = shop.finish("stock.stock_count", ledger)

    assert (run.state, run.steps["count_stock"].state) == ("compensated", "failed")
    assert shop.journal(ledger) == []


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_a_slow_action_commits_at_any_isolation_level(deploy, database_url, isolation):
    set_isolation(database_url, isolation)
    shop = deploy(lease=2)
    shop.worker()
    ledger = shop.ledger()
    hold = ledger.hold("pause")
    shop.start("stock.stock_take", ledger)
    hold.wait()
    outlasted = "SELECT FROM sagaflow.attempt WHERE lease_until < now() - interval '1 s'"
    wait_until(lambda: shop.query(outlasted), PATIENCE, "the first lease to have run out")
    hold.release()

    assert shop.wait(ledger).state == "completed"
    assert shop.journal(ledger) == ["attempt 1"]


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_actions_of_one_run_do_not_fail_each_other(deploy, database_url, isolation):
    set_isolation(database_url, isolation)
    shop = deploy()
    shop.worker(concurrency=4)
    ledger = shop.ledger()

    assert shop.finish("stock.shelving", ledger).state == "completed"
    assert sorted(shop.journal(ledger)) == sorted(f"shelf {item}" for item in range(12))
    assert len(shop.outcomes(ledger, "shelve")) <= 12 + 6  # Only the first few are outraced.


def test_a_signal_during_an_action_costs_it_no_attempt(deploy, database_url):
    set_isolation(database_url, "repeatable read")
    shop = deploy()
    shop.worker()
    ledger = shop.ledger()
    hold = ledger.hold("pause")
    run = shop.start("stock.prepayment", ledger)
    hold.wait()

    run.signal("paid")
    hold.release()

    assert shop.wait(ledger).state == "completed"
    assert shop.journal(ledger) == ["invoiced"]
