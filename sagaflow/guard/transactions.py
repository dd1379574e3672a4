"""The receiver's transaction, as the guard needs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session, scoped_session

from sagaflow.core.errors import ConfigurationError, SchemaError
from sagaflow.core.values.encryption import Keys
from sagaflow.guard.keys import find_keys
from sagaflow.store.db.commit_listeners import savepoints_unheard
from sagaflow.store.db.schema import require_schema
from sagaflow.store.db.transactions import SqlAlchemyTransaction, autocommits

_migrated: set[object] = set()


class Transaction(ABC):
    """An open transaction of the receiver's, in any framework."""

    @property
    @abstractmethod
    def database(self) -> object:
        """Equal for transactions on the same database."""

    @property
    def tenant(self) -> str | None:
        """The tenant that it works for, whose callers and keys are its own."""
        return None

    @property
    @abstractmethod
    def keys(self) -> Keys:
        """What outcomes are encrypted with."""

    @abstractmethod
    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any: ...

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[object]:
        """Rolls back to here if its block raises."""


class _SqlAlchemy(SqlAlchemyTransaction, Transaction):
    """The transaction of a SQLAlchemy session or connection."""

    configured_keys: object = None

    @property
    def keys(self) -> Keys:
        return find_keys(self.configured_keys, self.connection.engine.url.database)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        if autocommits(self.connection):
            raise ConfigurationError(
                "The guard needs a transaction, and this connection is in AUTOCOMMIT mode, where "
                "a key and its handler's writes would commit apart. Use another isolation_level."
            )
        if isinstance(self._owner, Connection):
            with self._owner.begin_nested():
                yield
            return
        with savepoints_unheard(self._owner), self._owner.begin_nested():
            self._owner.connection()  # A session sends SAVEPOINT only once it is asked for this.
            yield


def join(db: object, configured_keys: object = None) -> Transaction:
    if isinstance(db, Session | scoped_session | Connection):
        db = _SqlAlchemy(db)
        db.configured_keys = configured_keys
    if not isinstance(db, Transaction):
        raise TypeError(
            "The guard takes a SQLAlchemy Session or Connection, or under Django "
            f"sagaflow.contrib.django.guard.orm, not {type(db).__name__}. "
            "With an AsyncSession, call it through run_sync()."
        )
    if db.database not in _migrated:
        try:
            require_schema(db)
        except SchemaError as error:
            raise SchemaError(f"{error} Without a saga app: `sagaflow guard migrate`.") from None
        _migrated.add(db.database)
    return db
