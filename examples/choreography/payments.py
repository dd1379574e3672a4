"""Charges each order, and refunds those that cannot be filled."""

from sqlalchemy import text

from examples.choreography.service import Order, service
from sagaflow import Context

celery, sagas = service("payments")
BOOK = text("INSERT INTO ledger VALUES (:id, :amount)")


@sagas.step(atomic=True, irreversible=True, if_fails="park")
def charge(ctx: Context[Order]) -> None:
    ctx.db.execute(BOOK, {"id": ctx.input.id, "amount": ctx.input.total})
    ctx.publish("payment.processed", ctx.input)


@sagas.step(atomic=True, irreversible=True, if_fails="park")
def refund(ctx: Context[Order]) -> None:
    ctx.db.execute(BOOK, {"id": ctx.input.id, "amount": -ctx.input.total})
    ctx.publish("payment.refunded", ctx.input)


pay = sagas.saga("pay", charge, on="order.placed")
pay_back = sagas.saga("pay_back", refund, on="inventory.failed")
