"""Checks and upgrades the schema."""

import threading
from pathlib import Path

import sqlalchemy

from sagaflow.core.errors import SchemaError
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.faults import MIGRATE, translate
from sagaflow.store.db.transactions import OnConnection

# Revisions are numbered, so that code can tell an older schema from a newer one.
REVISION = "0007"
_MIGRATION_LOCK = int.from_bytes(b"sagaflow")
_one_at_a_time = threading.Lock()  # Alembic's `op` is a global.


def current_revision(executor: Executor) -> str | None:
    # Asked first, because an error would abort a caller's transaction.
    if not executor.scalar("SELECT to_regclass('sagaflow.version') IS NOT NULL"):
        return None
    revision: str | None = executor.scalar("SELECT version_num FROM sagaflow.version")
    return revision


def require_schema(executor: Executor, database: str = "The database") -> None:
    """A newer schema passes: during a deploy, old workers run on the migrated database."""
    revision = current_revision(executor)
    if revision is None:
        raise SchemaError(f"{database} has no sagaflow schema. {MIGRATE}")
    if revision < REVISION:
        raise SchemaError(
            f"{database} has sagaflow schema {revision}, and this version needs {REVISION}. "
            f"{MIGRATE}"
        )


def migrate(database: Database) -> bool:
    """One transaction under a lock. Says whether it changed anything."""
    try:
        with _one_at_a_time, database.connect() as connection:
            # Each statement must see what the holder of the lock before us committed.
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            # Frees the tables if we are cut off.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            changed = _upgrade(connection)
            connection.commit()
            return changed
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise translate(error) from error


def _upgrade(connection: sqlalchemy.Connection) -> bool:
    from alembic import command  # Slow to import, and most processes never migrate.
    from alembic.config import Config

    executor = OnConnection(connection)
    encoding = executor.scalar("SHOW server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise SchemaError(
            f"The database is encoded as {encoding}, which cannot hold every input, result or "
            "error. Use a database created with ENCODING 'UTF8'."
        )
    if executor.scalar("SELECT to_regnamespace('sagaflow')") is None:
        connection.exec_driver_sql("CREATE SCHEMA sagaflow")
    elif (current_revision(executor) or "") >= REVISION:
        return False
    config = Config(attributes={"connection": connection})
    location = str(Path(__file__).parents[1] / "migrations")
    config.set_main_option("script_location", location.replace("%", "%%"))
    command.upgrade(config, REVISION)
    return True
