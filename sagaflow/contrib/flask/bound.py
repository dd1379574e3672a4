"""The sagas as one Flask app has them."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from wsgiref.types import WSGIApplication

from celery import Celery
from celery.signals import worker_init, worker_process_init
from flask import Flask, appcontext_pushed, current_app, has_app_context

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.contrib.flask import uncommitted
from sagaflow.contrib.flask.attempt_connections import cleaned_afterwards
from sagaflow.contrib.flask.config import refuse_later_options
from sagaflow.contrib.flask.host_database import HostDatabase
from sagaflow.core.declare.catalog import Catalog
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.worker.binding import bind
from sagaflow.settings import Settings
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction, SessionLike


class BoundSagaflow(Sagaflow):
    def __init__(self, app: Flask, celery: Celery, catalog: Catalog, settings: Settings) -> None:
        self._flask = app
        self._catalog = catalog
        self._console: WSGIApplication | None = None
        self._engine = Engine(celery, catalog, settings)
        self._host: HostDatabase | None = None
        self._finding = threading.Lock()
        self._engine.surround = self._surround
        self._engine.after_return = self._after_return
        self._plain_atomic, self._engine.atomic = self._engine.atomic, self._atomic
        bind(self._engine)
        refuse_later_options(app, celery, settings)
        uncommitted.report_in(app)
        appcontext_pushed.connect(self._find_host, app)
        worker_init.connect(self._in_worker)
        worker_process_init.connect(self._after_fork)

    def _find_host(self, *_: object) -> None:
        """Not in `init_app`, so that extensions may be set up in any order."""
        if self._host is None and (db := self._flask.extensions.get("sqlalchemy")):
            with self._finding:
                self._host = self._host or HostDatabase(db, self._engine)

    @contextmanager
    def _surround(self) -> Iterator[None]:
        # Even inside the host's: one message runs many steps, which must not share a session.
        with cleaned_afterwards(), self._flask.app_context():
            yield

    def _after_return(self) -> None:
        if self._host:
            self._host.commit_what_is_left()

    def _atomic(self, seconds: float) -> AbstractContextManager[AtomicTransaction]:
        return self._host.atomic(seconds) if self._host else self._plain_atomic(seconds)

    def _transaction(self, session: SessionLike | None) -> CallerTransaction | None:
        # Under another app's context, `db.session` is on that app's database.
        ours = has_app_context() and current_app.extensions is self._flask.extensions
        if ours:
            self._find_host()
        if ours and self._host and (session is None or self._host.owns(session)):
            return self._host.transaction(asked=session is not None)
        return super()._transaction(session)

    def _in_worker(self, **_: object) -> None:
        with self._flask.app_context():
            if self._host:
                self._host.watch_for_silence()

    def _after_fork(self, **_: object) -> None:
        """A connection that the factory left in a pool would be shared by all the children."""
        with self._flask.app_context():
            if self._host:
                self._host.forget_connections()
