"""Batches of parts, and polls. They are named for how often their step is applied."""

import math
import os
from typing import Any

from celery import Celery

from benchmarks.apps.workload import BROKER_URL, DATABASE_URL, enqueue
from sagaflow import Context, Rejected, Sagaflow, each, optional, repeat
from sagaflow.runtime.engine import kept

# As in a slow poll, whose every round is woken in a process that does not remember the run.
AFRESH = "BENCH_LOAD_AFRESH" in os.environ
if AFRESH:
    kept._LONG = math.inf

celery = Celery("bench", broker=BROKER_URL)
sagas = Sagaflow(celery, DATABASE_URL, inline=not AFRESH)


@sagas.step(idempotent=True)
def reserve(ctx: Context[Any]) -> bool:
    return True


@reserve.compensation(idempotent=True)
def release(ctx: Context[Any]) -> None: ...


@sagas.step(idempotent=True, harmless=True)
def decline(ctx: Context[Any]) -> None:
    raise Rejected("as planned")


@sagas.step(idempotent=True, harmless=True)
def poll(ctx: Context[Any]) -> bool:
    return True


flows: dict[str, Any] = {
    "rounds_2000": repeat(poll, until=lambda ctx: ctx.round == 2000, at_most=2000)
}
for size in (100, 1000, 10_000):
    for name, part in (("kept", reserve), ("undone", reserve | decline)):
        flows[f"{name}_{size}"] = each(optional(part), over=lambda ctx, size=size: range(size))
declared = {name: sagas.saga(name, flow) for name, flow in flows.items()}

if __name__ == "__main__":
    enqueue(lambda saga, number: declared[saga].start(number))
