"""The writer on PostgreSQL: a claim that is held, and many runs in one commit."""

import psycopg
import pytest

from sagaflow import DatabaseUnavailable, Refused
from sagaflow.core.changes.moves import Request
from sagaflow.core.move import Move
from sagaflow.runtime.engine.writer import Write
from sagaflow.store import runs
from sagaflow.store.store import Held
from tests.support.provider import PATIENCE, REFUSE

LAST_COMMITS = "SELECT count(DISTINCT xmin::text) FROM sagaflow.event WHERE type = 'retry'"


@pytest.fixture
def shop(deploy):
    return deploy(celery={"task_always_eager": True})


def test_a_held_claim_makes_no_call_and_loses_no_report(shop, monkeypatch):
    store, ledger, holds = shop.app.sagas._engine.store, shop.ledger(), []
    save = store.save

    def hold_pack_once(executor, id, changes):
        if changes.claim and changes.claim.action == "pack" and not holds:
            holds.append(Held(changes.claim.started_at + 3600))
            return holds[0]
        return save(executor, id, changes)

    monkeypatch.setattr(store, "save", hold_pack_once)
    run = shop.start("orders.pickup", ledger)

    assert ledger.called == ["charge"]
    assert (shop.outcomes(ledger, "charge"), shop.outcomes(ledger, "pack")) == (["applied"], [])
    [(due_at,)] = shop.query("SELECT date_part('epoch', due_at) FROM sagaflow.wake")
    assert due_at == pytest.approx(holds[0].until, abs=0.001)
    assert run.wait(PATIENCE).state == "completed"
    assert ledger.called == ["charge", "pack"]


@pytest.fixture
def parked(shop):
    """The ledgers of four parked runs, by id. A retry completes them."""
    ledgers = [shop.ledger() for _ in range(4)]
    for ledger in ledgers:
        ledger.script("send_invoice", REFUSE)
        assert shop.finish("parking.invoicing", ledger).state == "parked"
    return {ledger.run_id: ledger for ledger in ledgers}


def retries(engine, ids):
    return [Write(engine.load(id), Request(Move.RETRY)) for id in ids]


def assert_each_was_retried_once(shop, ledgers):
    for ledger in ledgers:
        run = shop.wait(ledger)
        assert [line.event for line in run.history].count("retry") == 1
        assert (run.state, ledger.effects) == ("completed", ["charge", "send_invoice", "pack"])


def test_many_runs_share_one_commit(shop, parked):
    engine = shop.app.sagas._engine

    engine.writer.write_many(retries(engine, parked))

    assert shop.query(LAST_COMMITS) == [(1,)]
    assert_each_was_retried_once(shop, parked.values())


def test_a_run_in_conflict_fails_no_other(shop, parked):
    engine, (closed, *others) = shop.app.sagas._engine, parked
    batch = retries(engine, parked)
    shop.app.sagas.get(closed).close()

    refusal, *answers = engine.writer.write_many(batch)

    assert isinstance(refusal, Refused)
    assert [answer.changes.state for answer in answers] == ["running"] * 3
    assert_each_was_retried_once(shop, map(parked.get, others))


def test_the_statement_for_many_waits_for_no_locked_run(shop, parked, monkeypatch):
    engine, (locked, *others) = shop.app.sagas._engine, parked
    save_many, saved = runs.save_many, []
    with psycopg.connect(shop.database_url) as holder:
        holder.execute("SELECT FROM sagaflow.run WHERE id = %s FOR UPDATE", (locked,))

        def save_then_unlock(*arguments):
            saved.extend(clocks := save_many(*arguments))
            holder.rollback()
            return clocks

        monkeypatch.setattr(runs, "save_many", save_then_unlock)
        engine.writer.write_many(retries(engine, parked))

    assert sorted(saved) == sorted(others)
    assert_each_was_retried_once(shop, parked.values())


def test_many_runs_are_written_once_when_their_reply_is_lost(shop, parked, monkeypatch):
    engine, save_many = shop.app.sagas._engine, runs.save_many

    def unanswered(*arguments):
        save_many(*arguments)
        raise DatabaseUnavailable("the reply was lost")

    monkeypatch.setattr(runs, "save_many", unanswered)
    answers = engine.writer.write_many(retries(engine, parked))

    assert [answer.changes.state for answer in answers] == ["running"] * 4
    assert_each_was_retried_once(shop, parked.values())
