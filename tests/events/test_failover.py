"""A failover list as the event transport, and what the transport says of its troubles."""

from contextlib import closing

import pytest

from sagaflow import ConfigurationError
from sagaflow.core.values.envelope import Subscription
from sagaflow.runtime.events import exchange
from sagaflow.runtime.events.relay import open_transport
from sagaflow.settings import load_settings
from sagaflow.store.outbox import Outgoing
from sagaflow.testing.processes import wait_until
from sagaflow.testing.servers import reserved_port
from tests.support.provider import PATIENCE
from tests.support.redis_servers import Node

BOOKING = Subscription("booking", "paid")


def transport(*urls):
    settings = load_settings(
        database_url="postgresql:///unused", event_url=";".join(urls), event_source="books"
    )
    return closing(open_transport(settings))


@pytest.fixture
def servers(monkeypatch):
    monkeypatch.setattr(exchange, "_SECONDS_TO_BIND_AGAIN", 0)
    monkeypatch.setattr(exchange, "TIMEOUT", 1)
    with Node() as first, Node() as second:
        yield first, second


@pytest.mark.parametrize("fault", ["stop", "freeze", "demote"])
def test_events_go_through_the_url_that_works(servers, fault):
    first, second = servers
    first.follow(second) if fault == "demote" else getattr(first, fault)()
    urls = first.url(), second.url()

    with transport(*urls) as sender, transport(*urls) as receiver:
        sender.ping()
        receiver.declare(BOOKING)
        assert sender.send([Outgoing("1", 1, "paid", "one")]) == {}
        batch = receiver.fetch(BOOKING, 10)
        assert batch.bodies == [b"one"]
        batch.acknowledge()
        assert receiver.fetch(BOOKING, 10).bodies == []


def test_a_subscriber_gets_what_publishers_sent_to_either_server(servers):
    urls = [server.url() for server in servers]
    with transport(*urls) as receiver:
        receiver.declare(BOOKING)
        for url, body in zip(urls, ("one", "two"), strict=True):
            with transport(url) as sender:
                sender.send([Outgoing(body, 1, "paid", body)])

        batch = receiver.fetch(BOOKING, 10)
        batch.acknowledge()

        assert sorted(batch.bodies) == [b"one", b"two"]
        assert receiver.fetch(BOOKING, 10).bodies == []


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2#x", "hunter2?x", "1?hunter2"])
def test_an_unreadable_url_anywhere_in_the_list_is_refused_unquoted(password):
    with pytest.raises(ConfigurationError, match="percent-encode") as raised:
        transport("redis://127.0.0.1:1", f"redis://:{password}@127.0.0.1:1")
    assert "hunter2" not in str(raised.value)


def test_kafkas_trouble_is_logged_in_our_words_alone(caplog, capfd):
    with reserved_port() as port, transport(f"kafka://127.0.0.1:{port}") as receiver:
        wait_until(
            lambda: receiver.fetch(BOOKING, 10).bodies or "Kafka reports" in caplog.text,
            PATIENCE,
            "a complaint",
        )

    assert str(port) not in caplog.text + capfd.readouterr().err
