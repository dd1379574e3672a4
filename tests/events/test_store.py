"""The statements that move events, with no worker and no broker."""

import json
from contextlib import closing
from unittest.mock import Mock

import pytest
from celery import Celery

from sagaflow import Sagaflow
from sagaflow.core.values.encryption import Keys
from sagaflow.core.values.envelope import MAX_BYTES, Envelope, Subscription
from sagaflow.runtime.events import relay
from sagaflow.runtime.sweeper.sweeper import Sweeper
from sagaflow.settings import load_settings
from sagaflow.store import inbox, outbox
from sagaflow.store.db.database import Database
from tests.events.support import until

BOOKING = Subscription("booking", "paid")


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        yield database


def publish(database, id):
    database.rows("SELECT sagaflow.publish(%s, 'paid', 'digest', '{}', true, '{}')", (id,))


def test_an_event_that_was_pruned_during_its_replay_blocks_no_other(database):
    for id in ("pruned", "new"):
        publish(database, id)
    database.rows("UPDATE sagaflow.outbox SET envelope = NULL WHERE id = 'pruned'")

    taken = outbox.take(database, 60, 10)
    assert [each[:4] for each in taken] == [("new", 1, "paid", "{}")]
    assert outbox.take(database, 60, 10) == []
    outbox.confirm(database, taken)
    assert outbox.backlog(database)[0] == 0


def test_an_event_that_fails_its_batch_holds_no_other(database, database_url, monkeypatch):
    def send(events):
        if any(each.id == "0" for each in events):
            raise ConnectionResetError
        return {}

    monkeypatch.setattr(relay, "open_transport", lambda _: Mock(send=send))
    settings = load_settings(database_url=database_url, event_url="redis://x", event_source="till")
    for id in map(str, range(20)):
        publish(database, id)
    sender = relay.Relay(database, settings)

    until(lambda: sender.run() and outbox.backlog(database)[0] == 1, "the others to be relayed")
    assert database.rows("SELECT id FROM sagaflow.unrelayed") == [("0",)]


def test_a_publisher_without_the_settings_uses_its_workers_source(database, database_url):
    outbox.note_transport(database, "till")
    with closing(Sagaflow(Celery(set_as_current=False), database_url)) as sagas:
        sagas.publish("paid")

    [event] = outbox.take(database, 60, 10)
    assert json.loads(event.envelope)["source"] == "till"


def test_an_oversized_trace_header_is_not_passed_on():
    trace = {"traceparent": "00-ab", "tracestate": "x" * 513}

    assert Envelope("till", "1", "paid", "0", "1", trace).trace_headers == {"traceparent": "00-ab"}


def test_oversized_events_do_not_add_up_in_one_statement(database):
    large = [letter * (MAX_BYTES + 1) for letter in (b"a", b"b")]
    watched = Mock(wraps=database)
    inbox.add(watched, Keys(), BOOKING, "celery", large)
    inbox.add(watched, Keys(), BOOKING, "celery", [b"1", *large, b"2"])

    sizes = [sum(map(len, call.args[1][-1])) for call in watched.rows.call_args_list]
    assert max(sizes) == MAX_BYTES + 1
    assert {each.body for each in inbox.take(database, BOOKING, 10, 60)} == {b"1", b"2", *large}


def test_the_sweeper_polls_the_inbox_only_once_there_are_events(
    database, database_url, monkeypatch
):
    take_wakes = Mock(return_value=[])
    monkeypatch.setattr(inbox, "take_wakes", take_wakes)
    celery = Celery(broker="memory://", set_as_current=False)
    sweeper = Sweeper(celery, load_settings(database_url=database_url))

    with closing(sweeper._database):
        sweeper.wake_subscribers()
        assert (take_wakes.call_count, sweeper._delivery.every) == (0, 2)
        inbox.add(database, Keys(), BOOKING, "celery", [b"{}"])
        sweeper.wake_subscribers()
        assert (take_wakes.call_count, sweeper._delivery.every) == (1, 0.1)
