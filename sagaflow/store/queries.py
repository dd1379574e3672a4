"""What an operator asks about many runs."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sagaflow.core.snapshot import DeadLetter
from sagaflow.core.states import Reason, RunState
from sagaflow.store.database import Database

# State by state, so that one index serves the list with and without a filter.
_RUNS = """
SELECT newest.* FROM unnest(%(states)s::text[]) wanted (state), LATERAL (
    SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
    WHERE state = wanted.state AND (%(saga)s::text IS NULL OR saga = %(saga)s)
    ORDER BY created_at DESC LIMIT %(limit)s
) newest
ORDER BY created_at DESC LIMIT %(limit)s
"""

_OPEN_LETTERS = """
SELECT d.run_id, r.saga, d.action, d.reason, d.detail, d.opened_at
FROM sagaflow.dead_letter d JOIN sagaflow.run r ON r.id = d.run_id
WHERE d.resolved_at IS NULL
ORDER BY d.opened_at
"""


@dataclass(frozen=True)
class RunSummary:
    id: str
    saga: str
    state: RunState
    created_at: datetime
    updated_at: datetime


def list_runs(
    database: Database, *, saga: str | None = None, state: RunState | None = None, limit: int = 50
) -> list[RunSummary]:
    states = [each.value for each in RunState if state in (None, each)]
    rows = database.rows(_RUNS, {"states": states, "saga": saga, "limit": limit})
    return [
        RunSummary(id, saga, RunState(state), created.astimezone(UTC), updated.astimezone(UTC))
        for id, saga, state, created, updated in rows
    ]


def open_letters(database: Database) -> list[DeadLetter]:
    return [
        DeadLetter(run_id, saga, action, Reason(reason), detail, opened.astimezone(UTC), None)
        for run_id, saga, action, reason, detail, opened in database.rows(_OPEN_LETTERS)
    ]
