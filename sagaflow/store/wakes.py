"""The statements about wake-ups, lanes and probes. Any number of processes may run them."""

import json
from collections.abc import Sequence

from sagaflow.store.db.database import Database
from sagaflow.store.db.hot import Hot

# RETURNING has an order of its own, which would put the same runs last after every loss.
_TAKE_DUE = """
WITH taken AS (
    UPDATE sagaflow.wake SET sent_at = sagaflow.now()
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sagaflow.wake
        WHERE sent_at IS NULL AND due_at <= (SELECT sagaflow.now())
        ORDER BY due_at LIMIT %s
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING run_id, queue, due_at, CASE lane WHEN 'new' THEN saga END AS starting
)
SELECT run_id, queue, starting FROM taken ORDER BY due_at
"""

_SEND_AGAIN = """
UPDATE sagaflow.wake SET sent_at = sagaflow.now()
WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM sagaflow.wake WHERE run_id = ANY (%s) AND queue = %s AND sent_at IS NOT NULL
    FOR UPDATE SKIP LOCKED
))
RETURNING run_id
"""
_LATE_LANES = Hot("SELECT sagaflow.late_lanes(%s, %s)", str)
_TAKE_TURNS = Hot(
    "SELECT CAST(json_agg(sagaflow.take_turn(%s, %s, %s)) AS text) "
    "FROM generate_series(1, CAST(%s AS integer))",
    str,
)

_PUT_OFF = """
UPDATE sagaflow.wake SET sent_at = NULL, due_at = sagaflow.now() + least(greatest(
    (sagaflow.now() - (SELECT updated_at FROM sagaflow.run WHERE id = run_id)) / 4, '0.5 s'
), '15 s')
WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM sagaflow.wake WHERE run_id = %s AND queue = %s AND sent_at IS NOT NULL
    FOR UPDATE SKIP LOCKED
))
"""

# The pause after a probe's arrival lets the runs of the messages just ahead of it be claimed.
# While a transaction holds a run, its worker is waiting, and each repeat would tie up another.
_RELEASE_LOST = """
UPDATE sagaflow.wake SET sent_at = NULL
WHERE (run_id, queue) IN (
    SELECT lost.* FROM sagaflow.probe p, LATERAL (
        SELECT run_id, queue FROM sagaflow.wake
        WHERE queue = p.queue AND sent_at < p.drained_to
        ORDER BY sent_at LIMIT %s
        FOR UPDATE SKIP LOCKED
    ) lost
    WHERE p.arrived_at < (SELECT sagaflow.now()) - interval '1.25 s'
    AND EXISTS (SELECT FROM sagaflow.run WHERE id = lost.run_id FOR SHARE SKIP LOCKED)
)
RETURNING run_id, queue
"""

# The recursion visits one index entry for each queue, however long its backlog is.
# The more probes are on their way, the slower new ones follow, so that they cannot crowd a queue.
_TAKE_PROBES = """
WITH RECURSIVE oldest AS (
    (SELECT queue, sent_at FROM sagaflow.wake WHERE sent_at IS NOT NULL
     ORDER BY queue, sent_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM oldest, LATERAL (
        SELECT queue, sent_at FROM sagaflow.wake WHERE sent_at IS NOT NULL AND queue > oldest.queue
        ORDER BY queue, sent_at LIMIT 1
    ) next
)
INSERT INTO sagaflow.probe AS p (queue, sent_at)
SELECT queue, sagaflow.now() FROM oldest
WHERE sent_at < sagaflow.now() - interval '1.5 s' AND NOT EXISTS (
    SELECT FROM sagaflow.probe WHERE queue = oldest.queue
    AND sent_at > sagaflow.now() - make_interval(secs => least(2 + unanswered / 2.0, 30))
)
ON CONFLICT (queue) DO UPDATE SET sent_at = excluded.sent_at, unanswered = p.unanswered + 1
WHERE p.sent_at < excluded.sent_at - interval '1 s'
RETURNING queue, date_part('epoch', sent_at)
"""

_PROBE_ARRIVED = """
UPDATE sagaflow.probe
SET drained_to = to_timestamp(%(sent_at)s), arrived_at = sagaflow.now(),
    unanswered = CASE WHEN sent_at > to_timestamp(%(sent_at)s) + interval '0.5 s'
                      THEN greatest(unanswered - 1, 1) ELSE 0 END
WHERE queue = %(queue)s AND coalesce(drained_to < to_timestamp(%(sent_at)s), true)
"""


def take_due(database: Database, limit: int) -> list[tuple[str, str, str | None]]:
    """Gives each run, its queue and, if it has not begun, its saga.

    It marks them sent. If they are not published after all, a probe shows them lost.
    """
    return database.rows(_TAKE_DUE, (limit,))


def waiting(database: Database, queue: str, most: int) -> int:
    return int(database.scalar("SELECT sagaflow.waiting(%s, %s)", (queue, most)))


def note_sent_again(database: Database, run_ids: Sequence[str], queue: str) -> list[str]:
    """So that no probe sent before now takes them for lost. Returns those that still wait."""
    still = {run_id for (run_id,) in database.rows(_SEND_AGAIN, (list(run_ids), queue))}
    return [run_id for run_id in run_ids if run_id in still]


def late_lanes(database: Database, queue: str, run_id: str) -> list[tuple[str, str]]:
    """Each with its saga. Empty unless one is late that the run does not wait in."""
    found = json.loads(database.scalar(_LATE_LANES, (queue, run_id)) or "[]")
    return [(lane, saga) for lane, saga in found]


def take_turns(database: Database, queue: str, lane: str, saga: str, most: int) -> list[str]:
    taken = json.loads(database.scalar(_TAKE_TURNS, (queue, lane, saga, most)))
    return [run_id for run_id in taken if run_id is not None]


def put_off(database: Database, run_id: str, queue: str) -> None:
    """Offers a run again later, the more slowly the longer it has stood still."""
    database.rows(_PUT_OFF, (run_id, queue))


def release_lost(database: Database, limit: int) -> list[tuple[str, str]]:
    """Whatever was sent before a probe that has arrived, and is still unclaimed, is due again."""
    return database.rows(_RELEASE_LOST, (limit,))


def take_probes(database: Database) -> list[tuple[str, float]]:
    """The queues where wake-ups wait and a probe is due, each with its sending time."""
    return database.rows(_TAKE_PROBES)


def probe_arrived(database: Database, queue: str, sent_at: float) -> None:
    database.rows(_PROBE_ARRIVED, {"queue": queue, "sent_at": sent_at})


def hurry_probes(database: Database) -> None:
    database.rows("UPDATE sagaflow.probe SET unanswered = 0 WHERE unanswered > 0")
