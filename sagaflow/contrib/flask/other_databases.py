"""Keeps a run from being committed ahead of writes that may yet be rolled back."""

from functools import partial
from typing import Any

from flask import g, has_app_context
from sqlalchemy import Connection, Engine, RootTransaction, event, inspect
from sqlalchemy.orm import Session, SessionTransaction

from sagaflow.core.errors import NotAtomic
from sagaflow.store.db.transactions import autocommits

_KEY = "sagaflow.writers"


def watch(engine: Engine) -> None:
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
    if _KEY not in vars(connection):
        vars(connection)[_KEY] = True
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
    written: dict[Connection, RootTransaction] = g.get(_KEY, {}) if has_app_context() else {}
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
        written = {each: g.get(_KEY)[each] for each in _writers()}
        setattr(g, _KEY, {**written, connection: connection.get_transaction()})
