"""The kit and eager mode take each action by the route that a worker would."""

import pytest
from celery import Celery

from sagaflow import Rejected, Sagaflow, parallel, sleep
from sagaflow.testing import Kit
from sagaflow.testing.processes import wait_until
from tests.support.database import query, unique_name

ROUTES = "SELECT action, queue FROM sagaflow.attempt ORDER BY action"
EXPECTED = [("limited", "celery"), ("named", "far"), ("plain", "celery"), ("routed", "by_rule")]


@pytest.fixture(params=[True, False], ids=["inline", "a message each"])
def routed(request, database_url):
    """A saga with every kind of route."""
    celery = Celery(broker="memory://", set_as_current=False)
    celery.conf.task_routes = {"sagaflow.step.routed": {"queue": "by_rule"}}
    celery.conf.task_annotations = {"sagaflow.step.limited": {"rate_limit": "100/s"}}
    sagas = Sagaflow(celery, database_url, inline=request.param)

    def step(name, **options):
        def act(ctx):
            if name == "limited":
                raise Rejected("which its task raises too")

        options |= {"idempotent": True, "harmless": True, "if_fails": "continue", "name": name}
        return sagas.step(**options)(act)

    flow = step("plain") | parallel(step("named", queue="far"), step("routed")) | step("limited")
    yield sagas, sagas.saga("routes", flow)
    sagas.close()


def test_the_kit_follows_the_routes(routed):
    _, saga = routed
    with Kit() as kit:
        assert saga.start().wait().state == "completed"
        assert kit.sql(ROUTES) == EXPECTED


def test_eager_mode_follows_the_routes(routed):
    sagas, saga = routed
    sagas._engine.celery.conf.task_always_eager = True

    assert sagas.get(saga.start().id).state == "completed"
    assert sagas._engine.database.rows(ROUTES) == EXPECTED


def test_eager_mode_takes_up_a_timer_that_fell_due_during_a_step(database_url):
    celery = Celery(broker="memory://", set_as_current=False)
    celery.conf.task_always_eager = True
    sagas = Sagaflow(celery, database_url)
    sagas.migrate()
    due = "SELECT FROM sagaflow.wake WHERE queue = 'celery' AND due_at < %s"

    @sagas.step(idempotent=True, harmless=True, queue="far")
    def slow(ctx):
        wait_until(lambda: query(database_url, due, ctx.now), 20, "the timer")

    first, after = (
        sagas.step(idempotent=True, harmless=True, name=name)(lambda ctx: None)
        for name in ("first", "after")
    )
    run = sagas.saga("timer", first | parallel(sleep(0.2) | after, slow)).start()

    assert sagas.get(run.id).state == "completed"
    sagas.close()


def test_two_eager_apps_may_have_runs_of_one_id_in_hand(postgres, migrated_template):
    def app(step):
        celery = Celery(set_as_current=False)
        celery.conf.task_always_eager = True
        sagas = Sagaflow(celery, postgres.create_database(unique_name("app"), migrated_template))
        return sagas, sagas.saga("one", sagas.step(idempotent=True, harmless=True, name="a")(step))

    second, inner = app(lambda ctx: None)
    first, outer = app(lambda ctx: inner.start(id=ctx.run_id).id)
    outer.start(id="same")

    assert [sagas.get("same").state for sagas in (first, second)] == ["completed"] * 2
    first.close()
    second.close()
