"""The store that an engine is given, and how a writer gets its turn at a busy run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from sagaflow.core.changes.draft import Changes
from sagaflow.core.errors import SchemaError
from sagaflow.core.values.encryption import Keys
from sagaflow.store import runs
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.faults import MIGRATE
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.db.schema import require_schema
from sagaflow.store.db.transactions import (
    FREE_IF_FROZEN,
    AtomicTransaction,
    CallerTransaction,
    read_committed,
)
from sagaflow.store.runs import Declined, Saved
from sagaflow.store.shared_commits import SharedCommits


class Store:
    """The database, with the few things done to it that a test may want to see or to spoil."""

    # How far ahead a rate may put a call. Its worker sleeps until then, which keeps calls evenly
    # spaced however unevenly their messages come.
    lead = 0.05

    def __init__(self, database: Database, keys: Keys, how_to_migrate: str = MIGRATE) -> None:
        self.database = database
        self.keys = keys
        self._how_to_migrate = how_to_migrate
        self._checked: set[object] = set()
        self._commits: PerProcess[SharedCommits] | None = None

    def share_commits(self) -> None:
        """For a worker whose processes each have several runs in flight."""
        self._commits = PerProcess(partial(SharedCommits, self.database, self.keys, self.lead))

    def require_schema(self, joined: CallerTransaction | None = None) -> None:
        if (database := joined and joined.database) not in self._checked:
            name = "The database of this transaction" if joined else "The database"
            try:
                require_schema(joined or self.database, name)
            except SchemaError as error:
                raise SchemaError(str(error).replace(MIGRATE, self._how_to_migrate)) from None
            self._checked.add(database)

    def save(
        self, executor: Executor, id: str, changes: Changes, *, atomic: bool = False
    ) -> Saved | Declined | None:
        """None if someone else wrote first."""
        return runs.save(executor, self.keys, id, changes, atomic=atomic, lead=self.lead)

    def save_for_a_worker(
        self, id: str, changes: Changes, *, alone: bool
    ) -> Saved | Declined | None:
        """Unless `alone`, in whichever commit this process makes next."""
        if self._commits:
            return self._commits.get().save(id, changes, alone=alone)
        return self.save(self.database, id, changes)

    def commit(self, transaction: AtomicTransaction) -> None:
        transaction.commit()


TRIES_WITHOUT_THE_LOCK = 3
_LOCK = "SELECT 1 FROM sagaflow.run WHERE id = %s FOR UPDATE"
_LOCK_IF_STRICT = """
SELECT 1 FROM sagaflow.run
WHERE id = %s AND current_setting('transaction_isolation') <> 'read committed' FOR UPDATE
"""


def for_one_try(executor: Executor, run_id: str, lost: int) -> AbstractContextManager[Executor]:
    """For one load, decide and save, after `lost` saves in a row that came too late.

    Each loss leaves more news to read, so without the lock a slow writer might never catch up.
    """
    return nullcontext(executor) if lost < TRIES_WITHOUT_THE_LOCK else _locking(executor, run_id)


def keep_writable(transaction: Executor, run_id: str) -> None:
    """Above READ COMMITTED, a transaction cannot save a run that another has saved meanwhile."""
    transaction.scalar(_LOCK_IF_STRICT, (run_id,))


@contextmanager
def _locking(executor: Executor, run_id: str) -> Iterator[Executor]:
    if not isinstance(executor, Database):  # It is a transaction already.
        executor.scalar(_LOCK, (run_id,))
        yield executor
        return
    # Above this level, waiting for the lock would end in a serialization failure.
    with read_committed(executor) as transaction:
        transaction.scalar(FREE_IF_FROZEN)
        transaction.scalar(_LOCK, (run_id,))
        yield transaction
