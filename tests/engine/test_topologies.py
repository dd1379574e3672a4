"""The ways in which a team may already run Celery and PostgreSQL."""

import pytest
from sqlalchemy import make_url

from tests.support.provider import APPLY_THEN_500, REFUSE
from tests.support.servers import PgBouncer


def check_runs_complete_and_roll_back(shop, count=2):
    ledgers = [shop.ledger() for _ in range(count)]
    completing, failing = ledgers[::2], ledgers[1::2]
    for ledger in completing:
        ledger.script("charge", APPLY_THEN_500)
    for ledger in failing:
        ledger.script("ship", REFUSE)

    for ledger in ledgers:
        shop.start("orders.checkout", ledger)

    for ledger in completing:
        assert shop.wait(ledger).state == "completed"
        assert (ledger.effects, shop.journal(ledger)) == (["charge", "ship"], ["reserve"])
    for ledger in failing:
        assert shop.wait(ledger).state == "compensated"
        assert ledger.effects == ["charge", "refund"]
        assert shop.journal(ledger) == ["reserve", "release"]


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_each_pool(deploy, pool):
    shop = deploy()
    shop.worker(pool=pool)

    check_runs_complete_and_roll_back(shop, count=6)
    assert shop.finish("orders.loyalty", shop.ledger()).state == "completed"


def test_pgbouncer_in_transaction_mode(deploy, postgres, database_url):
    with PgBouncer(postgres) as bouncer:
        shop = deploy(database_url=bouncer.url(make_url(database_url).database))
        worker = shop.worker()

        # Enough for psycopg to begin preparing statements, if it were allowed to.
        check_runs_complete_and_roll_back(shop, count=20)

        assert "prepared statement" not in worker.output()


def test_without_inline_every_action_goes_through_the_broker(deploy):
    shop = deploy(inline=False)
    worker = shop.worker()

    check_runs_complete_and_roll_back(shop)

    tasks = ["step.reserve", "step.charge", "step.ship"]
    tasks += ["compensation.refund", "compensation.release"]
    assert {f"sagaflow.{task}" for task in tasks} <= set(worker.received())


def test_actions_run_on_the_workers_of_their_queue(deploy):
    shop = deploy()
    warehouse = shop.worker(queues=["warehouse"], wait=False)
    office = shop.worker()
    ledger = shop.ledger()
    ledger.script("pack", REFUSE)

    run = shop.finish("routing.warehouse_order", ledger)

    assert run.state == "compensated"
    assert ledger.called == ["charge", "pick", "pack", "put_back", "refund"]
    workers = [shop.worker_of(ledger.calls(operation)[0]) for operation in ledger.called]
    assert workers == [office, warehouse, office, warehouse, office]
    assert ".> warehouse" not in office.output()
    assert "warehouse" not in shop.app.celery.amqp.queues


def test_a_step_obeys_its_rate_limit(deploy):
    shop = deploy(celery={"task_annotations": {"sagaflow.step.pack": {"rate_limit": "1/s"}}})
    shop.worker()
    ledgers = [shop.ledger() for _ in range(5)]

    for ledger in ledgers:
        shop.start("orders.pickup", ledger)

    for ledger in ledgers:
        assert shop.wait(ledger).state == "completed"
        assert ledger.called == ["charge", "pack"]
    # Four seconds, less whatever held up the first call after it was let through.
    times = [ledger.effect("pack").at for ledger in ledgers]
    assert max(times) - min(times) > 2.5


def test_gevent_runs_plain_actions_and_leaves_async_ones_to_another_worker(deploy):
    shop = deploy(missing_step_after=1)
    green = shop.worker(pool="gevent", concurrency=10)
    check_runs_complete_and_roll_back(shop, count=6)
    ledger = shop.ledger()

    shop.start("orders.loyalty", ledger)

    green.wait_for_output("'add_points' is async, which its gevent or eventlet pool cannot run")
    other = shop.worker()
    assert shop.wait(ledger).state == "completed"
    first = ledger.calls("add_points")[0]
    assert (first.worker, first.attempt) == (other.name, 1)
