"""Actions that use the ORM, on a real worker."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY_THEN_LOSE_REPLY, PATIENCE


def test_sigkill_between_the_write_and_the_commit(site, ledger):
    first, second = ledger.hold("pause"), ledger.hold("pause")
    site.get("start", ledger, saga="atomic", input="pause")
    os.kill(first.wait().pid, signal.SIGKILL)
    assert second.wait().attempt == 2
    assert site.journal(ledger) == []
    second.release()
    assert site.wait(ledger).state == "completed"
    assert site.journal(ledger) == ["written"]
    writers = "SELECT xmin::text FROM journal WHERE run_id = %s UNION "
    writers += "SELECT xmin::text FROM sagaflow.attempt WHERE run_id = %s AND outcome = 'applied'"
    assert len(site.query(writers, ledger.run_id, ledger.run_id)) == 1


@pytest.mark.parametrize(
    ("what", "error"),
    [
        ("catch integrity error", "can only roll back"),
        ("catch raw error", "can only roll back"),
        ("set rollback", "can only roll back"),
        ("commit", "cannot commit"),
        ("leave a block open", "without leaving"),
        ("write elsewhere", "a write to 'archive' was refused"),
        ("hide other write", "a write to 'archive' was refused"),
        ("use ctx.db", "uses the ORM"),
        ("callbacks then reject", "no"),
    ],
)
def test_an_action_that_cannot_commit_fails_and_leaves_nothing(site, ledger, what, error):
    run = site.finish("local", ledger, what)
    assert run.state == "compensated"
    assert error in run.steps["misbehave"].error.text
    assert (site.journal(ledger), ledger.called) == (["reserved", "released"], [])
    with closing(sqlite3.connect(site.archive)) as archive:
        assert archive.execute("SELECT * FROM journal").fetchall() == []


@pytest.mark.parametrize(
    ("what", "error"),
    [
        ("call a writing function", "a write to 'other' was refused"),
        ("hide a writing function", "a write to 'other' was refused"),
        ("copy elsewhere", "read-only transaction"),
    ],
)
def test_postgresql_refuses_any_write_on_another_alias(site, ledger, what, error):
    site.query(
        "CREATE TABLE IF NOT EXISTS elsewhere (entry text);"
        "CREATE OR REPLACE FUNCTION write_elsewhere() RETURNS void LANGUAGE sql"
        " AS $$INSERT INTO elsewhere VALUES ('called')$$"
    )
    run = site.finish("atomic", ledger, what)
    assert (run.state, site.query("TABLE elsewhere")) == ("compensated", [])
    assert error in run.steps["misbehave"].error.text


@pytest.mark.parametrize(
    "what", ["catch in savepoint", "read elsewhere", "read postgresql elsewhere"]
)
def test_what_an_atomic_action_may_do(site, ledger, what):
    run = site.finish("writing again", ledger, what)
    assert [(step.state, step.attempts) for step in run.steps.values()] == [("completed", 1)] * 2
    assert site.journal(ledger) == ["written", "other"]


def test_on_commit_callbacks_run_after_the_commit_and_cannot_fail_it(site, ledger):
    run = site.finish("atomic", ledger, "callbacks")
    assert (run.state, run.steps["misbehave"].attempts) == ("completed", 1)
    (call,) = wait_until(lambda: ledger.calls("notify"), PATIENCE, "the callback")
    assert call.detail == ["written"]
    [letter] = site.sagas.get(ledger.run_id).dead_letters  # The one before it has raised.
    assert (letter.reason, letter.resolved_at) == ("callback_failed", None)
    assert "ZeroDivisionError" in letter.detail


def test_a_timeout_in_mid_query_ends_the_query_and_spares_the_next_attempt(site, ledger):
    run = site.finish("slow", ledger)
    assert run.state == "completed"
    assert [(step.attempts, step.error.type) for step in run.steps.values()] == [(2, "Timeout")] * 2
    assert site.journal(ledger) == ["atomic", "ordinary"]
    sleepers = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    wait_until(lambda: not site.query(sleepers), PATIENCE, "the queries to end")


def test_when_and_over_use_the_orm(site, ledger):
    run = site.finish("queries", ledger)
    assert (run.state, run.steps["note_backend[0]"].state) == ("completed", "completed")


def test_steps_share_a_connection(site):
    def shared():  # A busy machine may spread a run over two messages.
        ledger = site.provider.ledger()
        assert site.finish("backends", ledger).state == "completed"
        return len(set(site.results(ledger))) == 1

    assert any(shared() for _ in range(3))


def test_a_connection_lost_between_attempts_costs_none(site, ledger):
    pause, ship = ledger.hold("pause"), ledger.hold("ship")
    site.get("start", ledger, saga="dropped")
    site.query("SELECT pg_terminate_backend(%s, 30000)", pause.wait().detail)
    pause.release()
    ship.wait()
    site.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'INSERT%journal%'"
    )
    ship.release(APPLY_THEN_LOSE_REPLY)
    run = site.wait(ledger)
    assert (run.state, ledger.effects) == ("completed", ["pause", "ship"])
    assert "cannot_tell" not in [entry.event for entry in run.history]


def test_postgresql_restarts_in_mid_run(site, site_postgres, ledger):
    pause = ledger.hold("pause")
    site.get("start", ledger, saga="dropped")
    pause.wait()
    site_postgres.restart()
    pause.release()
    assert site.wait(ledger).state == "completed"
    assert (site.journal(ledger), ledger.effects) == (["shipped"], ["pause", "ship"])


def test_the_async_orm_gets_a_working_connection_after_a_restart(site, site_postgres):
    def states():  # Enough to reach both of the worker's children.
        ledgers = [site.provider.ledger() for _ in range(6)]
        return {site.finish("async", ledger).state for ledger in ledgers}

    assert states() == {"completed"}
    site_postgres.restart()
    assert states() == {"completed"}


def test_async_actions_in_one_process_each_have_a_connection_until_they_end(project):
    project.env["SAGAFLOW_ASYNC_CONCURRENCY"] = "10"
    site = project.open("--concurrency=1")
    ledgers = [site.provider.ledger() for _ in range(4)]
    holds = [ledger.hold("pause") for ledger in ledgers]
    for ledger in ledgers:
        site.get("start", ledger, saga="side by side")
    backends = [hold.wait().detail for hold in holds]

    for ledger, hold in zip(ledgers, holds, strict=True):
        hold.release()
        assert site.wait(ledger).state == "completed"
        assert site.journal(ledger) == ["from a thread", ledger.run_id]

    assert len(set(backends)) == 4
    left = "SELECT FROM pg_stat_activity WHERE pid = ANY (%s)"
    wait_until(lambda: not site.query(left, backends), PATIENCE, "the connections to be closed")
