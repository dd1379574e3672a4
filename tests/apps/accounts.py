"""Accounts that are set, not added to, for a tenant. TEST_DEPLOY=next is its next release."""

import ctypes
import os
import sys
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator

from sagaflow import Sagaflow, each, wait_for
from tests.support.host import ProviderClient, make_celery, write_journal

celery = make_celery("accounts")
sagas = Sagaflow(celery)
provider = ProviderClient()
NEXT = os.environ.get("TEST_DEPLOY") == "next"
QUICKLY = {"backoff": 0.05, "backoff_max": 0.2}

tenant = ContextVar("tenant", default=None)
locale = ContextVar("locale", default=None)


def setting(variable):
    @contextmanager
    def restore(value):
        if value == "unknown":
            raise LookupError("no such tenant")
        token = variable.set(value)
        try:
            yield
        finally:
            variable.reset(token)

    return restore


as_tenant, in_locale = setting(tenant), setting(locale)
sagas.carry("tenant", capture=tenant.get, restore=as_tenant, identifies=True)
if not NEXT:
    sagas.carry("locale", capture=locale.get, restore=in_locale)


def call(ctx, operation):
    return provider.call(ctx, operation, [tenant.get(), locale.get()])


def action(name, **options):
    return sagas.step(name=name, **QUICKLY, **options)(lambda ctx: call(ctx, name))


PUT = {"idempotent": True, "timeout": 1, "settle": 4}
suspend = action("suspend", **PUT)
suspend.compensation(name="unsuspend", **PUT, **QUICKLY)(lambda ctx: call(ctx, "unsuspend"))
activate = action("activate", irreversible=True, **PUT)
bill = action("bill", idempotent=timedelta.max, irreversible=True, settle=3600)
look = action("look", idempotent=True, harmless=True, settle=3600)
open_account = action("open", idempotent=False)
open_account.compensation(name="close", idempotent=False)(lambda ctx: call(ctx, "close"))

renewal = sagas.saga("renewal", suspend | activate)
opening = sagas.saga("opening", open_account | suspend | activate)
suspension = sagas.saga("suspension", suspend, lock=lambda account: account)
activation = sagas.saga("activation", activate, lock=lambda account: account)
billing = sagas.saga("billing", look | bill | activate)
greeting = sagas.saga("greeting", look, on="account.opened")
review = sagas.saga("review", wait_for("approved", timeout=600), lock=lambda account: account)


@sagas.step(idempotent=False, settle=0, when=lambda ctx: call(ctx, "when"), **QUICKLY)
async def invite(ctx) -> str:
    return call(ctx, "invite")


invite.verify(lambda ctx: call(ctx, "verify") and provider.verify(ctx, "invite"))
invite.compensation(name="uninvite", atomic=True)(lambda ctx: call(ctx, "uninvite"))
onboarding = sagas.saga(
    "onboarding",
    each(invite, over=lambda ctx: [call(ctx, "over")]) | activate,
    on_compensated=action("regret", idempotent=True, harmless=True),
)


@dataclass
class Quote:
    id: str
    if NEXT:
        currency: str


@sagas.step(idempotent=False, harmless=True)
def quote(ctx) -> Quote:
    return Quote(call(ctx, "quote"), *["EUR"] * NEXT)


accepted = wait_for("accepted", timeout=600, payload=Quote)


@sagas.step(idempotent=False, irreversible=True)
def buy(ctx) -> None:
    provider.call(ctx, "buy", ctx.result(quote).id)


purchase = sagas.saga("purchase", quote | wait_for("go", timeout=600) | buy)
offer = sagas.saga("offer", accepted | wait_for("go", timeout=600) | activate)


def quotes(ctx) -> list[Quote]:
    return [Quote("q")]


listing = sagas.saga("listing", each(look, over=quotes) | wait_for("go", timeout=600))
quoted = sagas.saga("quoted", wait_for("go", timeout=600), input=Quote)


@sagas.step(atomic=True, irreversible=True, attempts=1)
def crunch(ctx) -> None:
    write_journal(ctx, "crunched")
    ctypes.PyDLL(None).sleep(ctx.input)  # Holds the GIL.


@sagas.step(atomic=True, irreversible=True, attempts=1)
def post(ctx) -> None:
    write_journal(ctx, "posted")
    call(ctx, "post")


wire = action("wire", idempotent=False, irreversible=True)
crunching = sagas.saga("crunching", crunch)
posting = sagas.saga("posting", post | wire)
wiring = sagas.saga("wiring", wire | look)
remit = action("remit", idempotent=False, irreversible=True, settle=3600 if NEXT else 0)
remitting = sagas.saga("remitting", remit | look)


def in_the_tenants_catalogue(sku):
    assert (tenant.get(), sku) == ("acme", "anvil")
    return sku


Sku = Annotated[str, AfterValidator(in_the_tenants_catalogue)]
ordering = sagas.saga("ordering", look | wait_for("go", timeout=600), input=Sku)


@sagas.step(idempotent=False, irreversible=True)
def leave(ctx) -> None:
    try:
        raise ConnectionError(ctx.input)
    except ConnectionError:
        sys.exit(ctx.input)


leaving = sagas.saga("leaving", leave)
