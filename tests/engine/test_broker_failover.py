"""Failover lists of Redis servers and of Sentinels."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import redis

from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.wakeups import publisher
from sagaflow.runtime.wakeups.publisher import Publisher
from sagaflow.testing.processes import wait_until
from tests.operations.upkeep import cli
from tests.support.provider import PATIENCE
from tests.support.redis_servers import MASTER_NAME, Node, Sentinel, command, configure


@pytest.fixture
def run():
    with ExitStack() as stack:
        yield stack.enter_context


def listed(*servers):
    return ";".join(server.url(1) for server in servers)


def waiting(server, queue="celery"):
    return command(server, "LLEN", queue)


def start_without_hanging(shop, *frozen):
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(shop.start, "orders.checkout", shop.ledger()).result(20)
        except TimeoutError:
            for server in frozen:
                server.thaw()
            raise


def fill_up(server):
    configure(server, "maxmemory", 1)


@pytest.mark.parametrize("fault", [Node.stop, Node.freeze, fill_up])
def test_every_connection_goes_on_to_the_url_that_works(deploy, run, fault):
    first, second, third = (run(Node()) for _ in range(3))
    shop = deploy(broker_url=listed(first, second, third), alert_queue="alerts")
    fault(first), fault(second)

    start_without_hanging(shop, first, second)
    tested = cli(shop, "alerts", "test")
    with closing(Publisher(shop.app.celery)) as events:
        assert events.send_events([celery_internals.task_event("task-started", "id", "host", {})])

    assert tested.exit_code == 0
    assert (waiting(third), waiting(third, "alerts")) == (1, 1)


def test_the_url_that_worked_is_remembered_by_other_connections_too(deploy, run):
    first, second = run(Node()), run(Node())
    shop = deploy(broker_url=listed(first, second), alert_queue="alerts")
    first.stop()
    shop.start("orders.checkout", shop.ledger())
    first.start()

    shop.start("orders.checkout", shop.ledger())
    cli(shop, "alerts", "test")

    assert (waiting(second), waiting(second, "alerts")) == (2, 1)
    assert command(first, "DBSIZE") == 0


def test_a_list_may_be_a_python_list_or_have_spaces_and_a_last_semicolon(deploy, run):
    first, second = run(Node()), run(Node())
    first.stop()
    for urls in ([first.url(1), second.url(1)], f"{first.url(1)} ; {second.url(1)};"):
        shop = deploy(celery={"broker_write_url": urls})
        shop.start("orders.checkout", shop.ledger())

    assert waiting(second) == 2


@pytest.mark.parametrize("fault", [Sentinel.stop, Sentinel.freeze])
@pytest.mark.parametrize("password", [None, "watcher"], ids=["plain", "sentinel_kwargs"])
def test_start_and_check_get_past_a_sentinel_that_is_away(deploy, run, fault, password):
    master = run(Node())
    first, second = (run(Sentinel(master, password)) for _ in range(2))
    options = {"master_name": MASTER_NAME}
    if password:
        options["sentinel_kwargs"] = {"password": password}
    # As kombu reads it, the first URL has the password and the database for all.
    urls = f"{first.url(1)};sentinel://127.0.0.1:{second.port}"
    shop = deploy(broker_url=urls, celery={"broker_transport_options": options})
    fault(first)

    start_without_hanging(shop, first)
    checked = cli(shop, "check", "broker")

    assert waiting(master) == 1
    assert checked.exit_code == 0
    assert "URL 1: the Sentinel" in " ".join(checked.output.split())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs master_name"),
        ({"master_name": MASTER_NAME}, "password in sentinel_kwargs"),
        ({"master_name": "x", "sentinel_kwargs": {"password": "watcher"}}, "no live master"),
    ],
)
def test_check_names_a_mistake_in_the_sentinel_settings(deploy, run, options, cause):
    sentinel = run(Sentinel(run(Node()), "watcher"))
    shop = deploy(broker_url=sentinel.url(), celery={"broker_transport_options": options})

    checked = cli(shop, "check", "broker")

    assert checked.exit_code == 1
    assert cause in " ".join(checked.output.split())


def through_sentinels(deploy, *sentinels):
    options = {"broker_transport_options": {"master_name": MASTER_NAME}}
    return deploy(broker_url=listed(*sentinels), celery=options)


def test_a_frozen_master_is_waited_for_once_and_not_for_each_sentinel(deploy, run, caplog):
    master = run(Node())
    first, second = (run(Sentinel(master)) for _ in range(2))
    shop = through_sentinels(deploy, first, second)
    master.freeze()

    start_without_hanging(shop, master)

    assert "(URL 1: timed out)" in caplog.text


def test_a_connection_left_on_a_replica_by_a_failover_moves_to_the_master(deploy, run):
    old, new = run(Node()), run(Node())
    new.follow(old)
    stale, sentinel = run(Sentinel(old)), run(Sentinel(old))
    shop = through_sentinels(deploy, stale, sentinel)
    shop.start("orders.checkout", shop.ledger())
    wait_until(lambda: waiting(new), PATIENCE, "the replica to have the wake-up")

    stale.freeze()
    sentinel.fail_over()
    wait_until(
        lambda: sentinel.ask("SENTINEL MASTERS")[MASTER_NAME]["port"] == new.port,
        PATIENCE,
        "the new master",
    )
    old.follow(new)  # As Sentinel does later, but this leaves our connection open.
    shop.start("orders.checkout", shop.ledger())

    assert waiting(new) == 2


def test_wake_ups_follow_a_worker_that_stays_on_another_url(deploy, run, monkeypatch):
    monkeypatch.setattr(publisher, "_LOOK_FOR_WORKERS", -PATIENCE)  # Before every message.
    first, second = run(Node()), run(Node())
    shop = deploy(broker_url=listed(first, second))
    first.stop()
    worker = shop.worker(pool="solo")
    first.start()
    ledger = shop.ledger()

    assert shop.finish("orders.checkout", ledger).state == "completed"
    assert ledger.called == ["charge", "ship"]
    assert "were lost" not in worker.output()


def test_runs_finish_when_nothing_shows_which_url_a_worker_reads(deploy, run):
    first, second = run(Node()), run(Node())
    shop = deploy(broker_url=listed(first, second), celery={"worker_enable_remote_control": False})
    first.stop()
    shop.worker(pool="solo", arguments=["--without-gossip"]).wait_for_sweeper()
    first.start()
    ledger = shop.ledger()

    assert shop.finish("orders.checkout", ledger).state == "completed"
    assert ledger.called == ["charge", "ship"]
    assert waiting(first)


def is_master(server):
    with suppress(redis.ConnectionError):  # A Sentinel ends every connection as it promotes one.
        return command(server, "INFO")["role"] == "master"


def test_runs_finish_across_a_sentinel_failover(deploy, run):
    old, new = run(Node()), run(Node())
    new.follow(old)
    sentinel = run(Sentinel(old))
    shop = through_sentinels(deploy, sentinel)
    shop.worker(pool="solo").wait_for_sweeper()
    ledgers = [shop.ledger() for _ in range(3)]
    shop.finish("orders.checkout", ledgers[0])

    sentinel.fail_over()
    shop.start("orders.checkout", ledgers[1])
    wait_until(lambda: is_master(new), PATIENCE, "the new master")
    old.stop()
    shop.start("orders.checkout", ledgers[2])

    for ledger in ledgers:
        assert shop.wait(ledger).state == "completed"
        assert ledger.called == ["charge", "ship"]
