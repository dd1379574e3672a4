"""The sagas as one Flask app has them."""

from contextlib import AbstractContextManager
from functools import cached_property
from wsgiref.types import WSGIApplication

from celery import Celery
from celery.signals import worker_process_init
from flask import Flask, current_app, has_app_context

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.contrib.flask import uncommitted
from sagaflow.contrib.flask.host_database import HostDatabase
from sagaflow.core.catalog import Catalog
from sagaflow.runtime.binding import bind
from sagaflow.runtime.engine import Engine
from sagaflow.settings import Settings
from sagaflow.store.transactions import AtomicTransaction, CallerTransaction, SessionLike


class BoundSagaflow(Sagaflow):
    def __init__(self, app: Flask, celery: Celery, catalog: Catalog, settings: Settings) -> None:
        self._flask = app
        self._catalog = catalog
        self._console: WSGIApplication | None = None
        self._engine = Engine(celery, catalog, settings)
        # Even inside the host's: one message runs many steps, which must not share a session.
        self._engine.surround = app.app_context
        self._plain_atomic, self._engine.atomic = self._engine.atomic, self._atomic
        bind(self._engine)
        uncommitted.report_in(app)
        worker_process_init.connect(self._after_fork)

    @cached_property
    def _host(self) -> HostDatabase | None:
        """Looked up on first use, so that extensions may be set up in any order."""
        db = self._flask.extensions.get("sqlalchemy")
        return None if db is None else HostDatabase(db, self._engine)

    def _atomic(self, seconds: float) -> AbstractContextManager[AtomicTransaction]:
        return self._host.atomic(seconds) if self._host else self._plain_atomic(seconds)

    def _transaction(self, session: SessionLike | None) -> CallerTransaction | None:
        # Under another app's context, `db.session` is on that app's database.
        ours = has_app_context() and current_app.extensions is self._flask.extensions
        if ours and self._host and (session is None or self._host.owns(session)):
            return self._host.transaction(asked=session is not None)
        return super()._transaction(session)

    def _after_fork(self, **_: object) -> None:
        """A connection that the factory left in a pool would be shared by all the children."""
        with self._flask.app_context():
            if self._host:
                self._host.forget_connections()
