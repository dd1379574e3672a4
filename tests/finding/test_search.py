"""Searching by a part of an id, by key and by tag, before and after ids are packed into blocks."""

# ruff: noqa: RUF001
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import text

from sagaflow import InvalidValue
from sagaflow.core.log.states import RunState
from sagaflow.store import finding, id_index
from sagaflow.store.db.database import Database
from sagaflow.testing.processes import wait_until
from tests.finding.shop import Shop
from tests.operations.upkeep import sweeping
from tests.support.database import make_engine, migrate, query, unique_name
from tests.support.provider import PATIENCE

PERSIAN, JAPANESE = "سفارش\u200cها-۱۲", "山田\u3000太郎"
IDS = ["Order-7X", "50%_off", "a\\b", "two\nlines", 'it\'s {"q",}', "NULL", PERSIAN, JAPANESE]
IDS += ["ЗАКАЗ-9", "Straße", "ΟΔΟΣ", "İzmir", "🙂", "caf\u00e9"]
FINDS = {
    "ORDER-7x": ["Order-7X"],
    " der-7\r\n": ["Order-7X"],
    "X": ["Order-7X"],
    "7x": ["Order-7X"],
    "%": ["50%_off"],
    "_": ["50%_off"],
    "5%f": [],
    "\\": ["a\\b"],
    "o\nl": ["two\nlines"],
    '{"Q",': ['it\'s {"q",}'],
    "null": ["NULL"],
    "7x50": [],  # The end of one id and the start of the next.
    "7xx50": [],
    "ش\u200cه": [PERSIAN],
    PERSIAN: [PERSIAN],
    "\u3000田\u3000太\u3000": [JAPANESE],
    "заказ": ["ЗАКАЗ-9"],
    "STRASSE": ["Straße"],
    "ß": ["Straße"],
    "οδος": ["ΟΔΟΣ"],
    "izm": ["İzmir"],
    "İzmir".lower(): ["İzmir"],
    "🙂": ["🙂"],
    "CAFE\u0301": ["caf\u00e9"],
    '\u200b"Order-7X"': ["Order-7X"],
}
_INSERT = """
WITH given AS (
    SELECT * FROM json_to_recordset(%s::json) run (
        id text, at timestamptz, saga text, state text, tags json
    )
), tagged AS (
    INSERT INTO sagaflow.tag SELECT id, key, value, at FROM given, json_each_text(tags)
)
INSERT INTO sagaflow.run (id, created_at, updated_at, secret, state, saga, queue, plan, input)
SELECT id, at, at, gen_random_uuid(), state, saga, 'celery', '{"steps":[]}', '1' FROM given
"""


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_any_part_of_an_id_in_any_case_where_the_database_knows_only_ascii(postgres, encoding):
    name = unique_name("plain")
    options = f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
    query(postgres.url(), f"CREATE DATABASE {name} {options}")
    with closing(Shop(migrate(postgres.url(name)))) as shop:
        shop.waiting.start_many(dict.fromkeys(IDS))

        assert {typed: shop.ids(search=typed) for typed in FINDS} == FINDS
        shop.pack()
        assert shop.database.rows("TABLE sagaflow.unindexed") == []
        assert {typed: shop.ids(search=typed) for typed in FINDS} == FINDS


def test_whole_ids_come_first_and_only_once(shop):
    for id in ("order-1", "ORDER-1", "order-10", "order-11", "order-2"):
        shop.waiting.start(id=id)
    expected = ["order-1", "ORDER-1", "order-11", "order-10"]

    for _ in range(2):
        for size in (1, 2, 3, 50):
            assert paged(shop, size, search="order-1") == expected
        assert shop.ids(search="order-1", state=RunState.COMPLETED) == []
        shop.pack()


def paged(shop, size, **filters):
    found = []
    while page := shop.ids(size, after=found[-1] if found else None, **filters):
        found += page
        assert len(found) == len(set(found))
    return found


def test_every_mix_of_filters_agrees_with_looking_at_each_run(shop, monkeypatch):
    monkeypatch.setattr(id_index, "_BLOCK_CHARACTERS", 60)
    monkeypatch.setattr(finding, "_FEW", 25)
    chance, now = random.Random(16), datetime.now(UTC)
    runs = [
        {
            "id": "".join(chance.choices("abAB-éÉ", k=5)) + f"#{n}",
            "at": now - timedelta(days=chance.randrange(60), hours=12),  # Many are equal.
            "saga": chance.choices(["checkout", "waiting", "refused"], [10, 10, 1])[0],
            "state": chance.choices(["running", "parked", "completed"], [5, 1, 10])[0],
            "tags": {"customer": str(n % 20), "region": chance.choice("ns")},
        }
        for n in range(300)
    ]
    for batch in (runs[:100], runs[100:130], runs[130:260]):
        shop.database.rows(_INSERT, (json.dumps(batch, default=str),))
        shop.pack()
    shop.database.rows(_INSERT, (json.dumps(runs[260:], default=str),))
    for run in runs[::3]:  # These end after they were packed.
        run["state"] = "compensated" if run["state"] == "running" else run["state"]
        shop.database.rows("UPDATE sagaflow.run SET state = %(state)s WHERE id = %(id)s", run)
    runs.sort(key=lambda run: (run["at"], run["id"]), reverse=True)
    choices = {
        "search": ["a", "É", "Ab", "b-", "aba", "#1", "éa-b", "region=n", "customer=3"],
        "saga": ["checkout", "refused"],
        "state": [RunState(each) for each in ("running", "parked", "completed", "compensated")],
        "tags": [{"region": "s"}, {"customer": "3"}, {"region": "n", "customer": "4"}],
        "older_than": [timedelta(days=20)],
        "newer_than": [timedelta(days=45)],
    }
    passes = {
        "search": lambda run, typed: (
            typed.lower() in run["id"].lower() or tuple(typed.split("=")) in run["tags"].items()
        ),
        "saga": lambda run, saga: run["saga"] == saga,
        "state": lambda run, state: run["state"] == state,
        "tags": lambda run, tags: tags.items() <= run["tags"].items(),
        "older_than": lambda run, age: run["at"] < now - age,
        "newer_than": lambda run, age: run["at"] > now - age,
    }

    found = 0
    for _ in range(80):
        names = [name for name in choices if chance.random() < (0.8 if name == "search" else 0.3)]
        filters = {name: chance.choice(choices[name]) for name in names}
        expected = [r["id"] for r in runs if all(passes[n](r, filters[n]) for n in names)]
        assert paged(shop, chance.choice([7, 40]), **filters) == expected, filters
        found += len(expected)
    assert found > 2000


def test_a_key_as_a_dashboard_shows_it(shop):
    shop.checkout.start(id="other").wait(1)
    assert shop.refused.start(id="undone").wait(1).state == "compensated"

    assert shop.found_in_call == {"other": ["other"], "undone": ["undone"]}
    for key in (shop.keys["undone", "charge"], shop.keys["undone", "refund"]):
        for shown in (key, f' "{key.upper()}"\n', key.replace("-", ""), f"Key: {key}-capture"):
            assert shop.ids(search=shown) == ["undone"]
        assert shop.ids(search=key, saga="checkout") == []


def test_a_key_that_was_replaced(shop):
    parked = shop.payout.start(id="paid").wait(1)
    assert parked.resolve(applied=False, new_key=True).wait(1).state == "completed"

    assert [shop.ids(search=key) for key in shop.keys.values()] == [["paid"], ["paid"]]


def test_a_pruned_run_is_found_by_its_id_alone(shop):
    for id in ("packed-1", "loose-1"):
        shop.pack()
        shop.refused.start({"customer": 7}, id=id).wait(1)
    shop.waiting.start({"customer": 7}, id="live-1")
    shop.prune()

    found = finding.list_runs(shop.database, search="-1")
    assert [(run.id, run.state, run.pruned) for run in found] == [
        ("live-1", "running", False),
        ("loose-1", "compensated", True),
        ("packed-1", "compensated", True),
    ]
    assert shop.ids(search="-1", state=RunState.COMPENSATED) == ["loose-1", "packed-1"]
    assert shop.ids(search="-1", state=RunState.COMPLETED) == []
    assert shop.ids() == shop.ids(search="customer=7") == ["live-1"]
    assert shop.ids(search=shop.keys["loose-1", "charge"]) == []
    assert shop.database.rows("SELECT run_id FROM sagaflow.tag") == [("live-1",)]


def test_a_search_that_nothing_could_match_is_refused(shop):
    for typed, message in [("x" * 10**7, "at most 1000"), ("a\0", "Remove it"), (7, "a str")]:
        with pytest.raises(InvalidValue, match=message):
            shop.ids(search=typed)


def test_sweepers_that_pack_at_once_hide_no_run_and_repeat_none(shop):
    ids = [f"order-{n}" for n in range(200)]
    shop.database.rows(
        _INSERT,
        (json.dumps([{"id": id, "at": "now", "saga": "s", "state": "running"} for id in ids]),),
    )

    def sweep():
        with closing(Database(shop.database_url)) as database:
            while database.rows("TABLE sagaflow.unindexed LIMIT 1"):
                id_index.pack(database, 5, enough=1)

    with ThreadPoolExecutor() as pool:
        sweepers = [pool.submit(sweep) for _ in range(2)]
        while not all(each.done() for each in sweepers):
            assert sorted(shop.ids(500, search="der")) == sorted(ids)
    assert [each.result() for each in sweepers] == [None, None]
    assert shop.database.rows("SELECT cardinality(ids) FROM sagaflow.id_block") == [(200,)]


def test_the_sweeper_packs_even_one_id_once_it_has_waited(deploy):
    shop = deploy()
    id = shop.start("orders.checkout", shop.ledger()).id
    assert id_index.pack(shop.app.sagas._engine.database) == 0
    shop.query("UPDATE sagaflow.unindexed SET created_at = created_at - interval '5 min'")

    with sweeping(shop):
        packed = wait_until(lambda: shop.query("SELECT ids FROM sagaflow.id_block"), PATIENCE, "it")

    assert packed == [([id],)]


def test_serializable_starts_conflict_neither_with_each_other_nor_with_packing(shop):
    engine = make_engine(shop.database_url).execution_options(isolation_level="SERIALIZABLE")
    with engine.connect() as one, engine.connect() as two:
        for round in range(2):
            for name, connection in (("one", one), ("two", two)):
                shop.waiting.start({"customer": 7}, id=f"{name}-{round}", session=connection)
            shop.waiting.start(id=f"alone-{round}")
            shop.pack()
        assert one.scalar(text("SHOW transaction_isolation")) == "serializable"
        one.commit()
        two.commit()

    assert shop.ids(search="-0") == ["alone-0", "two-0", "one-0"]
    assert len(shop.ids(tags={"customer": "7"})) == 4
