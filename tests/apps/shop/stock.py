"""Atomic steps that do something between their write and the commit."""

from contextlib import suppress

from sqlalchemy import text

from sagaflow import each, wait_for
from tests.apps.shop.app import QUICKLY, provider, sagas
from tests.support.host import write_journal

COMMITS = {
    "session": lambda db: db.commit(),
    "connection": lambda db: db.connection().commit(),
    "driver": lambda db: db.connection().connection.driver_connection.commit(),
    "statement": lambda db: db.execute(text("COMMIT")),
}


@sagas.step(atomic=True, irreversible=True, **QUICKLY)
def take_stock(ctx) -> None:
    write_journal(ctx, f"attempt {ctx.attempt}")
    provider.call(ctx, "pause")  # Lets the test act while the transaction is open.


@sagas.step(atomic=True, irreversible=True, attempts=2, **QUICKLY)
def commit_early(ctx) -> None:
    write_journal(ctx, "early")
    with suppress(Exception):
        COMMITS[ctx.input](ctx.db)
    raise RuntimeError("failed after trying to commit")


@sagas.step(atomic=True, irreversible=True, **QUICKLY)
def count_stock(ctx):
    write_journal(ctx, "counted")
    return object()


@sagas.step(atomic=True, irreversible=True, attempts=3, **QUICKLY)
def shelve(ctx) -> None:
    write_journal(ctx, f"shelf {ctx.item}")
    ctx.db.execute(text("SELECT pg_sleep(0.05)"))  # Long enough for the items to overlap.


@sagas.step(atomic=True, harmless=True, attempts=1, **QUICKLY)
def request_payment(ctx) -> None:
    write_journal(ctx, "invoiced")
    provider.call(ctx, "pause")


prepayment = sagas.saga("prepayment", request_payment | wait_for("paid", timeout=600))
shelving = sagas.saga("shelving", each(shelve, over=lambda ctx: range(12), concurrency=4))
stock_take = sagas.saga("stock_take", take_stock)
early_commit = sagas.saga("early_commit", commit_early)
stock_count = sagas.saga("stock_count", count_stock)
