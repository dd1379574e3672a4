"""Events with no transport."""

from decimal import Decimal

import pytest
from sqlalchemy.orm import Session

from sagaflow import DefinitionError, EventConflict, InvalidValue
from tests.events.support import APP, TILL, cli, cli_json, entries, letters, settle, until
from tests.support.database import make_engine

TEN = {"amount": Decimal("10.50")}


@pytest.fixture
def eager(deploy):
    return deploy(APP, celery={"task_always_eager": True})


def test_a_plain_worker_runs_a_chain_of_events_once_and_only_after_the_commit(deploy):
    service = deploy(APP)
    sagas, engine = service.app.sagas, make_engine(service.database_url)
    with Session(engine) as undone:
        sagas.publish("paid", {"amount": 1}, session=undone)
    with Session(engine) as slow:
        sagas.publish("paid", {"amount": 2}, session=slow)
        for _ in range(2):
            sagas.publish("paid", TEN, id="p-1", correlation="order-7")
        service.worker()
        settle(service)
        once = ["booked Decimal('10.50')", "receipt {'amount': Decimal('10.50')}"]
        assert entries(service) == once
        slow.commit()
    assert cli_json(service, "events", "replay", "--since", "1h")["replayed"] >= 3
    settle(service)
    assert entries(service, "booked") == ["booked Decimal('10.50')", "booked Decimal('2')"]
    assert len(entries(service, "receipt")) == 2
    chain = cli_json(service, "list", "--correlation", "order-7")
    assert [run["saga"] for run in chain] == ["receipt", "booking"]
    assert chain[1]["id"] == service.app.booking.run_id_for("p-1")


def test_a_failed_step_publishes_nothing_and_its_rollback_announces_it(eager):
    eager.app.sagas.publish("paid", {"amount": 0})
    assert entries(eager) == ["apology {'amount': Decimal('0')}"]


@pytest.mark.parametrize("is_eager", [False, True])
def test_what_an_atomic_action_starts_or_publishes_is_rolled_back_with_it(deploy, is_eager):
    service = deploy(APP, celery={"task_always_eager": is_eager})
    if not is_eager:
        service.worker()
    assert service.app.handover.start().wait(60).state == "completed"
    if not is_eager:
        settle(service)
    assert sorted(entries(service)) == [
        "receipt 'published by attempt 2'",
        "receipt 'started by attempt 2'",
    ]


def test_a_run_that_was_started_directly_begins_a_correlation(eager):
    eager.app.booking.start(TEN, id="by-hand")
    runs = cli_json(eager, "list", "--correlation", "by-hand")
    assert [(run["saga"], run["state"]) for run in runs] == [
        ("receipt", "completed"),
        ("booking", "completed"),
    ]


def test_an_id_stays_bound_to_its_event_even_when_pruned(eager):
    sagas = eager.app.sagas
    sagas.publish("paid", TEN, id="p-1")
    assert "Pruned 2" in cli(eager, "events", "prune", "--older-than", "0s").output
    assert eager.query("SELECT envelope FROM sagaflow.outbox") == [(None,), (None,)]
    sagas.publish("paid", {"amount": Decimal("10.5")}, id="p-1")
    for event, payload in (("paid", {"amount": 11}), ("booked", TEN)):
        with pytest.raises(EventConflict, match="'p-1'"):
            sagas.publish(event, payload, id="p-1")
    assert len(entries(eager, "booked")) == 1


def test_a_replay_after_its_runs_were_pruned_does_nothing(eager):
    eager.app.sagas.publish("paid", TEN)
    assert cli_json(eager, "prune", "--older-than", "0s")["pruned"] == 2
    assert cli_json(eager, "events", "replay", "--since", "2001-01-01")["replayed"] == 2
    eager.app.sagas.publish("booked", "next")
    settle(eager)
    assert len(entries(eager)) == 3
    assert cli_json(eager, "dlq", "list") == []


def test_mistakes_are_named(eager):
    sagas = eager.app.sagas
    for arguments, options, message in (
        (("paid.*",), {}, "no wildcards"),
        (("paid", {"when": object()}), {}, "payload.when"),
        (("paid", "x" * 1_000_000), {}, "960 KiB"),
        (("paid",), {"id": 7}, "must be a str"),
    ):
        with pytest.raises(InvalidValue, match=message):
            sagas.publish(*arguments, **options)
    with pytest.raises(InvalidValue, match="must be a str"):
        eager.app.booking.run_id_for(7)
    with pytest.raises(DefinitionError, match="cannot name an event"):
        sagas.saga("all", eager.app.book, on="#")
    assert "atomic=True" in eager.app.careless.start().wait(30).failure.reason
    assert eager.query("SELECT FROM sagaflow.outbox") == []


def test_an_invalid_event_waits_for_fixed_code_unless_it_was_closed(deploy):
    service = deploy(APP)
    strict = service.worker(pool="solo")
    for id in ("kept", "closed"):
        service.app.sagas.publish("paid", {"amount": f"secret-{id}"}, id=id)
    service.app.sagas.publish("paid", TEN)
    found = letters(service, 2)
    settle(service)
    assert entries(service, "booked") == ["booked Decimal('10.50')"]
    assert all("input.amount" in letter["detail"] for letter in found)
    alerts = service.query("SELECT data::text FROM sagaflow.alert")
    assert len(alerts) == 2
    assert "secret" not in f"{alerts}{found}{strict.output()}"

    cli(service, "close", next(each["run_id"] for each in found if "'closed'" in each["detail"]))
    strict.stop()
    service.worker(pool="solo", env={"TEST_RELEASE": "lenient"})
    cli(service, "events", "replay", "--since", "1h", "--event", "paid")
    settle(service)
    assert len(entries(service, "booked")) == 1
    cli(service, "dlq", "retry", "--saga", "booking.event")
    settle(service)
    assert entries(service, "booked") == ["booked 'secret-kept'", "booked Decimal('10.50')"]
    assert cli_json(service, "dlq", "list") == []


def test_an_invalid_event_parks_on_the_queue_that_its_subscriber_is_routed_to(deploy):
    service = deploy(APP, celery={"task_routes": {"sagaflow.step.book": {"queue": "books"}}})
    service.worker(pool="solo", queues=["books"])

    service.app.sagas.publish("paid", {"amount": "much"})

    assert [letter["saga"] for letter in letters(service, 1)] == ["booking.event"]


def test_old_code_keeps_events_for_a_subscription_that_it_lacks(deploy):
    service, new = deploy(APP), {"TEST_RELEASE": "new"}
    service.worker(pool="solo", env=new).stop()
    old = service.worker(pool="solo")
    service.app.sagas.publish("paid", {"amount": 5})
    until(lambda: entries(service, "receipt"), "the old worker's part")
    until(lambda: old.received().count("sagaflow.deliver_events") > 3, "it to be asked again")
    [finding] = cli_json(service, "check", "events", "--max-wait", "0s", code=1)["checks"]
    assert "sagaflow events unsubscribe audit paid" in finding["detail"]
    service.worker(pool="solo", env=new).wait_for_sweeper()  # Which subscribes as it starts.
    settle(service)
    assert entries(service, "audit") == ["audit {'amount': 5}"]

    cli(service, "events", "unsubscribe", "booking", "paid", "--yes", code=1)
    cli(service, "events", "unsubscribe", "audit", "paid", "--yes")
    service.app.sagas.publish("paid", {"amount": 6})
    settle(service)
    assert (len(entries(service, "booked")), len(entries(service, "audit"))) == (2, 1)


def test_a_publisher_need_not_import_the_subscribers(eager):
    eager.app.sagas.migrate()
    eager.load(TILL).sagas.publish("paid", TEN)
    assert eager.query("SELECT saga FROM sagaflow.inbox") == [("booking",)]
