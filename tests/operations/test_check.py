"""`sagaflow check`."""

import json
import re

from celery import Celery

from sagaflow import Sagaflow
from sagaflow.testing.processes import wait_until
from tests.operations.upkeep import EAGER, cli, park
from tests.support.provider import PATIENCE


def faults(shop, *arguments, sagas=None):
    result = cli(shop, "check", "--json", *arguments, sagas=sagas)
    found = {c["name"]: c["detail"] for c in json.loads(result.stdout)["checks"] if not c["ok"]}
    assert result.exit_code == (1 if found else 0)
    return found


def test_it_passes_only_while_a_sweeper_lives_and_runs_are_taken(deploy):
    shop = deploy()
    run = shop.start("orders.checkout", shop.ledger())
    assert list(faults(shop)) == ["sweeper"]
    shop.query("UPDATE sagaflow.wake SET due_at = due_at - interval '6 min'")
    assert run.id in faults(shop)["backlog"]
    assert not faults(shop, "Backlog", "--max-wait", "1h")

    worker = shop.worker()
    run.wait(PATIENCE)
    wait_until(lambda: not faults(shop), PATIENCE, "the check to pass")

    worker.stop()
    shop.query("UPDATE sagaflow.heartbeat SET seen_at = seen_at - interval '1 min'")
    assert list(faults(shop)) == ["sweeper"]


def test_a_frozen_or_stopped_broker_is_a_fault(private_redis, deploy):
    shop = deploy()
    assert not faults(shop, "broker")
    private_redis.freeze()
    assert "timed out" in faults(shop, "broker")["broker"]
    private_redis.thaw()
    private_redis.stop()
    assert "connection refused" in faults(shop, "broker")["broker"]


def test_a_wrong_broker_password_is_not_shown(deploy, broker_url):
    shop = deploy(broker_url="redis://nobody:hunter2@" + re.split("//|@", broker_url)[-1])
    assert "hunter2" not in faults(shop, "broker")["broker"]


def test_a_missing_schema_is_a_fault_and_the_broker_is_still_checked(deploy):
    shop = deploy()
    shop.query("DROP SCHEMA sagaflow CASCADE")

    found = faults(shop)

    assert "sagaflow migrate" in found["schema"]
    assert "broker" not in found


def test_it_names_what_runs_in_flight_need_and_new_code_lacks(deploy):
    shop = deploy(celery=EAGER)
    run = park(shop)
    assert not faults(shop, "steps")
    new = Sagaflow(Celery(set_as_current=False), shop.database_url)
    reserve = new.step(atomic=True, harmless=True, name="reserve")(lambda ctx: None)
    new.saga("checkout", reserve)

    complaint = faults(shop, "steps", sagas=new)["steps"]

    assert "step 'charge' of saga 'checkout'" in complaint
    assert "step 'ship' of saga 'checkout'" in complaint
    assert "the compensation of step 'reserve'" in complaint
    assert run.id in complaint
    run.close()
    assert not faults(shop, "steps", sagas=new)
    new.close()


def test_sleeps_and_waits_are_not_missing_steps(deploy):
    shop = deploy("tests.apps.slow_shop", celery=EAGER)
    for saga in ("approval", "reminder"):
        shop.start(saga, shop.ledger())

    assert not faults(shop, "steps")
