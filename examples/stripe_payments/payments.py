"""The Stripe steps. Copy this file, and use `charge` in your own sagas."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import requests
import stripe

from sagaflow import Applied, Context, NotApplied, Rejected, Unavailable

from .app import sagas

API_KEY = os.environ["STRIPE_API_KEY"]
API_BASE = os.environ.get("STRIPE_API_BASE", stripe.DEFAULT_API_BASE)
stripe.enable_telemetry = False

provider = sagas.provider(
    "stripe",
    idempotent=timedelta(hours=24),
    # Stripe may still complete a request that it answered with a 500, so wait long before
    # believing that an effect is absent.
    settle=float(os.environ.get("STRIPE_SETTLE_SECONDS", 3600)),
    attempts=int(os.environ.get("STRIPE_ATTEMPTS", 10)),
    hold_for=float(os.environ.get("STRIPE_HOLD_SECONDS", 86400)),
)


@dataclass
class Payment:
    customer: str
    payment_method: str  # A saved card.
    amount: int  # In the currency's smallest unit.
    currency: str


class Unfinished(Exception):
    """It may yet go either way, so the outcome is indeterminate."""


@contextmanager
def client(ctx: Context) -> Iterator[stripe.StripeClient]:
    """Errors that are not named here, such as a 409, a 500 or a lost reply, leave doubt."""
    with requests.Session() as session:
        try:
            yield stripe.StripeClient(
                API_KEY,
                base_addresses={"api": API_BASE},
                # The SDK's own retries would hide a 500 behind the 429 that followed it.
                max_network_retries=0,
                http_client=stripe.RequestsClient(timeout=ctx.time_left, session=session),
            )
        except stripe.RateLimitError as error:
            raise Unavailable() from error
        except stripe.CardError as error:
            # Had an earlier use of the key succeeded, Stripe would have replayed that instead.
            raise Rejected(error.code, conclusive=True) from error
        except (
            stripe.InvalidRequestError,
            stripe.AuthenticationError,
            stripe.PermissionError,
        ) as error:
            # These may come before Stripe looks at the key, so they speak for this attempt only.
            raise Rejected(f"HTTP {error.http_status}, {error.code}") from error


@sagas.step(provider=provider)
def charge(ctx: Context[Payment]) -> str:
    with client(ctx) as api:
        intent = api.v1.payment_intents.create(
            {
                "customer": ctx.input.customer,
                "payment_method": ctx.input.payment_method,
                "amount": ctx.input.amount,
                "currency": ctx.input.currency,
                "allowed_payment_method_types": ["card"],
                "confirm": True,
                "off_session": True,
                "error_on_requires_action": True,
                "metadata": {"sagaflow_key": ctx.key},
            },
            {"idempotency_key": ctx.key},
        )
    if intent.status != "succeeded":
        raise Unfinished(f"{intent.id} is {intent.status}")
    return intent.id


@charge.verify
def find_charge(ctx: Context[Payment]) -> Applied[str] | NotApplied:
    # A list and not a search, whose index can be an hour behind and would miss a real charge.
    with client(ctx) as api:
        intents = api.v1.payment_intents.list({"customer": ctx.input.customer, "limit": 100})
        return judge(ctx, intents, failed=("canceled", "requires_payment_method"))


@charge.compensation()
def refund(ctx: Context[Payment]) -> None:
    with client(ctx) as api:
        made = api.v1.refunds.create(
            {"payment_intent": ctx.result(charge), "metadata": {"sagaflow_key": ctx.key}},
            {"idempotency_key": ctx.key},
        )
    if made.status in ("failed", "canceled"):
        raise Rejected(f"{made.id} is {made.status}", conclusive=True)
    if made.status != "succeeded":
        raise Unfinished(f"{made.id} is {made.status}")


@refund.verify
def find_refund(ctx: Context[Payment]) -> Applied[str] | NotApplied:
    with client(ctx) as api:
        refunds = api.v1.refunds.list({"payment_intent": ctx.result(charge), "limit": 100})
        return judge(ctx, refunds, failed=("failed", "canceled"))


def judge(
    ctx: Context, found: stripe.ListObject, failed: tuple[str, ...]
) -> Applied[str] | NotApplied:
    for each in found.auto_paging_iter():
        if getattr(each.metadata, "sagaflow_key", None) != ctx.key or each.status in failed:
            continue
        if each.status != "succeeded":
            raise Unfinished(f"{each.id} is {each.status}")
        return Applied(each.id)
    return NotApplied()
