"""The checkout: reserve each line, ask for payment, wait for it, confirm."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

from django.conf import settings
from django.db.models import F
from gateway import client as gateway

from sagaflow import Context, Rejected, each, wait_for
from sagaflow.contrib.django import sagas
from shop.models import Order, Product


@dataclass
class Line:
    sku: str
    quantity: int


@dataclass
class Basket:
    order_id: UUID
    lines: list[Line]
    total: Decimal


def lines(ctx: Context[Basket]) -> list[Line]:
    return ctx.input.lines


@sagas.step(atomic=True)
def reserve(ctx: Context[Basket]) -> None:
    product = Product.objects.select_for_update().get(sku=ctx.item.sku)
    if product.stock < ctx.item.quantity:
        raise Rejected(f"We do not have enough of: {product.name}.")
    product.stock -= ctx.item.quantity
    product.save()


@reserve.compensation(atomic=True)
def release(ctx: Context[Basket]) -> None:
    Product.objects.filter(sku=ctx.item.sku).update(stock=F("stock") + ctx.item.quantity)


@sagas.step(idempotent=timedelta.max)
def request_payment(ctx: Context[Basket]) -> str:
    gateway.open_payment(ctx.key, ctx.input.total, reference=str(ctx.input.order_id))
    return ctx.key


@request_payment.compensation(idempotent=timedelta.max, safe_if_absent=True)
def cancel_payment(ctx: Context[Basket]) -> None:
    gateway.cancel_payment(ctx.step_key)


payment = wait_for("payment", timeout=settings.PAYMENT_TIMEOUT, payload=bool)


@sagas.step(atomic=True, irreversible=True)
def confirm(ctx: Context[Basket]) -> None:
    if not ctx.result(payment):
        raise Rejected("Your card was declined.")
    Order.objects.filter(id=ctx.input.order_id).update(status="confirmed")


@sagas.step(atomic=True, harmless=True)
def mark_failed(ctx: Context[Basket]) -> None:
    # Only a rejection is worded for the customer. Other reasons may quote an exception.
    problem = {"rejected": ctx.failure.reason, "timed_out": "No payment came in time."}.get(
        ctx.failure.cause, "The order was cancelled."
    )
    Order.objects.filter(id=ctx.input.order_id).update(status="failed", problem=problem)


checkout = sagas.saga(
    "checkout",
    each(reserve, over=lines) | request_payment | payment | confirm,
    input=Basket,
    on_rollback=mark_failed,
)
