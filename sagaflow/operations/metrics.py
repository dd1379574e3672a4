"""Prometheus metrics. They are read from PostgreSQL, so every process reports the same."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import product
from typing import Any, cast

from sagaflow.core.changes.matches import BY_KEY, BY_MATCH
from sagaflow.core.errors import ConfigurationError, SagaflowError
from sagaflow.core.log.states import FINAL, Outcome, RunState
from sagaflow.core.values.encryption import Keys
from sagaflow.store import counts, deliveries, health, matches, providers, queries
from sagaflow.store.db.database import Database

try:
    from prometheus_client import core as prometheus
    from prometheus_client.core import Metric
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
            database = self._database()
            parts = _runs, _attempts, _health, _providers, _kept, _alerts
            return [_up(1), *(metric for part in parts for metric in part(database))]
        except SagaflowError as error:
            if self.strict:
                raise
            logger.warning("The metrics could not be read. %s", error)
            return [_up(0)]


def _runs(database: Database) -> Iterator[Metric]:
    found = {(each.saga, each.state): each for each in counts.runs(database)}
    # Zeros too: a series that appears at 1 shows no increase.
    pairs = product(sorted({saga for saga, _ in found}), RunState)
    runs = {pair: found.get(pair, counts.RunCount(*pair, 0, 0)) for pair in pairs}
    stored = {pair: count.runs - count.pruned for pair, count in runs.items()}
    ended = {pair: count.runs for pair, count in runs.items() if count.state in FINAL}
    yield _gauge("runs", "Runs that are not pruned.", stored, "saga", "state")
    yield _counter("runs_ended", "Runs that have ended.", ended, "saga", "state")
    failed = counts.failed_parts(database)
    yield _counter("parts_failed", "Parts that have failed.", failed, "saga", "step", "cause")


def _attempts(database: Database) -> Iterator[Metric]:
    outcomes: Counter[tuple[str, ...]] = Counter()
    timed: dict[tuple[str, ...], list[counts.AttemptCount]] = defaultdict(list)
    for each in counts.attempts(database):
        outcomes[each.saga, each.action, each.kind, each.outcome] += each.attempts
        if each.outcome != Outcome.LOST:
            timed[each.saga, each.action, each.kind].append(each)
    yield _counter("attempts", "Attempts that have ended.", outcomes, *_ACTION, "outcome")

    durations = prometheus.HistogramMetricFamily(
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
    for group in sorted(queries.dead_letter_groups(database), key=lambda g: (g.saga, g.reason)):
        letters[group.saga, group.reason] += group.dead_letters
    yield _gauge("dead_letters_open", "Open dead letters.", {(): letters.total()})
    yield _gauge("dead_letters_open_by_reason", "Open dead letters.", letters, "saga", "reason")
    oldest, silence = health.oldest_due(database), health.since_last_sweep(database)
    about = "The longest that a run has now waited for a worker."
    yield _gauge("oldest_due_run_age_seconds", about, {(): oldest[2] if oldest else 0})
    about = "Time since any sweeper completed a pass."
    yield _gauge("last_sweep_age_seconds", about, {(): math.inf if silence is None else silence})


def _providers(database: Database) -> Iterator[Metric]:
    rows, (_, lines) = providers.states(database, Keys()), providers.lines(database)
    down = {(name,): int(row.down) for name, row in rows.items()}
    yield _gauge("provider_down", "Whether the provider is down.", down, "provider")
    paused = {(name,): int(row.paused) for name, row in rows.items()}
    yield _gauge("provider_paused", "Whether the provider is paused.", paused, "provider")
    held = dict.fromkeys(down, 0) | {(name,): line.runs for name, line in lines.items()}
    yield _gauge("runs_held", "Runs that wait for the provider.", held, "provider")


def _kept(database: Database) -> Iterator[Metric]:
    found = matches.kept_counts(database)
    kept = Counter({("answer", ""): 0})
    for each in found:
        is_answer = each.name in (BY_KEY, BY_MATCH)
        kept[("answer", "") if is_answer else ("signal", each.name)] += each.kept
    yield _gauge("kept", "Signals and answers that no run has taken.", kept, "kind", "name")
    oldest = max((each.oldest_age for each in found), default=0)
    about = "Age of the oldest signal or answer that no run has taken."
    yield _gauge("oldest_kept_age_seconds", about, {(): oldest})


def _alerts(database: Database) -> Iterator[Metric]:
    backlogs = deliveries.backlogs(database)
    owed = {(each.sink,): each.undelivered for each in backlogs}
    yield _gauge("alerts_undelivered", "Alerts that a sink has yet to take.", owed, "sink")
    ages = {(each.sink,): each.oldest_age for each in backlogs}
    about = "Age of the oldest alert that a sink has yet to take."
    yield _gauge("oldest_undelivered_alert_age_seconds", about, ages, "sink")


def _up(value: int) -> Metric:
    return _gauge("up", "Whether PostgreSQL could be read.", {(): value})


def _family(kind: Any, name: str, about: str, values: Mapping[Any, float], *labels: str) -> Metric:
    family = kind(f"sagaflow_{name}", about, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return cast(Metric, family)


_gauge = partial(_family, prometheus.GaugeMetricFamily)
_counter = partial(_family, prometheus.CounterMetricFamily)
