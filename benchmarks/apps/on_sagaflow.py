import os
from collections.abc import Callable
from datetime import timedelta
from functools import reduce
from operator import or_
from typing import Any

from celery import Celery, signals
from redis import Redis
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from benchmarks.apps.workload import BROKER_URL, DATABASE_URL, take_orders, work, work_async
from sagaflow import Context, Rejected, Sagaflow, Step, each, sleep, wait_for

KEY_WINDOW = timedelta(hours=24)  # Real providers forget their keys.

celery = Celery("bench", broker=BROKER_URL)
sagas = Sagaflow(celery, DATABASE_URL)


def declare(name: str) -> Step[int, int]:
    @sagas.step(name=name, idempotent=KEY_WINDOW)
    def step(ctx: Context[int]) -> int:
        return work(ctx.input)

    step.compensation(name=f"undo_{name}", idempotent=KEY_WINDOW)(lambda ctx: work(ctx.input))
    return step


def declare_async(name: str) -> Step[int, int]:
    @sagas.step(name=name, idempotent=KEY_WINDOW)
    async def step(ctx: Context[int]) -> int:
        return await work_async(ctx.input)

    @step.compensation(name=f"undo_{name}", idempotent=KEY_WINDOW)
    async def undo(ctx: Context[int]) -> None:
        await work_async(ctx.input)

    return step


@sagas.step(idempotent=True, harmless=True)
def refuse(ctx: Context[int]) -> None:
    raise Rejected("as planned")


@sagas.step(idempotent=True, harmless=True, if_fails="park")
def park(ctx: Context[int]) -> None:
    if ctx.attempt == 1:
        raise Rejected("as planned")


if "BENCH_COUNT_WAKE_UPS" in os.environ:
    counter = Redis.from_url(BROKER_URL)

    @signals.task_received.connect
    def count_wake_ups(request: Any, **_: object) -> None:
        if request.type == "sagaflow.coordinate":
            counter.incrby("wake-ups", 1 + sum(map(len, request.args[2:])))


steps = [declare(f"step_{number}") for number in range(1, 401)]
flows: dict[str, Any] = {f"steps_{n}": reduce(or_, steps[:n]) for n in (4, 40, 400)}
async_steps = [declare_async(f"async_step_{number}") for number in range(1, 5)]
flows |= {f"async_{n}": reduce(or_, async_steps[:n]) for n in (1, 4)}
flows["compensated"] = flows["steps_4"] | refuse
flows["parked_1"] = steps[0] | park
flows["sleeping"] = sleep(30 * 86400) | steps[0]
flows["waiting"] = wait_for("go", timeout=30 * 86400) | steps[0]
for size in (100, 1000, 10_000):
    for width in (1, 4):
        flows[f"items_{size}_by_{width}"] = each(
            steps[0], over=lambda ctx, size=size: range(size), concurrency=width
        )
declared = {name: sagas.saga(name, flow) for name, flow in flows.items()}


def hold(saga: str, count: int) -> Callable[[], object]:
    session = Session(create_engine(DATABASE_URL.replace("://", "+psycopg://", 1)))
    for first in range(0, count, 10_000):
        declared[saga].start_many(range(first, min(first + 10_000, count)), session=session)
    return session.commit  # Which also sends the wake-ups, on sagaflow's time.


if __name__ == "__main__":
    take_orders(lambda saga, number: declared[saga].start(number), hold)
