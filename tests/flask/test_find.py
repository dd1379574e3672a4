from celery import Celery
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from sagaflow.contrib.flask import Sagaflow
from tests.apps.flask_shop import noting, sagas
from tests.flask.conftest import close


def test_find_is_of_the_current_app(make_app, other_database_url):
    one, other = make_app(), make_app(other_database_url)
    with one.app_context():
        noting.start(id="Order-1")
        runs = sagas.find(search="order")
    with other.app_context():
        assert list(sagas.find(search="order")) == []
        assert [run.id for run in runs] == ["Order-1"]
    assert [run.id for run in one.extensions["sagaflow"].find(saga=noting.name)] == ["Order-1"]


def test_an_atomic_step_finds_what_it_has_started(database_url):
    app, celery, seen = Flask("finder"), Celery(set_as_current=False), []
    celery.conf.task_always_eager = True
    app.config["SQLALCHEMY_DATABASE_URI"] = database_url.replace("://", "+psycopg://", 1)
    SQLAlchemy(app)
    own = Sagaflow(app, celery=celery)
    idle = own.step(name="idle", idempotent=True, harmless=True)(lambda ctx: None)
    child = own.saga("child", idle, tags=lambda customer: {"customer": customer})

    @own.step(atomic=True, harmless=True)
    def spawn(ctx):
        child.start(7, id="Child-1")
        for filters in ({"search": "ILD"}, {"tags": {"customer": 7}}, {"saga": "child"}):
            seen.extend((run.id, run.tags) for run in own.find(**filters))

    with app.app_context():
        assert own.saga("parent", spawn).start().wait(5).state == "completed"
    close(app)
    assert seen == [("Child-1", {"customer": "7"})] * 3
