"""Times `explore` on a five-step saga: python -m benchmarks.explore [DEPTH]."""

import os
import sys
import time
from datetime import timedelta

from celery import Celery

from sagaflow import Sagaflow
from sagaflow.testing import FakeProvider, explore

DAY = timedelta(hours=24)
sagas = Sagaflow(Celery(), database_url="postgresql:///unused")
provider = FakeProvider("do", "undo", window=DAY)


def step(name):
    do = sagas.step(idempotent=DAY, name=name)(lambda ctx: provider.do(idempotency_key=ctx.key))
    undo = do.compensation(idempotent=DAY, name=f"undo_{name}")
    undo(lambda ctx: provider.undo(idempotency_key=ctx.key))
    return do


def check(run):
    standing = provider.count("do") - provider.count("undo")
    return run.state == "parked" or standing == (5 if run.state == "completed" else 0)


if __name__ == "__main__":
    five = sagas.saga("five", step("a") | step("b") | step("c") | step("d") | step("e"))
    for label in ("with the server's start", "again"):
        began = time.perf_counter()
        found = explore(five, check=check, depth=int(sys.argv[1]) if sys.argv[1:] else 1)
        print(f"{time.perf_counter() - began:.1f} s {label}: {found}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
