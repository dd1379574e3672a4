"""The order of events, and what their runs know of them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy.orm import Session

from sagaflow import Event
from sagaflow.core.values.encryption import Keys
from sagaflow.core.values.envelope import Subscription
from sagaflow.store import inbox, outbox
from sagaflow.store.db.database import Database
from tests.events.support import (
    APP,
    VERSIONS,
    cli,
    cli_json,
    cloud_event,
    entries,
    publish_versions,
    settle,
    versions_noted,
)
from tests.support.database import make_engine

SUBSCRIPTION = Subscription("versions", "changed")


@pytest.fixture
def database(database_url):
    with closing(Database(database_url, 4)) as database:
        yield database


def test_versions_take_their_lock_in_order_on_several_workers_and_past_a_bad_one(deploy):
    service = deploy(VERSIONS)
    service.start_workers(2, concurrency=2)
    service.app.sagas.publish("changed", "no entity")
    with Session(make_engine(service.database_url)) as session, session.begin():
        for version in range(3):  # All at once, so that every worker finds some.
            for entity in range(20):
                change = {"entity": entity, "version": version}
                service.app.sagas.publish("changed", change, session=session)
    publish_versions(service, [3, 4], entities=20)
    settle(service)

    assert versions_noted(service) == {entity: [0, 1, 2, 3, 4] for entity in range(20)}
    assert len(cli_json(service, "dlq", "list")) == 1


@pytest.mark.parametrize("level", ["READ COMMITTED", "SERIALIZABLE"])
def test_publishers_do_not_wait_for_each_other_and_the_commits_give_the_order(
    deploy, database, level
):
    sagas = (service := deploy(VERSIONS)).app.sagas
    outbox.note_transport(database, "till")
    engine = make_engine(service.database_url).execution_options(isolation_level=level)
    with Session(engine) as slow, Session(engine) as quick:
        for id, session in (("c", slow), ("a", quick), ("d", slow), ("b", quick)):
            sagas.publish("changed", id=id, session=session)
        quick.commit()
        slow.commit()

    taken = outbox.take(database, 60, 10)
    assert [each.id for each in taken] == list("abcd")
    assert [each.previous for each in taken] == [0, *(each.number for each in taken[:-1])]
    waiting = inbox.take(database, SUBSCRIPTION, 10, 60)
    assert [each.body.decode() for each in waiting] == [each.envelope for each in taken]


def test_several_relays_give_each_event_one_number(deploy, database):
    outbox.note_transport(database, "till")
    publish_versions(deploy(VERSIONS), range(3))

    with ThreadPoolExecutor(4) as relays:
        batches = list(relays.map(lambda _: outbox.take(database, 60, 3), range(40)))

    taken = sorted((each for batch in batches for each in batch), key=lambda each: each.number)
    published = database.rows("SELECT id FROM sagaflow.outbox ORDER BY published_at")
    assert [(each.id,) for each in taken] == published
    assert [each.previous for each in taken[1:]] == [each.number for each in taken[:-1]]


def test_nothing_passes_what_a_worker_holds_and_a_dead_workers_events_go_singly(database):
    inbox.add(database, Keys(), SUBSCRIPTION, "celery", [b"3", b"1", b"2"])
    assert [each.body for each in inbox.take(database, SUBSCRIPTION, 2, 60)] == [b"3", b"1"]
    assert inbox.take(database, SUBSCRIPTION, 10, 60) == []

    database.rows("UPDATE sagaflow.inbox SET held_until = '-infinity'")
    taken = []
    while batch := inbox.take(database, SUBSCRIPTION, 10, 60):
        taken.append([(each.body, each.takes) for each in batch])
        inbox.remove(database, SUBSCRIPTION, batch)
    assert taken == [[(b"3", 2)], [(b"1", 2)], [(b"2", 1)]]


def test_a_run_knows_its_event(deploy, database, monkeypatch):
    service = deploy(APP, celery={"task_always_eager": True})
    sagas, seen, began = service.app.sagas, [], datetime.now(UTC)

    def look(ctx):
        seen.append(ctx.event)

    inside = sagas.step(name="inside", atomic=True, harmless=True)(look)
    outside = sagas.step(name="outside", idempotent=True, harmless=True)(look)
    curious = sagas.saga("curious", inside | outside, on="paid")
    foreign = [
        cloud_event("timed", None, time="2026-03-01t10:30:00.123456789+01:00"),
        cloud_event("untimed", None, time="yesterday"),
    ]
    inbox.add(database, Keys(), Subscription("curious", "paid"), "celery", foreign)
    sagas.publish("paid", {"amount": 1}, id="p-1")

    timed, untimed, own = seen[::2]
    assert seen[1::2] == seen[::2]
    assert timed == Event("timed", "/bank", "paid", datetime(2026, 3, 1, 9, 30, 0, 123456, UTC))
    assert own == Event("p-1", "local", "paid", own.time)
    assert began <= own.time <= untimed.time <= datetime.now(UTC)
    assert sagas.get(id := curious.run_id_for("p-1")).event == own
    assert "Event: paid p-1 from local, at 20" in cli(service, "show", id).output
    assert cli_json(service, "show", id)["event"]["id"] == "p-1"
    assert entries(service, "booked") == ["booked Decimal('1')"]

    direct = curious.start()
    assert (direct.event, seen[-2:]) == (None, [None, None])
    assert inbox.event_of(None, direct.id) is None  # It needs no database.
