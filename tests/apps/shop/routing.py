"""Steps that Celery's own routing and limits apply to."""

from tests.apps.shop.app import QUICKLY, provider, sagas
from tests.apps.shop.orders import charge, pack


@sagas.step(idempotent=True, queue="warehouse", **QUICKLY)
def pick(ctx) -> None:
    provider.call(ctx, "pick")


@pick.compensation(idempotent=True, queue="warehouse", **QUICKLY)
def put_back(ctx) -> None:
    provider.call(ctx, "put_back")


warehouse_order = sagas.saga("warehouse_order", charge | pick | pack)
