"""Finds runs that make no progress, and alerts each stall, or a missing key, once."""

import json
from typing import Any
from uuid import UUID

from sagaflow.store.db.database import Database

# A declared wait has no idle_since, but one that nobody ends leaves its wake-up overdue.
_STALLED = """
state IN ('running', 'compensating') AND NOT stuck
AND created_at < (SELECT sagaflow.now() - make_interval(secs => %(after)s))
AND coalesce(idle_since, (SELECT min(due_at) FROM sagaflow.wake WHERE run_id = run.id))
    < (SELECT sagaflow.now() - make_interval(secs => %(after)s))
"""

_FIND = f"SELECT id, saga FROM sagaflow.run WHERE {_STALLED} LIMIT %(limit)s"

# The version stays: a worker that is about to save this run has no reason to read it again.
_ALERT = f"""
WITH marked AS (
    UPDATE sagaflow.run SET stuck = true WHERE id = (
        SELECT id FROM sagaflow.run WHERE id = %(id)s AND {_STALLED} FOR UPDATE SKIP LOCKED
    )
    RETURNING id
)
INSERT INTO sagaflow.alert (run_id, type, data, created_at)
SELECT id, 'run.stuck', %(data)s::json, sagaflow.now() FROM marked
RETURNING 1
"""

_ALERT_MISSING_KEY = """
INSERT INTO sagaflow.alert (uid, run_id, type, data, created_at)
VALUES (%s, '', 'key.missing', %s::json, sagaflow.now()) ON CONFLICT DO NOTHING
RETURNING 1
"""


def find(database: Database, after: float, limit: int) -> list[tuple[str, str]]:
    """Their ids and sagas."""
    return database.rows(_FIND, {"after": after, "limit": limit})


def alert(database: Database, id: str, after: float, data: dict[str, Any]) -> bool:
    """False if the run has moved since, or another sweeper was first."""
    return bool(database.rows(_ALERT, {"id": id, "after": after, "data": json.dumps(data)}))


def alert_missing_key(database: Database, uid: UUID, data: dict[str, Any]) -> bool:
    """False if there is one with that uid."""
    return bool(database.rows(_ALERT_MISSING_KEY, (uid, json.dumps(data))))
