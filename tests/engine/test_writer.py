"""The writer on PostgreSQL: a claim that is held or commits late, and many runs in one commit."""

import time
from itertools import count, islice

import psycopg
import pytest

from sagaflow import DatabaseUnavailable, Refused
from sagaflow.core.changes.moves import Request
from sagaflow.core.move import Move
from sagaflow.runtime.engine.writer import Write
from sagaflow.store import runs
from sagaflow.store.db import fibers
from tests.support.provider import PATIENCE, REFUSE

LAST_COMMITS = "SELECT count(DISTINCT xmin::text) FROM sagaflow.event WHERE type = 'retry'"


@pytest.fixture
def shop(deploy):
    return deploy(celery={"task_always_eager": True})


def test_a_held_claim_makes_no_call_and_loses_no_report(shop):
    ledger = shop.ledger()
    shop.app.sagas.pause("pack")
    run = shop.start("orders.pickup", ledger)

    assert ledger.called == ["charge"]
    assert (shop.outcomes(ledger, "charge"), shop.outcomes(ledger, "pack")) == (["applied"], [])
    assert shop.query("SELECT provider FROM sagaflow.hold") == [("pack",)]
    assert shop.query("SELECT * FROM sagaflow.wake") == []
    shop.app.sagas.resume("pack")
    assert run.wait(PATIENCE).state == "completed"
    assert ledger.called == ["charge", "pack"]


@pytest.mark.parametrize("claimed", ["charge", "pack"])
def test_a_claim_that_commits_after_many_failed_saves_is_called(shop, monkeypatch, claimed):
    engine, ledger, late, tries = shop.app.sagas._engine, shop.ledger(), [], count()
    save = engine.store.save

    def commit_late(executor, id, changes, **how):
        if not late and changes.claim and changes.claim.action == claimed:
            late.append(changes)
        if late and (failures := next(tries)) <= 40:
            if failures == 40:
                assert save(executor, id, late[0])
            raise DatabaseUnavailable("no reply came")
        return save(executor, id, changes, **how)

    monkeypatch.setattr(engine.store, "save", commit_late)
    monkeypatch.setattr(fibers, "sleep", lambda _: time.sleep(0.03))  # Later tries claim nothing.
    shop.start("orders.pickup", ledger)

    assert shop.app.sagas.get(ledger.run_id).state == "completed"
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

    assert dict(engine.writer.write_many(retries(engine, parked))).keys() == parked.keys()

    assert shop.query(LAST_COMMITS) == [(1,)]
    assert_each_was_retried_once(shop, parked.values())


def test_a_run_in_conflict_fails_no_other(shop, parked):
    engine, (closed, *others) = shop.app.sagas._engine, parked
    batch = retries(engine, parked)
    shop.app.sagas.get(closed).close()

    answers = dict(engine.writer.write_many(batch))

    assert isinstance(answers.pop(closed), Refused)
    assert [answer.changes.state for answer in answers.values()] == ["running"] * 3
    assert_each_was_retried_once(shop, map(parked.get, others))


def test_a_locked_run_holds_up_neither_the_others_nor_their_wake_ups(shop, parked):
    engine, (locked, *others) = shop.app.sagas._engine, parked
    with psycopg.connect(shop.database_url) as holder:
        holder.execute("SELECT FROM sagaflow.run WHERE id = %s FOR UPDATE", (locked,))
        outcomes = engine.writer.write_many(retries(engine, parked))

        assert [id for id, _ in islice(outcomes, 3)] == others
        assert [shop.app.sagas.get(id).state for id in others] == ["completed"] * 3

    assert [id for id, _ in outcomes] == [locked]
    assert_each_was_retried_once(shop, parked.values())


def test_many_runs_are_written_once_when_their_reply_is_lost(shop, parked, monkeypatch):
    engine, save_many = shop.app.sagas._engine, runs.save_many

    def unanswered(*arguments):
        save_many(*arguments)
        raise DatabaseUnavailable("the reply was lost")

    monkeypatch.setattr(runs, "save_many", unanswered)
    answers = dict(engine.writer.write_many(retries(engine, parked)))

    assert [answer.changes.state for answer in answers.values()] == ["running"] * 4
    assert_each_was_retried_once(shop, parked.values())
