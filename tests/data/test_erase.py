"""Erasing removes a run's data wherever it was copied, and nothing else."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy.orm import Session

from sagaflow import Applied, EventConflict, InvalidValue, Refused, RunConflict, SagaflowError
from sagaflow.app.operator import Operator
from sagaflow.core.values.envelope import Subscription
from sagaflow.guard import KeyPruned
from sagaflow.runtime.engine import erasure
from sagaflow.services import command, serve
from sagaflow.store import inbox, matches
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
from tests.events.support import cloud_event
from tests.operations.upkeep import cli, pagerduty, sweeping, wait_until_delivered
from tests.support.database import make_engine
from tests.support.endpoint import Endpoint
from tests.support.provider import PATIENCE


@pytest.fixture(autouse=True)
def impatient(monkeypatch, request):
    if "has_just_ended" not in request.node.name:
        monkeypatch.setattr(erasure, "_PATIENCE", 0)


def test_a_tag_erases_all_of_one_customer_and_nothing_of_another(clinic):
    shop = clinic(error_text=True)
    for patient in ("ada", "bob"):
        visit(shop.app, patient)
    metrics = cli(shop, "metrics").stdout
    assert markers_in(shop.database_url, "ada") == KINDS

    said = cli(shop, "erase", "--tag", "patient=ada", "--yes")

    assert (said.exit_code, said.stdout) == (0, "Erased 3 run(s).\n")
    left = dump(shop.database_url).replace("visit-ada", "")
    assert [
        form for form in ('"ada"', "\tada\t", "-ada-", "form-\t", "claim-\t") if form in left
    ] == []
    assert (markers_in(shop.database_url, "ada"), markers_in(shop.database_url, "bob")) == (
        set(),
        KINDS,
    )
    assert_reads_whole(shop.app, "bob")
    ended = [line for line in metrics.splitlines() if "_total{" in line and "runs" in line]
    assert ended
    assert set(ended) <= set(cli(shop, "metrics").stdout.splitlines())


@pytest.mark.parametrize("keys", [(), (OLD,)])
def test_it_records_who_did_it_and_the_id_stays_taken(clinic, keys):
    app = clinic(*keys).app
    before = visit(app, "ada")

    with pytest.raises(InvalidValue, match="by= takes a name"):
        before.erase(by=7)
    with pytest.raises(InvalidValue, match="tags= is empty"):
        app.sagas.find(tags={})
    run = before.erase(by="dpo")

    assert (run.state, run.erased_by, run.tags, run.dead_letters) == ("completed", "dpo", {}, ())
    assert before.updated_at <= run.erased_at
    assert [line.text for line in run.history if line.event == "erase"] == ["erased by dpo"]
    assert before.erase(by="another").erased_by == "dpo"
    assert [each.id for each in app.sagas.find(search="visit-ada")] == ["visit-ada"]
    with pytest.raises(SagaflowError, match="was erased"):
        _ = run.input
    with app.in_ward("secret-ada-carried"):
        assert app.visit.start(before.input, id=run.id).erased_at == run.erased_at
        with pytest.raises(RunConflict, match="another input"):
            app.visit.start({"patient": "eve"}, id=run.id)
    with app.in_ward("another"), pytest.raises(RunConflict, match="another ward"):
        app.visit.start(before.input, id=run.id)


def test_no_digest_is_left_that_would_confirm_a_guess(clinic):
    shop = clinic()
    visit(shop.app, "ada")
    assert sum(Operator(shop.app.sagas).data.prune(timedelta(0))) > 3
    ids = [id for (id,) in shop.query("SELECT id FROM sagaflow.run")]

    assert cli(shop, "erase", "--yes", *ids).exit_code == 0

    stored = shop.query(
        "SELECT input FROM sagaflow.run UNION SELECT digest FROM sagaflow.received "
        "UNION SELECT digest FROM sagaflow.outbox "
        "UNION SELECT value FROM sagaflow.run, json_each_text(carried::json)"
    )
    assert {len(each) for (digests,) in stored for each in digests.split()} == {4}
    assert shop.query("SELECT FROM sagaflow.outbox WHERE envelope IS NOT NULL") == []


def test_a_pruned_run_keeps_its_tags_for_as_long_as_its_events(clinic):
    shop = clinic()
    for patient in ("ada", "bob"):
        visit(shop.app, patient)
    assert sum(Operator(shop.app.sagas).data.prune(timedelta(0))) > 6
    assert (
        cli(
            shop, "guard", "prune", "--database-url", shop.database_url, "--older-than", "0s"
        ).exit_code
        == 0
    )
    assert markers_in(shop.database_url, "ada") == {
        "event",
        "published",
        "command",
        "reply",
        "carried",
    }

    assert cli(shop, "erase", "--tag", "patient=ada", "--yes").exit_code == 0

    assert markers_in(shop.database_url, "ada") == set()
    assert shop.app.sagas.get("visit-bob").tags == {"patient": "bob"}
    assert cli(shop, "events", "prune", "--older-than", "0s").exit_code == 0
    assert (shop.query("TABLE sagaflow.tag"), markers_in(shop.database_url, "bob")) == ([], set())


@pytest.mark.parametrize("how", ["pruned", "erased"])
def test_an_event_that_is_gone_still_guards_its_id_against_another_tenant(clinic, how):
    shop = clinic(OLD)

    def publish(ward):
        with shop.app.in_ward(ward):
            return shop.app.sagas.publish("admitted", {"patient": "ada"}, id="event")

    publish("north")
    gone = ("events", "prune", "--older-than", "0s")
    assert (
        cli(
            shop, *(gone if how == "pruned" else ("erase", "--tag", "patient=ada", "--yes"))
        ).exit_code
        == 0
    )

    assert shop.query("SELECT envelope FROM sagaflow.outbox") == [(None,)]
    assert publish("north") == "event"
    with pytest.raises(EventConflict, match="another ward"):
        publish("south")


def test_an_erased_event_or_call_that_comes_again_is_not_repeated(clinic):
    shop = clinic(OLD)
    app, engine, noting = shop.app, shop.app.sagas._engine, Subscription("noting", "admitted")
    run = visit(app, "ada")
    [(key,)] = shop.query("SELECT key FROM sagaflow.guard_key")
    [noted] = app.sagas.find(saga="noting")
    payload, event = noted.input, noted.event
    for each in (run, noted):
        each.erase()

    with app.in_ward("secret-ada-carried"):
        app.sagas.publish("admitted", payload, id=event.id)
    again = cloud_event(event.id, payload, source=event.source, type="admitted")
    inbox.add(engine.database, engine.keys, noting, "celery", [again])
    app.sagas.publish("nothing")

    assert list(app.sagas.find(saga="noting")) == list(app.sagas.find(state="parked")) == []
    with pytest.raises(EventConflict):
        app.sagas.publish("admitted", {"patient": "eve"}, id=event.id)
    with make_engine(shop.database_url).begin() as db, pytest.raises(KeyPruned):
        app.prescribe(db, "ada", key=key, caller="clinic")


def test_it_refuses_a_run_that_is_live_or_has_an_open_letter_and_erases_the_others(clinic):
    shop = clinic()
    app = shop.app
    visit(app, "ada")
    app.sagas.answer(Applied("another result"), match="claim-visit-ada")
    start_visit(app, "bob")
    app.signing.start(id="waiting")
    app.payment.start(id="paid")
    ids = ("visit-ada", "visit-bob", "waiting", "paid", "nobody")

    trial = json.loads(cli(shop, "erase", *ids, "--dry-run", "--json").stdout)
    assert app.sagas.get("paid").erased_at is None
    said = cli(shop, "erase", *ids, "--yes")

    assert (trial["erased"], len(trial["refused"])) == (["paid"], 4)
    assert (said.exit_code, said.stdout) == (1, "Erased 1 run(s). Refused 4.\n")
    assert said.stderr.splitlines() == [
        "Run 'visit-ada' cannot be erased: it has an open dead letter. Settle and close that "
        "first: sagaflow show visit-ada",
        "Run 'visit-bob' cannot be erased: it is parked, with an open dead letter. Recover or "
        "close it first: sagaflow show visit-bob",
        "Run 'waiting' cannot be erased: it is running. Wait until it has ended, or cancel it.",
        "There is no run 'nobody'.",
    ]
    assert markers_in(shop.database_url, "ada") == KINDS
    assert end_visit(app, "bob").erase().erased_at


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--yes"], "either the ids"),
        (["--saga", "payment", "--yes"], "either the ids"),
        (["paid", "--tag", "a=b", "--yes"], "either the ids"),
        (["--tag", "patient=", "--yes"], "has no value"),
        (["", "--yes"], "Invalid value"),
        (["paid"], "add --yes"),
        (["--tag", "Patient=ada", "--yes"], "No run has a tag named 'Patient'"),
    ],
)
def test_a_slip_erases_nothing(clinic, arguments, says):
    shop = clinic()
    shop.app.payment.start(id="paid")
    shop.app.sagas.publish("admitted", {"patient": "ada"})

    said = cli(shop, "erase", *arguments)
    assert (says in said.stderr, said.exit_code > 0) == (True, True)
    assert shop.query("SELECT FROM sagaflow.run WHERE pruned_at IS NOT NULL") == []


def test_it_waits_for_an_event_that_a_subscriber_has_yet_to_get(clinic):
    shop = clinic(OLD)
    absent = Subscription("absent", "admitted")
    inbox.subscribe(shop.app.sagas._engine.database, {absent: "elsewhere"})
    visit(shop.app, "ada")
    shop = clinic(NEW, OLD)
    assert next(Operator(shop.app.sagas).data.reencrypt()).converted  # Only the outbox.
    run = shop.app.sagas.get("visit-ada")

    with pytest.raises(Refused, match="has an event that is not yet delivered"):
        run.erase()
    assert cli(shop, "events", "unsubscribe", *absent, "--yes").exit_code == 0
    assert run.erase().erased_at


def test_it_waits_for_a_subscriber_whose_copy_is_a_dead_letter_and_then_erases_that(clinic):
    shop = clinic()
    broken = shop.app.sagas.step(name="file", atomic=True, harmless=True)(lambda ctx: None)
    shop.app.sagas.saga("filing", broken, on="examined", input=int)
    run = visit(shop.app, "ada")
    [holder] = shop.app.sagas.find(state="parked")

    with pytest.raises(Refused, match="which has copies of its values, is parked"):
        run.erase()
    holder.close()
    run.erase()

    assert "published" not in markers_in(shop.database_url, "ada")


def test_a_run_that_serves_a_command_stays_while_its_sender_may_want_it_undone(clinic):
    shop = clinic()
    start_visit(shop.app, "ada")
    [served] = shop.app.sagas.find(saga="scanning", state="completed")

    with pytest.raises(Refused, match="whose sender has not ended"):
        served.erase()
    end_visit(shop.app, "ada")
    assert served.erase().erased_at


def test_a_command_that_was_turned_away_goes_with_its_sender(clinic):
    shop = clinic()
    sagas, says = shop.app.sagas, "secret-ada-command"
    ask = command(sagas, "count", within=60, name="ask")(lambda ctx: says)
    count = sagas.step(name="add", atomic=True, harmless=True)(lambda ctx: None)
    serve(sagas, "count", sagas.saga("counting", count, input=int))
    run = sagas.saga("asking", ask).start().wait(PATIENCE)
    assert (run.state, markers_in(shop.database_url, "ada")) == ("compensated", {"command"})

    run.erase()

    assert markers_in(shop.database_url, "ada") == set()


@pytest.mark.parametrize(
    ("terms", "lost", "refused"),
    [("", "1 hour", True), ("", "25 hours", False), (',"window":900', "1 hour", False)],
)
def test_it_waits_a_day_for_a_lost_worker_whose_call_could_do_harm(clinic, terms, lost, refused):
    shop = clinic()
    shop.app.payment.start(id="paid")
    shop.query(
        """
        INSERT INTO sagaflow.attempt (run_id, seq, id, step, side, kind, action, number, key, terms,
            queue, worker, started_at, lease_until, lost_at, outcome)
        SELECT run_id, 0, gen_random_uuid(), step, side, kind, action, 0, key, %s,
            queue, worker, at, at, at, 'lost'
        FROM sagaflow.attempt, LATERAL (SELECT now() - %s::interval) t (at) WHERE step = 'pay'
        """,
        *(f'{{"timeout":1,"settle":1,"attempts":9{terms}}}', lost),
    )

    said = cli(shop, "erase", "paid", "--yes")

    assert (said.exit_code, "may yet report an effect" in said.stderr) == (refused, refused)


def test_the_dead_letter_of_its_event_goes_with_it(clinic):
    shop = clinic()
    app, engine = shop.app, shop.app.sagas._engine
    bodies = [
        cloud_event("e", {"patient": "ada", "says": f"secret-ada-{kind}"}, type="admitted")
        for kind in ("event", "bad")
    ]
    inbox.add(engine.database, engine.keys, Subscription("noting", "admitted"), "celery", bodies)
    app.sagas.publish("nothing")
    [run], [holder] = app.sagas.find(saga="noting"), app.sagas.find(state="parked")

    with pytest.raises(
        Refused, match=f"run '{holder.id}', which has copies of its values, is parked"
    ):
        run.erase()
    holder.close()
    assert markers_in(shop.database_url, "ada") == {"event", "bad"}
    run.erase()
    assert markers_in(shop.database_url, "ada") == set()


def test_an_alert_that_is_owed_still_closes_its_incident_and_has_lost_its_text(clinic, monkeypatch):
    shop = clinic(error_text=True)
    monkeypatch.setattr(matches, "UNTAKEN_AFTER", 0)
    shop.app.sagas.signal("consent", "secret-ada-signal", match="form-visit-ada")
    assert matches.alert_untaken(shop.app.sagas._engine.database)
    start_visit(shop.app, "ada")
    shop.query("UPDATE sagaflow.sink SET storm_gap = NULL")
    shop.query("UPDATE sagaflow.delivery SET held_until = '-infinity'")
    monkeypatch.undo()

    with Endpoint() as endpoint:
        with sweeping(shop, **pagerduty(endpoint)):
            wait_until_delivered(shop, "pagerduty")
        end_visit(shop.app, "ada").erase()
        alerts = str(shop.query("SELECT data FROM sagaflow.alert"))
        with sweeping(shop, **pagerduty(endpoint)):
            *_, opened, resolved = endpoint.wait_for_accepted(3)

    assert ("secret" in alerts, "form-visit" in alerts) == (False, False)
    assert (resolved["event_action"], resolved["dedup_key"]) == ("resolve", opened["dedup_key"])


def test_it_commits_or_rolls_back_with_the_callers_transaction(clinic):
    shop = clinic()
    run = shop.app.payment.start("secret-ada-input", id="paid").wait(PATIENCE)

    with Session(make_engine(shop.database_url)) as session:
        assert run.erase(session=session).erased_at
        session.rollback()
        assert shop.app.sagas.get("paid").input == "secret-ada-input"
        run.erase(session=session)
        session.commit()

    assert markers_in(shop.database_url, "ada") == set()


def test_a_run_whose_key_is_lost_can_be_erased(clinic):
    visit(clinic(OLD).app, "ada")
    shop = clinic(NEW)

    refused = cli(shop, "erase", "--tag", "patient=ada", "--yes")
    assert (refused.exit_code, refused.stdout) == (1, "Erased 0 run(s). Refused 3.\n")
    assert "If it is lost, add --key-is-lost" in refused.stderr
    assert cli(shop, "erase", "--tag", "patient=ada", "--yes", "--key-is-lost").exit_code == 0

    assert shop.app.sagas.get("visit-ada").erased_at
    assert cli(shop, "reencrypt").exit_code == 0
    with pytest.raises(RunConflict):
        shop.app.visit.start({"patient": "ada"}, id="visit-ada")


def test_erasers_and_a_pruner_at_once_count_each_run_once(clinic):
    shop = clinic()
    runs = [shop.app.payment.start(id=f"run-{n}") for n in range(20)]
    data = Operator(shop.app.sagas).data

    with ThreadPoolExecutor(3) as threads:
        jobs = [data.erase(run.id for run in order) for order in (runs, runs[::-1])]
        *erasers, _ = threads.map(list, [*jobs, data.prune(timedelta(0))])

    assert sorted(id for each in erasers for id, did in each if did) == sorted(r.id for r in runs)
    assert shop.query("SELECT ended, pruned FROM sagaflow.run_tally") == [(20, 20)]


def test_a_run_that_has_just_ended_on_a_worker(deploy):
    shop = deploy(CLINIC)
    shop.worker().wait_for_sweeper()

    visit(shop.app, "ada").erase()

    assert markers_in(shop.database_url, "ada") <= {"event", "command", "reply", "carried"}
    assert cli(shop, "erase", "--tag", "patient=ada", "--yes").stdout == "Erased 2 run(s).\n"
    assert markers_in(shop.database_url, "ada") == set()
