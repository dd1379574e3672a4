"""Subscribers that write to the journal. TEST_RELEASE picks an older or a newer deploy."""

import os
from dataclasses import dataclass
from decimal import Decimal

from sagaflow import Context, Rejected, Sagaflow
from tests.support.host import make_celery, write_journal

RELEASE = os.environ.get("TEST_RELEASE", "")

Amount = Decimal | str if RELEASE == "lenient" else Decimal

celery = make_celery("events")
sagas = Sagaflow(celery)


@dataclass
class Payment:
    amount: Amount


@sagas.step(atomic=True, irreversible=True)
def book(ctx: Context[Payment]) -> None:
    write_journal(ctx, f"booked {ctx.input.amount!r}")
    ctx.publish("booked", ctx.input)
    if ctx.input.amount == 0:
        raise Rejected("nothing to book")


@sagas.step(atomic=True)
def announce(ctx: Context[Payment]) -> None:
    ctx.publish("booked", {"amount": "taken back"})
    ctx.db.rollback()
    ctx.publish("booking.failed", ctx.input)


booking = sagas.saga("booking", book, on="paid", on_rollback=announce)


def listener(name, event):
    @sagas.step(name=f"note_{name}", atomic=True, harmless=True)
    def note(ctx: Context) -> None:
        write_journal(ctx, f"{name} {ctx.input!r}")

    return sagas.saga(name, note, on=event)


receipt = listener("receipt", "booked")
apology = listener("apology", "booking.failed")
if RELEASE == "new":
    audit = listener("audit", "paid")


@sagas.step(idempotent=True, harmless=True, attempts=1)
def publish_outside(ctx: Context) -> None:
    ctx.publish("paid")


careless = sagas.saga("careless", publish_outside)


@sagas.step(atomic=True, harmless=True, backoff=0.01)
def hand_over(ctx: Context) -> None:
    sagas.publish("booked", f"published by attempt {ctx.attempt}")
    sagas.get(receipt.start(f"started by attempt {ctx.attempt}").id)
    if ctx.attempt == 1:
        raise RuntimeError


handover = sagas.saga("handover", hand_over)
