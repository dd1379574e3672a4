"""The store that an engine is given: a database that has the schema, and that tells the time."""

from typing import NamedTuple

from sagaflow.core.changes.draft import Changes
from sagaflow.core.errors import SchemaError
from sagaflow.store import runs
from sagaflow.store.db.clock import Clock
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.faults import MIGRATE
from sagaflow.store.db.schema import require_schema
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction


class Held(NamedTuple):
    """A store's answer that it has saved nothing, since the claim may not be made yet."""

    until: float


class Store:
    """The database, with the few things done to it that a test may want to see or to spoil."""

    def __init__(self, database: Database, how_to_migrate: str = MIGRATE) -> None:
        self.database = database
        self._how_to_migrate = how_to_migrate
        self._checked: set[object] = set()

    def require_schema(self, joined: CallerTransaction | None = None) -> None:
        if (database := joined and joined.database) not in self._checked:
            name = "The database of this transaction" if joined else "The database"
            try:
                require_schema(joined or self.database, name)
            except SchemaError as error:
                raise SchemaError(str(error).replace(MIGRATE, self._how_to_migrate)) from None
            self._checked.add(database)

    def save(self, executor: Executor, id: str, changes: Changes) -> Clock | Held | None:
        """The time, if it was saved. None if someone else wrote first."""
        return runs.save(executor, id, changes)

    def commit(self, transaction: AtomicTransaction) -> None:
        transaction.commit()
