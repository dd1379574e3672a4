"""With a key, no dump has what users supplied. `reencrypt` brings older values under it."""

import json
from datetime import timedelta

import pytest
from celery import Celery

from sagaflow import Applied, EventConflict, MissingKey, RunConflict, Sagaflow
from sagaflow.app.operator import Operator
from sagaflow.core.values.envelope import Subscription
from sagaflow.guard import KeyReused
from sagaflow.store import inbox, reencryption
from sagaflow.testing.processes import wait_until
from tests.data.support import (
    CLINIC,
    KINDS,
    NEW,
    OLD,
    assert_reads_whole,
    dump,
    end_visit,
    markers_in,
    start_visit,
    visit,
)
from tests.operations.upkeep import cli
from tests.support.database import make_engine
from tests.support.provider import PATIENCE

WAITING = {"kept", "unanswered", "pause", "inbox", "early", "bad", "bulk"}


def leave_things_waiting(shop, patient):
    """One of each kind that no run has taken, and that is stored outside any log."""
    app, engine = shop.app, shop.app.sagas._engine

    def marker(kind):
        return app.marker(kind, patient)

    app.sagas.signal("consent", marker("kept"), match=f"nobody-{patient}")
    app.sagas.answer(Applied(marker("unanswered")), match=f"nobody-{patient}")
    app.sagas.pause("pay", note=marker("pause"))
    with app.in_ward(marker("bulk")):
        app.payment.start_many({f"bulk-{patient}": marker("bulk")})
    absent, noting = Subscription("absent", "admitted"), Subscription("noting", "admitted")
    inbox.subscribe(engine.database, {absent: "elsewhere"}, has_transport=True)
    far_ahead = '{"sagaflowsequence":"lab admitted 9000000000000000 9000000000000001",'
    bodies = [marker("inbox"), f'{far_ahead}"data":"{marker("early")}"}}']
    inbox.add(engine.database, engine.keys, absent, "elsewhere", [each.encode() for each in bodies])
    inbox.add(engine.database, engine.keys, noting, "celery", [b"\xff" + marker("bad").encode()])
    app.sagas.publish("nothing")  # Here, that delivers what waits.


def assert_still_waiting(shop, patient):
    app, engine, operator = shop.app, shop.app.sagas._engine, Operator(shop.app.sagas)
    [(bad,)] = shop.query("SELECT run_id FROM sagaflow.bad_event")
    bodies = shop.query("SELECT body FROM sagaflow.inbox UNION ALL SELECT body FROM sagaflow.early")
    read = [
        [each.values for each in operator.kept(None)],
        [each.note for each in operator.providers()],
        [engine.keys.decrypt_bytes(body, "event") for (body,) in bodies],
        operator.events.body(bad),
        app.sagas.get(f"bulk-{patient}").input,
    ]
    assert [kind for kind in WAITING if app.marker(kind, patient) not in str(read)] == []


@pytest.mark.parametrize(("keys", "shown"), [((), KINDS | WAITING), ((OLD,), set())])
def test_with_a_key_no_marker_is_in_a_dump(clinic, keys, shown):
    shop = clinic(*keys, error_text=True)

    visit(shop.app, "ada")
    leave_things_waiting(shop, "ada")

    assert markers_in(shop.database_url, "ada") == shown
    assert_reads_whole(shop.app, "ada")
    assert_still_waiting(shop, "ada")


@pytest.mark.parametrize("before", [(), (OLD,)])
def test_reencrypt_converts_everything_and_the_old_key_can_go(clinic, before):
    earlier = clinic(*before, error_text=True)
    visit(earlier.app, "ada")
    start_visit(earlier.app, "bob")
    leave_things_waiting(earlier, "ada")
    versions = earlier.query("SELECT id, version, updated_at FROM sagaflow.run ORDER BY id")
    both = clinic(NEW, *before)
    assert_reads_whole(both.app, "ada")

    said = cli(both, "reencrypt")

    assert (said.exit_code, "Every value is now under the first key" in said.stdout) == (0, True)
    assert markers_in(both.database_url, "(?:ada|bob)") == set()
    old_ids = earlier.app.sagas._engine.keys.ids
    assert [id for id in old_ids if f"enc:{id}" in dump(both.database_url)] == []
    assert both.query("SELECT id, version, updated_at FROM sagaflow.run ORDER BY id") == versions
    assert json.loads(cli(both, "reencrypt", "--json").stdout)["converted"] == 0
    after = clinic(NEW)
    assert_reads_whole(after.app, "ada")
    assert_still_waiting(after, "ada")
    end_visit(after.app, "bob")
    assert_reads_whole(after.app, "bob")


def test_reencrypt_goes_on_where_it_was_stopped_and_says_what_it_left(clinic, monkeypatch):
    monkeypatch.setattr(reencryption, "_ROWS", 2)
    monkeypatch.setattr(reencryption, "_PAUSES", (0,))
    clear, shop = clinic(), clinic(NEW)
    clear.app.sagas.pause("pay")
    clear.app.payment.start_many({f"run-{n}": f"secret-ada-input {n}" for n in range(7)})
    clinic(OLD).app.payment.start(id="lost")

    stopped = next(page for page in Operator(shop.app.sagas).data.reencrypt() if page.converted)
    with make_engine(shop.database_url).begin() as db:
        db.exec_driver_sql("SELECT FROM sagaflow.run WHERE id = 'run-5' FOR UPDATE")
        said = cli(shop, "reencrypt")

    assert (stopped.converted, said.exit_code) == (1, 1)
    assert "Converted 5 row(s).\nLeft 1 that were in use" in said.stdout
    assert "Left 1. A stored value is encrypted with key" in said.stdout
    assert json.loads(cli(clinic(NEW, OLD), "reencrypt", "--json").stdout)["converted"] == 2
    assert markers_in(shop.database_url, "ada") == set()
    assert "There is no key" in cli(clear, "reencrypt").stderr


def test_reencrypt_never_writes_over_a_newer_value(clinic, monkeypatch):
    clear, shop, write = clinic(), clinic(NEW), reencryption._write
    clear.app.sagas.answer(Applied("first"), match="claim")

    def after_another_answer(database, table, rows):
        shop.app.sagas.answer(Applied("second"), match="claim")
        return write(database, table, rows)

    monkeypatch.setattr(reencryption, "_write", after_another_answer)

    assert cli(shop, "reencrypt").exit_code == 0
    assert Operator(shop.app.sagas).kept(None)[0].values == ['"first"', '"second"']


def test_reencrypt_runs_beside_live_workers(deploy, clinic):
    before = clinic(OLD)
    before.app.sagas.pause("pay")
    ids = [f"run-{n}" for n in range(150)]
    before.app.payment.start_many({id: f"secret-ada-input {id}" for id in ids})
    shop = deploy(CLINIC, encryption_keys=f"{NEW},{OLD}")
    shop.worker(pool="threads", concurrency=4)
    live = "SELECT FROM sagaflow.run WHERE state <> 'completed'"

    shop.app.sagas.resume("pay")
    shop.wait_for_call(shop.provider.ledger(ids[0]), "pay")
    converted = json.loads(cli(shop, "reencrypt", "--json").stdout)["converted"]

    wait_until(lambda: not shop.query(live), PATIENCE, "every run to complete")
    assert converted == len(ids)
    for id in ids:
        ledger = shop.provider.ledger(id)
        assert ledger.called == ledger.effects == ["pay", "post"]
        assert ledger.calls("post")[0].detail == f"secret-ada-input {id}"
    assert len(list(clinic(NEW).app.sagas.find(state="completed"))) == len(ids)


@pytest.mark.parametrize("before", [(), (OLD,)])
def test_what_was_sent_before_a_new_key_is_known_as_a_repeat(clinic, before):
    def send(shop, value):
        with make_engine(shop.database_url).begin() as db:
            outcome = shop.app.prescribe(db, value, key='"k"' if shop is first else "k", caller=1)
        shop.app.sagas.answer(Applied("yes"), match="claim")
        shop.app.sagas.publish("admitted", {"patient": value}, id="event")
        return outcome

    first, shop = clinic(*before), clinic(NEW, *before)
    first.app.payment.start("ada", id="pruned")
    assert sum(Operator(first.app.sagas).data.prune(timedelta(0))) == 1

    assert send(first, "ada") == send(shop, "ada")
    assert shop.app.payment.start("ada", id="pruned").state == "completed"
    assert cli(shop, "events", "replay", "--since", "1h").exit_code == 0
    shop.app.sagas.publish("nothing")

    assert [run.saga for run in shop.app.sagas.find()] == ["noting"]
    assert Operator(shop.app.sagas).kept(None)[0].values == ['"yes"']
    with pytest.raises(KeyReused):
        send(shop, "bob")
    with pytest.raises(EventConflict):
        shop.app.sagas.publish("admitted", {"patient": "bob"}, id="event")
    with pytest.raises(RunConflict):
        shop.app.payment.start("bob", id="pruned")


def test_a_guard_uses_the_keys_of_the_environment_or_of_its_sagaflow(clinic, monkeypatch):
    shop = clinic()

    def call(patient):
        with make_engine(shop.database_url).begin() as db:
            return shop.app.prescribe(db, patient, key=patient, caller="clinic")

    monkeypatch.setenv("SAGAFLOW_ENCRYPTION_KEYS", OLD)
    assert call("ada") == call("ada") == Applied("secret-ada-outcome")
    monkeypatch.setenv("SAGAFLOW_ENCRYPTION_KEYS", NEW)
    with pytest.raises(MissingKey):
        call("ada")
    monkeypatch.setenv("SAGAFLOW_ENCRYPTION_KEYS", f"{NEW},{OLD}")
    assert cli(shop, "guard", "reencrypt", "--database-url", shop.database_url).exit_code == 0
    monkeypatch.delenv("SAGAFLOW_ENCRYPTION_KEYS")
    sagas = Sagaflow(Celery(set_as_current=False), shop.database_url, encryption_keys=NEW)

    assert (call("ada").result, call("bob").result) == ("secret-ada-outcome", "secret-bob-outcome")
    assert markers_in(shop.database_url, "(?:ada|bob)") == set()
    sagas.close()
