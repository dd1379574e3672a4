"""A writer on a busy run, where a rival gets in before every save that it can."""

import pytest

from sagaflow.store import runs
from tests.support.database import make_engine
from tests.support.provider import PATIENCE

RIVAL = """
UPDATE sagaflow.run SET version = version + 1
WHERE id = (SELECT id FROM sagaflow.run WHERE id = %s FOR UPDATE SKIP LOCKED)
"""


@pytest.fixture
def busy(deploy, monkeypatch):
    shop, save, saves = deploy(celery={"task_always_eager": True}), runs.save, []

    def outrun(executor, keys, id, changes, **how):
        saves.append(changes)
        if len(saves) < 100:  # So that a writer that starves fails the test, and does not hang it.
            shop.query(RIVAL, id)
        return save(executor, keys, id, changes, **how)

    monkeypatch.setattr(runs, "save", outrun)
    yield shop
    assert len(saves) < 100


def test_claims_reports_and_a_cancel_all_get_their_turn(busy):
    ledger = busy.ledger()

    run = busy.start("parking.bulk_order", ledger, 1)
    assert ledger.effects == ["charge", "hold_line"]

    assert run.cancel().wait(PATIENCE).state == "compensated"
    assert ledger.called == ["charge", "hold_line", "free_line", "refund"]


def test_a_cancel_on_a_connection_in_autocommit_gets_its_turn(busy):
    run = busy.start("parking.bulk_order", busy.ledger(), 1)

    with make_engine(busy.database_url).connect() as connection:
        run.cancel(session=connection.execution_options(isolation_level="AUTOCOMMIT"))

    assert busy.app.sagas.get(run.id).failure.cause == "cancelled"


def test_an_atomic_action_gets_its_turn_in_its_own_transaction(busy):
    ledger = busy.ledger()

    assert busy.finish("orders.checkout", ledger).state == "completed"
    assert busy.journal(ledger) == ["reserve"]
