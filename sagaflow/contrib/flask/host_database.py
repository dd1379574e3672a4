"""Flask-SQLAlchemy's session, as a caller's transaction and as an atomic action's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy
from sqlalchemy import Connection, event
from sqlalchemy.orm import Session

from sagaflow.contrib.flask import attempt_connections, joining
from sagaflow.runtime.engine import open_action
from sagaflow.runtime.engine.engine import Engines
from sagaflow.store.db import fibers, transactions
from sagaflow.store.db.identity import is_same_database
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction, SessionLike

if TYPE_CHECKING:
    from flask_sqlalchemy import SQLAlchemy


class HostDatabase:
    """A Flask app's database. It is to be used inside that app's context."""

    def __init__(self, db: "SQLAlchemy", engines: Engines) -> None:
        self._db = db
        self._engines = engines
        self._default = db.engines.get(None)
        for each in db.engines.values():
            attempt_connections.watch(each, must_write=each is self._default)
            joining.watch_writes(each)

    def owns(self, session: SessionLike) -> bool:
        scoped = self._db.session
        return session is scoped or (scoped.registry.has() and session is scoped())

    def transaction(self, *, asked: bool) -> CallerTransaction | None:
        """The transaction that a write joins, or None if it commits by itself."""
        session = self._db.session()
        if open_action.current():  # The engine sees to this commit.
            action = open_action.joined(self._engines.settings, session if asked else None)
            return action or transactions.SqlAlchemyTransaction(session)
        joins = asked or bool(session.in_transaction() and self._shared)
        joining.refuse_uncommitted_writes(session, joining=joins)
        if not joins:
            return None
        joined = joining.WatchedTransaction(session)
        joining.commit_last(session)
        return joined

    def commit_what_is_left(self) -> None:
        """For a function that has returned. Flask-SQLAlchemy would drop its writes in silence."""
        if not self._db.session.registry.has():
            return
        session = self._db.session()
        # One that is not active has already raised, and the function chose to go on.
        if session.in_transaction() and (session.is_active or session.new or session.dirty):
            try:
                fibers.off_loop(session.commit)
            except Exception as error:  # Its own type might be in `rejected_on`.
                raise joining.NotCommitted(
                    f"The function returned, but its db.session could not be committed: {error}"
                ) from error

    @contextmanager
    def atomic(self, seconds: float) -> Iterator[AtomicTransaction]:
        if self._shared is None:
            with transactions.atomic_transaction(
                self._engines.current().database, seconds
            ) as transaction:
                # So that what is pending in db.session is refused, and not dropped in silence.
                flush = self._db.session.flush
                event.listen(transaction.session, "before_commit", lambda _: flush())
                yield transaction
        else:
            opened = transactions.atomic_transaction(
                self._transactional, seconds, self._make_session
            )
            with opened as transaction, self._as_db_session(transaction.session):
                yield transaction

    def watch_for_silence(self) -> None:
        for each in self._db.engines.values():
            attempt_connections.watch_for_silence(each)

    def forget_connections(self) -> None:
        for each in self._db.engines.values():
            each.dispose(close=False)

    @cached_property
    def _shared(self) -> sqlalchemy.Engine | None:
        """The default engine, if it is on the database that holds the saga log."""
        url = self._engines.settings.database_url.get_secret_value()
        if self._default and is_same_database(self._default, url, self._engines.current().database):
            return self._default
        return None

    @cached_property
    def _transactional(self) -> sqlalchemy.Engine:
        """The host's engine and not ours, for its search path, types and isolation level."""
        assert self._shared is not None
        with self._shared.connect() as connection:
            if transactions.autocommits(connection):
                return self._shared.execution_options(isolation_level="READ COMMITTED")
        return self._shared

    def _make_session(self, bind: Connection, **options: Any) -> Session:
        session = self._db.session.session_factory(bind=bind, **options)
        choose = session.get_bind  # Flask-SQLAlchemy's takes no notice of `bind`.

        def get_bind(*args: Any, **kwargs: Any) -> sqlalchemy.Engine | Connection:
            chosen = choose(*args, **kwargs)
            return bind if chosen is self._default else chosen

        session.get_bind = get_bind  # type: ignore[method-assign]
        return session

    @contextmanager
    def _as_db_session(self, session: Any) -> Iterator[None]:
        registry = self._db.session.registry
        before = registry() if registry.has() else None
        registry.set(session)
        try:
            yield
        finally:
            registry.clear()
            if before is not None:
                registry.set(before)
