"""A saga around the recipe, and what `celery -A` and `sagaflow -A` load."""

from sagaflow import Context, Rejected

from .app import celery, sagas
from .payments import Payment, charge

__all__ = ["celery", "purchase", "sagas"]


@sagas.step(idempotent=True, irreversible=True)
def deliver(ctx: Context[Payment]) -> None:
    """Stands in for your own steps. It fails for large orders, to show the refund."""
    if ctx.input.amount > 100_00:
        raise Rejected("not enough in stock")


purchase = sagas.saga("purchase", charge | deliver, input=Payment)
