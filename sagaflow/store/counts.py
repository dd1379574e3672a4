"""Counts of runs, attempts and parts: the tallies of ended runs, plus what is not in them yet.

Each is one statement, so a run is counted once even while it moves into the tallies.
"""

from datetime import timedelta
from typing import NamedTuple

from sagaflow.core.log.states import RunState
from sagaflow.store.db.database import Database

LIVE = "state IN ('running', 'compensating', 'parked')"

# OFFSET 0 keeps these as look-ups by key, whatever the planner believes about a table that churns.
_UNTALLIED = f"""
SELECT id, saga, state FROM sagaflow.run WHERE {LIVE}
UNION ALL
SELECT r.* FROM sagaflow.untallied u, LATERAL (
    SELECT id, saga, state FROM sagaflow.run WHERE id = u.run_id OFFSET 0
) r
"""

_RUNS = f"""
SELECT saga, state, sum(runs)::bigint, sum(pruned)::bigint FROM (
    SELECT saga, state, count(*) AS runs, 0 AS pruned FROM ({_UNTALLIED}) r GROUP BY saga, state
    UNION ALL
    SELECT saga, state, ended, pruned FROM sagaflow.run_tally
) parts
GROUP BY saga, state ORDER BY saga, state
"""

_ATTEMPTS = f"""
SELECT saga, action, kind, outcome, bucket, sum(attempts)::bigint, sum(took) FROM (
    SELECT r.saga, a.action, a.kind, a.outcome, a.bucket, count(*) AS attempts, sum(a.took) AS took
    FROM ({_UNTALLIED}) r, LATERAL (
        SELECT * FROM sagaflow.measured_attempt WHERE run_id = r.id OFFSET 0
    ) a
    GROUP BY 1, 2, 3, 4, 5
    UNION ALL
    SELECT * FROM sagaflow.attempt_tally
) parts
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
"""

_FAILED_PARTS = f"""
SELECT saga, step, cause, sum(parts)::bigint FROM (
    SELECT r.saga, p.step, p.cause, count(*) AS parts FROM ({_UNTALLIED}) r, LATERAL (
        SELECT * FROM sagaflow.failed_part WHERE run_id = r.id OFFSET 0
    ) p
    GROUP BY 1, 2, 3
    UNION ALL
    SELECT * FROM sagaflow.part_tally
) counted
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""


class RunCount(NamedTuple):
    """How many runs of a saga are in one state."""

    saga: str
    state: RunState
    runs: int  # With those since pruned.
    pruned: int


class AttemptCount(NamedTuple):
    """How many attempts of an action had one outcome and a like duration, and their total time."""

    saga: str
    action: str
    kind: str
    outcome: str
    bucket: int  # How many of `duration_bounds` they exceeded.
    attempts: int
    took: timedelta


def counts_by_saga_and_state(database: Database) -> dict[tuple[str, RunState], int]:
    """The runs that have not been pruned. A pair with none is left out."""
    return {(c.saga, c.state): c.runs - c.pruned for c in runs(database) if c.runs > c.pruned}


def runs(database: Database) -> list[RunCount]:
    return [RunCount(saga, RunState(state), *rest) for saga, state, *rest in database.rows(_RUNS)]


def attempts(database: Database) -> list[AttemptCount]:
    return [AttemptCount(*row) for row in database.rows(_ATTEMPTS)]


def failed_parts(database: Database) -> dict[tuple[str, ...], int]:
    """By saga, by the step that failed, and by cause."""
    return {tuple(labels): count for *labels, count in database.rows(_FAILED_PARTS)}


def duration_bounds(database: Database) -> list[float]:
    return list(database.scalar("SELECT sagaflow.duration_bounds()"))


def tally(database: Database, limit: int) -> int:
    return int(database.scalar("SELECT sagaflow.tally(%s)", (limit,)))
