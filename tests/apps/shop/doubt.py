"""Steps whose outcome a provider can leave in doubt within a few seconds."""

import asyncio
from datetime import timedelta

from tests.apps.shop.app import QUICKLY, provider, sagas
from tests.apps.shop.orders import charge, pack

# A repeat fits in the window only if it starts within 0.4 s, and the backoff is longer.
CARRIER_WINDOW = 3
CARRIER = {
    "idempotent": timedelta(seconds=CARRIER_WINDOW),
    "irreversible": True,
    "timeout": 2.5,
    "settle": 0.1,
    "backoff": 2 * CARRIER_WINDOW,
    "backoff_max": 2 * CARRIER_WINDOW,
}


@sagas.step(**CARRIER)
def label(ctx) -> str:
    return provider.call(ctx, "label")


@sagas.step(**CARRIER)
def verified_label(ctx) -> str:
    return provider.call(ctx, "label")


@verified_label.verify
def find_label(ctx):
    return provider.verify(ctx, "label")


@sagas.step(idempotent=timedelta(seconds=5), irreversible=True, timeout=2, settle=0, backoff=1.5)
def express_label(ctx) -> str:
    """Its retry is due inside the window."""
    return provider.call(ctx, "label")


@sagas.step(idempotent=False, timeout=1, settle=4, attempts=2, **QUICKLY)
def book(ctx) -> str:
    return provider.call(ctx, "book")


@book.verify
def find_booking(ctx):
    return provider.verify(ctx, "book")


@book.compensation(idempotent=True, **QUICKLY)
def unbook(ctx) -> None:
    provider.call(ctx, "unbook")


@sagas.step(idempotent=False, timeout=1, settle=4)
def block_seat(ctx) -> str:
    return provider.call(ctx, "block_seat")


@block_seat.compensation(idempotent=True, safe_if_absent=True, **QUICKLY)
def free_seat(ctx) -> None:
    provider.call(ctx, "free_seat", ctx.step_key)


@sagas.step(idempotent=True, timeout=1, settle=0, attempts=2, **QUICKLY)
def authorize(ctx) -> str:
    return provider.call(ctx, "authorize")


@authorize.compensation(idempotent=True, **QUICKLY)
def void(ctx) -> None:
    provider.call(ctx, "void")


@sagas.step(idempotent=True, timeout=1, settle=0, attempts=2, **QUICKLY)
async def authorize_in_a_thread(ctx) -> str:
    """Cancelling this does not stop the call."""
    return await asyncio.to_thread(provider.call, ctx, "authorize")


authorize_in_a_thread.compensation(name="void_it", idempotent=True)(void.function)


@sagas.step(idempotent=False, irreversible=True, timeout=1, settle=0)
def wire(ctx) -> str:
    return provider.call(ctx, "wire")


shipment = sagas.saga("shipment", charge | label)
verified_shipment = sagas.saga("verified_shipment", charge | verified_label)
express_shipment = sagas.saga("express_shipment", express_label)
booking = sagas.saga("booking", book | pack)
seating = sagas.saga("seating", block_seat)
authorization = sagas.saga("authorization", authorize | pack)
transfer = sagas.saga("transfer", wire | pack)
async_authorization = sagas.saga("async_authorization", authorize_in_a_thread | pack)
