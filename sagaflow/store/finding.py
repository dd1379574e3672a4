"""The statements that list and search runs."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypedDict, Unpack

from sagaflow.core.errors import RunNotFound
from sagaflow.core.log.states import RunState
from sagaflow.store.db.database import Database

# State by state and saga by saga, so that one index serves the list under every filter.
_RUNS = """
SELECT newest.* FROM unnest(%(states)s::text[]) wanted (state), LATERAL (
    SELECT * FROM sagaflow.sagas_in(wanted.state) saga WHERE saga = coalesce(%(saga)s, saga)
) present, LATERAL (
    SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
    WHERE state = wanted.state AND saga = present.saga
    AND created_at <= (SELECT least(sagaflow.now() - %(older_than)s::interval, %(at)s, 'infinity'))
    AND created_at >= (SELECT coalesce(sagaflow.now() - %(newer_than)s::interval, '-infinity'))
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
AND created_at <= (SELECT coalesce(sagaflow.now() - %(older_than)s::interval, 'infinity'))
AND created_at >= (SELECT coalesce(sagaflow.now() - %(newer_than)s::interval, '-infinity'))
AND (%(after)s::text IS NULL OR (created_at, id) < (%(at)s::timestamptz, %(after)s))
ORDER BY created_at DESC, id DESC LIMIT %(limit)s
"""

# Ids are in the C collation, so the primary key serves both the LIKE and the order.
# Naming the states leaves out pruned runs, and lets a rare saga be found by their index.
_BY_PREFIX = """
SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
WHERE id LIKE %(pattern)s AND id > coalesce(%(after)s::text, '')
AND (%(saga)s::text IS NULL OR saga = %(saga)s)
AND state = ANY (%(states)s::text[])
ORDER BY id LIMIT %(limit)s
"""


@dataclass(frozen=True)
class RunSummary:
    """A run as a list shows it."""

    id: str
    saga: str
    state: RunState
    created_at: datetime
    updated_at: datetime


class RunFilters(TypedDict, total=False):
    """Which runs to list."""

    saga: str | None
    state: RunState | None
    older_than: timedelta | None
    newer_than: timedelta | None
    correlation: str | None
    prefix: str | None  # Of their ids. It does not go with an age or a correlation.
    after: str | None  # The last id of the page before.


def list_runs(
    database: Database, limit: int = 50, **filters: Unpack[RunFilters]
) -> list[RunSummary]:
    """Newest first, or with a `prefix` in the order of their ids."""
    given = defaultdict(lambda: None, filters, limit=limit)
    given["states"] = [each.value for each in RunState if given["state"] in (None, each)]
    sql = _CORRELATED_RUNS if given["correlation"] else _RUNS
    if prefix := filters.get("prefix"):
        sql, given["pattern"] = _BY_PREFIX, re.sub(r"[\\%_]", r"\\\g<0>", prefix) + "%"
    elif after := given["after"]:
        given["at"] = database.scalar("SELECT created_at FROM sagaflow.run WHERE id = %s", (after,))
        if not given["at"]:
            raise RunNotFound(f"There is no run {after!r} to list after.")
    return [
        RunSummary(id, saga, RunState(state), created.astimezone(UTC), updated.astimezone(UTC))
        for id, saga, state, created, updated in database.rows(sql, given)
    ]


def saga_names(database: Database) -> set[str]:
    """Of every saga that has a run, if only a pruned one."""
    states = [*(each.value for each in RunState), "pruned"]
    sql = "SELECT saga FROM unnest(%s::text[]) state, sagaflow.sagas_in(state) saga"
    return {saga for (saga,) in database.rows(sql, (states,))}


def tags_of(database: Database, run_id: str) -> dict[str, str]:
    sql = "SELECT name, value FROM sagaflow.tag WHERE run_id = %s ORDER BY name"
    return dict(database.rows(sql, (run_id,)))
