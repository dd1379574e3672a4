"""sagaflow, DBOS and a plain Celery chain, side by side. Each saga has four steps."""

import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks import measures
from benchmarks.flower import attach_flower
from benchmarks.systems import Chain, Dbos, Sagaflow, Servers, System

BACKLOG = 3000


def drained(system: System, count: int = BACKLOG, saga: str = "steps_4") -> float:
    system.enqueue(count, saga)
    system.start_workers()
    return system.drain_rate(system.finish(count, saga))


def drained_under_flower(system: System) -> float:
    if isinstance(system, Dbos):
        return drained(system)
    with attach_flower(system, tasks=4 * BACKLOG):
        return drained(system)


def end_to_end(system: System) -> float:
    system.start_workers()
    system.enqueue(BACKLOG)
    return measures.end_to_end_rate(system.finish(BACKLOG))


def idle_latency(system: System) -> float:
    system.start_workers()
    system.enqueue(100, pause=0.053)  # Out of step with anyone's polling.
    return measures.median_milliseconds(system.finish(100))


@dataclass(frozen=True)
class Case:
    title: str
    unit: str
    measure: Callable[[System], float]
    step_seconds: float = 0
    systems: tuple[type[System], ...] = (Sagaflow, Dbos, Chain)


CASES = {
    "drain": Case("Backlog drained", "sagas/s", drained),
    "end-to-end": Case("End to end", "sagas/s", end_to_end),
    "flower": Case(
        "Drained, Flower attached", "sagas/s", drained_under_flower, 0, (Sagaflow, Dbos)
    ),
    "latency": Case("Idle latency, median", "ms", idle_latency),
    "io": Case("Steps that wait 50 ms", "sagas/s", drained, 0.05, (Sagaflow, Dbos)),
}


def compare(servers: Servers, names: list[str], rounds: int) -> Iterator[dict[str, object]]:
    shuffle = random.Random(0).sample
    for case in (CASES[name] for name in names):
        samples: dict[str, list[float]] = {kind.name: [] for kind in case.systems}
        for _ in range(rounds):
            for kind in shuffle(case.systems, len(case.systems)):
                with kind(servers, case.step_seconds) as system:
                    samples[kind.name].append(case.measure(system))
        medians = {name: statistics.median(values) for name, values in samples.items()}
        yield {
            "title": case.title,
            "unit": case.unit,
            "systems": {
                name: {
                    "median": round(medians[name], 1),
                    "min": round(min(values), 1),
                    "max": round(max(values), 1),
                    "sagaflow_ratio": round(medians[Sagaflow.name] / medians[name], 2),
                }
                for name, values in samples.items()
            },
        }
