"""What `start` and `start_many` accept, refuse and recognise. No worker is needed."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from sqlalchemy.orm import Session

from sagaflow import InvalidValue, RunConflict, RunNotFound, SagaflowError
from tests.support.database import make_engine


@pytest.fixture
def flows(deploy):
    return deploy("tests.apps.flows")


def stored(flows):
    return flows.query("SELECT count(*) FROM sagaflow.run")[0][0]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_bad_input_is_named_and_nothing_is_written(flows):
    app = flows.app
    for saga, input, id, message in [
        (app.basket, {"lines": [{"sku": 7, "price": 1}]}, None, r"input\.lines\[0\]\.sku"),
        (app.basket, None, None, "does not fit Basket"),
        (app.trip, {"card": object()}, None, r"input\.card is of type object"),
        (app.trip, "x" * 2**20, None, "limit of 1 MiB"),
        (app.trip, nested(100_000), None, "limit of 64 levels"),
        (app.trip, None, "", "1 to 255 characters; this one is empty"),
        (app.trip, None, "x" * 10**7, "1 to 255 characters; this one is 10000000"),
        (app.trip, None, " order-7", "white space"),
        (app.trip, None, "a\0b", r"cannot hold '\\x00'"),
        (app.trip, None, "a\ud800", "cannot hold"),
        (app.trip, None, 7, "must be a str, not int"),
        (app.withdrawal, ["a", "b"], None, "lock= .* must return a str"),
    ]:
        with pytest.raises(InvalidValue, match=message):
            saga.start(input, id=id)
    assert stored(flows) == 0


def test_an_id_stands_for_one_saga_and_one_input(flows):
    app = flows.app
    first = app.trip.start({"a": 1, "b": Decimal("2.50")}, id="it's-7")
    again = app.trip.start({"b": Decimal("2.5"), "a": 1}, id="it's-7")
    assert again.created_at == first.created_at
    with pytest.raises(RunConflict, match="another input"):
        app.trip.start({"a": 2}, id="it's-7")
    with pytest.raises(RunConflict, match="belongs to saga 'trip'"):
        app.nap.start(first.input, id="it's-7")
    assert stored(flows) == 1


def test_get_forgives_pasted_space_and_knows_no_other_id(flows):
    flows.app.trip.start(id="order-7")
    assert flows.app.sagas.get(" order-7\r\n").id == "order-7"
    for id in ("order-8", "", "a\0b", "x" * 1000):
        with pytest.raises(RunNotFound):
            flows.app.sagas.get(id)


def test_wait_times_out_without_a_worker_and_refuses_an_open_transaction(flows):
    with pytest.raises(TimeoutError, match="still running"):
        flows.app.trip.start().wait(0.05)
    with Session(make_engine(flows.database_url)) as session:
        run = flows.app.trip.start(session=session)
        with pytest.raises(SagaflowError, match="Commit, then wait"):
            run.wait(60)


def test_start_many_keeps_order_and_recognises_repeats(flows):
    trip = flows.app.trip
    known = trip.start("a\0", id="b")
    runs = trip.start_many([1, "a\0", 1, Decimal("3.0")], ids=["z", "b", "z", "c"])
    assert [(run.id, run.input) for run in runs] == [("z", 1), ("b", "a\0"), ("z", 1), ("c", 3)]
    assert runs[1].created_at == known.created_at
    assert flows.app.sagas.get("c").input == Decimal("3.0")
    assert trip.start_many([]) == []
    assert len({run.id for run in trip.start_many(iter([1, 1]))}) == 2
    assert stored(flows) == 5


def test_start_many_starts_all_or_none(flows):
    trip = flows.app.trip
    trip.start(1, id="taken")
    with pytest.raises(RunConflict, match="another input"):
        trip.start_many({"new": 1, "taken": 2})
    with pytest.raises(RunConflict, match="given twice"):
        trip.start_many([1, 2], ids=["new", "new"])
    with pytest.raises(InvalidValue, match="At index 1"):
        trip.start_many([1, object()])
    with pytest.raises(InvalidValue, match="one id for each"):
        trip.start_many([1, 2], ids=["new"])
    with pytest.raises(InvalidValue, match="no order"):
        trip.start_many([1, 2], ids={"new", "newer"})
    with pytest.raises(InvalidValue, match="at most 100,000"):
        trip.start_many(iter(int, 1))
    with Session(make_engine(flows.database_url)) as session:
        trip.start_many([1, 2], session=session)
        session.rollback()
    assert stored(flows) == 1


def test_start_many_from_several_threads_in_opposite_orders(flows):
    ids = [f"run-{number}" for number in range(500)]
    with ThreadPoolExecutor() as threads:
        batches = threads.map(
            lambda order: flows.app.trip.start_many(dict.fromkeys(order)), [ids, ids[::-1]] * 2
        )
        assert [len(batch) for batch in batches] == [500] * 4
    assert stored(flows) == 500
