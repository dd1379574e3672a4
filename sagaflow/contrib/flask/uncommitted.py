"""Notices a write that joined `db.session` and was then neither committed nor rolled back.

A mere read opens a transaction, and Flask-SQLAlchemy discards it without a word.
"""

import logging
from collections.abc import Iterator

from flask import Flask, Response, appcontext_tearing_down, g, request_finished
from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from sagaflow.core.errors import SagaflowError
from sagaflow.store.db.transactions import SqlAlchemyTransaction

logger = logging.getLogger("sagaflow")

_KEY = "sagaflow.uncommitted"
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
            if _KEY not in session.info:
                session.info[_KEY] = set()  # The transactions and savepoints that hold writes.
                g.setdefault(_KEY, []).append(session.info[_KEY])
                event.listen(session, "after_commit", _committed)
                event.listen(session, "after_soft_rollback", _ended)
            session.info[_KEY].add(session.get_nested_transaction() or session.get_transaction())


def report_in(app: Flask) -> None:
    # Signals, because they come after all of the app's own hooks, which may commit.
    request_finished.connect(_after_request, app)
    appcontext_tearing_down.connect(_after_context, app)


def _committed(session: Session) -> None:
    if not session.in_nested_transaction():
        ended = session.get_transaction()
        assert ended is not None
        _ended(session, ended)


def _ended(session: Session, ended: SessionTransaction) -> None:
    session.info[_KEY] -= {each for each in session.info[_KEY] if ended in _with_parents(each)}


def _with_parents(transaction: SessionTransaction | None) -> Iterator[SessionTransaction]:
    while transaction is not None:
        yield transaction
        transaction = transaction.parent


def _take_uncommitted() -> bool:
    sessions: list[set[SessionTransaction]] = g.get(_KEY, [])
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
