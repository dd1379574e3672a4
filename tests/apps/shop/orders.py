"""Well-behaved sagas."""

import asyncio
from datetime import timedelta

from tests.apps.shop.app import QUICKLY, provider, sagas
from tests.support.host import write_journal

A_DAY = timedelta(hours=24)


@sagas.step(atomic=True, **QUICKLY)
def reserve(ctx) -> None:
    write_journal(ctx, "reserve")


@reserve.compensation(atomic=True, **QUICKLY)
def release(ctx) -> None:
    write_journal(ctx, "release")


@sagas.step(idempotent=A_DAY, **QUICKLY)
def charge(ctx) -> str:
    return provider.call(ctx, "charge")


@charge.compensation(idempotent=A_DAY, attempts=4, **QUICKLY)
def refund(ctx) -> None:
    provider.call(ctx, "refund", ctx.result(charge))


@sagas.step(idempotent=False, irreversible=True, **QUICKLY)
def ship(ctx) -> str:
    return provider.call(ctx, "ship")


@sagas.step(idempotent=True, settle=0, **QUICKLY)
def pack(ctx) -> str:
    return provider.call(ctx, "pack")


@pack.compensation(idempotent=True, **QUICKLY)
def unpack(ctx) -> None:
    provider.call(ctx, "unpack")


@sagas.step(idempotent=True, harmless=True, backoff=3600, backoff_max=3600)
def ask_supplier(ctx) -> None:
    provider.call(ctx, "ask_supplier")


@sagas.step(idempotent=True, timeout=2, settle=0, **QUICKLY)
async def add_points(ctx) -> str:
    return await asyncio.to_thread(provider.call, ctx, "add_points")


@add_points.compensation(idempotent=True, **QUICKLY)
async def remove_points(ctx) -> None:
    await asyncio.to_thread(provider.call, ctx, "remove_points", ctx.result(add_points))


checkout = sagas.saga("checkout", reserve | charge | ship)
pickup = sagas.saga("pickup", charge | pack)
back_order = sagas.saga("back_order", charge | ask_supplier | pack)
loyalty = sagas.saga("loyalty", add_points | pack)
rushed_back_order = sagas.saga("rushed_back_order", charge | ask_supplier, deadline=600)
rushed_checkout = sagas.saga("rushed_checkout", charge | ship, deadline=600)
