"""Finds runs by the start of their id, and dead letters by what they have in common."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from sagaflow.core.log.states import Reason, RunState, listed_reason
from sagaflow.store.db.database import Database
from sagaflow.store.queries import RunSummary

# Ids are in the C collation, so the primary key serves both the LIKE and the order.
# Naming the states leaves out pruned runs, and lets a rare saga be found by their index.
_BY_PREFIX = """
SELECT id, saga, state, created_at, updated_at FROM sagaflow.run
WHERE id LIKE %(pattern)s AND id > %(after)s
AND (%(saga)s::text IS NULL OR saga = %(saga)s)
AND state = ANY (%(states)s::text[])
ORDER BY id LIMIT %(limit)s
"""

_LETTER_GROUPS = """
SELECT r.saga, d.action, d.reason, count(*), min(d.opened_at)
FROM sagaflow.dead_letter d JOIN sagaflow.run r ON r.id = d.run_id
WHERE d.resolved_at IS NULL
GROUP BY r.saga, d.action, d.reason ORDER BY count(*) DESC, min(d.opened_at)
"""


class LetterGroup(NamedTuple):
    """The open dead letters that share a saga, an action and a reason."""

    saga: str
    action: str
    reason: Reason | str
    letters: int
    oldest: datetime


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
    return [
        RunSummary(id, saga, RunState(state), created.astimezone(UTC), updated.astimezone(UTC))
        for id, saga, state, created, updated in database.rows(_BY_PREFIX, parameters)
    ]


def letter_groups(database: Database) -> list[LetterGroup]:
    """The open dead letters, the largest group first."""
    return [
        LetterGroup(saga, action, listed_reason(reason), count, oldest.astimezone(UTC))
        for saga, action, reason, count, oldest in database.rows(_LETTER_GROUPS)
    ]
