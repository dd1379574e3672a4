"""Locks that let runs with the same key go one at a time."""

from sagaflow.store.db.database import Database


def pass_on(database: Database, run_id: str, key: str) -> tuple[str, str] | None:
    """Asks for the lock or, for a run that has ended, gives it up.

    Returns the id and queue of another run, if that one now holds it and must be woken.
    """
    rows = database.rows("SELECT * FROM sagaflow.pass_lock(%s, %s)", (run_id, key))
    return rows[0] if rows else None


def waiting_for(database: Database, key: str, limit: int = 20) -> list[str]:
    """The first runs in the line for a lock."""
    rows = database.rows(
        "SELECT run_id FROM sagaflow.lock WHERE key = %s AND NOT held ORDER BY place LIMIT %s",
        (key, limit),
    )
    return [run_id for (run_id,) in rows]
