"""Each worker keeps one sweeper alive, for as long as it lives itself."""

import os
import signal
from contextlib import closing

import psycopg
import pytest

from sagaflow.store import wakes
from sagaflow.store.db.database import Database
from sagaflow.testing.processes import wait_until
from tests.support.database import query
from tests.support.provider import BUSY, PATIENCE
from tests.support.worker import is_running


def test_a_killed_sweeper_is_replaced(deploy):
    shop = deploy()
    worker = shop.worker()
    [sweeper] = wait_until(worker.sweepers, PATIENCE, "a sweeper")

    os.kill(sweeper, signal.SIGKILL)
    ledger = shop.ledger()
    ledger.script("charge", BUSY)  # Only a sweeper wakes a run after a backoff.
    shop.start("orders.pickup", ledger)

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "charge", "pack"]
    [replacement] = worker.sweepers()
    assert replacement != sweeper


@pytest.mark.parametrize(
    "how", [signal.SIGTERM, signal.SIGQUIT, signal.SIGKILL], ids=lambda s: s.name
)
def test_the_sweeper_ends_with_its_worker(deploy, how):
    shop = deploy()
    worker = shop.worker()
    [sweeper] = wait_until(worker.sweepers, PATIENCE, "a sweeper")
    assert is_running(sweeper)

    worker.signal(how)  # The main process alone: its pool may be left behind.
    worker.wait(PATIENCE)

    wait_until(lambda: not is_running(sweeper), PATIENCE, "the sweeper to end")


def test_due_runs_are_woken_oldest_first(database_url):
    """Or the same runs are last after every loss of the broker, and a backlog starves them."""
    query(
        database_url,
        "INSERT INTO sagaflow.wake "
        "SELECT n, 'celery', now() - make_interval(secs => n) FROM generate_series(1, 200) n",
    )
    with closing(Database(database_url)) as database:
        woken = [int(run_id) for run_id, *_ in wakes.take_due(database, 150)]

    assert woken == list(range(200, 50, -1))


def test_a_wake_up_is_not_taken_for_lost_while_a_transaction_holds_its_run(deploy):
    shop = deploy()
    held, free = shop.ledger(), shop.ledger()
    for ledger in (held, free):
        shop.start("orders.pickup", ledger)
    shop.query(
        "INSERT INTO sagaflow.probe (queue, sent_at, drained_to, arrived_at) "
        "VALUES ('celery', now(), now(), now() - interval '5 s')"
    )
    database = shop.app.sagas._engine.database

    with psycopg.connect(shop.database_url) as caller:
        caller.execute("UPDATE sagaflow.run SET stuck = stuck WHERE id = %s", [held.run_id])
        assert wakes.release_lost(database, 10) == [(free.run_id, "celery")]

    assert wakes.release_lost(database, 10) == [(held.run_id, "celery")]
