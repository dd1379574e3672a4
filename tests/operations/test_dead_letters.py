"""Which dead letters a bulk retry answers."""

import pytest
from celery import Celery

from sagaflow import Rejected, Sagaflow, each
from sagaflow.app.operator import Operator
from sagaflow.core.changes.moves import Request
from sagaflow.core.move import Move
from sagaflow.core.values.encryption import Keys
from sagaflow.store.queries import open_dead_letters


@pytest.fixture
def sagas(database_url):
    celery = Celery(broker="memory://", set_as_current=False)
    celery.conf.task_always_eager = True
    sagas = Sagaflow(celery, database_url)
    yield sagas
    sagas.close()


def refusing(sagas, name):
    def refuse(ctx) -> None:
        raise Rejected("no")

    return sagas.step(idempotent=True, harmless=True, if_fails="park", name=name)(refuse)


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_run_that_has_parked_elsewhere_is_left(sagas, dry_run):
    saga = sagas.saga("order", refusing(sagas, "charge") | refusing(sagas, "ship"))
    run = saga.start().wait(10)
    chosen = Operator(sagas).select_dead_letters(action="charge")
    run = run.skip().wait(10)

    [(_, _, [left])] = Operator(sagas).move_all(chosen, Request(Move.RETRY), dry_run=dry_run)

    assert "would retry ship" in left.reason
    assert sagas.get(run.id).history == run.history


def test_the_action_filter_covers_the_items_of_an_each(sagas):
    saga = sagas.saga("basket", each(refusing(sagas, "reserve"), over=lambda ctx: ["a"]))
    run = saga.start().wait(10)

    def matching(action):
        return open_dead_letters(sagas._engine.database, Keys(), action=action)

    counts = [len(matching(name)) for name in ("reserve", "reserve[0]", "reserve[1]", "res")]
    assert counts == [1, 1, 0, 0]
    chosen = Operator(sagas).select_dead_letters(action="reserve")
    assert list(Operator(sagas).move_all(chosen, Request(Move.RETRY))) == [(run.id, 1, ())]
