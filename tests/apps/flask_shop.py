"""A Flask project whose Celery task class pushes no app context."""

import os
from contextlib import suppress
from types import SimpleNamespace

from celery import Celery
from flask import Flask, current_app, g
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event, text
from sqlalchemy.exc import IntegrityError

from sagaflow import Applied, Rejected, each, wait_for
from sagaflow.contrib.flask import Sagaflow
from tests.support import sessions
from tests.support.host import ProviderClient

db = SQLAlchemy()
sagas = Sagaflow()
QUICKLY = {"backoff": 0.05, "backoff_max": 0.2}


class Entry(db.Model):
    __tablename__ = "journal"
    id = db.Column(db.Integer, primary_key=True)
    run_id = db.Column(db.Text)
    entry = db.Column(db.Text)


class Audit(db.Model):
    __bind_key__ = "audit"
    id = db.Column(db.Integer, primary_key=True)


@event.listens_for(db.session, "before_flush")
def shout(session, *_):
    """A listener of the host's, which needs the app context until the last flush."""
    for entry in session.new:
        if isinstance(entry, Entry) and entry.entry == "shout":
            entry.entry = current_app.config["SHOP"].upper()


@event.listens_for(db.session, "after_flush")
def gather(session, _):
    session.info.setdefault("new", []).extend(session.new)


@event.listens_for(db.session, "after_commit")
def announce(session):
    """Tells the provider of each entry that asks for it, and whether others can see that yet."""
    for entry in session.info.get("new", []):
        if isinstance(entry, Entry) and (entry.entry or "").startswith("announce"):
            with db.engine.connect() as connection:
                seen = connection.scalar(db.select(Entry.entry).filter_by(id=entry.id))
            ctx = SimpleNamespace(run_id=entry.run_id, key=entry.entry, attempt=1)
            ProviderClient().call(ctx, "announce", detail=seen)


@event.listens_for(db.session, "after_transaction_end")
def forget(session, transaction):
    if transaction.parent is None:
        session.info.pop("new", None)


def write(ctx, entry):
    db.session.add(Entry(run_id=ctx.run_id, entry=entry))


@sagas.step(atomic=True, irreversible=True, **QUICKLY)
def take_stock(ctx) -> int:
    assert db.session() is ctx.db
    write(ctx, f"attempt {ctx.attempt}")
    db.session.commit()
    seen = Entry.query.filter_by(run_id=ctx.run_id).count()
    ProviderClient().call(ctx, "pause")
    write(ctx, "shout")
    return seen


def _on_engine(ctx):
    with db.engine.begin() as connection:
        connection.execute(Entry.__table__.insert().values(run_id=ctx.run_id))


def _in_new_context(ctx):
    with current_app.app_context():
        write(ctx, "nested")
        db.session.commit()


def _commit_statement(ctx):
    with suppress(Exception):
        db.session.execute(text("COMMIT"))


ESCAPES = {
    "bind": lambda ctx: db.session.add(Audit()),
    "bind by sql": lambda ctx: db.session.execute(
        text("INSERT INTO audit DEFAULT VALUES"), bind_arguments={"bind": db.engines["audit"]}
    ),
    "engine": _on_engine,
    "new context": _in_new_context,
    "statement": _commit_statement,
}


@sagas.step(atomic=True, irreversible=True, attempts=1, hold_for=0)
def escape(ctx) -> None:
    write(ctx, "inside")
    db.session.flush()
    ESCAPES[ctx.input](ctx)


def shop_name():
    assert not g.get("used"), "another attempt has had this app context"
    g.used = True
    return current_app.config["SHOP"]


@sagas.step(idempotent=True, harmless=True, when=lambda ctx: shop_name())
async def greet(ctx) -> str:
    return f"{ctx.item} at {shop_name()}"


@sagas.step(idempotent=False, irreversible=True)
def ship(ctx) -> str:
    raise ConnectionError(shop_name())


@ship.verify
def find_shipment(ctx):
    return Applied(shop_name())


@sagas.step(atomic=True, harmless=True)
def note(ctx) -> None:
    write(ctx, current_app.config["SHOP"])


@sagas.step(atomic=True, harmless=True, attempts=2, **QUICKLY)
def start_child(ctx) -> None:
    noting.start(id=f"{ctx.run_id}-{ctx.attempt}")
    assert ctx.attempt == 2


@sagas.step(idempotent=True, harmless=True, attempts=1, settle=0)
def forget_commit(ctx) -> None:
    Entry.query.count()
    noting.start(id=f"{ctx.run_id}-child")


@sagas.step(atomic=True, irreversible=True, if_fails="park")
def approve(ctx) -> None:
    raise Rejected("ask a person")


@sagas.step(atomic=True, harmless=True, attempts=2, **QUICKLY)
def write_news(ctx) -> None:
    write(ctx, f"announce first {ctx.attempt}")
    db.session.commit()
    with db.session.begin_nested():
        write(ctx, f"announce second {ctx.attempt}")
    assert ctx.attempt == 2


@sagas.step(idempotent=True, harmless=True, attempts=1, settle=0, rejected_on=IntegrityError)
def mark_paid(ctx) -> None:
    entry = Entry.query.filter_by(run_id=ctx.run_id).one()
    entry.entry = "paid"
    if ctx.input == "flush":
        db.session.flush()
    elif ctx.input == "roll back":
        db.session.rollback()
    elif ctx.input == "reject":
        raise Rejected("declined")
    elif ctx.input == "break a constraint":
        entry.id = None


@sagas.step(idempotent=False, irreversible=True)
def charge(ctx) -> None:
    ProviderClient().call(ctx, "charge")


def sql(statement):
    result = db.session.connection().exec_driver_sql(statement)
    return result.scalar() if result.returns_rows else None


@sagas.step(atomic=True, harmless=True, attempts=1)
def atomic_sql(ctx):
    seen = sessions.follow(ctx, sql, noting)
    if "as tenant" in ctx.input:
        write(ctx, "flushed last")
    return seen


@sagas.step(idempotent=True, harmless=True, attempts=1)
def ordinary_sql(ctx):
    def sql_and_commit(statement):
        value = sql(statement)
        db.session.commit()
        return value

    return sessions.follow(ctx, sql_and_commit, noting)


@sagas.step(idempotent=True, harmless=True)
async def side_by_side(ctx) -> None:
    g.run_id = ctx.run_id
    await ProviderClient().acall(ctx, "pause")
    write(ctx, g.run_id)


pausing = sagas.saga("pausing", side_by_side)
SQL = {step.name: sagas.saga(step.name, step) for step in (atomic_sql, ordinary_sql)}
news = sagas.saga("news", write_news)
payment = sagas.saga("payment", note | mark_paid)
hurried = sagas.saga("hurried", wait_for("paid", timeout=0.05))
approval = sagas.saga("approval", approve)
stock_take = sagas.saga("stock_take", take_stock)
sale = sagas.saga("sale", take_stock | charge)
escaping = sagas.saga("escaping", escape)
tour = sagas.saga("tour", each(greet, over=lambda ctx: [shop_name()]) | ship)
noting = sagas.saga("noting", note)
parent = sagas.saga("parent", start_child)
forgetful = sagas.saga("forgetful", forget_commit)


def set_up(driver, _):
    driver.execute(sessions.SET_UP)
    driver.commit()


def create_app(database_url, broker_url, *, eager=False, **config):
    app = Flask(__name__)
    uri = database_url.replace("postgresql://", "postgresql+psycopg://")
    app.config.update(SHOP="corner", SQLALCHEMY_DATABASE_URI=uri, SQLALCHEMY_BINDS={"audit": uri})
    app.config.update(config)
    app.extensions["celery"] = Celery(broker=broker_url, set_as_current=False)
    app.extensions["celery"].conf.task_always_eager = eager
    sagas.init_app(app)
    db.init_app(app)
    with app.app_context():
        if "TEST_SET_UP" in os.environ:
            event.listen(db.engine, "connect", set_up)
        db.create_all()  # Which leaves a connection in the pool, for a worker to fork.
    return app


if "TEST_BROKER_URL" in os.environ:
    app = create_app(
        os.environ["SAGAFLOW_DATABASE_URL"],
        os.environ["TEST_BROKER_URL"],
        SQLALCHEMY_ENGINE_OPTIONS={"pool_pre_ping": "TEST_PRE_PING" in os.environ},
    )
    celery = app.extensions["celery"]
