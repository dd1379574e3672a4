"""A new, migrated database for each kit. No database that was there before is written to."""

import atexit
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from typing import Any, Protocol
from uuid import uuid4

from sagaflow.core.errors import ConfigurationError, DatabaseRefused, DatabaseUnavailable
from sagaflow.core.text import database_url
from sagaflow.store.db import schema
from sagaflow.store.db.database import Database, Parameters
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
    given = os.environ.get(SERVER_VARIABLE, "").strip() or _throwaway_server()
    try:
        server = database_url.read(given)
    except ValueError as error:
        raise ConfigurationError(f"{SERVER_VARIABLE} is wrong: {error}.") from None
    name = f"sagaflow_test_{uuid4().hex}"
    created = CommittedDatabase(database_url.write(server | {"dbname": name}))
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
