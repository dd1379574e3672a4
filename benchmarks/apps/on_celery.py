"""A plain chain, with nothing durable and no result backend."""

import json
import time
from collections.abc import Callable

from celery import Celery, chain
from redis import Redis

from benchmarks.apps.workload import BROKER_URL, take_orders, work

celery = Celery("bench", broker=BROKER_URL)
finished = Redis.from_url(BROKER_URL)


@celery.task(name="step")
def step(number: int) -> int:
    return work(number)


@celery.task(name="last_step")
def last_step(number: int, created: float) -> None:
    finished.rpush("finished", json.dumps([work(number), created, time.time()]))


def start(saga: str, number: int, **first: str) -> None:
    chain(step.s(number).set(**first), step.s(), step.s(), last_step.s(time.time())).delay()


def hold(saga: str, count: int) -> Callable[[], object]:
    for number in range(count):
        start(saga, number, queue="held")
    return lambda: finished.rename("held", "celery")


if __name__ == "__main__":
    take_orders(start, hold)
