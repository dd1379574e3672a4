"""Steps that crash, hang, or hand back awkward values."""

import asyncio
import ctypes
import os
import signal
import time
from contextlib import suppress

from sagaflow import Rejected
from tests.apps.shop.app import QUICKLY, provider, sagas
from tests.apps.shop.orders import charge, pack


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __str__


AWKWARD = {"nul": "a\x00b", "surrogate": "a\ud800b", "unprintable": Unprintable()}
UNSTORABLE = {"object": object(), "huge": "x" * (2**20 + 1), "unprintable": Unprintable()}


def swallow_exceptions():
    while True:
        with suppress(Exception):
            time.sleep(600)


def block_in_c():
    # Like a C library that retries on EINTR, this gives Python's signal handlers no turn.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.PyDLL(None).sleep(600)


HANGS = {"sleep": lambda: time.sleep(600), "swallow": swallow_exceptions, "c": block_in_c}


@sagas.step(idempotent=True, irreversible=True, attempts=3, settle=0, timeout=3, **QUICKLY)
def crash(ctx) -> None:
    provider.call(ctx, "crash")
    os._exit(1)


@sagas.step(idempotent=True, harmless=True, timeout=3, **QUICKLY)
def hang_once(ctx) -> None:
    provider.call(ctx, "hang_once")
    if ctx.attempt == 1:
        HANGS[ctx.input]()


@sagas.step(idempotent=True, harmless=True, timeout=3, **QUICKLY)
async def await_once(ctx) -> None:
    provider.call(ctx, "await_once")
    if ctx.attempt == 1:
        await asyncio.Event().wait()


@sagas.step(idempotent=True, irreversible=True, **QUICKLY)
def return_awkward(ctx):
    provider.call(ctx, "awkward")
    return {"value": AWKWARD[ctx.input]}


@sagas.step(idempotent=True, irreversible=True, **QUICKLY)
def return_unstorable(ctx):
    provider.call(ctx, "unstorable")
    return UNSTORABLE[ctx.input]


@sagas.step(idempotent=False, irreversible=True, settle=0)
def raise_awkward(ctx) -> None:
    provider.call(ctx, "awkward")
    value = AWKWARD[ctx.input]
    raise value if isinstance(value, Exception) else ValueError(value)


@sagas.step(idempotent=True, harmless=True, rejected_on=Unprintable, **QUICKLY)
def reject_awkward(ctx) -> None:
    provider.call(ctx, "awkward")
    value = AWKWARD[ctx.input]
    raise value if isinstance(value, Exception) else Rejected(value)


crashing = sagas.saga("crashing", crash)
hanging = sagas.saga("hanging", charge | hang_once)
awkward_result = sagas.saga("awkward_result", return_awkward | pack)
unstorable_result = sagas.saga("unstorable_result", return_unstorable | pack)
awkward_error = sagas.saga("awkward_error", raise_awkward)
awkward_rejection = sagas.saga("awkward_rejection", charge | reject_awkward)
awaiting = sagas.saga("awaiting", await_once)
