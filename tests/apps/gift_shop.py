"""The shop's `pickup` after a deploy: its steps moved here, and one was inserted."""

from datetime import timedelta

from sagaflow import Sagaflow
from tests.support.host import ProviderClient, make_celery

celery = make_celery("shop")
sagas = Sagaflow(celery)
provider = ProviderClient()


@sagas.step(idempotent=timedelta(hours=24), name="charge")
def take_payment(ctx) -> str:
    return provider.call(ctx, "charge")


@take_payment.compensation(idempotent=timedelta(hours=24))
def refund(ctx) -> None:
    provider.call(ctx, "refund", ctx.result(take_payment))


@sagas.step(idempotent=True, harmless=True)
def wrap(ctx) -> None:
    provider.call(ctx, "wrap")


@sagas.step(idempotent=True)
def pack(ctx) -> str:
    return provider.call(ctx, "pack")


@pack.compensation(idempotent=True)
def unpack(ctx) -> None:
    provider.call(ctx, "unpack")


pickup = sagas.saga("pickup", take_payment | wrap | pack)
