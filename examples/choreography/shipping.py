"""Ships each order that has its stock."""

from sqlalchemy import text

from examples.choreography.service import Order, service
from sagaflow import Context

celery, sagas = service("shipping")


@sagas.step(atomic=True, irreversible=True, if_fails="park")
def pack(ctx: Context[Order]) -> None:
    ctx.db.execute(text("INSERT INTO parcels VALUES (:id)"), vars(ctx.input))
    ctx.publish("order.shipped", ctx.input)


ship = sagas.saga("ship", pack, on="inventory.reserved")
