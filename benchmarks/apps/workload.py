"""What the apps have in common."""

import os
import sys
import time
from collections.abc import Callable

DATABASE_URL = os.environ["BENCH_DATABASE_URL"]
BROKER_URL = os.environ["BENCH_BROKER_URL"]
STEP_SECONDS = float(os.environ["BENCH_STEP_SECONDS"])


def work(number: int) -> int:
    if STEP_SECONDS:
        time.sleep(STEP_SECONDS)
    return number


def enqueue(start: Callable[[str, int], object]) -> None:
    """One at a time, as a web process would. The arguments are a saga, a count and a pause."""
    saga, count, pause = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    for number in range(count):
        start(saga, number)
        if pause:
            time.sleep(pause)
