"""Sagas of one provider each. Their calls are noted in Redis, as a provider would see them."""

import sys
import time
from functools import reduce
from operator import or_
from typing import Any

from celery import Celery
from redis import Redis

from benchmarks.apps.workload import BROKER_URL, DATABASE_URL
from sagaflow import Context, Sagaflow, Step, TryAgain, each

celery = Celery("bench", broker=BROKER_URL)
sagas = Sagaflow(celery, DATABASE_URL)
ledger = Redis.from_url(BROKER_URL)


def declare(name: str, seconds: float, **limits: Any) -> Step[Any, None]:
    provider = sagas.provider(f"{name}_provider", **limits)

    @sagas.step(name=name, provider=provider, idempotent=True, harmless=True)
    def call(ctx: Context[Any]) -> None:
        began = time.time()
        time.sleep(seconds)
        ledger.rpush(f"calls:{name}", f"{began} {time.time()}")
        if name == "retried" and ctx.attempt == 1:
            raise TryAgain(2)

    return call


def chain(name: str, seconds: float) -> Any:
    return reduce(or_, (declare(f"{name}_{number}", seconds) for number in range(4)))


flows = {
    "healthy": declare("healthy", 0),
    "retried": declare("retried", 0),
    "quick": chain("quick", 0.05),
    "slow": chain("slow", 1),
    "hangs": declare("hangs", 3600),
    "hangs_in_3": declare("hangs_in_3", 3600, concurrency=3),
    "at_25": declare("at_25", 0.02, rate="25/s"),
    "items_at_25": each(
        declare("items_at_25", 0.02, rate="25/s"), over=lambda _: range(500), concurrency=10
    ),
    "at_100": declare("at_100", 0, rate="100/s"),
    "by_2": declare("by_2", 0.1, concurrency=2),
}
declared = {name: sagas.saga(name, flow) for name, flow in flows.items()}

if __name__ == "__main__":
    saga, count = declared[sys.argv[1]], int(sys.argv[2])
    if count == 1:
        saga.start()
    for first in range(0, count if count > 1 else 0, 10_000):
        saga.start_many(range(first, min(first + 10_000, count)))
