"""Events in Django's and Flask's transactions, and in the test kit."""

from celery import Celery
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from sagaflow import Rejected, Sagaflow
from sagaflow.contrib import flask as for_flask
from sagaflow.testing import Kit
from tests.django.site import Site
from tests.support.database import query

PAYLOADS = "SELECT event, envelope::json->>'data' FROM sagaflow.outbox ORDER BY published_at"
COMMITTED = [("paid", "kept"), ("booked", "kept"), ("paid", "refused")]

IN_DJANGO = """
from django.db import transaction
from sagaflow.contrib.django import sagas
from tests.django.project.celery import celery
from tests.events.test_frameworks import declare

celery.conf.update(task_always_eager=True, CELERY_TASK_ALWAYS_EAGER=True)
declare(sagas)
for payload in ("undone", "kept", "refused"):
    with transaction.atomic():
        sagas.publish("paid", payload)
        transaction.set_rollback(payload == "undone")
"""


def declare(sagas):
    @sagas.step(atomic=True, harmless=True)
    def book_payment(ctx):
        ctx.publish("booked", ctx.input)
        if ctx.input == "refused":
            raise Rejected("no")

    return sagas.saga("book_payment", book_payment, on="paid")


def test_django(database_url, broker_url, tmp_path):
    with Site(database_url, broker_url, tmp_path) as site:
        site.manage("shell", "-c", IN_DJANGO)
    assert query(database_url, PAYLOADS) == COMMITTED


def test_flask(database_url):
    app, sagas = Flask(__name__), for_flask.Sagaflow()
    declare(sagas)
    app.config["SQLALCHEMY_DATABASE_URI"] = database_url.replace("://", "+psycopg://", 1)
    db, celery = SQLAlchemy(app), Celery(broker="memory://", set_as_current=False)
    celery.conf.task_always_eager = True
    sagas.init_app(app, celery=celery)
    with app.app_context():
        for payload in ("undone", "kept", "refused"):
            db.session.execute(text("SELECT"))
            sagas.publish("paid", payload)
            db.session.rollback() if payload == "undone" else db.session.commit()
        sagas.close()
        db.engine.dispose()
    assert query(database_url, PAYLOADS) == COMMITTED


def test_the_kit_follows_a_chain_of_events(postgres, monkeypatch, tmp_path):
    monkeypatch.setenv("SAGAFLOW_TEST_POSTGRES", postgres.url())
    celery = Celery(broker="memory://", set_as_current=False)
    sagas = Sagaflow(celery, f"postgresql:///none?host={tmp_path}")
    declare(sagas)
    thank = sagas.step(name="thank", idempotent=True, harmless=True)(lambda ctx: None)
    sagas.saga("thank", thank, on="booked")
    with Kit() as kit:
        sagas.publish("paid", "kept")
        kit.advance()
        assert kit.calls == ["book_payment", "thank"]
