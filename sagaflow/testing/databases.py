"""A new, migrated database for each kit. No database that was there before is written to."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from typing import Any
from uuid import uuid4

from sagaflow.core.errors import ConfigurationError, DatabaseRefused, DatabaseUnavailable
from sagaflow.core.text import database_url
from sagaflow.store.db import schema
from sagaflow.store.db.database import Database, Parameters
from sagaflow.testing.servers import Postgres, ServerUnavailable

SERVER_VARIABLE = "SAGAFLOW_TEST_POSTGRES"


class KitDatabase:
    """A test database whose writes commit."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.database = Database(url, pool_size=10)

    def checkpoint(self) -> Callable[[], AbstractContextManager[object]]:
        """Gives a context that undoes whatever its block writes."""
        return Snapshot(self.database).restoring

    def sql(self, statement: str, parameters: Parameters) -> list[tuple[Any, ...]]:
        """The test's own SQL, whose errors must not read as sagaflow's."""
        return self.database._execute(statement, parameters)


@contextmanager
def new_database() -> Iterator[KitDatabase]:
    given = os.environ.get(SERVER_VARIABLE, "").strip() or _throwaway_server()
    try:
        server = database_url.read(given)
    except ValueError as error:
        raise ConfigurationError(f"{SERVER_VARIABLE} is wrong: {error}.") from None
    name = f"sagaflow_test_{uuid4().hex}"
    created = KitDatabase(database_url.write(server | {"dbname": name}))
    with closing(Database(database_url.write(server))) as admin:
        try:
            admin.rows(f"CREATE DATABASE {name}")
        except (DatabaseRefused, DatabaseUnavailable) as error:
            raise ConfigurationError(
                f"A test database could not be created ({error}). {SERVER_VARIABLE}, if it is "
                "set, must name a running server and a user with CREATEDB."
            ) from None
        try:
            schema.migrate(created.database)
            yield created
        finally:
            created.database.close()
            admin.rows(f"DROP DATABASE {name} WITH (FORCE)")


@cache
def _throwaway_server() -> str:
    """One for each process, so xdist's workers share nothing."""
    try:
        server = Postgres()
        atexit.register(server.close)
        server.start()
    except ServerUnavailable as error:
        error.add_note(f"Or set {SERVER_VARIABLE} to a server on which tests may create databases.")
        raise
    return server.url()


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
