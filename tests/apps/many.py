"""Async steps, for workers that run many at once."""

import asyncio
import os
import sys
import threading
import time
from contextlib import suppress
from contextvars import Context, ContextVar
from datetime import timedelta
from types import SimpleNamespace

from celery import current_task, signals

from sagaflow import Sagaflow, each
from tests.support.host import ProviderClient, make_celery, write_journal

celery = make_celery("many")
sagas = Sagaflow(celery)
provider = ProviderClient()
gateway = sagas.provider("gateway")
narrow = sagas.provider("narrow", concurrency=3)

QUICKLY = {"backoff": 0.05, "backoff_max": 0.2}
KEYED = {"idempotent": timedelta(hours=24), "settle": 0, **QUICKLY}
shared = {}
note = ContextVar("note", default=None)


@sagas.step(provider=gateway, timeout=100, **KEYED)
async def charge(ctx) -> str:
    return await provider.acall(ctx, "charge")


@charge.compensation(**KEYED)
async def refund(ctx) -> None:
    await provider.acall(ctx, "refund")


@sagas.step(irreversible=True, **KEYED)
async def ship(ctx) -> str:
    return await provider.acall(ctx, "ship")


@sagas.step(provider=gateway, idempotent=False, irreversible=True, settle=0, timeout=100)
async def wire(ctx) -> str:
    return await provider.acall(ctx, "wire")


@sagas.step(provider=narrow, harmless=True, **KEYED)
async def squeeze(ctx) -> str:
    return await provider.acall(ctx, "squeeze")


@sagas.step(harmless=True, **KEYED)
def plain(ctx) -> str:
    return provider.call(ctx, "plain", threading.current_thread().name)


@sagas.step(atomic=True, harmless=True)
async def book(ctx) -> None:
    write_journal(ctx, "booked")


@sagas.step(harmless=True, **KEYED)
async def introduce(ctx) -> list:
    """What it finds around it, before and after others have run."""
    found = note.get()
    note.set(ctx.run_id)
    await provider.acall(ctx, "introduce")
    return [found, note.get(), current_task.name, current_task.request.args[0]]


@sagas.step(harmless=True, timeout=2, **KEYED)
async def fan_out(ctx) -> None:
    """Its first attempt hangs, with a task and a thread that would call afterwards."""

    async def later():
        await asyncio.sleep(2.5)
        await provider.acall(ctx, "from a task")

    if ctx.attempt == 1:
        started = asyncio.create_task(later())
        await asyncio.gather(asyncio.shield(started), asyncio.to_thread(provider.call, ctx, "job"))
    await provider.acall(ctx, "fan_out")


@sagas.step(harmless=True, **KEYED)
async def leave(ctx) -> None:
    if ctx.attempt == 1:
        sys.exit(ctx.input)


@sagas.step(idempotent=False, irreversible=True, timeout=1.5, settle=0, **QUICKLY)
async def bystander(ctx) -> str:
    await provider.acall(ctx, "knock")
    return await provider.acall(ctx, "bystander")


@bystander.verify
def find_bystander(ctx):
    return provider.verify(ctx, "bystander")


@sagas.step(idempotent=False, irreversible=True, timeout=1, settle=0, **QUICKLY)
async def blocker(ctx) -> str:
    provider.call(ctx, "block")
    return provider.call(ctx, "blocker")


@blocker.verify
def find_blocker(ctx):
    return provider.verify(ctx, "blocker")


@sagas.step(harmless=True, timeout=1, **KEYED)
async def stuck(ctx) -> None:
    provider.call(ctx, "stuck")
    while ctx.attempt == 1:
        with suppress(BaseException):
            time.sleep(600)


@sagas.step(harmless=True, timeout=1, **KEYED)
async def linger(ctx) -> None:
    """Its first attempt times out, and would call long after, as it tidies up."""
    if ctx.attempt == 1:
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(20)
            await provider.acall(ctx, "too late")


@sagas.step(harmless=True, **KEYED)
async def litter(ctx) -> None:
    async def stubborn():
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(600)

    async def noisy():
        try:
            await asyncio.sleep(600)
        finally:
            raise ValueError(ctx.input)

    shared["stubborn"], _ = asyncio.create_task(stubborn()), asyncio.create_task(noisy())
    shared["refresh"] = asyncio.create_task(provider.acall(ctx, "refresh"), context=Context())
    await asyncio.sleep(0)


@sagas.step(harmless=True, **KEYED)
async def bulky(ctx) -> str:
    await provider.acall(ctx, "bulky")
    return "x" * 200_000


@signals.task_prerun.connect
def wait_before_a_task(task, args, **_):
    if task.name.endswith("litter"):
        provider.call(SimpleNamespace(run_id=args[0], key="", attempt=0), "prerun")


@sagas.step(harmless=True, **KEYED)
async def use_libraries(ctx) -> list:
    import anyio
    import httpx

    if "client" not in shared:
        shared["client"] = httpx.AsyncClient(trust_env=False)
    url = f"http://localhost:{os.environ['TEST_PROVIDER_PORT']}/look-up"
    async with asyncio.TaskGroup() as group:
        asked = {"run_id": ctx.run_id, "operation": "none", "key": ctx.key}
        response = group.create_task(shared["client"].post(url, json=asked))
        tool = await asyncio.create_subprocess_exec("echo", "hello", stdout=asyncio.subprocess.PIPE)
        said, _ = await tool.communicate()
    with anyio.move_on_after(0.01) as scope:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.sleep_forever)
    child = await transfer.astart(None, id=f"{ctx.run_id}-child")
    state = (await child.async_wait(30)).state
    return [response.result().status_code, said.decode(), scope.cancelled_caught, str(state)]


with_libraries = sagas.saga("with_libraries", use_libraries)
lingering = sagas.saga("lingering", linger)
littering = sagas.saga("littering", litter)
large = sagas.saga("large", bulky)
checkout = sagas.saga("checkout", charge | ship)
transfer = sagas.saga("transfer", wire)
squeezing = sagas.saga("squeezing", squeeze)
mixed = sagas.saga("mixed", charge | plain | book | each(squeeze, over=lambda ctx: [1, 2]) | ship)
only_plain = sagas.saga("only_plain", plain)
introducing = sagas.saga("introducing", introduce | ship)
fanning_out = sagas.saga("fanning_out", fan_out)
leaving = sagas.saga("leaving", leave)
standing_by = sagas.saga("standing_by", bystander)
blocking = sagas.saga("blocking", blocker)
sticking = sagas.saga("sticking", stuck)
