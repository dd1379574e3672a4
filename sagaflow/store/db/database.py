"""sagaflow's own connections. They need no session state, so any pooler may sit in between."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict
from psycopg.pq import TransactionStatus
from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.pool import ConnectionPoolEntry

from sagaflow.core.text.database_url import place_of
from sagaflow.store.db import fibers
from sagaflow.store.db.faults import Replicated, is_write_conflict, on_read_only_node, translate
from sagaflow.store.db.hot import Hot, HotConnection
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.db.silence import watch

T = TypeVar("T")
Parameters = Sequence[object] | Mapping[str, object]

CONNECT_TIMEOUT = 5
# Without these a server that vanishes is waited for until the kernel gives up.
_CONNECTION_DEFAULTS = {
    "application_name": "sagaflow",
    "connect_timeout": CONNECT_TIMEOUT,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_MOST_CONFLICTS = 20
OWN_POOL = "sagaflow_own"  # An execution option, which tells our connections from the host's.


class Executor(Protocol):
    """Anything that runs one statement: our pool, or a transaction of the caller's."""

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any: ...


class Database:
    """The database that holds the sagaflow schema, with a pool for each process that uses it."""

    def __init__(self, url: str, pool_size: int = 1) -> None:
        self._options: dict[str, Any] = {
            **_CONNECTION_DEFAULTS,
            **conninfo_to_dict(url),
            "client_encoding": "utf8",
        }
        self._pool = PerProcess(partial(create_pool, self._options, pool_size))

    @property
    def place(self) -> str:
        """Which database this is, with no secret."""
        return " ".join(place_of(self._options))

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    def rows(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        """Commits one statement. It must be safe to run twice: a dead connection is retried."""
        if fibers.current():
            return fibers.with_connection(partial(Database.rows, self, sql, parameters))
        try:
            try:
                return again_after_conflict(self._execute, sql, parameters)
            except _Disconnected:
                return again_after_conflict(self._execute, sql, parameters)
        except _Disconnected as lost:
            raise translate(lost.args[0]) from None
        except (psycopg.Error, sqlalchemy.exc.SQLAlchemyError) as error:
            raise translate(error) from None

    @contextmanager
    def connect(self) -> Iterator[sqlalchemy.Connection]:
        """A SQLAlchemy connection, whose transaction is rolled back unless it is committed."""
        with self._pool.get().connect() as connection:
            cast(psycopg.Connection, connection.connection.dbapi_connection).autocommit = False
            yield connection.execution_options(**{OWN_POOL: True})

    def close(self) -> None:
        """Closes this process's idle connections. The next statement opens a new one."""
        self._pool.get().dispose()

    def _execute(self, sql: str, parameters: Parameters) -> list[tuple[Any, ...]]:
        # psycopg directly: SQLAlchemy's execution layer costs more than these statements do.
        pool = cast(_Pool, self._pool.get().pool)
        pooled, connection = pool.lend()
        try:
            if not connection.autocommit:
                connection.autocommit = True
            if isinstance(sql, Hot):
                if (hot := pooled.info.get(HotConnection)) is None:
                    hot = pooled.info[HotConnection] = HotConnection(connection)
                with Replicated(connection):
                    return [(hot.scalar(sql, parameters),)]
            with Replicated(connection):
                cursor = connection.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            if not (connection.closed or on_read_only_node(error)):
                raise
            pooled.invalidate()
            self.close()  # Whatever ended this one has probably ended the others.
            raise _Disconnected(error) from None
        finally:
            pool.take_back(pooled)


class _Disconnected(Exception):
    """The loss of a statement's connection. Its argument is the driver's error."""


def again_after_conflict(commit: Callable[..., T], *arguments: object) -> T:
    """For a statement that commits by itself. Above READ COMMITTED, it can conflict."""
    for _ in range(_MOST_CONFLICTS):
        try:
            return commit(*arguments)
        except Exception as error:
            if not is_write_conflict(error):
                raise
    return commit(*arguments)


def create_pool(options: dict[str, Any], size: int) -> sqlalchemy.Engine:
    """It opens nothing yet. `options` are libpq's."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        pool_size=size,
        max_overflow=0,
        pool_use_lifo=True,
        poolclass=_Pool,
        hide_parameters=True,  # They are inputs and results, and errors are logged.
    )
    event.listen(engine, "do_connect", partial(_open, options))
    event.listen(engine, "handle_error", _leave_read_only_node)
    return engine


class _Pool(sqlalchemy.QueuePool):
    """A pool that also lends its entries bare: their proxy would cost as much as a statement."""

    def lend(self) -> tuple[ConnectionPoolEntry, psycopg.Connection]:
        entry: Any = self._do_get()
        try:
            return entry, entry.get_connection()
        except BaseException:
            self._do_return_conn(entry)
            raise

    def take_back(self, entry: ConnectionPoolEntry) -> None:
        driver = entry.dbapi_connection
        if driver and driver.pgconn.transaction_status != TransactionStatus.IDLE:
            entry.invalidate()  # The statement was interrupted.
        self._do_return_conn(entry)


class _Connection(psycopg.Connection):
    """A connection whose commit fails if its wait for a standby was cancelled."""

    def commit(self) -> None:
        with Replicated(self):
            super().commit()


def _open(
    options: dict[str, Any], dialect: object, record: object, args: object, adapters: dict[str, Any]
) -> psycopg.Connection:
    """Connects to the first host that can write."""
    if options.get("service") or os.environ.get("PGSERVICE"):  # Only libpq knows its hosts.
        options = {"target_session_attrs": "read-write", **options}
    failures = []
    for attempt in conninfo_attempts(options):
        try:
            arguments: dict[str, Any] = {**adapters, **attempt, "prepare_threshold": None}
            connection = _Connection.connect(**arguments)
            watch(connection)
            if "target_session_attrs" not in options:
                _require_writable(connection)
            return connection
        except psycopg.OperationalError as error:
            failures.append(str(error).partition("\n")[0])
    raise psycopg.OperationalError("; ".join(failures))


def _require_writable(connection: psycopg.Connection) -> None:
    """libpq's own check believes what a pooler remembers of the first server that it saw."""
    try:
        if connection.execute("SHOW transaction_read_only").fetchall() == [("on",)]:
            raise psycopg.OperationalError(
                f"the server at {connection.info.host}, port {connection.info.port}, is read-only, "
                "and sagaflow needs the primary"
            )
        connection.rollback()
    except BaseException:
        connection.close()  # In mid-transaction, so that a pooler drops its own connection too.
        raise


def _leave_read_only_node(context: ExceptionContext) -> None:
    if on_read_only_node(context.original_exception):
        context.is_disconnect = True
