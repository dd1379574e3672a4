"""Repeated wake-ups and repeated starts change nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.orm import Session

from sagaflow import RunConflict
from sagaflow.testing.processes import wait_until
from tests.support.database import make_engine, set_isolation
from tests.support.provider import PATIENCE


def test_a_wake_up_delivered_twenty_times_makes_one_call(deploy):
    shop = deploy()
    ledger = shop.ledger()
    hold = ledger.hold("charge")
    # Queued before the worker starts, so that its four children race for the first claim.
    shop.start("orders.pickup", ledger)
    for _ in range(19):
        shop.wake(ledger)

    shop.worker(concurrency=4)
    hold.wait()
    shop.drain()
    hold.release()

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "pack"]


def test_a_wake_up_for_a_finished_or_unknown_run_does_nothing(shop):
    finished, unknown = shop.ledger(), shop.ledger()
    before = shop.finish("orders.pickup", finished)

    shop.wake(finished)
    shop.wake(unknown)
    shop.drain()

    assert (finished.called, unknown.called) == (["charge", "pack"], [])
    assert shop.wait(finished).history == before.history


def test_twenty_threads_that_start_one_id_get_one_run(shop):
    ledger = shop.ledger()
    barrier = threading.Barrier(20)

    def start(_):
        barrier.wait(PATIENCE)
        return shop.start("orders.checkout", ledger).id

    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(start, range(20))) == [ledger.run_id] * 20

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "ship"]
    assert shop.journal(ledger) == ["reserve"]


def test_an_id_stays_bound_to_its_saga_and_input_after_the_run_has_ended(shop):
    ledger = shop.ledger()
    shop.finish("orders.pickup", ledger, {"sku": "a"})

    assert shop.start("orders.pickup", ledger, {"sku": "a"}).state == "completed"
    with pytest.raises(RunConflict):
        shop.start("orders.pickup", ledger, {"sku": "b"})
    with pytest.raises(RunConflict):
        shop.start("orders.checkout", ledger, {"sku": "a"})
    assert ledger.called == ["charge", "pack"]


def test_a_start_that_loses_to_its_repeat_gets_the_run_at_any_isolation_level(deploy, database_url):
    set_isolation(database_url, "serializable")
    shop = deploy()
    ledger = shop.ledger()
    with ThreadPoolExecutor() as background, Session(make_engine(database_url)) as session:
        shop.start("orders.pickup", ledger, session=session)
        repeat = background.submit(shop.start, "orders.pickup", ledger)
        blocked = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' "
        blocked += "AND datname = current_database()"
        wait_until(lambda: shop.query(blocked), PATIENCE, "the repeat to wait")
        session.commit()

        assert repeat.result().id == ledger.run_id
