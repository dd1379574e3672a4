"""Puts every table of a test database back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

from sagaflow.store.db.database import Database

_TABLES = """
SELECT format('%I.%I', nspname, relname), (
    SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'r' AND nspname !~ '^(pg_|information_schema$)'
AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
"""
# An audit trigger would add rows, and one that guards a ledger would refuse the DELETE.
_WITHOUT_TRIGGERS = """
SELECT set_config('session_replication_role', 'replica', true)
WHERE current_setting('is_superuser') = 'on'
"""
_SEQUENCES = """
SELECT format('SELECT setval(%L, %s, %L)', format('%I.%I', schemaname, sequencename),
              coalesce(last_value, start_value), last_value IS NOT NULL)
FROM pg_sequences
"""


class Snapshot:
    """The rows and sequences of a database at one moment."""

    def __init__(self, database: Database) -> None:
        self._database = database
        deletes, inserts = [], []
        for table, columns in database.rows(_TABLES):
            deletes.append(f"DELETE FROM ONLY {table}")
            rows = database.scalar(
                f"SELECT quote_literal(array_agg((t.*)::text)) FROM ONLY {table} t"
            )
            if rows is not None:
                inserts.append(
                    f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE "
                    f"SELECT {columns} FROM unnest({rows}::{table}[])"
                )
        sequences = [statement for (statement,) in database.rows(_SEQUENCES)]
        self._script = ";".join([_WITHOUT_TRIGGERS, _as_one(deletes), _as_one(inserts), *sequences])

    @contextmanager
    def restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._database.rows(self._script)


def _as_one(statements: list[str]) -> str:
    """Foreign keys are checked at a statement's end, so the tables may come in any order."""
    parts = ", ".join(f"s{index} AS ({each})" for index, each in enumerate(statements))
    return f"WITH {parts} SELECT"
