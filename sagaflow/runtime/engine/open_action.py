"""The atomic action that this code runs in, and the rule for its connections.

A `start` or `publish` joins the action's transaction. Every other connection is read-only: an
atomic action is retried with no doubt recorded, so a write that escaped would be repeated.
SQLAlchemy's connections are found here, and contrib/django finds Django's.
"""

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
    _watch_sqlalchemy()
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
def _watch_sqlalchemy() -> None:
    """Every engine, but only in a process that runs atomic actions."""
    event.listen(Engine, "begin", _on_begin)
    for name in ("do_execute", "do_execute_no_params", "do_executemany"):
        event.listen(Engine, name, _on_statement)
    event.listen(Engine, "handle_error", _on_error)
    event.listen(Engine, "commit", _release)
    event.listen(Engine, "rollback", _release)


def _on_begin(connection: Connection) -> None:
    """For code that goes on with the driver's own cursor."""
    with suppress(connection.dialect.loaded_dbapi.Error):  # The first statement will raise it.
        _restrict(connection)


def _on_statement(*arguments: Any) -> None:
    connection = arguments[-1].root_connection
    if connection.in_transaction():  # Or it is the dialect's first look at the server.
        _restrict(connection)


def _restrict(connection: Connection) -> None:
    action = restricting(connection)
    if action is None or OWN_POOL in connection.get_execution_options():
        return
    driver, vendor = connection.connection.dbapi_connection, connection.dialect.name
    autocommit = transactions.autocommits(connection)
    if autocommit or between_transactions(driver):
        _release(connection)
    if _UNDO not in connection.info:
        begun = vendor == "postgresql" and not between_transactions(driver)
        connection.info[_UNDO] = make_read_only(driver, vendor, begun=begun, autocommit=autocommit)
        action.undo.callback(_release, connection, left_open=True)


def _release(connection: Connection, *, left_open: bool = False) -> None:
    if connection.closed or connection.invalidated:
        return
    undo = connection.info.pop(_UNDO, None)
    # Otherwise the end of the transaction undoes it.
    if undo and (
        left_open or transactions.autocommits(connection) or connection.dialect.name == "sqlite"
    ):
        try:
            undo()
        except Exception:
            connection.invalidate()


def _on_error(context: ExceptionContext) -> None:
    action, connection = current(), context.connection
    if (
        action
        and connection
        and was_a_write(context.original_exception)
        and _UNDO in connection.info
    ):
        raise action.refuse(f"a write to {connection.engine.url.database!r}")
