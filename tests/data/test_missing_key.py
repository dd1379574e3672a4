"""A process that lacks a key leaves alone what it cannot read, alerts that, and causes no doubt."""

import re
import time

import pytest

from sagaflow import Applied, DatabaseUnavailable, MissingKey
from sagaflow.testing.processes import wait_until
from tests.data.support import CLINIC, NEW, OLD, markers_in, start_visit, visit
from tests.events.support import OnKombu
from tests.operations.upkeep import cli, sweeping, webhook
from tests.support.database import unique_name
from tests.support.endpoint import Endpoint
from tests.support.provider import PATIENCE

BOTH = {"SAGAFLOW_ENCRYPTION_KEYS": f"{NEW},{OLD}"}


def missing_key_alerts(shop):
    sql = "SELECT data->>'detail' FROM sagaflow.alert WHERE type = 'key.missing'"
    return [each for (each,) in wait_until(lambda: shop.query(sql), PATIENCE, "the alert")]


def move_to_the_new_key(clinic):
    """As if another worker, whose first key is the new one, had written to the run."""
    shop = clinic(NEW, OLD)
    assert cli(shop, "reencrypt").exit_code == 0
    shop.query("UPDATE sagaflow.run SET version = version + 1")
    shop.query(
        "INSERT INTO sagaflow.event SELECT id, version, now(), 'step_missing', NULL, NULL, "
        "json_build_object('note', 'enc:' || %s || ':AAAA') FROM sagaflow.run",
        shop.app.sagas._engine.keys.ids[0],
    )
    return lambda: shop.query("DELETE FROM sagaflow.event WHERE type = 'step_missing'")


def test_runs_and_events_wait_for_a_worker_that_has_it_and_that_is_alerted_once(deploy):
    hour = time.time() // 3600
    with Endpoint() as endpoint:
        shop = deploy(CLINIC, encryption_keys=OLD, **webhook(endpoint))
        keyless = shop.worker(env={"SAGAFLOW_ENCRYPTION_KEYS": ""})
        ledgers = [shop.ledger() for _ in range(3)]
        for ledger in ledgers:
            shop.start("payment", ledger, "secret-ada-input")
        event = shop.app.sagas.publish("admitted", {"patient": "ada"})

        alert = endpoint.wait_for_accepted(1)[0]
        done = re.compile(r"deliver_events\[.*succeeded")
        wait_until(lambda: done.search(keyless.output()), PATIENCE, "a try at the event")
        given_back = "SELECT FROM sagaflow.inbox WHERE takes = 0 AND held_until = '-infinity'"
        wait_until(lambda: shop.query(given_back), PATIENCE, "the event to be given back")

    assert alert["type"] == "key.missing"
    assert f"key {shop.app.sagas._engine.keys.ids[0]}" in alert["data"]["detail"]
    assert len(missing_key_alerts(shop)) <= 1 + (time.time() // 3600 - hour)
    assert shop.query("SELECT DISTINCT version FROM sagaflow.run") == [(0,)]
    assert [ledger.called for ledger in ledgers] == [[], [], []]

    shop.worker()
    for ledger in ledgers:
        assert (shop.wait(ledger).state, ledger.called) == ("completed", ["pay", "post"])
    started = "SELECT FROM sagaflow.run WHERE id = %s AND state = 'completed'"
    id = shop.app.noting.run_id_for(event)
    wait_until(lambda: shop.query(started, id), PATIENCE, "the event's run")
    assert shop.query("SELECT FROM sagaflow.dead_letter") == []
    assert "Traceback" not in keyless.output()


def test_a_worker_whose_run_moves_to_another_key_in_mid_call_records_its_report(deploy, clinic):
    shop = deploy(CLINIC, encryption_keys=OLD)
    shop.worker()
    ledger = shop.ledger()
    hold = ledger.hold("pay")
    shop.start("payment", ledger)
    hold.wait()
    mend = move_to_the_new_key(clinic)

    hold.release()

    missing_key_alerts(shop)
    assert (shop.outcomes(ledger, "pay"), ledger.called) == (["applied"], ["pay"])
    mend()
    shop.worker(env=BOTH)
    run = deploy(CLINIC, encryption_keys=f"{NEW},{OLD}").wait(ledger)
    assert (run.state, run.dead_letters, ledger.called) == ("completed", (), ["pay", "post"])


def test_a_claim_whose_reply_was_lost_is_given_back(clinic, monkeypatch):
    shop = clinic(OLD)
    store, ledger, mended = shop.app.sagas._engine.store, shop.ledger(), []
    save = store.save

    def lose_the_reply(*arguments, **how):
        save(*arguments, **how)
        mended.append(move_to_the_new_key(clinic))
        raise DatabaseUnavailable("the reply was lost")

    monkeypatch.setattr(store, "save", lose_the_reply)
    with pytest.raises(MissingKey):
        shop.start("payment", ledger)

    assert (shop.outcomes(ledger, "pay"), ledger.called) == (["not_started"], [])
    mended[0]()
    run = (other := clinic(NEW, OLD)).wait(ledger)
    assert (run.state, other.provider.ledger(run.id).called) == ("completed", ["pay", "post"])


def test_a_kept_signal_that_the_worker_cannot_read_is_taken_by_the_next(clinic):
    old, both = clinic(OLD), clinic(NEW, OLD)
    both.app.sagas.signal("signed", "yes", match="form-1")

    old.app.signing.start(id="form-1")
    assert old.query("SELECT outcome FROM sagaflow.attempt") == [("applied",)]

    run = both.app.sagas.get("form-1").wait(PATIENCE)
    assert (run.state, run.result(both.app.signed)) == ("completed", "yes")
    assert both.query("SELECT FROM sagaflow.match WHERE kept_at IS NOT NULL") == []


def test_people_are_told_which_key_and_lists_still_open(clinic):
    start_visit(clinic(OLD).app, "ada")
    shop = clinic(NEW)

    with pytest.raises(MissingKey, match="Add that key to SAGAFLOW_ENCRYPTION_KEYS"):
        shop.app.sagas.get("visit-ada")
    steps = cli(shop, "check", "steps", "--json")
    assert (steps.exit_code, "cannot decrypt runs" in steps.stdout) == (1, True)
    assert "visit-ada" in cli(shop, "list").stdout
    assert "a key that this process lacks" in cli(shop, "dlq", "list", "--json").stdout
    assert "Left 1" in cli(shop, "dlq", "retry").stdout
    clinic(OLD).app.sagas.answer(Applied("yes"), match="nobody")
    assert "nobody" in cli(shop, "kept", "list", "--payloads").stdout
    assert "Discarded 1" in cli(shop, "kept", "discard", "--match", "nobody", "--yes").stdout


def test_an_atomic_action_that_cannot_read_another_run_has_not_started(clinic):
    clinic(NEW).app.payment.start(id="other")
    shop = clinic(OLD)
    sagas, ledger = shop.app.sagas, shop.ledger()
    look = sagas.step(name="look", atomic=True, harmless=True, attempts=1)(
        lambda ctx: sagas.get("other").id
    )

    run = sagas.saga("looking", look).start(id=ledger.run_id)

    assert (sagas.get(run.id).state, shop.outcomes(ledger, "look")) == ("running", ["not_started"])
    assert "look of run" in missing_key_alerts(shop)[0]


@pytest.mark.parametrize(
    ("keys", "says"), [(OLD, "secret-ada-error"), (None, "ConnectionError at")]
)
def test_an_alert_goes_out_with_its_text_or_without(clinic, keys, says):
    shop = clinic(OLD, error_text=True)
    start_visit(shop.app, "ada")

    with Endpoint() as endpoint, sweeping(shop, encryption_keys=keys, **webhook(endpoint)):
        [alert] = endpoint.wait_for_accepted(1)

    assert (says in alert["data"]["detail"], "summary" in alert["data"]) == (True, False)


def test_a_sweeper_that_lacks_it_prunes_nothing_and_says_so(clinic):
    shop = clinic(OLD)
    visit(shop.app, "ada")

    with sweeping(shop, retention="1s"):
        assert "old runs are not pruned" in missing_key_alerts(shop)[0]
    assert shop.query("SELECT FROM sagaflow.run WHERE state = 'pruned'") == []
    with sweeping(shop, retention="1s", encryption_keys=OLD):
        wait_until(lambda: shop.app.sagas.get("visit-ada").pruned_at, PATIENCE, "the pruning")


def test_events_leave_in_clear_and_only_through_a_sweeper_that_has_it(
    deploy, postgres, migrated_template, broker_url
):
    transport = OnKombu(broker_url).settings
    till_url = postgres.create_database(unique_name("till"), migrated_template)
    till = deploy(
        "tests.apps.till",
        database_url=till_url,
        event_source="till",
        encryption_keys=OLD,
        **transport,
    )
    shop = deploy(CLINIC, event_source="clinic", encryption_keys=NEW, **transport)
    shop.worker().wait_for_sweeper()
    event = till.app.sagas.publish("admitted", {"patient": "ada", "says": "secret-ada-event"})

    with sweeping(till, event_source="till", **transport):
        assert "events are not relayed" in missing_key_alerts(till)[0]
    with sweeping(till, event_source="till", encryption_keys=OLD, **transport):
        [run] = wait_until(lambda: list(shop.app.sagas.find()), PATIENCE, "the event's run")

    assert (run.event.id, run.input["says"]) == (event, "secret-ada-event")
    assert markers_in(till_url, "ada") == markers_in(shop.database_url, "ada") == set()
