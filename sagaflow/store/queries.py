"""The statements with which an operator lists and searches runs and dead letters."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sagaflow.core.errors import RunNotFound
from sagaflow.core.log.states import Reason, RunState, listed_reason
from sagaflow.core.views.snapshot import DeadLetter
from sagaflow.store.db.database import Database

# State by state and saga by saga, so that one index serves the list under every filter.
_RUNS = """
SELECT newest.* FROM unnest(%(states)s::text[]) wanted (state), LATERAL (
    SELECT * FROM sagaflow.sagas_in(wanted.state) saga WHERE saga = coalesce(%(saga)s, saga)
) present, LATERAL (
    SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
    WHERE state = wanted.state AND saga = present.saga
    AND created_at <= (SELECT least(sagaflow.now() - %(older)s::interval, %(at)s, 'infinity'))
    AND created_at >= (SELECT coalesce(sagaflow.now() - %(newer)s::interval, '-infinity'))
    AND (%(after)s::text IS NULL OR (created_at, id) < (%(at)s::timestamptz, %(after)s))
    ORDER BY created_at DESC, id DESC LIMIT %(limit)s
) newest
ORDER BY created_at DESC, id DESC LIMIT %(limit)s
"""

# The run that began a correlation has it as its id.
_CORRELATED_RUNS = """
SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
WHERE id = ANY (%(correlation)s::text || ARRAY(
    SELECT run_id FROM sagaflow.received WHERE correlation = %(correlation)s
))
AND state = ANY (%(states)s) AND saga = coalesce(%(saga)s, saga)
AND created_at <= (SELECT coalesce(sagaflow.now() - %(older)s::interval, 'infinity'))
AND created_at >= (SELECT coalesce(sagaflow.now() - %(newer)s::interval, '-infinity'))
AND (%(after)s::text IS NULL OR (created_at, id) < (%(at)s::timestamptz, %(after)s))
ORDER BY created_at DESC, id DESC LIMIT %(limit)s
"""

_OPEN_DEAD_LETTERS = """
SELECT d.run_id, r.saga, d.action, d.reason, d.detail, d.opened_at
FROM sagaflow.dead_letter d JOIN sagaflow.run r ON r.id = d.run_id
WHERE d.resolved_at IS NULL
AND (%(saga)s::text IS NULL OR r.saga = %(saga)s)
AND (%(action)s::text IS NULL OR %(action)s IN (d.action, split_part(d.action, '[', 1)))
AND (%(reason)s::text IS NULL OR d.reason = %(reason)s)
AND d.opened_at <= (SELECT coalesce(sagaflow.now() - %(older)s::interval, 'infinity'))
AND d.opened_at >= (SELECT coalesce(sagaflow.now() - %(newer)s::interval, '-infinity'))
ORDER BY d.opened_at, d.run_id LIMIT %(limit)s OFFSET %(offset)s
"""

# Ids are in the C collation, so the primary key serves both the LIKE and the order.
# Naming the states leaves out pruned runs, and lets a rare saga be found by their index.
_BY_PREFIX = """
SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
WHERE id LIKE %(pattern)s AND id > %(after)s
AND (%(saga)s::text IS NULL OR saga = %(saga)s)
AND state = ANY (%(states)s::text[])
ORDER BY id LIMIT %(limit)s
"""

_DEAD_LETTER_GROUPS = """
SELECT r.saga, d.action, d.reason, count(*), min(d.opened_at)
FROM sagaflow.dead_letter d JOIN sagaflow.run r ON r.id = d.run_id
WHERE d.resolved_at IS NULL
GROUP BY r.saga, d.action, d.reason ORDER BY count(*) DESC, min(d.opened_at)
"""


@dataclass(frozen=True)
class RunSummary:
    """A run as a list shows it."""

    id: str
    saga: str
    state: RunState
    created_at: datetime
    updated_at: datetime


class DeadLetterGroup(NamedTuple):
    """The open dead letters that share a saga, an action and a reason."""

    saga: str
    action: str
    reason: Reason | str
    dead_letters: int
    oldest: datetime


def list_runs(
    database: Database,
    *,
    saga: str | None = None,
    state: RunState | None = None,
    older_than: timedelta | None = None,
    newer_than: timedelta | None = None,
    correlation: str | None = None,
    after: str | None = None,
    limit: int = 50,
) -> list[RunSummary]:
    """Newest first. `after` is the last id of the page before."""
    at = after and database.scalar("SELECT created_at FROM sagaflow.run WHERE id = %s", (after,))
    if after and not at:
        raise RunNotFound(f"There is no run {after!r} to list after.")
    parameters = {
        "states": [each.value for each in RunState if state in (None, each)],
        "saga": saga,
        "older": older_than,
        "newer": newer_than,
        "after": after or None,
        "at": at or None,
        "limit": limit,
        "correlation": correlation,
    }
    return _summaries(database.rows(_CORRELATED_RUNS if correlation else _RUNS, parameters))


def runs_by_prefix(
    database: Database,
    prefix: str,
    *,
    saga: str | None,
    state: RunState | None,
    after: str | None,
    limit: int,
) -> list[RunSummary]:
    """In the order of their ids. `after` is the last id of the page before."""
    parameters = {
        "pattern": re.sub(r"[\\%_]", r"\\\g<0>", prefix) + "%",
        "saga": saga,
        "states": [each.value for each in RunState if state in (None, each)],
        "after": after or "",
        "limit": limit,
    }
    return _summaries(database.rows(_BY_PREFIX, parameters))


def _summaries(rows: list[tuple[Any, ...]]) -> list[RunSummary]:
    return [
        RunSummary(id, saga, RunState(state), created.astimezone(UTC), updated.astimezone(UTC))
        for id, saga, state, created, updated in rows
    ]


def open_dead_letters(
    database: Database,
    *,
    saga: str | None = None,
    action: str | None = None,
    reason: Reason | None = None,
    older_than: timedelta | None = None,
    newer_than: timedelta | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[DeadLetter]:
    """Oldest first."""
    parameters = {
        "saga": saga,
        "action": action,
        "reason": reason and reason.value,
        "older": older_than,
        "newer": newer_than,
        "limit": limit,
        "offset": offset,
    }
    return [
        DeadLetter(
            run_id, saga, action, listed_reason(reason), detail, opened.astimezone(UTC), None
        )
        for run_id, saga, action, reason, detail, opened in database.rows(
            _OPEN_DEAD_LETTERS, parameters
        )
    ]


def dead_letter_groups(database: Database) -> list[DeadLetterGroup]:
    """The open dead letters, the largest group first."""
    return [
        DeadLetterGroup(saga, action, listed_reason(reason), count, oldest.astimezone(UTC))
        for saga, action, reason, count, oldest in database.rows(_DEAD_LETTER_GROUPS)
    ]


def saga_names(database: Database) -> set[str]:
    """Of every saga that has a run, if only a pruned one."""
    states = [*(each.value for each in RunState), "pruned"]
    sql = "SELECT saga FROM unnest(%s::text[]) state, sagaflow.sagas_in(state) saga"
    return {saga for (saga,) in database.rows(sql, (states,))}


def actions_with_dead_letters(database: Database) -> set[str]:
    """Resolved ones too: a name stays good for a filter once its dead letters are dealt with."""
    sql = "SELECT DISTINCT split_part(action, '[', 1) FROM sagaflow.dead_letter"
    return {action for (action,) in database.rows(sql)}
