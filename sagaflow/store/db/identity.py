"""Tells whether a host's engine is on the database that holds the saga log."""

from contextlib import suppress

from sqlalchemy import Engine

from sagaflow.core.text.database_url import place_of, read
from sagaflow.store.db.database import Database
from sagaflow.store.db.silence import watched

# Equal through any pooler or host name, and readable without privileges.
_IDENTITY = "SELECT current_database() || ' ' || extract(epoch FROM pg_postmaster_start_time())"


def is_same_database(engine: Engine, url: str, database: Database) -> bool:
    if engine.dialect.name != "postgresql":
        return False
    with suppress(ValueError):  # Its URL may have parameters that only its own driver knows.
        if engine.url.database and place_of(read(engine.url)) == place_of(read(url)):
            return True
    with engine.connect() as connection, watched(connection.connection.driver_connection):
        return bool(connection.exec_driver_sql(_IDENTITY).scalar() == database.scalar(_IDENTITY))
