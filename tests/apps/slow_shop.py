"""Runs that take their time, for good reasons and bad."""

from sagaflow import Sagaflow, TryAgain, sleep, wait_for
from tests.support.host import ProviderClient, make_celery

celery = make_celery("shop")
sagas = Sagaflow(celery)
provider = ProviderClient()


@sagas.step(idempotent=True, harmless=True, attempts=10_000, backoff=0.05, backoff_max=0.05)
def quote(ctx) -> None:
    provider.call(ctx, "quote")


@sagas.step(idempotent=True, harmless=True, attempts=10_000, backoff=0.05, backoff_max=0.05)
def confirm(ctx) -> None:
    provider.call(ctx, "confirm")


@sagas.step(idempotent=True, harmless=True)
def restock(ctx) -> None:
    raise TryAgain(after=7200)


@sagas.step(idempotent=False, settle=7200)
def hold(ctx) -> None:
    provider.call(ctx, "hold")


@hold.compensation(idempotent=True, safe_if_absent=True)
def let_go(ctx) -> None:
    provider.call(ctx, "let_go")


approval = sagas.saga(
    "approval", quote | wait_for("approved", timeout=86400) | confirm, lock=lambda _: "desk"
)
reminder = sagas.saga("reminder", quote | sleep(86400) | confirm)
offer = sagas.saga("offer", quote | confirm)
restocking = sagas.saga("restocking", restock)
holding = sagas.saga("holding", hold)
