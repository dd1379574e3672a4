"""Has a database refuse the writes on one connection. Reading the SQL would miss a function's."""

from collections.abc import Callable
from contextlib import suppress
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
    if begun:  # Its earlier writes must stay.
        execute(driver, f"SAVEPOINT {_SAVEPOINT}")
    restricts = not begun or vendor == "postgresql"  # No other can once a transaction has begun.
    if restricts:
        execute(driver, "SET TRANSACTION READ ONLY")
    return partial(_leave_savepoint, driver, restricts) if begun else lambda: driver.rollback()


def _leave_savepoint(driver: Driver, restricted: bool) -> None:
    """A release allows writes again and keeps settings. It fails after an error."""
    with suppress(Exception):
        if restricted:
            execute(driver, f"RELEASE SAVEPOINT {_SAVEPOINT}")
            return
    execute(driver, f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}")
    execute(driver, f"RELEASE SAVEPOINT {_SAVEPOINT}")


def between_transactions(driver: Driver) -> bool:
    """False if the driver does not say."""
    status = getattr(getattr(driver, "info", None), "transaction_status", None)
    return status == TransactionStatus.IDLE


def was_a_write(error: Any) -> bool:
    """Of a driver's error, in PostgreSQL's, SQLite's and MySQL's words."""
    first = next(iter(getattr(error, "args", ())), None)
    codes = [getattr(error, name, None) for name in ("sqlstate", "pgcode", "sqlite_errorname")]
    codes.append(first.get("C") if isinstance(first, dict) else first)  # pg8000's, or MySQL's.
    return any(code in ("25006", "SQLITE_READONLY", 1792) for code in codes)
