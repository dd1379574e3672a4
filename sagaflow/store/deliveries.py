"""The statements about the alerts that each sink is owed. Any number of sweepers may run them."""

from datetime import datetime
from typing import Any, NamedTuple

from sagaflow.store.db.database import Database

# A new alert waits this long at most for a sink that has come back.
_LONGEST_REST = 60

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
    WHERE sink = %(sink)s AND due_at > (SELECT sagaflow.now())
    FOR UPDATE SKIP LOCKED
)
"""

# A row stays until its sink has taken it, and so holds back the later alerts of its dead letter.
# A failing sink is tried by one sweeper, for which the others wait.
_TAKE = """
WITH rested AS (
    SELECT failures FROM sagaflow.sink
    WHERE name = %(sink)s AND greatest(resting_until, asked_until) <= (SELECT sagaflow.now())
), next AS (
    SELECT alert_id FROM sagaflow.delivery d
    WHERE sink = %(sink)s AND EXISTS (SELECT FROM rested)
    AND due_at <= (SELECT sagaflow.now()) AND held_until <= (SELECT sagaflow.now())
    AND NOT EXISTS (
        SELECT FROM sagaflow.alert this
        JOIN sagaflow.alert earlier USING (run_id, letter)
        JOIN sagaflow.delivery owed ON owed.alert_id = earlier.id AND owed.sink = d.sink
        WHERE this.id = d.alert_id AND earlier.id < this.id OFFSET 0
    )
    ORDER BY due_at, alert_id LIMIT 1
    FOR UPDATE SKIP LOCKED
), trial AS (
    UPDATE sagaflow.sink SET resting_until = sagaflow.now() + make_interval(secs => %(hold)s)
    WHERE name = %(sink)s AND failures > 0 AND EXISTS (SELECT FROM next)
    AND greatest(resting_until, asked_until) <= (SELECT sagaflow.now())
    RETURNING 1
)
UPDATE sagaflow.delivery taken
SET held_until = sagaflow.now() + make_interval(secs => %(hold)s), attempts = attempts + 1
FROM sagaflow.alert a, rested
WHERE a.id = taken.alert_id AND taken.sink = %(sink)s
AND taken.alert_id = (SELECT alert_id FROM next)
AND (rested.failures = 0 OR EXISTS (SELECT FROM trial))
RETURNING a.id, taken.attempts, a.uid::text, coalesce((
    SELECT uid FROM sagaflow.alert
    WHERE run_id = a.run_id AND letter = a.letter AND type = 'dead_letter.opened' LIMIT 1
), a.uid)::text, a.letter, a.type, a.created_at, a.data, sagaflow.now(), rested.failures
"""

_TAKE_TURN = """
UPDATE sagaflow.sink SET resting_until = sagaflow.now() + make_interval(secs => %(hold)s)
WHERE name = %(sink)s AND greatest(resting_until, asked_until) <= (SELECT sagaflow.now())
RETURNING failures
"""

# Requests that were on their way together count as one failure. So does one alert that fails
# again and again, which may be that alert's fault, and has a growing pause of its own.
_REST = """
UPDATE sagaflow.sink SET (failures, resting_until) = (
    SELECT count, sagaflow.now() + make_interval(secs => least(2 ^ least(count - 1, 20), %(most)s))
    FROM greatest(failures, 1, %(seen)s + coalesce(failed_on <> %(alert)s, true)::int) count
), failed_on = %(alert)s,
asked_until = greatest(asked_until, sagaflow.now() + make_interval(secs => %(asked)s))
WHERE name = %(sink)s
RETURNING date_part('epoch', resting_until - sagaflow.now())
"""

_END_REST = """
UPDATE sagaflow.sink SET failures = 0, resting_until = '-infinity'
WHERE name = %(sink)s AND failures = %(seen)s
"""

_COMPLETE = "DELETE FROM sagaflow.delivery WHERE alert_id = %(alert)s AND sink = %(sink)s"
_POSTPONE = """
UPDATE sagaflow.delivery SET due_at = sagaflow.now() + make_interval(secs => %(pause)s),
held_until = '-infinity', error = %(why)s
WHERE alert_id = %(alert)s AND sink = %(sink)s AND attempts = %(tries)s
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
WITH retired AS (
    UPDATE sagaflow.sink
    SET seen_at = NULL, failures = 0, resting_until = '-infinity', asked_until = '-infinity'
    WHERE name = %(sink)s
), gone AS (DELETE FROM sagaflow.delivery WHERE sink = %(sink)s RETURNING 1)
SELECT count(*) FROM gone
"""


class Delivery(NamedTuple):
    """An alert that one sweeper has taken, to send it to one sink."""

    alert_id: int
    attempt: int
    uid: str
    incident: str  # The same for a dead letter's opening and its resolution.
    dead_letter: int | None
    type: str
    created_at: datetime
    data: dict[str, Any]
    taken_at: datetime
    sink_failures: int  # In a row, when it was taken.


class Backlog(NamedTuple):
    """What one sink is still owed."""

    sink: str
    unattended_for: float
    undelivered: int
    failing: int
    oldest_age: float
    error: str | None


class Mailbox:
    """The alerts that one sink is owed, and the rest that it is given while it fails."""

    def __init__(self, database: Database, sink: str, timeout: float) -> None:
        self.database, self.sink = database, sink
        # How long others leave a request to its sender, who may have died.
        self._hold = 2 * timeout + 5

    def attend(self) -> None:
        """Says that a live sweeper has this sink, which puts it in use."""
        self._run(_ATTEND)

    def hurry(self) -> None:
        """Ends our own pauses, though not one that the sink asked for."""
        self._run(_HURRY)
        self._run("UPDATE sagaflow.sink SET resting_until = '-infinity' WHERE name = %(sink)s")

    def take(self) -> Delivery | None:
        rows = self._run(_TAKE)
        return Delivery(*rows[0]) if rows else None

    def complete(self, delivery: Delivery) -> None:
        self._run(_COMPLETE, alert=delivery.alert_id)

    def postpone(self, delivery: Delivery, pause: float, why: str) -> None:
        self._run(_POSTPONE, pause=pause, why=why, alert=delivery.alert_id, tries=delivery.attempt)

    def take_turn(self) -> int | None:
        """For an alert that is not stored: the sink's failures in a row, or None while it rests.

        Nobody else sends to it until `rest` or `end_rest`, or the hold is over.
        """
        return next((failures for (failures,) in self._run(_TAKE_TURN)), None)

    def rest(self, seen: int, asked: float, alert: int | None = None) -> float:
        """Keeps everybody from the sink for a pause that doubles, and returns it.

        `seen` is how many failures it had before this request.
        """
        return float(
            self._run(_REST, alert=alert, seen=seen, asked=asked, most=_LONGEST_REST)[0][0]
        )

    def end_rest(self, seen: int) -> None:
        """The sink has answered this request. That proves nothing if another has failed since."""
        self._run(_END_REST, seen=seen)

    def _run(self, sql: str, **values: object) -> list[tuple[Any, ...]]:
        return self.database.rows(sql, {"sink": self.sink, "hold": self._hold, **values})


def backlogs(database: Database) -> list[Backlog]:
    """One for each sink in use."""
    return [Backlog(*row) for row in database.rows(_BACKLOGS)]


def discard(database: Database, sink: str) -> int:
    """Drops what the sink is owed, and takes it out of use until a sweeper has it."""
    return int(database.rows(_DISCARD, {"sink": sink})[0][0])
