"""What a driver's error means: whether it will pass, and how to say it without quoting a value."""

from typing import Any

import psycopg
from psycopg import errors

from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, SagaflowError, SchemaError
from sagaflow.core.text.printing import brief

MIGRATE = "Run `sagaflow migrate`."

_NO_SCHEMA = ("3F000", "42P01", "42883")
# Each is a SQLSTATE, or the start of one. Whatever is not here needs a person.
_PASSING = (
    "08",  # The connection failed. PgBouncer gives 08P01 for all of its own errors.
    "25006",  # A read-only node, as after a switchover.
    "25P03",  # The transaction was idle for too long,
    "25P04",  # or open for too long.
    "28",  # No login, and
    "3D000",  # no such database: see `translate`.
    "40",  # A write conflict.
    "53",  # The server is short of connections, memory or disk.
    "55006",  # An object is in use,
    "55P03",  # or locked.
    "57",  # A cancel, a timeout or a shutdown.
    "72000",  # The snapshot is too old.
)
# The DB-API's names for a fault in the statement, which a driver can find before it is sent.
_BAD_STATEMENT = {"DataError", "ProgrammingError", "NotSupportedError"}


def sqlstate_of(error: BaseException) -> str | None:
    """From psycopg or psycopg2, bare or under SQLAlchemy or Django."""
    cause = _from_driver(error)
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)


def is_write_conflict(error: Exception) -> bool:
    """A serialization failure or a deadlock."""
    return sqlstate_of(error) in ("40001", "40P01")


def on_read_only_node(error: BaseException) -> bool:
    """Nothing was written, and only a new connection can reach the primary."""
    return sqlstate_of(error) == "25006"


def translate(error: Exception) -> SagaflowError:
    """Any failure to connect counts as passing, even a wrong password or a missing database.

    It says nothing about the statement, so a worker must hold on to its report, and a restore
    or a rotation of passwords does end. If it lasts, the sweeper alerts.
    """
    cause, sqlstate = _from_driver(error), sqlstate_of(error)
    if sqlstate in _NO_SCHEMA:
        return SchemaError(f"The database has no sagaflow schema, or an older one. {MIGRATE}")
    # The first line only: those after it may quote a row's values.
    text = brief(str(cause).partition("\n")[0])
    if sqlstate is None:
        if _BAD_STATEMENT.isdisjoint(kind.__name__ for kind in type(cause).__mro__):
            return DatabaseUnavailable(f"PostgreSQL: {text}")
        return DatabaseRefused(f"PostgreSQL's driver refused a statement: {text}.")
    withheld = _why_withheld(cause, sqlstate)
    said = f"{withheld or text} ({_condition(sqlstate)})"
    fault: SagaflowError
    if sqlstate.startswith(_PASSING):
        fault = DatabaseUnavailable(f"PostgreSQL: {said}")
    else:
        fault = DatabaseRefused(f"PostgreSQL refused a statement: {said}.", sqlstate)
    if withheld:
        fault.add_note(text)  # For the caller's traceback. Logs and alerts take the message alone.
    return fault


def _from_driver(error: BaseException) -> BaseException:
    if type(error).__module__ == "django.db.utils":
        return error.__cause__ or error
    return getattr(error, "orig", None) or error


def _why_withheld(cause: Any, sqlstate: str) -> str | None:
    """Our words for a message that may quote a value. PostgreSQL's others name only objects."""
    if sqlstate.startswith("P0") or cause.diag.source_function == "exec_stmt_raise":
        return "a trigger or function raised an error, whose text is in the server's log"
    if sqlstate.startswith("22"):
        return "a value does not fit its column or type"
    return None


def _condition(sqlstate: str) -> str:
    try:
        return f"{errors.lookup(sqlstate).__name__}, SQLSTATE {sqlstate}"
    except KeyError:
        return f"SQLSTATE {sqlstate}"


class Replicated:
    """A block around a commit, which raises if its wait for a synchronous standby was cancelled.

    PostgreSQL only warns of that, yet a failover could still take the commit back.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection if isinstance(connection, psycopg.Connection) else None
        self._cancelled = False
        self._notices = getattr(connection, "notices", None)  # psycopg2 keeps only their text.

    def __enter__(self) -> None:
        if self._connection:
            self._connection.add_notice_handler(self._note)
        elif self._notices:
            self._notices.clear()

    def __exit__(self, failure: object, *_: object) -> None:
        if self._connection:
            self._connection.remove_notice_handler(self._note)
        elif self._notices:  # In any language: a commit has hardly anything else to say.
            self._cancelled = True
        if self._cancelled and not failure:
            raise psycopg.OperationalError("the commit's wait for a standby was cancelled")

    def _note(self, notice: errors.Diagnostic) -> None:
        self._cancelled |= notice.source_function == "SyncRepWaitForLSN"
