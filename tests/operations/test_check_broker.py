"""`sagaflow check broker` fails whenever a wake-up would, and names the cause."""

import pytest

from sagaflow.core.changes.wakeups import COORDINATE, Message
from sagaflow.runtime.wakeups.publisher import Publisher
from sagaflow.testing.processes import wait_until
from sagaflow.testing.servers import reserved_port
from tests.operations.upkeep import cli
from tests.support.provider import PATIENCE
from tests.support.redis_servers import command, configure
from tests.support.servers import Redis


def fill_up(server):
    configure(server, "maxmemory", 1)


def demote(server):
    with reserved_port() as nobody_listens:
        command(server, "REPLICAOF", "127.0.0.1", nobody_listens)


def fail_to_save(server):
    (server.directory / "dump.rdb").mkdir()
    configure(server, "save", "3600 1")
    command(server, "BGSAVE")
    wait_until(
        lambda: command(server, "INFO")["rdb_last_bgsave_status"] == "err", PATIENCE, "the failure"
    )


def restrict(*rules):
    return lambda server: command(server, "ACL", "SETUSER", "default", *rules)


def takes_a_wake_up(shop, queue="celery"):
    publisher = Publisher(shop.app.celery)
    try:
        return publisher.send(Message(COORDINATE, "run", queue))
    finally:
        publisher.close()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (fill_up, "maxmemory"),
        (demote, "read-only replica"),
        (fail_to_save, "failed to save"),
        (restrict("-lpush"), "ACL"),
        (restrict("-sadd"), "ACL"),
        (restrict("resetkeys", "~celery*", "~warehouse*"), "ACL"),
        (restrict("resetpass", ">another"), "password"),
        (lambda server: configure(server, "min-replicas-to-write", 1), "min-replicas-to-write"),
        (lambda server: command(server, "SET", "celery", "text"), "not a list"),
        (lambda server: command(server, "CLIENT", "PAUSE", 60_000, "WRITE"), "timed out"),
    ],
)
def test_it_fails_for_the_same_cause_as_a_wake_up(private_redis, deploy, caplog, spoil, cause):
    shop = deploy()
    spoil(private_redis)

    checked = cli(shop, "check", "broker")

    assert checked.exit_code == 1
    assert cause in checked.output
    assert not takes_a_wake_up(shop)
    assert cause in caplog.text


def test_it_tries_every_queue_under_the_hosts_prefix_and_writes_nothing(private_redis, deploy):
    shop = deploy(celery={"broker_transport_options": {"global_keyprefix": "shop:"}})
    changes = command(private_redis, "INFO")["rdb_changes_since_last_save"]
    restrict("resetkeys", "~shop:*")(private_redis)
    assert cli(shop, "check", "broker").exit_code == 0
    assert command(private_redis, "INFO")["rdb_changes_since_last_save"] == changes

    restrict("resetkeys", "~shop:celery*", "~shop:_kombu*")(private_redis)
    assert takes_a_wake_up(shop)
    assert not takes_a_wake_up(shop, "warehouse")
    assert "ACL" in cli(shop, "check", "broker").output


def test_a_list_passes_with_a_server_away_or_standing_by_but_not_refusing(private_redis, deploy):
    with Redis() as first:
        shop = deploy(broker_url=f"{first.url(1)};{private_redis.url(1)}")
        for spoil, exit_code, said in [
            (fill_up, 1, "URL 1: Redis has reached its maxmemory"),
            (lambda server: (server.restart(), demote(server)), 0, "URL 1: it is a read-only"),
            (Redis.freeze, 0, "URL 1: timed out"),
            (Redis.stop, 0, "URL 1: connection refused"),
            (lambda _: private_redis.stop(), 1, "URL 2: connection refused"),
        ]:
            spoil(first)
            checked = cli(shop, "check", "broker")
            assert checked.exit_code == exit_code
            assert said in " ".join(checked.output.split())
