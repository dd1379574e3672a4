import asyncio
from functools import partial

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django_tenants.utils import schema_context

from sagaflow import Applied, Rejected, each
from sagaflow.contrib.django import sagas
from tests.django.project.models import Entry
from tests.django.project.sagas import SAGAS, provider, write


@sagas.step(atomic=True, when=lambda ctx: write(ctx, "when") or True)
def open_account(ctx):
    write(ctx, f"atomic for {connection.tenant.name}")
    transaction.on_commit(partial(write, ctx, "on_commit"))
    SAGAS["child"].start(id=f"{ctx.run_id}-child")


@open_account.compensation(idempotent=True, settle=0)
def close_account(ctx):
    write(ctx, "compensation")


def visit_public(ctx):
    with schema_context("public"):
        write(ctx, "on purpose")
    write(ctx, "thread")
    connection.close()


@sagas.step(idempotent=True, harmless=True)
async def greet(ctx):
    await Entry.objects.acreate(run_id=ctx.run_id, text=f"async in {connection.schema_name}")
    await asyncio.to_thread(visit_public, ctx)


@sagas.step(idempotent=False, harmless=True, settle=0, backoff=0.01)
def invoice(ctx):
    connection.set_schema_to_public()  # And never back.
    raise ConnectionError


@invoice.verify
async def find_invoice(ctx):
    await sync_to_async(write)(ctx, "verify")
    return Applied(None)


@sagas.step(idempotent=True, harmless=True)
def decline(ctx):
    raise Rejected("no")


@sagas.step(idempotent=True, harmless=True)
def note(ctx):
    write(ctx, "noted")


@sagas.step(idempotent=True, harmless=True, attempts=1, settle=0)
async def write_around_a_pause(ctx):
    await Entry.objects.acreate(run_id=ctx.run_id, text="before")
    await asyncio.to_thread(provider.call, ctx, "pause")
    await Entry.objects.acreate(run_id=ctx.run_id, text="after")


@sagas.step(atomic=True, harmless=True)
def pass_on(ctx):
    write(ctx, f"heard by {connection.tenant.name}")
    ctx.publish("order.seen")


sagas.saga("passing_on", pass_on, on="order.taken")
sagas.saga("seeing", note, on="order.seen")
greetings = each(greet, over=lambda ctx: [write(ctx, "over")])
SAGAS["child"] = sagas.saga("child", note)
SAGAS["pausing"] = sagas.saga("pausing", write_around_a_pause)
SAGAS["tour"] = sagas.saga(
    "tour", open_account | greetings | invoice | decline, on_compensated=note
)
