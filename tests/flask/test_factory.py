import gc
import json
import weakref

import pytest
from celery import Celery
from flask import Flask

from sagaflow import ConfigurationError, RunNotFound
from sagaflow.contrib.flask import Sagaflow
from tests.apps.flask_shop import Entry, noting, sagas
from tests.support.database import query


def plain_app(**config):
    app = Flask("plain")
    app.config.update(config)
    app.extensions["celery"] = Celery(broker="memory://", set_as_current=False)
    return app


def test_two_apps_run_the_same_sagas_apart(make_app, database_url, other_database_url):
    shops = {"one": database_url, "two": other_database_url}
    for app in [make_app(url, SHOP=name, eager=True) for name, url in shops.items()]:
        with app.app_context():
            noting.start(id="same")
    for name, url in shops.items():
        assert query(url, "SELECT run_id, entry FROM journal") == [("same", name)]


def test_a_run_stays_with_the_app_that_it_came_from(make_app, database_url, other_database_url):
    one, two = make_app(), make_app(other_database_url)
    with one.app_context():
        runs = [noting.start(id="a"), *noting.start_many({"b": None, "c": None})[:1]]
        runs.append(sagas.get("c"))
    with two.app_context():
        Entry.query.count()
        with pytest.raises(RunNotFound):
            sagas.get("a")
        for run in runs:
            run.cancel()
    assert [run.wait(0).state for run in runs] == ["compensated"] * 3


def test_a_collector_follows_the_current_app_unless_it_was_made_in_one(
    make_app, other_database_url
):
    def counts_runs(collector):
        return any(
            family.samples for family in collector.collect() if family.name == "sagaflow_runs"
        )

    early = sagas.collector()
    with make_app().app_context():
        noting.start()
        bound = sagas.collector()
        assert counts_runs(early)
    with make_app(other_database_url).app_context():
        assert (counts_runs(early), counts_runs(bound)) == (False, True)
    assert counts_runs(bound)


def test_it_works_without_flask_sqlalchemy_and_with_steps_declared_late(database_url):
    app, own = plain_app(SAGAFLOW_DATABASE_URL=database_url), Sagaflow()
    celery = app.extensions.pop("celery")
    celery.conf.task_always_eager = True
    own.init_app(app, celery=celery)
    gc.collect()
    step = own.step(atomic=True, harmless=True, name="late")(lambda ctx: ctx.db.is_active)
    with app.app_context():
        assert own.saga("late", step).start().wait(0).result(step) is True
        own.close()


def test_a_discarded_app_is_not_kept_alive(database_url):
    app, own = plain_app(SAGAFLOW_DATABASE_URL=database_url), Sagaflow()
    own.init_app(app)
    database = weakref.ref(app.extensions["sagaflow"]._engine.database)
    del app
    gc.collect()
    assert database() is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "SQLALCHEMY_DATABASE_URI is not set"),
        ({"SQLALCHEMY_DATABASE_URI": "sqlite://"}, "needs PostgreSQL"),
        ({"SAGAFLOW_DATABASE_URL": "postgresql:///x", "SAGAFLOW_LEESE": 3}, "no setting leese"),
        ({"SAGAFLOW_DATABASE_URL": "postgresql:///x", "SAGAFLOW_LEASE": -1}, "SAGAFLOW_LEASE"),
    ],
)
def test_wrong_config_is_named(config, message, monkeypatch):
    monkeypatch.delenv("SAGAFLOW_DATABASE_URL", raising=False)
    with pytest.raises(ConfigurationError, match=message):
        Sagaflow(plain_app(**config))


def test_wrong_wiring_is_named(make_app):
    app = make_app()
    with pytest.raises(ConfigurationError, match="needs a Celery app"):
        sagas.init_app(Flask("bare"))
    with pytest.raises(ConfigurationError, match="takes your Flask app, not Celery"):
        Sagaflow(app.extensions["celery"])
    with pytest.raises(ConfigurationError, match="inside your application factory"):
        sagas.init_app(Flask("second"), celery=app.extensions["celery"])
    with pytest.raises(ConfigurationError, match="already has a Sagaflow"):
        sagas.init_app(app)
    with pytest.raises(ConfigurationError, match="app context"):
        noting.start()
    with pytest.raises(ConfigurationError, match="not bound"), app.app_context():
        Sagaflow().get("a")


def test_each_app_has_its_own_command_line(make_app, other_database_url):
    one, two = (app.test_cli_runner() for app in (make_app(), make_app(other_database_url)))
    assert one.invoke(args="sagaflow start noting --id a").exit_code == 0
    assert json.loads(one.invoke(args="sagaflow show a --json").stdout)["saga"] == "noting"
    missing = two.invoke(args="sagaflow show a")
    assert (missing.exit_code, missing.stderr) == (1, "Error: There is no run 'a'.\n")
