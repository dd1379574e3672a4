"""sagaflow, DBOS, Restate and a plain Celery chain, side by side. Each saga has four steps."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from benchmarks import setups
from benchmarks.flower import attach_flower
from benchmarks.restate import Restate
from benchmarks.systems import Chain, Dbos, Sagaflow, Servers, System
from benchmarks.timings import Sample, drained, end_to_end, idle_latency

WAIT = 0.05
WARM_UP = 200  # Enough sagas for every process to have connected and run its code.


@dataclass(frozen=True)
class Trial:
    """One measurement. Cases that have equal ones share the figure."""

    system: type[System]
    setup: setups.Setup
    timing: Callable[[System, int], Sample]
    count: int
    step_seconds: float = 0


@dataclass(frozen=True)
class Case:
    title: str
    unit: str
    trials: list[Trial]


# The faster a system is, the larger its count, so that each is busy for some seconds.
_DBOS_WAITING = Trial(Dbos, setups.DBOS_WAITING, drained, 1200, WAIT)
CASES = {
    "async": Case(
        "Async steps that wait 50 ms, drained",
        "sagas/s",
        [
            Trial(Sagaflow, setups.ASYNC, drained, 8000, WAIT),
            Trial(Restate, setups.RESTATE_BACKLOG, drained, 5000, WAIT),
            _DBOS_WAITING,
        ],
    ),
    "threads": Case(
        "Plain steps that wait 50 ms, on threads, drained",
        "sagas/s",
        [Trial(Sagaflow, setups.THREADS, drained, 5000, WAIT), _DBOS_WAITING],
    ),
    "flower": Case(
        "Async steps that wait 50 ms, Flower attached",
        "sagas/s",
        [Trial(Sagaflow, setups.ASYNC_WITH_FLOWER, drained, 3000, WAIT), _DBOS_WAITING],
    ),
    "end-to-end": Case(
        "Empty steps, end to end",
        "sagas/s",
        [
            Trial(Sagaflow, setups.ASYNC, end_to_end, 2000),
            Trial(Restate, setups.RESTATE_SINGLY, end_to_end, 1200),
            Trial(Dbos, setups.DBOS_EMPTY, end_to_end, 1000),
            Trial(Chain, setups.PREFORK, end_to_end, 800),
        ],
    ),
    "drain": Case(
        "Empty steps, drained",
        "sagas/s",
        [
            Trial(Sagaflow, setups.PREFORK, drained, 1500),
            Trial(Dbos, setups.DBOS_EMPTY, drained, 1500),
            Trial(Chain, setups.PREFORK, drained, 1000),
        ],
    ),
    "burst": Case(
        "Empty steps, a burst of 800",
        "sagas/s",
        [
            Trial(Sagaflow, setups.PREFORK, drained, 800),
            Trial(Dbos, setups.DBOS_EMPTY, drained, 800),
        ],
    ),
    "latency": Case(
        "Idle latency, median",
        "ms",
        [
            Trial(Sagaflow, setups.PREFORK, idle_latency, 40),
            Trial(Restate, setups.RESTATE_SINGLY, idle_latency, 40),
            Trial(Dbos, setups.DBOS_EMPTY, idle_latency, 40),
            Trial(Chain, setups.PREFORK, idle_latency, 40),
        ],
    ),
}


def compare(
    servers: Servers,
    cases: list[Case],
    systems: Collection[type[System]],
    rounds: int,
    tell: Callable[[str], object],
) -> Iterator[dict[str, Any]]:
    samples: dict[Trial, list[Sample]] = {
        trial: [] for case in cases for trial in case.trials if trial.system in systems
    }
    groups, shuffle = _by_workers(samples), random.Random(0).sample
    for number in range(1, rounds + 1):
        for group in shuffle(groups, len(groups)):
            for trial, sample in measure(servers, group):
                samples[trial].append(sample)
                case = next(case for case in cases if trial in case.trials)
                figure = f"{sample.figure:.1f} {case.unit}"
                tell(f"Round {number}. {case.title}: {trial.system.name}, {figure}")
    for case in cases:
        if measured := {t.system.name: samples[t] for t in case.trials if t in samples}:
            yield {"title": case.title, "unit": case.unit, "systems": _summaries(measured)}


def measure(servers: Servers, trials: list[Trial]) -> Iterator[tuple[Trial, Sample]]:
    """On one new database and one set of warm workers, with no other system running."""
    first = trials[0]
    with first.system(servers, first.setup, first.step_seconds) as system, ExitStack() as stack:
        if first.setup.flower:
            sagas = WARM_UP + sum(trial.count for trial in trials)
            stack.enter_context(attach_flower(system, tasks=4 * sagas))
        system.start_workers()
        drained(system, WARM_UP)
        for trial in trials:
            yield trial, trial.timing(system, trial.count)


def _by_workers(trials: Collection[Trial]) -> list[list[Trial]]:
    """Those that can share workers, the smallest first so that the others leave it no clutter."""
    groups = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.count):
        groups[trial.system, trial.setup, trial.step_seconds].append(trial)
    return list(groups.values())


def _summaries(measured: dict[str, list[Sample]]) -> dict[str, dict[str, Any]]:
    figures = {name: [sample.figure for sample in samples] for name, samples in measured.items()}
    summaries = {}
    for name, samples in measured.items():
        median = statistics.median(figures[name])
        cpu = [sample.cpu_seconds_per_1000 for sample in samples]
        summaries[name] = {
            "median": round(median, 1),
            "min": round(min(figures[name]), 1),
            "max": round(max(figures[name]), 1),
            "cpu_seconds_per_1000": {
                part: round(statistics.median(each[part] for each in cpu), 2) for part in cpu[0]
            },
        }
        if name != Sagaflow.name and Sagaflow.name in figures:
            ours = statistics.median(figures[Sagaflow.name])
            summaries[name]["sagaflow_ratio"] = round(ours / median, 2)
    return summaries
