"""What the apps have in common."""

import asyncio
import os
import sys
import time
from collections.abc import Callable

DATABASE_URL = os.environ["BENCH_DATABASE_URL"]
BROKER_URL = os.environ["BENCH_BROKER_URL"]
STEP_SECONDS = float(os.environ["BENCH_STEP_SECONDS"])

Start = Callable[[str, int], object]
# Stores a backlog that no worker can see yet. What it returns makes all of it due at once.
Hold = Callable[[str, int], Callable[[], object]]


def work(number: int) -> int:
    if STEP_SECONDS:
        time.sleep(STEP_SECONDS)
    return number


async def work_async(number: int) -> int:
    if STEP_SECONDS:
        await asyncio.sleep(STEP_SECONDS)
    return number


def enqueue(start: Start) -> None:
    """One at a time, as a web process would. The arguments are a saga, a count and a pause."""
    _one_at_a_time(start, sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))


def take_orders(start: Start, hold: Hold) -> None:
    """Acts on its arguments if it has any, and else answers each line of its input with one.

    One client serves a whole round, so that its start and its exit compete with no measurement.
    """
    if sys.argv[1:]:
        enqueue(start)
        return
    for line in sys.stdin:
        match line.split():
            case ["start", saga, count, pause]:
                _one_at_a_time(start, saga, int(count), float(pause))
            case ["hold", saga, count]:
                release = hold(saga, int(count))
            case ["release"]:
                release()
        print("done", flush=True)


def _one_at_a_time(start: Start, saga: str, count: int, pause: float) -> None:
    for number in range(count):
        start(saga, number)
        if pause:
            time.sleep(pause)
