"""The ways in which a system is timed. All but the last take one whose workers are running."""

from dataclasses import dataclass, field

from benchmarks import measures
from benchmarks.systems import System


@dataclass(frozen=True)
class Sample:
    figure: float
    cpu_seconds_per_1000: dict[str, float] = field(default_factory=dict)


def drained(system: System, count: int) -> Sample:
    """From the moment when a stored backlog becomes due, until its last saga ends.

    No step runs before that moment, so many runs in flight cannot flatter the rate.
    """
    system.hold(count)
    before = system.cpu_seconds()
    moment = system.release()
    system.wait_idle()
    # The machine's total is sampled and a process's is exact, so the rest can come out below zero.
    used = {part: max(0, now - before[part]) for part, now in system.cpu_seconds().items()}
    cpu = {part: 1000 * seconds / count for part, seconds in used.items()}
    return Sample(measures.rate_since(moment, system.finish(count, system.setup.saga)), cpu)


def end_to_end(system: System, count: int) -> Sample:
    system.start_each(count)
    return Sample(measures.end_to_end_rate(system.finish(count, system.setup.saga)))


def idle_latency(system: System, count: int) -> Sample:
    system.start_each(count, pause=0.053)  # Out of step with anyone's polling.
    return Sample(measures.median_milliseconds(system.finish(count, system.setup.saga)))


def drained_from_cold(system: System, count: int = 3000, saga: str = "steps_4") -> float:
    """Workers start on a backlog that was started one at a time. For few runs in flight only."""
    system.enqueue(count, saga)
    system.start_workers()
    return measures.drain_rate(system.finish(count, saga))
