"""Lets a writer that keeps losing the race for a busy run get its write in."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import psycopg
import sqlalchemy

from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.faults import translate
from sagaflow.store.db.transactions import OnConnection

_TRIES_WITHOUT_THE_LOCK = 3
_LOCK = "SELECT 1 FROM sagaflow.run WHERE id = %s FOR UPDATE"
_LOCK_IF_STRICT = """
SELECT 1 FROM sagaflow.run
WHERE id = %s AND current_setting('transaction_isolation') <> 'read committed' FOR UPDATE
"""
# Frees the run if this process freezes.
_TIMEOUT = "SELECT set_config('idle_in_transaction_session_timeout', '5s', true)"


def for_one_try(executor: Executor, run_id: str, lost: int) -> AbstractContextManager[Executor]:
    """For one load, decide and save, after `lost` saves in a row that came too late.

    Each loss leaves more news to read, so without the lock a slow writer might never catch up.
    """
    return nullcontext(executor) if lost < _TRIES_WITHOUT_THE_LOCK else _locking(executor, run_id)


def keep_writable(transaction: Executor, run_id: str) -> None:
    """Above READ COMMITTED, a transaction cannot save a run that another has saved meanwhile."""
    transaction.scalar(_LOCK_IF_STRICT, (run_id,))


@contextmanager
def _locking(executor: Executor, run_id: str) -> Iterator[Executor]:
    if not isinstance(executor, Database):  # It is a transaction already.
        executor.scalar(_LOCK, (run_id,))
        yield executor
        return
    try:
        with executor.connect() as connection:
            # Above this level, waiting for the lock would end in a serialization failure.
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            transaction = OnConnection(connection)
            transaction.scalar(_TIMEOUT)
            transaction.scalar(_LOCK, (run_id,))
            yield transaction
            connection.commit()
    except (psycopg.Error, sqlalchemy.exc.SQLAlchemyError) as error:
        raise translate(error) from None
