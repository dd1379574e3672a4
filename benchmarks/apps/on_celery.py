"""A plain chain, with nothing durable and no result backend."""

import json
import time

from celery import Celery, chain
from redis import Redis

from benchmarks.apps.workload import BROKER_URL, enqueue, work

celery = Celery("bench", broker=BROKER_URL)
finished = Redis.from_url(BROKER_URL)
working = False


@celery.task(name="step")
def step(number: int) -> int:
    global working
    if not working:
        working = True
        finished.setnx("began", time.time())
    return work(number)


@celery.task(name="last_step")
def last_step(number: int, created: float) -> None:
    finished.rpush("finished", json.dumps([work(number), created, time.time()]))


if __name__ == "__main__":
    enqueue(lambda _, n: chain(step.s(n), step.s(), step.s(), last_step.s(time.time())).delay())
