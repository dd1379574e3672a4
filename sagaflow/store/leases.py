"""Renews leases, and takes away those that have lapsed."""

from collections.abc import Sequence

from sagaflow.store.db.database import Database, Executor

_RENEW = """
INSERT INTO sagaflow.renewal
SELECT *, sagaflow.now() + make_interval(secs => %s) FROM unnest(%s::text[], %s::integer[])
ON CONFLICT (run_id, seq) DO UPDATE SET until = excluded.until
"""

_STILL_RUNNING = """
SELECT sagaflow.still_running(run_id, seq, %s)
FROM unnest(%s::text[], %s::integer[]) AS overdue(run_id, seq)
"""

_EXPIRE = """
WITH tidied AS (
    DELETE FROM sagaflow.renewal WHERE (run_id, seq) IN (
        SELECT run_id, seq FROM sagaflow.renewal WHERE until < (SELECT sagaflow.now())
        FOR UPDATE SKIP LOCKED
    )
)
SELECT sagaflow.lose(run_id, seq) FROM (
    SELECT a.run_id, a.seq FROM sagaflow.attempt a JOIN sagaflow.run r ON r.id = a.run_id
    WHERE a.outcome IS NULL AND a.lease_until < (SELECT sagaflow.now())
    AND NOT EXISTS (
        SELECT FROM sagaflow.renewal
        WHERE (run_id, seq) = (a.run_id, a.seq) AND until >= (SELECT sagaflow.now())
    )
    AND (a.overdue OR pg_try_advisory_xact_lock_shared(hashtextextended(a.id::text, 0)))
    ORDER BY a.lease_until LIMIT %s
    FOR UPDATE OF r SKIP LOCKED
) lapsed
"""


def hold_while_open(transaction: Executor, attempt_id: str) -> None:
    """An atomic attempt's transaction is its lease: that takes no thread and no other connection.

    It ends with its process, or by its timeouts.
    """
    transaction.scalar("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (attempt_id,))


def renew(database: Database, attempts: Sequence[tuple[str, int]], lease: float) -> None:
    run_ids, seqs = zip(*attempts, strict=True)
    database.rows(_RENEW, (lease, list(run_ids), list(seqs)))


def report_overdue(database: Database, attempts: Sequence[tuple[str, int]], lease: float) -> None:
    run_ids, seqs = zip(*attempts, strict=True)
    database.rows(_STILL_RUNNING, (lease, list(run_ids), list(seqs)))


def expire(database: Database, limit: int) -> int:
    return len(database.rows(_EXPIRE, (limit,)))
