"""A new, migrated database for each kit. No database that was there before is written to."""

import atexit
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from typing import Any, Protocol
from uuid import uuid4

import sqlalchemy

from sagaflow.core.errors import ConfigurationError, DatabaseRefused, DatabaseUnavailable
from sagaflow.store import schema
from sagaflow.store.database import Database, Parameters
from sagaflow.testing.servers import Postgres, ServerUnavailable
from sagaflow.testing.snapshots import Snapshot

SERVER_VARIABLE = "SAGAFLOW_TEST_POSTGRES"


class KitDatabase(Protocol):
    url: str
    database: Database

    def checkpoint(self) -> "Checkpoint": ...

    def sql(self, statement: str, parameters: Parameters) -> list[tuple[Any, ...]]:
        """The test's own SQL, whose errors must not read as sagaflow's."""


class Checkpoint(Protocol):
    def restoring(self) -> AbstractContextManager[object]:
        """Undoes whatever its block writes."""


class CommittedDatabase:
    def __init__(self, url: str) -> None:
        self.url = url
        self.database = Database(url, pool_size=10)

    def checkpoint(self) -> Checkpoint:
        return Snapshot(self.database)

    def sql(self, statement: str, parameters: Parameters) -> list[tuple[Any, ...]]:
        return self.database._execute(statement, parameters)


@contextmanager
def new_database() -> Iterator[KitDatabase]:
    server = os.environ.get(SERVER_VARIABLE, "").strip() or _throwaway_server()
    if not server.startswith(("postgresql://", "postgres://")):
        raise ConfigurationError(
            f"{SERVER_VARIABLE} must be a URL such as postgresql://user:password@host/postgres."
        )
    name = f"sagaflow_test_{uuid4().hex}"
    created = CommittedDatabase(_url_of(server, name))
    with closing(Database(server)) as admin:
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


def _url_of(server: str, name: str) -> str:
    url = sqlalchemy.make_url(server).set(drivername="postgresql", database=name)
    # A dbname parameter would win over the path.
    return url.difference_update_query(["dbname"]).render_as_string(hide_password=False)
