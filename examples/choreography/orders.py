"""Takes orders, and learns how each one ended."""

from sqlalchemy import text
from sqlalchemy.orm import Session

from examples.choreography.service import Order, service
from sagaflow import Context

celery, sagas = service("orders")
SET_STATUS = text("UPDATE orders SET status = :status WHERE id = :id")


def place(session: Session, order: Order) -> None:
    """The row and the event commit together, or neither does."""
    session.execute(text("INSERT INTO orders VALUES (:id, 'placed')"), vars(order))
    sagas.publish("order.placed", order, id=order.id, session=session)


@sagas.step(atomic=True, irreversible=True, if_fails="park")
def mark_shipped(ctx: Context[Order]) -> None:
    ctx.db.execute(SET_STATUS, {"id": ctx.input.id, "status": "shipped"})


@sagas.step(atomic=True, irreversible=True, if_fails="park")
def mark_refunded(ctx: Context[Order]) -> None:
    ctx.db.execute(SET_STATUS, {"id": ctx.input.id, "status": "refunded"})


finish = sagas.saga("finish", mark_shipped, on="order.shipped")
cancel = sagas.saga("cancel", mark_refunded, on="payment.refunded")
