"""A real Flower, watching a benchmark's workers."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from benchmarks.systems import System
from sagaflow.testing.processes import wait_until
from sagaflow.testing.servers import reserved_port


@contextmanager
def attach_flower(system: System, tasks: int) -> Iterator[None]:
    """Fails unless Flower has seen at least this many steps succeed by the end."""

    def metrics() -> list[str]:
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode().splitlines()
        return []

    def succeeded() -> float:
        lines = [line for line in metrics() if line.startswith("flower_events_total")]
        steps = [line for line in lines if "task-succeeded" in line and ".step." in line]
        return sum(json.loads(line.rpartition(" ")[2]) for line in steps)

    with reserved_port() as port:
        system.spawn("celery", "-A", system.app, "flower", "--address=127.0.0.1", f"--port={port}")
        wait_until(metrics, 60, "Flower")
    yield
    wait_until(lambda: succeeded() >= tasks, 120, "Flower to have seen every step")
