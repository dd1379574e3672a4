"""No part of a broker's password is shown, however its URL is misread.

Wherever a parser could take a host or a port from these, it is loopback and the test's own server.
"""

import pytest

from sagaflow.core.text.broker_urls import is_readable, split
from tests.operations.upkeep import cli
from tests.support.provider import PATIENCE
from tests.support.redis_servers import Node, command

MISREAD = [
    "hunter2/swordfish",
    "hunter2#swordfish",
    "hunter2?swordfish",
    "hunter2 /@#? swordfish",
    "[hunter2]swordfish",
    "hunter2;swordfish",
    "{port}/hunter2",
    "{port}?hunter2",
    "{port}#hunter2",
    "hunter2@127.0.0.1:{port}/swordfish",
]


def url(server, password):
    return f"redis://:{password.format(port=server.port)}@127.0.0.1:{server.port}/1"


def assert_explained(text):
    assert "percent-encode" in text
    assert "hunter2" not in text
    assert "swordfish" not in text


@pytest.mark.parametrize("password", MISREAD)
def test_start_check_and_the_alert_queue_name_the_fix(deploy, redis, caplog, password):
    shop = deploy(broker_url=url(redis, password), alert_queue="alerts")

    assert shop.start("orders.checkout", shop.ledger()).state == "running"
    checked, tested = cli(shop, "check", "broker"), cli(shop, "alerts", "test")

    assert checked.exit_code == tested.exit_code == 1
    for text in (caplog.text, checked.output, tested.output):
        assert_explained(text)


@pytest.mark.parametrize("form", ["rdis://{}/1", "redis://{}/one", "redis://{}/1?dbb=1", "{}/1"])
def test_other_slips_in_the_url_get_the_same_advice(deploy, redis, form):
    shop = deploy(broker_url=form.format(f":hunter2@127.0.0.1:{redis.port}"))

    assert_explained(cli(shop, "check", "broker").output)


@pytest.mark.parametrize("place", [1, 2])
def test_a_worker_that_cannot_start_names_the_fix(deploy, redis, place):
    urls = [redis.url(1), url(redis, MISREAD[0])][-place:]
    worker = deploy(broker_url=";".join(urls)).worker(pool="solo", wait=False)

    assert worker.wait(PATIENCE) == 1
    assert_explained(worker.output())
    assert ("Broker 2 of" in worker.output()) == (place == 2)


def test_a_failover_to_an_unreadable_url_names_the_fix(deploy, private_redis, caplog):
    unreadable = [
        url(private_redis, each) for each in MISREAD if each[0] != "[" and ";" not in each
    ]
    shop = deploy(celery={"broker_write_url": [private_redis.url(2), *unreadable]})
    command(private_redis, "ACL", "SETUSER", "default", "-lpush")

    shop.start("orders.checkout", shop.ledger())

    assert_explained(caplog.text)


@pytest.mark.parametrize("password", ["hunter2@swordfish", "hunter2 swordfish", "hunter2/@#? ;["])
def test_a_password_that_can_be_read_is_used(deploy, password):
    with Node(password) as server:
        urls = [server.url(1)] + [url(server, password)] * ("/" not in password)
        for each in urls:
            shop = deploy(broker_url=each)
            shop.start("orders.checkout", shop.ledger())

        assert command(server, "LLEN", "celery") == len(urls)


@pytest.mark.parametrize(
    "given",
    [
        "amqp://user:password@127.0.0.1:5672/team@shop",
        "amqp://user:password@127.0.0.1//;localhost",
        "rediss://:password@[::1]:6379/0?ssl_ca_certs=/etc/a@b/ca.pem",
        "redis+socket:///run/redis@shop/redis.sock?virtual_host=1",
        "sqs://key:secret@",
        "mongodb://localhost:1,localhost:2/shop",
        "redis://",
        "memory://",
    ],
)
def test_unusual_urls_are_not_refused(given):
    assert all(map(is_readable, split(given)))
