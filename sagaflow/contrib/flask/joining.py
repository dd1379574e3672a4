"""Keeps a write that joins `db.session` from being lost, or from standing alone.

One that is neither committed nor rolled back is reported, since Flask-SQLAlchemy would drop it in
silence. And a run is never committed ahead of writes that may yet be rolled back.
"""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from flask import Flask, Response, appcontext_tearing_down, g, has_app_context, request_finished
from sqlalchemy import Connection, Engine, RootTransaction, event, inspect
from sqlalchemy.orm import Session, SessionTransaction

from sagaflow.core.errors import NotAtomic, SagaflowError
from sagaflow.store.db.transactions import SqlAlchemyTransaction, autocommits

logger = logging.getLogger("sagaflow")

_UNCOMMITTED = "sagaflow.uncommitted"
_PROBLEM = (
    "A start, cancel, signal, publish or recovery move joined db.session's open transaction, which "
    "was never committed, so it has not happened. Call db.session.commit() after it (a query is "
    "enough to open a transaction), or db.session.rollback() to drop it on purpose."
)


class NotCommitted(SagaflowError):
    """A write was left in `db.session`, and is lost."""


class WatchedTransaction(SqlAlchemyTransaction):
    """`db.session`'s transaction, which is reported if a write is left in it."""

    def note_write(self) -> None:
        session = self._owner
        if isinstance(session, Session) and self.is_open():  # Not in autocommit.
            if _UNCOMMITTED not in session.info:
                session.info[_UNCOMMITTED] = (
                    set()
                )  # The transactions and savepoints that hold writes.
                g.setdefault(_UNCOMMITTED, []).append(session.info[_UNCOMMITTED])
                event.listen(session, "after_commit", _committed)
                event.listen(session, "after_soft_rollback", _ended)
            session.info[_UNCOMMITTED].add(
                session.get_nested_transaction() or session.get_transaction()
            )


def report_uncommitted(app: Flask) -> None:
    # Signals, because they come after all of the app's own hooks, which may commit.
    request_finished.connect(_after_request, app)
    appcontext_tearing_down.connect(_after_context, app)


def _committed(session: Session) -> None:
    if not session.in_nested_transaction():
        ended = session.get_transaction()
        assert ended is not None
        _ended(session, ended)


def _ended(session: Session, ended: SessionTransaction) -> None:
    session.info[_UNCOMMITTED] -= {
        each for each in session.info[_UNCOMMITTED] if ended in _with_parents(each)
    }


def _with_parents(transaction: SessionTransaction | None) -> Iterator[SessionTransaction]:
    while transaction is not None:
        yield transaction
        transaction = transaction.parent


def _take_uncommitted() -> bool:
    sessions: list[set[SessionTransaction]] = g.get(_UNCOMMITTED, [])
    found = any(sessions)
    for waiting in sessions:
        waiting.clear()
    return found


def _after_request(app: Flask, response: Response, **_: object) -> None:
    """The client must not be told of a success. If it is told of a failure, nothing is amiss."""
    if _take_uncommitted():
        if response.status_code < 400:
            raise NotCommitted(_PROBLEM)
        logger.warning("%s The request ended with HTTP %d.", _PROBLEM, response.status_code)


def _after_context(app: Flask, exc: BaseException | None = None, **_: object) -> None:
    if _take_uncommitted() and exc is None:
        raise NotCommitted(_PROBLEM)


_WRITERS = "sagaflow.writers"


def watch_writes(engine: Engine) -> None:
    event.listen(engine, "after_cursor_execute", _note_write)


def refuse_uncommitted_writes(session: Session, *, joining: bool) -> None:
    """Those of a session that is joined are safe, since `commit_last` sees to them."""
    root = session.get_transaction() if joining else None
    apart = [each.engine for each in _writers() if not (root and _holds(root, each))]
    if not joining:
        changed = [*session.new, *session.deleted, *filter(session.is_modified, session.dirty)]
        apart += [session.get_bind(inspect(each).mapper).engine for each in changed[:1]]
    if apart:
        raise NotAtomic(
            "This start, signal, cancel, publish or recovery move would stand even if the "
            f"uncommitted writes to {apart[0].url.database!r} were rolled back. Commit those "
            "first, or if that database holds the saga log, pass their connection as session=."
        )


def commit_last(session: Session) -> None:
    """A session commits its binds in any order, and any of them may fail."""
    connection = session.connection()
    if _WRITERS not in vars(connection):
        vars(connection)[_WRITERS] = True
        event.listen(connection, "commit", partial(_commit_the_others, session))


def _commit_the_others(session: Session, ours: Connection) -> None:
    root = session.get_transaction()
    try:
        for each in _writers():
            if each is not ours and root and _holds(root, each):
                each.exec_driver_sql("COMMIT")  # The session will find nothing left to commit.
    except BaseException:
        ours.connection.rollback()  # SQLAlchemy takes the transaction for ended.
        raise


def _holds(root: SessionTransaction, connection: Connection) -> bool:
    return connection in root._connections


def _writers() -> list[Connection]:
    """The connections on which this app context has uncommitted writes."""
    written: dict[Connection, RootTransaction] = g.get(_WRITERS, {}) if has_app_context() else {}
    return [connection for connection, transaction in written.items() if transaction.is_active]


def _note_write(
    connection: Connection, cursor: Any, sql: str, values: object, context: Any, many: bool
) -> None:
    changes_rows = (
        (context and context.is_crud)
        or (cursor.description is None and cursor.rowcount > 0)
        or str(getattr(cursor, "statusmessage", "")).startswith(("INSERT", "UPDATE", "DELETE"))
    )
    if changes_rows and has_app_context() and not autocommits(connection):
        written = {each: g.get(_WRITERS)[each] for each in _writers()}
        setattr(g, _WRITERS, {**written, connection: connection.get_transaction()})
