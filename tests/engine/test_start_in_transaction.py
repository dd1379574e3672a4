"""`start(session=)` joins the caller's transaction."""

import sys

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from sagaflow import RunNotFound
from sagaflow.testing.processes import Process
from tests.support.database import make_engine
from tests.support.provider import PATIENCE
from tests.support.worker import ROOT

WRITE_ORDER = text("INSERT INTO journal (run_id, entry) VALUES (:run_id, 'order')")


@pytest.fixture(params=["session", "connection"])
def session(request, shop):
    engine = make_engine(shop.database_url)
    with Session(engine) if request.param == "session" else engine.connect() as session:
        yield session


def test_the_run_begins_when_the_caller_commits(shop, session):
    ledger = shop.ledger()
    session.execute(WRITE_ORDER, {"run_id": ledger.run_id})

    shop.start("orders.checkout", ledger, session=session)
    shop.drain()
    assert (shop.journal(ledger), ledger.called) == ([], [])
    session.commit()

    assert shop.wait(ledger).state == "completed"
    assert shop.journal(ledger) == ["order", "reserve"]
    assert ledger.called == ["charge", "ship"]


def test_a_rollback_leaves_no_run(shop, session):
    ledger = shop.ledger()

    shop.start("orders.checkout", ledger, session=session)
    session.rollback()
    session.execute(WRITE_ORDER, {"run_id": ledger.run_id})
    session.commit()
    shop.drain()

    with pytest.raises(RunNotFound):
        shop.app.sagas.get(ledger.run_id)
    assert (shop.journal(ledger), ledger.called) == (["order"], [])


def test_a_crash_between_the_commit_and_the_publish_loses_no_run(shop, tmp_path):
    ledger = shop.ledger()
    argv = [sys.executable, "-m", "tests.apps.dying_client", ledger.run_id]

    with Process(argv, env=shop.env, cwd=ROOT, log=tmp_path / "client.log") as client:
        assert client.wait(PATIENCE) == 9, client.output()

    assert shop.wait(ledger).state == "completed"
    assert ledger.called == ["charge", "pack"]


def test_serializable_transactions_that_start_different_runs_do_not_conflict(shop):
    engine = make_engine(shop.database_url).execution_options(isolation_level="SERIALIZABLE")
    ledgers = shop.ledger(), shop.ledger()

    with Session(engine) as first, Session(engine) as second:
        for ledger, session in zip(ledgers, (first, second), strict=True):
            shop.start("orders.pickup", ledger, session=session)
        first.commit()
        second.commit()

    assert [shop.wait(ledger).state for ledger in ledgers] == ["completed"] * 2
