"""The pool of one process's connections, each of them to a server that can write."""

import os
from functools import partial
from typing import Any

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_attempts
from psycopg.pq import TransactionStatus
from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext

from sagaflow.store.db.faults import Replicated, on_read_only_node
from sagaflow.store.db.silence import watch


def create_pool(options: dict[str, Any], size: int) -> sqlalchemy.Engine:
    """It opens nothing yet. `options` are libpq's."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        pool_size=size,
        max_overflow=0,
        pool_use_lifo=True,
        pool_reset_on_return=None,  # `_reset` does it.
        hide_parameters=True,  # They are inputs and results, and errors are logged.
    )
    event.listen(engine, "do_connect", partial(_open, options))
    event.listen(engine, "reset", _reset)
    event.listen(engine, "handle_error", _leave_read_only_node)
    return engine


def _reset(connection: psycopg.Connection, *_: object) -> None:
    if connection.pgconn.transaction_status != TransactionStatus.IDLE:
        connection.rollback()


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
