"""What the step does. A *place* is a function that commits one statement on another connection."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

SAME = os.environ["SAGAFLOW_DATABASE_URL"]
OTHER = os.environ["TEST_OTHER_DATABASE"]
SQLITE = os.environ["TEST_SQLITE"]
READ = "SELECT count(*) FROM journal"


def uri(url):
    return url.replace("postgresql://", "postgresql+psycopg://")


def insert(ctx, entry):
    return f"INSERT INTO journal (run_id, entry) VALUES ('{ctx.run_id}', '{entry}')"


def on_engine(engine, sql):
    with engine.begin() as connection:
        connection.execute(text(sql))


def in_session(engine, sql):
    with Session(engine) as session:
        session.execute(text(sql))
        session.commit()


# Engines that no framework knows of.
ENGINES = {
    "own engine": partial(on_engine, create_engine(uri(OTHER))),
    "autocommit": partial(on_engine, create_engine(uri(OTHER), isolation_level="AUTOCOMMIT")),
}


def read_after_an_error(ctx, place):
    with suppress(Exception):
        place("SELECT * FROM missing")
    place(READ)


def write_after_a_read(ctx, place):
    place(READ)
    place(insert(ctx, "escaped"))


def hide_a_write(ctx, place):
    with suppress(Exception):
        place(insert(ctx, "escaped"))


def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(function, *arguments).result()


CASES = {
    "read": lambda ctx, place: place(READ),
    "read after an error": read_after_an_error,
    "read in a thread": lambda ctx, place: in_thread(copy_context().run, place, READ),
    "write": lambda ctx, place: place(insert(ctx, "escaped")),
    "write after a read": write_after_a_read,
    "hide a write": hide_a_write,
    "write in a thread": lambda ctx, place: in_thread(
        copy_context().run, place, insert(ctx, "escaped")
    ),
    "write in a thread without the context": lambda ctx, place: in_thread(
        place, insert(ctx, "escaped")
    ),
    "call a function that writes": lambda ctx, place: place(f"SELECT escape('{ctx.run_id}')"),
    "lock rows": lambda ctx, place: place("SELECT * FROM journal FOR UPDATE"),
}


def declare(sagas, own, places):
    """`own(ctx, sql)` runs a statement in the atomic action's transaction."""
    places = {**ENGINES, **places}

    @sagas.step(idempotent=True, attempts=1)
    def begin(ctx):
        pass

    @begin.compensation(idempotent=True, attempts=1)
    def write_after_failure(ctx):
        places[ctx.input["place"]](insert(ctx, "afterwards"))

    @sagas.step(atomic=True, harmless=True, attempts=2, backoff=0.01)
    def reach_out(ctx):
        own(ctx, insert(ctx, "own"))
        CASES[ctx.input["case"]](ctx, places[ctx.input["place"]])

    @sagas.step(idempotent=True, harmless=True, attempts=1)
    def write_after_success(ctx):
        places[ctx.input["place"]](insert(ctx, "afterwards"))

    return sagas.saga("reaching", begin | reach_out | write_after_success)
