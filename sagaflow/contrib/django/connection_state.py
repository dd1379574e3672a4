"""Every use of a Django connection beyond its documented interface. Read this on an upgrade."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

import psycopg
from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from sagaflow.store.db.database import CONNECT_TIMEOUT
from sagaflow.store.db.session_state import abandon, can_write
from sagaflow.store.db.silence import watch, watched

Connection = BaseDatabaseWrapper


def on_event_loop() -> bool:
    """Django refuses to use a connection there."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def first_row(connection: Connection, sql: str, parameters: Sequence[object] = ()) -> Any:
    """On the driver's own cursor, with Django's errors."""
    with connection.wrap_database_errors, connection.connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchone() if cursor.description else None


def depth(connection: Connection) -> int:
    return len(_blocks(connection))


def own_depth(connection: Connection) -> int:
    """Without a TestCase's blocks."""
    return sum(not block._from_testcase for block in _blocks(connection))


def in_test_case(connection: Connection) -> bool:
    """Inside the transaction that a TestCase rolls back, which no other connection sees."""
    return any(block._from_testcase for block in _blocks(connection))


def in_transaction(connection: Connection) -> bool:
    """Whether the program has one open. A TestCase's own does not count."""
    if connection.in_atomic_block:
        return not all(block._from_testcase for block in _blocks(connection))
    return connection.connection is not None and not connection.autocommit


def runs_commit_hooks(connection: Connection) -> bool:
    """Not after set_autocommit(False), when the caller commits by hand."""
    if connection.in_atomic_block:
        return connection.commit_on_exit
    return not in_transaction(connection)


def take_commit_hooks(connection: Connection) -> list[Callable[[], object]]:
    hooks: list[Any] = connection.run_on_commit
    connection.run_on_commit = []
    return [function for _, function, _ in hooks]


def will_roll_back(connection: Connection) -> bool:
    return connection.needs_rollback or _status(connection) == TransactionStatus.INERROR


def in_mid_query(connection: Connection) -> bool:
    """A timeout left it waiting for an answer."""
    return _status(connection) == TransactionStatus.ACTIVE


def discard(connection: Connection) -> None:
    """Ends it whatever state it is in. The server rolls back, and the next query reconnects."""
    if in_mid_query(connection):
        with suppress(psycopg.Error):  # Closing alone would leave the query running.
            connection.connection.cancel_safe(timeout=1)
    if getattr(connection, "pool", None) and connection.connection is not None:
        connection.connection.close()  # Or the pool would hand it out again.
    connection.in_atomic_block = False
    _blocks(connection).clear()
    with suppress(Error):
        connection.close()
    if not (connection.vendor == "sqlite" and cast(Any, connection).is_in_memory_db()):
        connection.connection = None
    connection.needs_rollback = False


def discard_if_unfit(connection: Connection, *, must_write: bool) -> bool:
    """A switchover leaves connections on a node that can only read."""
    driver = connection.connection
    if driver is None:
        return False
    if connection.vendor == "postgresql":
        with watched(driver):
            with suppress(psycopg.Error):
                if can_write(driver) or not must_write:
                    return False
            abandon(driver)
    elif connection.is_usable():
        return False
    discard(connection)
    if pool := getattr(connection, "pool", None):
        _renew(pool)
    return True


def watch_pool(connection: Connection) -> None:
    """On a dead line its health check would hang, and so would the threads that fill it."""
    pool = getattr(connection, "pool", None) if connection.connection is None else None
    if pool and not isinstance(pool._configure, partial):
        pool.kwargs = {"connect_timeout": CONNECT_TIMEOUT, **pool.kwargs}
        pool._configure = partial(_call_watched, pool._configure)
        pool._check = pool._check and partial(_check_or_renew, pool, pool._check)


def _call_watched(function: Callable[[Any], None], driver: Any) -> None:
    with watched(driver):
        function(driver)


def _check_or_renew(pool: Any, check: Callable[[Any], None], driver: Any) -> None:
    try:
        _call_watched(check, driver)
    except psycopg.Error:
        _renew(pool)
        raise


def _renew(pool: Any) -> None:
    """Whatever ended one connection has probably ended the others."""
    if hasattr(pool, "drain"):
        pool.drain()
    else:  # Before psycopg-pool 3.3.
        for idle in pool._pool.copy():
            watch(idle)
        pool.check()


@contextmanager
def from_any_thread(connection: Connection) -> Iterator[None]:
    """For tidying up after a thread that has finished with it."""
    connection.inc_thread_sharing()
    try:
        yield
    finally:
        connection.dec_thread_sharing()


def _blocks(connection: Any) -> list[Any]:
    blocks: list[Any] = connection.atomic_blocks
    return blocks


def _status(connection: Connection) -> TransactionStatus | None:
    driver = connection.connection
    return driver.info.transaction_status if isinstance(driver, psycopg.Connection) else None
