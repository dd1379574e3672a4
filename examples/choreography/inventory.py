"""Takes stock for each paid order, or says that it could not."""

from sqlalchemy import text

from examples.choreography.service import Order, service
from sagaflow import Context, Rejected

celery, sagas = service("inventory")
TAKE = text("UPDATE stock SET units = units - 1 WHERE sku = :sku AND units > 0 RETURNING sku")


@sagas.step(atomic=True, irreversible=True)
def take_stock(ctx: Context[Order]) -> None:
    if ctx.db.scalar(TAKE, vars(ctx.input)) is None:
        raise Rejected("out of stock")
    ctx.db.execute(text("INSERT INTO movements VALUES (:id)"), vars(ctx.input))
    ctx.publish("inventory.reserved", ctx.input)


@sagas.step(atomic=True)
def announce_failure(ctx: Context[Order]) -> None:
    ctx.publish("inventory.failed", ctx.input)


reserve = sagas.saga("reserve", take_stock, on="payment.processed", on_rollback=announce_failure)
