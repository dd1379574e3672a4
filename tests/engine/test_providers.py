"""Limits, pauses and outages on real workers, judged by the provider's ledger (rules 15 to 17)."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from redis import Redis

from sagaflow.store import stalls
from sagaflow.testing.processes import wait_until
from tests.support.provider import FAIL_WITH_500, PATIENCE

APP = "tests.apps.gateways"
ISOLATIONS = ["read committed", "serializable"]


def start(shop, saga, count, script=lambda ledger: None):
    ledgers = [shop.ledger() for _ in range(count)]
    scripted = [script(ledger) for ledger in ledgers]
    for ledger in ledgers:
        shop.start(saga, ledger)
    return ledgers, scripted


def wait_until_held(shop, count):
    held = "SELECT count(*) FROM sagaflow.hold WHERE released_at IS NULL"
    wait_until(lambda: shop.query(held) == [(count,)], PATIENCE, f"{count} runs to be held")


def calls(ledgers, operation):
    return [call for ledger in ledgers for call in ledger.calls(operation)]


def finish(shop, ledgers, *effects):
    assert {shop.wait(ledger).state for ledger in ledgers} == {"completed"}
    assert {tuple(ledger.effects) for ledger in ledgers} == {effects}


def alerts(shop):
    return [type for (type,) in shop.query("SELECT type FROM sagaflow.alert ORDER BY id")]


def wait_until_down(shop):
    wait_until(lambda: alerts(shop) == ["provider.down"], PATIENCE, "provider.down")


def at_isolation(deploy, database_url, level):
    with psycopg.connect(database_url, autocommit=True) as connection:
        name = connection.info.dbname
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    return deploy(APP)


def test_an_outage_outlives_its_worker_and_its_broker(deploy):
    shop = deploy(APP, lease=1)
    sagas, worker = shop.app.sagas, shop.worker()
    ledgers, _ = start(
        shop, "charging", 40, lambda led: led.script("charge", *[FAIL_WITH_500] * 50)
    )
    wait_until_down(shop)
    wait_until_held(shop, 40)
    worker.signal(signal.SIGKILL, group=True)
    with Redis.from_url(shop.broker_url) as broker:
        broker.flushdb()
    before = len(calls(ledgers, "charge"))
    assert before < 30

    shop.worker()
    wait_until(lambda: len(calls(ledgers, "charge")) > before, PATIENCE, "a trial")
    for ledger in ledgers:
        ledger._scripts.clear()
    sagas.resume("charges")
    finish(shop, ledgers, "charge")
    wait_until(lambda: "provider.up" in alerts(shop), PATIENCE, "provider.up")
    assert alerts(shop) == ["provider.down", "provider.up"]
    assert shop.query("SELECT FROM sagaflow.hold UNION ALL SELECT FROM sagaflow.wake") == []


def test_a_slow_call_from_before_an_outage_does_not_end_it(deploy):
    shop = deploy(APP)
    shop.worker()
    slow, [hold] = start(shop, "charging", 1, lambda ledger: ledger.hold("charge"))
    hold.wait()
    start(shop, "charging", 5, lambda ledger: ledger.script("charge", *[FAIL_WITH_500] * 50))
    wait_until_down(shop)
    hold.release()
    finish(shop, slow, "charge")
    assert shop.query("SELECT down FROM sagaflow.provider") == [(True,)]


@pytest.mark.parametrize(("pool", "slots"), [("prefork", 4), ("threads", 12)])
def test_a_provider_that_hangs_leaves_the_workers_to_others(deploy, pool, slots):
    """A thread cannot be stopped, so its call counts once it is overdue."""
    shop = deploy(APP, lease=1)

    def hang(ledger):
        return [ledger.hold("quote") for _ in range(20)]

    start(shop, "quoting", 40 if pool == "prefork" else 5, hang)
    shop.worker(pool=pool, concurrency=slots)
    wait_until_down(shop)
    start(shop, "quoting", 20, hang)
    healthy, _ = start(shop, "charging", 1)
    finish(shop, healthy, "charge")
    counted = shop.query("SELECT FROM sagaflow.attempt WHERE action = 'quote' AND NOT trial")
    assert len(counted) <= 5 + slots
    shop.provider.hang_up()


def test_lost_workers_use_attempts_and_never_take_a_provider_down(deploy):
    shop = deploy(APP, lease=0.5)
    ledgers, _ = start(shop, "crashing", 4)
    shop.worker(concurrency=4)
    assert {shop.wait(ledger).state for ledger in ledgers} == {"compensated"}
    assert shop.query("SELECT FROM sagaflow.provider WHERE failures > 0") == []
    assert {tuple(shop.outcomes(ledger, "crash")) for ledger in ledgers} == {("lost", "lost")}


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_concurrency_holds_across_workers_and_a_killed_one_gives_its_slot_back(
    deploy, database_url, isolation
):
    shop = at_isolation(deploy, database_url, isolation)
    shop.start_workers(2, concurrency=3, env={"SAGAFLOW_LEASE": "1"})
    ledgers, holds = start(shop, "booking_labels", 8, lambda ledger: ledger.hold("label"))
    wait_until_held(shop, 6)
    wait_until(lambda: len(calls(ledgers, "label")) >= 2, PATIENCE, "two calls")
    finish(shop, start(shop, "charging", 1)[0], "charge")
    first, _ = calls(ledgers, "label")

    os.kill(first.pid, signal.SIGKILL)
    wait_until(lambda: len(calls(ledgers, "label")) == 3, PATIENCE, "the slot to come back")
    assert shop.query("SELECT count(*) FROM sagaflow.attempt WHERE outcome = 'lost'") != [(0,)]
    for hold in holds:
        hold.release()
    finish(shop, ledgers, "book", "label")
    assert [shop.journal(ledger) for ledger in ledgers] == [["booked"]] * 8


def test_a_call_that_outlives_its_timeout_keeps_its_slot(deploy):
    shop = deploy(APP, lease=1)
    shop.worker(pool="threads", concurrency=4)
    [slow], [hold] = start(shop, "printing", 1, lambda ledger: ledger.hold("print"))
    hold.wait()
    [waiting], _ = start(shop, "printing", 1)
    wait_until_held(shop, 2)  # The first has lost its lease, and wants to repeat.
    outlived = "SELECT FROM sagaflow.attempt WHERE lease_until > lost_at + interval '2 s'"
    wait_until(lambda: shop.query(outlived), PATIENCE, "a lease's time to pass")
    assert (slow.called, waiting.called) == (["print"], [])
    hold.release()
    finish(shop, [slow, waiting], "print")


def test_no_call_comes_before_its_rate_allows(deploy):
    shop = deploy(APP)
    shop.start_workers(2, concurrency=2)
    began = time.monotonic()
    ledgers = start(shop, "texting", 20)[0] + start(shop, "texting_all", 1)[0]
    assert {shop.wait(ledger).state for ledger in ledgers} == {"completed"}
    times = sorted(call.at for call in calls(ledgers, "text"))
    assert len(times) == 30
    assert all(at - began >= number / 20 for number, at in enumerate(times))


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_pause_stops_the_claim_of_a_transaction_that_began_before_it(
    deploy, database_url, isolation
):
    shop = at_isolation(deploy, database_url, isolation)
    shop.worker()
    finish(shop, start(shop, "booking", 1)[0], "book", "charge")
    ledgers, [hold] = start(shop, "booking", 1, lambda ledger: ledger.hold("book"))
    hold.wait()
    shop.app.sagas.pause("charges")
    hold.release()
    wait_until_held(shop, 1)
    assert stalls.find(shop.app.sagas._engine.database, 0, 10) == []
    assert (ledgers[0].called, shop.journal(ledgers[0])) == (["book"], ["booked"])
    shop.app.sagas.resume("charges")
    finish(shop, ledgers, "book", "charge")


def test_a_pause_returns_only_once_a_claim_on_its_way_has_committed(deploy):
    shop = deploy(APP)
    waiting = "SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid) "
    waiting += "WHERE NOT granted AND a.datname = current_database()"
    [ledger], _ = start(shop, "charging", 1)
    with ThreadPoolExecutor(1) as thread, psycopg.connect(shop.database_url) as blocker:
        blocker.execute("SELECT FROM sagaflow.run FOR UPDATE")
        shop.worker()
        wait_until(lambda: shop.query(waiting) == [(1,)], PATIENCE, "the claim to wait")
        pause = thread.submit(shop.app.sagas.pause, "charges")
        wait_until(lambda: shop.query(waiting) == [(2,)], PATIENCE, "the pause to wait")
        blocker.rollback()
        assert pause.result(PATIENCE)
        assert shop.query("SELECT count(*) FROM sagaflow.attempt") == [(1,)]
    finish(shop, [ledger], "charge")


def test_a_healthy_provider_with_no_limits_has_no_row(deploy):
    shop = deploy(APP)
    shop.worker()
    finish(shop, start(shop, "booking", 5)[0], "book", "charge")
    assert shop.query("SELECT * FROM sagaflow.provider") == []
