"""What each sink is owed. Any number of sweepers may run these statements."""

from datetime import datetime
from typing import Any, NamedTuple

from sagaflow.store.database import Database

# A sink that comes into use is spared what was over and done with an hour before.
_ATTEND = """
WITH stale AS (
    DELETE FROM sagaflow.delivery d USING sagaflow.alert a
    WHERE (SELECT seen_at IS NULL FROM sagaflow.sink WHERE name = %(sink)s)
    AND d.sink = %(sink)s AND a.id = d.alert_id
    AND (SELECT sagaflow.now()) - interval '1 hour' > CASE WHEN a.letter IS NULL THEN (
        SELECT updated_at FROM sagaflow.run WHERE id = a.run_id
        AND state IN ('completed', 'compensated', 'closed')
    ) ELSE (
        SELECT resolved_at FROM sagaflow.dead_letter WHERE run_id = a.run_id AND seq = a.letter
    ) END
)
UPDATE sagaflow.sink SET seen_at = sagaflow.now() WHERE name = %(sink)s
"""

_HURRY = """
UPDATE sagaflow.delivery SET due_at = sagaflow.now()
WHERE (alert_id, sink) IN (
    SELECT alert_id, sink FROM sagaflow.delivery
    WHERE sink = %s AND due_at > (SELECT sagaflow.now())
    FOR UPDATE SKIP LOCKED
)
"""

# A row stays until its sink has taken it, and so holds back the later alerts of its dead letter.
_TAKE = """
UPDATE sagaflow.delivery taken
SET held_until = sagaflow.now() + make_interval(secs => %(hold)s), attempts = attempts + 1
FROM sagaflow.alert a
WHERE a.id = taken.alert_id AND taken.sink = %(sink)s AND taken.alert_id = (
    SELECT alert_id FROM sagaflow.delivery d
    WHERE sink = %(sink)s
    AND due_at <= (SELECT sagaflow.now()) AND held_until <= (SELECT sagaflow.now())
    AND NOT EXISTS (
        SELECT FROM sagaflow.alert this
        JOIN sagaflow.alert earlier USING (run_id, letter)
        JOIN sagaflow.delivery owed ON owed.alert_id = earlier.id AND owed.sink = d.sink
        WHERE this.id = d.alert_id AND earlier.id < this.id OFFSET 0
    )
    ORDER BY due_at, alert_id LIMIT 1
    FOR UPDATE SKIP LOCKED
)
RETURNING a.id, taken.attempts, a.uid::text, coalesce((
    SELECT uid FROM sagaflow.alert
    WHERE run_id = a.run_id AND letter = a.letter AND type = 'dead_letter.opened' LIMIT 1
), a.uid)::text, a.letter, a.type, a.created_at, a.data, sagaflow.now()
"""

_POSTPONE = """
UPDATE sagaflow.delivery
SET due_at = sagaflow.now() + make_interval(secs => %s), held_until = '-infinity', error = %s
WHERE alert_id = %s AND sink = %s AND attempts = %s
"""

_BACKLOGS = """
SELECT s.name, date_part('epoch', sagaflow.now() - s.seen_at), owed.*
FROM sagaflow.sink s, LATERAL (
    SELECT count(*), count(d.error),
           coalesce(date_part('epoch', sagaflow.now() - min(a.created_at)), 0),
           (array_agg(d.error ORDER BY d.due_at DESC) FILTER (WHERE d.error IS NOT NULL))[1]
    FROM sagaflow.delivery d JOIN sagaflow.alert a ON a.id = d.alert_id WHERE d.sink = s.name
) owed
WHERE s.seen_at IS NOT NULL ORDER BY s.name
"""

_DISCARD = """
WITH retired AS (UPDATE sagaflow.sink SET seen_at = NULL WHERE name = %(sink)s),
gone AS (DELETE FROM sagaflow.delivery WHERE sink = %(sink)s RETURNING 1)
SELECT count(*) FROM gone
"""


class Delivery(NamedTuple):
    alert_id: int
    attempt: int
    uid: str
    incident: str  # The same for a dead letter's opening and its resolution.
    letter: int | None
    type: str
    created_at: datetime
    data: dict[str, Any]
    taken_at: datetime


class Backlog(NamedTuple):
    sink: str
    unattended_for: float
    undelivered: int
    failing: int
    oldest_age: float
    error: str | None


def attend(database: Database, sink: str) -> None:
    """Says that a live sweeper has this sink, which puts it in use."""
    database.rows(_ATTEND, {"sink": sink})


def hurry(database: Database, sink: str) -> None:
    database.rows(_HURRY, (sink,))


def take(database: Database, sink: str, hold: float) -> Delivery | None:
    """If its taker is not heard from in `hold` seconds, another takes it."""
    rows = database.rows(_TAKE, {"sink": sink, "hold": hold})
    return Delivery(*rows[0]) if rows else None


def complete(database: Database, sink: str, delivery: Delivery) -> None:
    database.rows(
        "DELETE FROM sagaflow.delivery WHERE alert_id = %s AND sink = %s", (delivery.alert_id, sink)
    )


def postpone(database: Database, sink: str, delivery: Delivery, seconds: float, why: str) -> None:
    database.rows(_POSTPONE, (seconds, why, delivery.alert_id, sink, delivery.attempt))


def backlogs(database: Database) -> list[Backlog]:
    """One for each sink in use."""
    return [Backlog(*row) for row in database.rows(_BACKLOGS)]


def discard(database: Database, sink: str) -> int:
    """Drops what the sink is owed, and takes it out of use until a sweeper has it."""
    return int(database.rows(_DISCARD, {"sink": sink})[0][0])
