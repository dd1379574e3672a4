"""Sagas that park after one bad answer, for a person to recover."""

from datetime import timedelta

from sagaflow import each, parallel, wait_for
from tests.apps.shop.app import provider, sagas
from tests.apps.shop.orders import charge, pack, ship

ONCE = {"attempts": 1, "settle": 0}


@sagas.step(idempotent=timedelta(seconds=60), irreversible=True, timeout=10, **ONCE)
def post_parcel(ctx) -> str:
    return provider.call(ctx, "post_parcel")


@sagas.step(idempotent=False, irreversible=True, **ONCE)
def pay_out(ctx) -> str:
    return provider.call(ctx, "pay_out")


@sagas.step(idempotent=False, irreversible=True, attempts=1, settle=3600)
def pay_slowly(ctx) -> str:
    return provider.call(ctx, "pay_slowly")


@sagas.step(idempotent=False, irreversible=True, **ONCE)
def pay_traceably(ctx) -> str:
    return provider.call(ctx, "pay_traceably")


@pay_traceably.verify
def trace_payment(ctx):
    provider.call(ctx, "open_search")  # Lets a test take the provider's search down.
    return provider.verify(ctx, "pay_traceably")


@sagas.step(idempotent=False, if_fails="park", **ONCE)
def send_invoice(ctx) -> None:
    provider.call(ctx, "send_invoice")


@send_invoice.compensation(idempotent=True, **ONCE)
def withdraw_invoice(ctx) -> None:
    provider.call(ctx, "withdraw_invoice")


@sagas.step(idempotent=False, irreversible=True, **ONCE)
def raise_input(ctx) -> None:
    raise RuntimeError(ctx.input)


@sagas.step(idempotent=False, irreversible=True, **ONCE)
def print_receipt(ctx):
    provider.call(ctx, "print_receipt")
    return object()


@sagas.step(idempotent=False, **ONCE)
def hold_line(ctx) -> None:
    provider.call(ctx, "hold_line")


@hold_line.compensation(idempotent=True, **ONCE)
def free_line(ctx) -> None:
    provider.call(ctx, "free_line")


@sagas.step(idempotent=False, harmless=True, backoff=3600, backoff_max=3600)
def apologise(ctx) -> None:
    provider.call(ctx, "apologise")


parcel = sagas.saga("parcel", charge | post_parcel)
payout = sagas.saga("payout", charge | pay_out | pack)
slow_payout = sagas.saga("slow_payout", pay_slowly)
traced_payout = sagas.saga("traced_payout", pay_traceably)
invoicing = sagas.saga("invoicing", charge | send_invoice | pack)
late_packing = sagas.saga("late_packing", charge | ship | pack)
regretful = sagas.saga("regretful", send_invoice | pack, on_rollback=apologise)
bulk_order = sagas.saga(
    "bulk_order",
    parallel(charge, each(hold_line, over=lambda ctx: range(ctx.input)))
    | wait_for("approval", timeout=3600),
    lock=lambda lines: f"bulk order of {lines}",
)
outburst = sagas.saga("outburst", raise_input)
receipt = sagas.saga("receipt", print_receipt | pack)
