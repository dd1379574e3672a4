"""Prometheus metrics. They are read from PostgreSQL, so every process reports the same."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta

from sagaflow.core.errors import ConfigurationError, SagaflowError
from sagaflow.core.log.states import FINAL, Outcome, RunState
from sagaflow.store import counts, deliveries, health, queries
from sagaflow.store.db.database import Database

try:
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ConfigurationError(
        "Metrics need sagaflow's `metrics` extra. Install it, or: pip install prometheus-client"
    ) from error

logger = logging.getLogger("sagaflow")

_ACTION = ("saga", "action", "kind")


class MetricsCollector(Collector):
    """A collector that reads the database at each scrape."""

    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database
        self.strict = False  # An outage is then `sagaflow_up 0`, and spares the other metrics.

    def describe(self) -> list[Metric]:
        """Or registering would query the database."""
        return [_up(0)]

    def collect(self) -> list[Metric]:
        try:
            database, parts = self._database(), (_runs, _attempts, _health, _alerts)
            return [_up(1), *(metric for part in parts for metric in part(database))]
        except SagaflowError as error:
            if self.strict:
                raise
            logger.warning("The metrics could not be read. %s", error)
            return [_up(0)]


def _runs(database: Database) -> Iterator[Metric]:
    labels = ("saga", "state")
    stored = GaugeMetricFamily("sagaflow_runs", "Runs that are not pruned.", labels=labels)
    ended = CounterMetricFamily("sagaflow_runs_ended", "Runs that have ended.", labels=labels)
    found = {(each.saga, each.state): each for each in counts.runs(database)}
    for saga in sorted({saga for saga, _ in found}):
        for state in RunState:  # Zeros too: a series that appears at 1 shows no increase.
            count = found.get((saga, state), counts.RunCount(saga, state, 0, 0))
            stored.add_metric((saga, state), count.runs - count.pruned)
            if state in FINAL:
                ended.add_metric((saga, state), count.runs)
    yield stored
    yield ended


def _attempts(database: Database) -> Iterator[Metric]:
    outcomes: Counter[tuple[str, ...]] = Counter()
    timed: dict[tuple[str, ...], list[counts.AttemptCount]] = defaultdict(list)
    for each in counts.attempts(database):
        outcomes[each.saga, each.action, each.kind, each.outcome] += each.attempts
        if each.outcome != Outcome.LOST:
            timed[each.saga, each.action, each.kind].append(each)
    total = CounterMetricFamily(
        "sagaflow_attempts", "Attempts that have ended.", labels=(*_ACTION, "outcome")
    )
    for labels, count in outcomes.items():
        total.add_metric(labels, count)
    yield total

    durations = HistogramMetricFamily(
        "sagaflow_attempt_duration_seconds", "From claim to report.", labels=_ACTION
    )
    bounds = [*map(str, counts.duration_bounds(database)), "+Inf"]
    for labels, rows in timed.items():
        buckets = [
            (bound, sum(row.attempts for row in rows if row.bucket <= index))
            for index, bound in enumerate(bounds)
        ]
        took = sum((row.took for row in rows), timedelta())
        durations.add_metric(labels, buckets, took.total_seconds())
    yield durations


def _health(database: Database) -> Iterator[Metric]:
    letters: Counter[tuple[str, str]] = Counter()
    for group in queries.dead_letter_groups(database):
        letters[group.saga, group.reason] += group.dead_letters
    yield GaugeMetricFamily("sagaflow_dead_letters_open", "Open dead letters.", letters.total())
    by_reason = GaugeMetricFamily(
        "sagaflow_dead_letters_open_by_reason", "Open dead letters.", labels=("saga", "reason")
    )
    for labels, count in sorted(letters.items()):
        by_reason.add_metric(labels, count)
    yield by_reason
    oldest = health.oldest_due(database)
    yield GaugeMetricFamily(
        "sagaflow_oldest_due_run_age_seconds",
        "The longest that a run has now waited for a worker.",
        oldest[2] if oldest else 0,
    )
    silence = health.since_last_sweep(database)
    yield GaugeMetricFamily(
        "sagaflow_last_sweep_age_seconds",
        "Time since any sweeper completed a pass.",
        math.inf if silence is None else silence,
    )


def _alerts(database: Database) -> Iterator[Metric]:
    owed = GaugeMetricFamily(
        "sagaflow_alerts_undelivered", "Alerts that a sink has yet to take.", labels=("sink",)
    )
    age = GaugeMetricFamily(
        "sagaflow_oldest_undelivered_alert_age_seconds",
        "Age of the oldest alert that a sink has yet to take.",
        labels=("sink",),
    )
    for backlog in deliveries.backlogs(database):
        owed.add_metric((backlog.sink,), backlog.undelivered)
        age.add_metric((backlog.sink,), backlog.oldest_age)
    yield owed
    yield age


def _up(value: int) -> Metric:
    return GaugeMetricFamily("sagaflow_up", "Whether PostgreSQL could be read.", value)
