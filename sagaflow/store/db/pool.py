"""One process's connections."""

import os
from contextlib import suppress
from functools import partial
from typing import Any, cast

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_attempts
from psycopg.pq import TransactionStatus
from sqlalchemy import PoolProxiedConnection, QueuePool, event
from sqlalchemy.engine import ExceptionContext

from sagaflow.store.db.faults import on_read_only_node
from sagaflow.store.db.replication import Replicated
from sagaflow.store.db.silence import watch


class Pool:
    """SQLAlchemy's, with one connection kept at hand: a checkout costs as much as a statement."""

    def __init__(self, options: dict[str, Any], size: int) -> None:
        self._engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            pool_size=size,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,  # They are inputs and results, and errors are logged.
        )
        event.listen(self._engine, "do_connect", partial(_open, options))
        event.listen(self._engine, "handle_error", _leave_read_only_node)
        self._size = size
        self._at_hand: dict[None, PoolProxiedConnection] = {}  # Its methods need no lock.

    def take(self) -> PoolProxiedConnection:
        return self._at_hand.pop(None, None) or self._engine.raw_connection()

    def give_back(self, pooled: PoolProxiedConnection) -> None:
        connection: Any = pooled.dbapi_connection
        idle = connection and connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not (idle and self._at_hand.setdefault(None, pooled) is pooled):
            pooled.close()
        elif cast(QueuePool, self._engine.pool).checkedout() >= self._size:
            self._let_go()  # Another thread may be waiting for it.

    def connect(self) -> sqlalchemy.Connection:
        self._let_go()
        return self._engine.connect()

    def close(self) -> None:
        self._let_go()
        self._engine.dispose()

    def _let_go(self) -> None:
        with suppress(KeyError):
            self._at_hand.pop(None).close()


class _Connection(psycopg.Connection):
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
