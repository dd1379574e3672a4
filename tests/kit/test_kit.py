from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from celery import Celery
from redis import Redis
from sqlalchemy import text
from sqlalchemy.orm import Session

from sagaflow import (
    Applied,
    ConfigurationError,
    Sagaflow,
    SignalRefused,
    TryAgain,
    guard,
    sleep,
    wait_for,
)
from sagaflow.testing import FakeProvider, Kit
from tests.kit.trip import DAY, declare
from tests.support.database import make_engine, query


def harmless(sagas, name, function=lambda ctx: None, **options):
    return sagas.step(idempotent=True, harmless=True, name=name, **options)(function)


def test_wait_skips_backoff_and_timers(sagas, saga_kit):
    def busy_at_first(ctx):
        if ctx.attempt == 1:
            raise TryAgain(after=timedelta(hours=1))

    flow = harmless(sagas, "first", busy_at_first) | sleep(30 * DAY) | harmless(sagas, "second")

    run = sagas.saga("slow", flow).start().wait()

    assert run.state == "completed"
    assert saga_kit.calls == ["first", "first", "second"]
    assert (run.updated_at - run.created_at) // timedelta(hours=1) == 30 * 24 + 1
    assert (saga_kit.now - datetime.now(UTC)).days == 30


def test_advance_goes_so_far_and_no_further(sagas, saga_kit):
    paid = wait_for("paid", timeout=30 * DAY)
    saga = sagas.saga("invoice", harmless(sagas, "bill") | paid)
    prompt, late = saga.start(), saga.start()
    assert saga_kit.calls == []

    saga_kit.advance(29 * DAY)
    prompt.signal("paid", "cheque")
    assert sagas.get(late.id).steps["paid"].state == "in_progress"
    saga_kit.advance(2 * DAY)

    assert sagas.get(prompt.id).result(paid) == "cheque"
    assert sagas.get(late.id).failure.cause == "timed_out"
    assert (sagas.get(late.id).updated_at - late.created_at).days == 30


def test_an_action_is_replaced_until_the_kit_closes(sagas):
    ship = sagas.step(idempotent=False, irreversible=True, name="ship")(lambda ctx: "real")
    ship.verify(lambda ctx: Applied("really found"))
    saga = sagas.saga("shipping", ship)

    with Kit() as kit:
        kit.replace(ship, lambda ctx: 1 / 0, verify=lambda ctx: Applied("found"))
        assert saga.start(id="same").wait().result(ship) == "found"
        assert kit.calls == ["ship", "ship.verify"]
        kit.advance(DAY)
    with Kit() as kit:
        run = saga.start(id="same").wait()
        assert run.result(ship) == "real"
        assert run.updated_at < datetime.now(UTC) + timedelta(hours=1)


def test_a_parked_run_can_be_recovered(sagas, saga_kit):
    trip = declare(sagas, saga_kit)
    trip.hotel.refuse("book")
    trip.gateway.refuse("refund", times=1)

    parked = trip.saga.start().wait()

    assert parked.state == "parked"
    assert parked.retry().wait().state == "compensated"
    assert saga_kit.calls == ["reserve", "charge", "book", "refund", "refund", "release"]


def test_runs_take_turns_at_a_lock(sagas, saga_kit):
    step = harmless(sagas, "hold", lambda ctx: None, if_fails="park")
    saga = sagas.saga("locked", step | sleep(DAY), lock=lambda input: "one")
    first, second = saga.start(), saga.start()
    assert (second.wait().updated_at - first.created_at).days == 2

    saga_kit.replace(step, lambda ctx: 1 / 0)
    assert saga.start(id="stuck").wait().state == "parked"
    with pytest.raises(TimeoutError, match="'stuck' holds its lock"):
        saga.start().wait()


def test_a_start_joins_a_session_on_the_test_database(sagas, saga_kit):
    saga = sagas.saga("joined", harmless(sagas, "step"))
    with Session(saga_kit.engine) as session:
        saga.start(session=session)
        session.rollback()
        saga.start(session=session)
        session.commit()

    saga_kit.advance()

    assert saga_kit.calls == ["step"]


def test_the_apps_own_database_is_left_alone(database_url):
    sagas = Sagaflow(Celery(broker="memory://", set_as_current=False), database_url=database_url)

    @sagas.step(atomic=True, harmless=True)
    def write(ctx):
        ctx.db.execute(text("CREATE TABLE written ()"))

    saga = sagas.saga("writing", write | sleep(DAY))
    with Kit() as kit, Session(make_engine(database_url)) as session:
        assert saga.start().wait().state == "completed"
        assert kit.sql("SELECT * FROM written") == []
        with pytest.raises(ConfigurationError, match="Bind the session to saga_kit"):
            saga.start(session=session)
        session.commit()
        untouched = "SELECT to_regclass('written'), sagaflow.now() < now() + '1h', count(*)"
        assert query(database_url, f"{untouched} FROM sagaflow.run") == [(None, True, 0)]

    saga.start(id="real")
    sagas.close()
    assert query(database_url, "SELECT id FROM sagaflow.run") == [("real",)]
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        query(kit.database_url, "SELECT 1")


def test_the_kit_keeps_the_clock_under_task_always_eager(sagas, saga_kit):
    sagas._engine.celery.conf.task_always_eager = True

    run = sagas.saga("eager", harmless(sagas, "step") | sleep(DAY)).start()

    assert saga_kit.calls == []
    assert run.wait().state == "completed"


def test_a_tests_own_sql_error_is_the_drivers(saga_kit):
    with pytest.raises(psycopg.errors.UndefinedTable, match="stock"):
        saga_kit.sql("SELECT * FROM stock")


def test_an_event_starts_its_subscriber_and_reaches_no_transport(saga_kit, redis):
    url = redis.url(11)
    celery = Celery(set_as_current=False)
    sagas = Sagaflow(celery, saga_kit.database_url, event_url=url, event_source="shop")
    announce = sagas.step(atomic=True, harmless=True, name="announce")(lambda c: c.publish("sold"))
    sagas.saga("restock", harmless(sagas, "reorder"), on="sold")
    sagas.migrate()

    sagas.saga("sell", announce).start().wait()

    assert saga_kit.calls == ["announce", "reorder"]
    with Redis.from_url(url) as transport:
        assert transport.keys() == []


def test_two_apps_each_run_their_own_sagas(sagas, saga_kit):
    other = Sagaflow(Celery(set_as_current=False), database_url=saga_kit.database_url)
    sagas.saga("one", harmless(sagas, "ours")).start()
    other.saga("two", harmless(other, "theirs")).start()

    saga_kit.advance()

    assert sorted(saga_kit.calls) == ["ours", "theirs"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda kit, step: kit.advance(-1), "0 or more seconds"),
        (lambda kit, step: kit.advance(float("inf")), "use wait"),
        (lambda kit, step: kit.replace("step", print), "takes a step or a compensation"),
        (lambda kit, step: kit.replace(step, verify=repr), "no verify to replace"),
        (lambda kit, step: Kit().__enter__(), "already open"),
    ],
)
def test_a_mistake_is_named(sagas, saga_kit, mistake, words):
    with pytest.raises(ConfigurationError, match=words):
        mistake(saga_kit, harmless(sagas, "step"))


@pytest.mark.parametrize(
    ("server", "words"),
    [("localhost", "must be a PostgreSQL URL"), ("postgresql:///x?host={}", "CREATEDB")],
)
def test_an_unusable_server_is_named(monkeypatch, tmp_path, server, words):
    monkeypatch.setenv("SAGAFLOW_TEST_POSTGRES", server.format(tmp_path))
    with pytest.raises(ConfigurationError, match=words), Kit():
        pass


class TestFakeProvider:
    def test_it_forgets_a_key_after_its_window(self, saga_kit):
        gateway = FakeProvider("charge", "refund", window=DAY)
        assert gateway.charge(5, idempotency_key="k") == "charge-1"
        saga_kit.advance(timedelta(hours=23))
        assert gateway.charge(5, idempotency_key="k") == "charge-1"
        assert gateway.refund(idempotency_key="k") == "refund-1"
        saga_kit.advance(timedelta(hours=1))
        assert gateway.charge(5, idempotency_key="k") == "charge-2"
        assert [effect.args for effect in gateway.ledger] == [(5,), (), (5,)]

    def test_a_late_effect_lands_on_the_kits_clock(self, saga_kit):
        carrier = FakeProvider("ship", key="reference")
        carrier.apply_late("ship", after=timedelta(hours=1))
        with pytest.raises(ConnectionError):
            carrier.ship(reference="k")
        assert carrier.find("ship", "k") is None
        saga_kit.advance(timedelta(hours=1))
        assert carrier.find("ship", "k") == "ship-1"

    def test_it_plays_its_script_in_order(self):
        gateway = FakeProvider("charge")
        gateway.refuse("charge", KeyError("declined"), times=1)
        gateway.lose_reply("charge")
        for error, count in ((KeyError, 0), (ConnectionError, 1)):
            with pytest.raises(error):
                gateway.charge(idempotency_key="k")
            assert gateway.count("charge") == count
        assert gateway.charge(idempotency_key="k") == "charge-2"

    def test_a_kit_puts_it_back(self):
        gateway = FakeProvider("charge")
        with Kit():
            gateway.charge()
            gateway.refuse("charge")
        assert gateway.charge() == "charge-1"

    def test_a_misspelt_operation_does_not_count_as_zero(self):
        with pytest.raises(ConfigurationError, match="Use: charge"):
            FakeProvider("charge").count("charges")
        with pytest.raises(AttributeError, match="no 'refund'"):
            FakeProvider("charge").refund()


def test_a_session_left_open_does_not_keep_the_kit_from_closing(sagas):
    with Kit() as kit:
        forgotten = Session(kit.engine)
        sagas.saga("nap", sleep(1)).start(session=forgotten)

    forgotten.invalidate()
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(kit.database_url)


def test_a_signal_that_is_refused_as_late_stores_the_rollback(sagas, saga_kit):
    run = sagas.saga("waiting", wait_for("paid", timeout=60)).start()
    saga_kit.advance()
    saga_kit._clock.move_to(saga_kit._clock.now() + 61)  # With no worker to see it.

    with pytest.raises(SignalRefused, match="too late"):
        run.signal("paid")

    assert sagas.get(run.id).state == "compensated"


def test_the_guard_s_upkeep_stays_on_the_kit_s_database():
    elsewhere = "postgresql:///production?host=/nowhere"
    with Kit():
        assert guard.migrate(elsewhere) is False
        assert guard.prune(elsewhere, older_than=timedelta(0)) == 0
