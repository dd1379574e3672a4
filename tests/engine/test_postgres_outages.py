"""PostgreSQL restarts, or commits and then fails to say so."""

import psycopg
import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY_THEN_500, PATIENCE
from tests.support.proxy import PostgresProxy


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_step_that_returns_while_postgres_is_away_is_reported_later(
    deploy, private_postgres, mode
):
    shop = deploy()
    worker = shop.worker()
    ledger = shop.ledger()
    hold = ledger.hold("ship")
    shop.start("orders.checkout", ledger)
    hold.wait()

    private_postgres.stop(mode)
    hold.release()
    wait_until(lambda: "ship" in ledger.effects, PATIENCE, "the label")
    private_postgres.start()

    # The lease may lapse first and park the run, which the report then resumes.
    run = shop.wait_for(ledger, lambda run: run.state == "completed", "the run to complete")
    assert run.result(shop.app.orders.ship) == ledger.effect("ship").id
    assert ledger.called == ["charge", "ship"]
    assert shop.finish("orders.checkout", shop.ledger()).state == "completed"
    assert worker.alive


def test_sweeping_goes_on_after_postgres_restarts_in_mid_sweep(deploy, private_postgres):
    shop = deploy()
    ledger = shop.ledger()
    shop.start("orders.checkout", ledger)
    shop.app.celery.control.purge()  # Now only a sweep can find the run.

    blocker = psycopg.connect(shop.database_url)
    blocker.execute("LOCK TABLE sagaflow.wake")
    worker = shop.worker()
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'sagaflow.wake'::regclass"
    wait_until(lambda: shop.query(waiting), PATIENCE, "a sweep to block")
    assert ledger.called == []
    private_postgres.restart("immediate")
    blocker.close()

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "ship"]
    assert worker.alive


@pytest.mark.parametrize(
    "marker",
    [b"INSERT INTO journal", b"charge-1"],
    ids=["atomic step", "report that claims the next step"],
)
def test_nothing_is_repeated_when_the_reply_to_a_commit_is_lost(deploy, postgres, marker):
    shop = deploy()
    ledger = shop.ledger()
    with PostgresProxy(postgres) as proxy:
        shop.worker(env={"SAGAFLOW_DATABASE_URL": proxy.url(shop.database_url)})
        proxy.lose_commit_reply(marker)

        run = shop.finish("orders.checkout", ledger)

    assert proxy.replies_lost == 1
    assert run.state == "completed"
    assert shop.journal(ledger) == ["reserve"]
    assert ledger.called == ["charge", "ship"]
    assert [step.attempts for step in run.steps.values()] == [1, 1, 1]


def test_a_dead_letter_is_logged_when_the_reply_to_its_commit_is_lost(deploy, postgres):
    shop = deploy()
    ledger = shop.ledger()
    ledger.script("ship", APPLY_THEN_500)
    with PostgresProxy(postgres) as proxy:
        worker = shop.worker(env={"SAGAFLOW_DATABASE_URL": proxy.url(shop.database_url)})
        proxy.lose_commit_reply(b"dead_letter.opened")

        assert shop.finish("orders.checkout", ledger).state == "parked"

        line = f"dead_letter.opened: run {ledger.run_id}"
        wait_until(lambda: line in worker.output(), PATIENCE, "the log line")
    assert (proxy.replies_lost, worker.output().count(line)) == (1, 1)


def lose_the_claim(shop, ledger):
    """Leave the run as a replica that had seen only its start would have it."""
    shop.query("DELETE FROM sagaflow.attempt WHERE run_id = %s", ledger.run_id)
    shop.query("UPDATE sagaflow.run SET version = 0 WHERE id = %s", ledger.run_id)


def test_a_worker_puts_back_an_attempt_that_a_failover_lost(shop):
    ledger = shop.ledger()
    hold = ledger.hold("charge")
    shop.start("orders.pickup", ledger)
    hold.wait()
    lose_the_claim(shop, ledger)
    hold.release()

    run = shop.wait(ledger)
    assert (run.state, run.dead_letters) == ("completed", ())
    assert ledger.called == ["charge", "pack"]


def test_a_call_repeated_after_a_failover_has_the_same_key_and_is_reported(shop):
    ledger = shop.ledger()
    first, second = ledger.hold("charge"), ledger.hold("charge")
    shop.start("orders.pickup", ledger)
    first.wait()
    lose_the_claim(shop, ledger)
    shop.wake(ledger)
    assert second.wait().key == first.wait().key

    first.release()
    run = shop.wait_for(ledger, lambda run: run.dead_letters, "a dead letter")
    assert run.dead_letters[0].reason == "late_report"
    second.release()
    assert shop.wait(ledger).state == "completed"
    assert ledger.effects == ["charge", "pack"]
