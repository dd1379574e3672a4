"""Starts sagaflow runs with `start_many`, and prints the seconds that it took."""

import sys
from time import perf_counter

from benchmarks.apps.on_sagaflow import declared

if __name__ == "__main__":
    saga, count = declared[sys.argv[1]], int(sys.argv[2])
    began = perf_counter()
    for first in range(0, count, 10_000):
        saga.start_many(range(first, min(first + 10_000, count)))
    print(perf_counter() - began)
