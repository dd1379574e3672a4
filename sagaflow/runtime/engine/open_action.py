"""The atomic action that this code runs in, and the rule for its connections.

A `start` or `publish` joins the action's transaction. Every other connection is read-only: an
atomic action is retried with no doubt recorded, so a write that escaped would be repeated.
SQLAlchemy's connections are found here, and contrib/django finds Django's.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from sagaflow.core.errors import NotAtomic
from sagaflow.store.db import transactions
from sagaflow.store.db.database import OWN_POOL
from sagaflow.store.db.read_only import between_transactions, make_read_only, was_a_write
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction, SessionLike

Callbacks = list[Callable[[], object]]

_UNDO = "sagaflow.read_only"  # In the `info` of a SQLAlchemy connection, while it is read-only.
# On PostgreSQL our savepoint is always the innermost, so it makes way for these.
_STEERS = re.compile(r"(?i)\s*(SAVEPOINT|RELEASE|ROLLBACK|SET\s+TRANSACTION)\b[^;]*(;\s*)?")


class OpenAction:
    """An atomic action, from its call until its last flush."""

    def __init__(self, owner: object, transaction: AtomicTransaction) -> None:
        self.owner = owner
        self.transaction = transaction
        self.after_commit: Callbacks = []
        self.undo = ExitStack()  # Makes the other connections writable again.
        self.ended = False  # A copy of the context may outlive the action.
        self.refusal: NotAtomic | None = None

    def refuse(self, what: str) -> NotAtomic:
        """The error is kept, so that an action that catches it fails all the same."""
        self.refusal = NotAtomic(
            "An atomic action commits only on its own connection, and may only read on another "
            f"connection, so {what} was refused. Move that to a step with idempotent=."
        )
        return self.refusal


_open: ContextVar[OpenAction | None] = ContextVar("sagaflow_open_action", default=None)
current = _open.get


@contextmanager
def running(owner: object, transaction: AtomicTransaction) -> Iterator[Callbacks]:
    """Goes around the call and `end_action`. Gives what is to be called after the commit."""
    watch_sqlalchemy()
    token = _open.set(action := OpenAction(owner, transaction))
    try:
        yield action.after_commit
    finally:
        _open.reset(token)
        action.ended = True
        action.undo.close()
    if action.refusal:
        raise action.refusal


def restricting(connection: object) -> OpenAction | None:
    """The action for whose sake this connection must be read-only."""
    action = current()
    if action and not action.ended and connection is not action.transaction.connection:
        return action
    return None


def joined(owner: object, given: SessionLike | None = None) -> CallerTransaction | None:
    """None in another Sagaflow's action, which may be on another database."""
    action = current()
    session = action.transaction.session if action and action.owner is owner else None
    if action and session and given in (None, session):
        return _Joined(session, action.after_commit)
    return None


class _Joined(transactions.SqlAlchemyTransaction):
    """The action's transaction, as a caller's."""

    def __init__(self, session: Session, callbacks: Callbacks) -> None:
        super().__init__(session)
        self.announces_commit = True
        self._callbacks = callbacks

    def after_commit(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)


@cache
def watch_sqlalchemy() -> None:
    """Every engine, but only in a process that runs atomic actions."""
    event.listen(Engine, "begin", _on_begin)
    for name in ("do_execute", "do_execute_no_params", "do_executemany"):
        event.listen(Engine, name, _before_statement)
    event.listen(Engine, "after_cursor_execute", _after_statement)
    event.listen(Engine, "handle_error", _on_error)
    for name in ("commit", "rollback", "begin_twophase"):
        event.listen(Engine, name, lambda connection, *_: _release(connection))


def _on_begin(connection: Connection) -> None:
    """For code that goes on with the driver's own cursor."""
    _release(connection)
    if connection.dialect.name != "sqlite":  # Where the host's BEGIN IMMEDIATE counts as a write.
        with suppress(connection.dialect.loaded_dbapi.Error):  # The first statement will raise it.
            _restrict(connection)


def _before_statement(cursor: object, statement: str, *arguments: Any) -> None:
    connection = arguments[-1].root_connection
    if _steers(connection, statement):
        _release(connection, goes_on=True)
    elif connection.in_transaction():  # Or it is the dialect's first look at the server.
        _restrict(connection)


def _after_statement(connection: Connection, cursor: object, statement: str, *_: object) -> None:
    if _steers(connection, statement):
        _restrict(connection)


def _steers(connection: Connection, statement: str) -> bool:
    watched = restricting(connection) and connection.dialect.name == "postgresql"
    return bool(watched and _STEERS.fullmatch(statement))


def _restrict(connection: Connection) -> None:
    action = restricting(connection)
    if action is None or OWN_POOL in connection.get_execution_options():
        return
    driver, vendor = connection.connection.dbapi_connection, connection.dialect.name
    autocommit = transactions.autocommits(connection)
    if autocommit or between_transactions(driver):
        _release(connection)
    if _UNDO not in connection.info:
        begun = vendor == "postgresql"  # Even a new one, which its session may go on with.
        connection.info[_UNDO] = make_read_only(driver, vendor, begun=begun, autocommit=autocommit)
        action.undo.callback(lambda: _release(connection, goes_on=connection.in_transaction()))


def _release(connection: Connection, *, goes_on: bool = False) -> None:
    """Unless its transaction goes on, the end of that is all that most connections need."""
    if connection.closed or connection.invalidated:
        return
    undo = connection.info.pop(_UNDO, None)
    if not undo or between_transactions(connection.connection.dbapi_connection):
        return
    if goes_on or transactions.autocommits(connection) or connection.dialect.name == "sqlite":
        try:
            undo()
        except Exception:
            connection.invalidate()


def _on_error(context: ExceptionContext) -> None:
    action, connection = current(), context.connection
    refused = was_a_write(context.original_exception)
    if action and connection and refused and _UNDO in connection.info:
        raise action.refuse(f"a write to {connection.engine.url.database!r}")
