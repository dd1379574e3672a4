"""Cuts old, ended runs down to stubs that still guard their ids, and empties a test's database."""

from sagaflow.core.values import tagged
from sagaflow.store.db.database import Database, Executor

_MAX_INPUT_BYTES = 8 << 20

_CHOOSE = f"""
SELECT id, version, (SELECT input FROM sagaflow.run WHERE id = sized.id COLLATE "C") FROM (
    SELECT *, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
    FROM sagaflow.prunable(%s, %s, true)
) sized
WHERE bytes_before < {_MAX_INPUT_BYTES}
"""


def prune_batch(database: Database, age: float, limit: int) -> int:
    """One commit. Leaves runs that are not in the tallies yet, since those count from the log."""
    chosen = database.rows(_CHOOSE, (age, limit))
    if not chosen:
        return 0
    ids, versions, inputs = zip(*chosen, strict=True)
    return int(
        database.scalar(
            "SELECT sagaflow.prune(%s::text[], %s::integer[], %s::text[])",
            (list(ids), list(versions), [tagged.digest(input) for input in inputs]),
        )
    )


def count_prunable(database: Database, age: float) -> int:
    return int(database.scalar("SELECT count(*) FROM sagaflow.prunable(%s, NULL, false)", (age,)))


# The others hold rows that the migrations put there.
_TABLES = """
SELECT string_agg('sagaflow.' || quote_ident(tablename), ', ') FROM pg_tables
WHERE schemaname = 'sagaflow' AND tablename NOT IN ('version', 'sink', 'heartbeat')
"""


def erase_runs(executor: Executor) -> None:
    if tables := executor.scalar(_TABLES):
        executor.scalar(f"TRUNCATE {tables}")
