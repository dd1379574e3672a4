"""Has a database refuse the writes on one connection. Reading the SQL would miss a function's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from psycopg.pq import TransactionStatus

from sagaflow.store.db.session_state import Driver, execute

_SAVEPOINT = "sagaflow_read_only"


def make_read_only(
    driver: Driver, vendor: str, *, begun: bool = False, autocommit: bool = False
) -> Callable[[], object]:
    """Gives what undoes it. A database that cannot do it raises, and so cannot be used at all.

    Except on SQLite it ends with the transaction, since a pooler would pass a setting on.
    """
    if vendor == "sqlite":
        [before] = execute(driver, "PRAGMA query_only")
        execute(driver, "PRAGMA query_only = 1")
        return partial(execute, driver, f"PRAGMA query_only = {before}")
    if autocommit:
        execute(driver, "START TRANSACTION READ ONLY")
        return partial(execute, driver, "COMMIT")
    if begun:  # A test's transaction, or an eager caller's, whose earlier writes must stay.
        execute(driver, f"SAVEPOINT {_SAVEPOINT}")
    if not begun or vendor == "postgresql":  # No other can restrict a transaction that has begun.
        execute(driver, "SET TRANSACTION READ ONLY")
    if begun:
        return partial(execute, driver, f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}")
    return lambda: driver.rollback()


def between_transactions(driver: Driver) -> bool:
    """False if the driver does not say."""
    status = getattr(getattr(driver, "info", None), "transaction_status", None)
    return status == TransactionStatus.IDLE


def was_a_write(error: Any) -> bool:
    """Of a driver's error, in PostgreSQL's, SQLite's and MySQL's words."""
    return (
        "25006" in (getattr(error, "sqlstate", None), getattr(error, "pgcode", None))
        or getattr(error, "sqlite_errorname", None) == "SQLITE_READONLY"
        or getattr(error, "args", ())[:1] == (1792,)
    )
