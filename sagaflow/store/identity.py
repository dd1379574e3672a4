"""Whether a host's engine is on the database that holds the saga log."""

from sqlalchemy import Engine

from sagaflow.store.database import Database

# Equal through any pooler or host name, and readable without privileges.
_IDENTITY = "SELECT current_database() || ' ' || extract(epoch FROM pg_postmaster_start_time())"


def is_same_database(engine: Engine, url: str, database: Database) -> bool:
    if engine.dialect.name != "postgresql":
        return False
    if engine.url.set(drivername="postgresql").render_as_string(hide_password=False) == url:
        return True
    with engine.connect() as connection:
        return bool(connection.exec_driver_sql(_IDENTITY).scalar() == database.scalar(_IDENTITY))
