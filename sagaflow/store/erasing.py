"""Empties a test's database of runs."""

from sagaflow.store.db.database import Executor

# The others hold rows that the migrations put there.
_TABLES = """
SELECT string_agg('sagaflow.' || quote_ident(tablename), ', ') FROM pg_tables
WHERE schemaname = 'sagaflow' AND tablename NOT IN ('version', 'sink', 'heartbeat')
"""


def erase_runs(executor: Executor) -> None:
    if tables := executor.scalar(_TABLES):
        executor.scalar(f"TRUNCATE {tables}")
