import os
import signal

import pytest

from sagaflow import RunNotFound
from sagaflow.testing.processes import wait_until
from tests.apps import flask_shop
from tests.flask.conftest import close
from tests.in_flight.support import release, start_held, states
from tests.support.database import query
from tests.support.provider import PATIENCE


def test_actions_verify_when_and_over_each_get_an_app_context(site):
    run = site.finish("tour", site.ledger())
    assert run.state == "completed"
    assert run.result(site.app.greet) == ["corner at corner"]
    assert run.result(site.app.ship) == "corner"


def test_a_kill_between_the_write_and_the_commit_leaves_no_write(site):
    ledger = site.ledger()
    hold = ledger.hold("pause")
    site.start("stock_take", ledger)
    call = hold.wait()
    assert site.journal(ledger) == []  # Though the action has called db.session.commit().
    os.kill(call.pid, signal.SIGKILL)
    run = site.wait(ledger)
    assert site.journal(ledger) == ["attempt 2", "CORNER"]
    assert run.result(site.app.take_stock) == 1


def test_no_write_outside_the_transaction_passes_for_atomic(site):
    for way in flask_shop.ESCAPES:
        ledger = site.ledger()
        run = site.finish("escaping", ledger, way)
        assert (run.state, site.journal(ledger)) == ("compensated", []), way
        assert site.query("SELECT * FROM audit") == []
        assert way == "statement" or "another connection" in str(run.steps["escape"].error)


def test_a_run_started_by_an_atomic_action_commits_with_it(site):
    ledger = site.ledger()
    assert site.finish("parent", ledger).state == "completed"
    assert site.app.sagas.get(f"{ledger.run_id}-2").wait(PATIENCE).state == "completed"
    with pytest.raises(RunNotFound):
        site.app.sagas.get(f"{ledger.run_id}-1")


def test_a_start_that_a_step_leaves_uncommitted_is_committed(site):
    ledger = site.ledger()
    assert site.finish("forgetful", ledger).state == "completed"
    assert site.app.sagas.get(f"{ledger.run_id}-child").wait(PATIENCE).state == "completed"


@pytest.mark.parametrize(
    ("how", "step", "entry"),
    [
        ("set", "completed", "paid"),
        ("flush", "completed", "paid"),
        ("roll back", "completed", "corner"),
        ("reject", "failed", "corner"),
    ],
)
def test_what_a_step_leaves_in_the_session_is_committed_if_it_returns(site, how, step, entry):
    ledger = site.ledger()
    run = site.finish("payment", ledger, how)
    assert (run.steps["mark_paid"].state, site.journal(ledger)) == (step, [entry])


def test_a_step_whose_session_cannot_be_committed_may_have_been_applied(site):
    ledger = site.ledger()
    run = site.finish("payment", ledger, "break a constraint")
    assert (site.outcomes(ledger, "mark_paid"), site.journal(ledger)) == (["error"], ["corner"])
    assert run.steps["mark_paid"].error.type.endswith("NotCommitted")


def test_after_commit_listeners_fire_once_and_after_the_real_commit(site):
    ledger = site.ledger()
    assert site.finish("news", ledger).state == "completed"
    wait_until(lambda: len(ledger.calls("announce")) > 1, PATIENCE, "the listener")
    seen = [call.detail for call in ledger.calls("announce")]
    assert seen == site.journal(ledger) == ["announce first 2", "announce second 2"]


def test_a_workers_children_do_not_use_the_connection_that_they_inherited(site):
    ledgers = [site.ledger(), site.ledger()]
    holds = [ledger.hold("pause") for ledger in ledgers]
    for ledger, hold in zip(ledgers, holds, strict=True):
        site.start("stock_take", ledger)
        hold.wait()
    writing = "SELECT DISTINCT pid FROM pg_locks WHERE relation = 'journal'::regclass"
    assert len(site.query(writing)) == 2
    for ledger, hold in zip(ledgers, holds, strict=True):
        hold.release()
        site.wait(ledger)
        assert site.journal(ledger) == ["attempt 1", "CORNER"]


@pytest.mark.parametrize("level", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_an_atomic_action_has_the_hosts_engine_options(make_app, database_url, level):
    query(database_url, "CREATE SCHEMA tenant")
    options = {"isolation_level": level, "connect_args": {"options": "-c search_path=tenant"}}
    with make_app(eager=True, SQLALCHEMY_ENGINE_OPTIONS=options).app_context():
        assert flask_shop.noting.start().wait(PATIENCE).state == "completed"
    assert query(database_url, "SELECT entry FROM tenant.journal") == [("corner",)]


def test_a_change_left_in_db_session_on_another_database_is_not_dropped_in_silence(
    make_app, database_url, other_database_url
):
    with make_app(eager=True, SAGAFLOW_DATABASE_URL=other_database_url).app_context():
        run = flask_shop.noting.start()
        assert flask_shop.sagas.get(run.id).steps["note"].error.type == "NotAtomic"
    assert query(database_url, "SELECT * FROM journal") == []


def test_a_start_joins_the_atomic_action_when_db_session_is_on_another_database(
    make_app, other_database_url
):
    with make_app(eager=True, SAGAFLOW_DATABASE_URL=other_database_url).app_context():
        flask_shop.parent.start(id="parent").wait(PATIENCE)
    ids = query(other_database_url, "SELECT id FROM sagaflow.run ORDER BY id")
    assert ids == [("parent",), ("parent-2",)]


def test_db_session_on_another_database_is_refused_in_an_atomic_action(
    make_app, database_url, other_database_url
):
    with make_app(eager=True, SAGAFLOW_DATABASE_URL=other_database_url).app_context():
        run = flask_shop.escaping.start("statement").wait(PATIENCE)
    assert "another connection" in str(run.steps["escape"].error)
    assert query(database_url, "SELECT * FROM journal") == []


def test_async_actions_in_one_process_each_have_an_app_context_and_a_session(deploy):
    site = deploy("tests.apps.flask_shop", async_concurrency=10)
    site.worker(concurrency=1)
    with site.app.app.app_context(), site:
        ledgers, holds = start_held(site, "pausing", "pause", 4)
        site.app.db.session.commit()
        for hold in holds:
            hold.wait()
        release(holds)

        assert states(site, ledgers) == {"completed"}
        assert [site.journal(each) for each in ledgers] == [[each.run_id] for each in ledgers]
        close(site.app.app)
