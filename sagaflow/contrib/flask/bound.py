"""The sagas as one Flask app has them, and the host that it gives the engine."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from wsgiref.types import WSGIApplication

from celery import Celery
from celery.signals import worker_init, worker_process_init
from flask import Flask, appcontext_pushed, current_app, has_app_context

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.contrib.flask.attempt_connections import cleaned_afterwards
from sagaflow.contrib.flask.config import refuse_later_options
from sagaflow.contrib.flask.host_database import HostDatabase
from sagaflow.contrib.flask.joining import report_uncommitted
from sagaflow.core.declare.catalog import Catalog
from sagaflow.runtime.engine.engine import Engines
from sagaflow.runtime.engine.host import Host
from sagaflow.runtime.worker.startup import bind
from sagaflow.settings import Settings
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction, SessionLike


class BoundSagaflow(Sagaflow):
    """A Sagaflow that is bound to one Flask app."""

    def __init__(self, app: Flask, celery: Celery, catalog: Catalog, settings: Settings) -> None:
        self.flask = app
        self.console: WSGIApplication | None = None
        self.db: HostDatabase | None = None  # If the app has Flask-SQLAlchemy.
        self._catalog = catalog
        self._finding = threading.Lock()
        self.engines = self._engines = Engines(celery, catalog, settings, partial(FlaskHost, self))
        bind(self._engines)
        refuse_later_options(app, celery, settings)
        report_uncommitted(app)
        appcontext_pushed.connect(self.find_db, app)
        worker_init.connect(self._in_worker)
        worker_process_init.connect(self._after_fork)

    def find_db(self, *_: object) -> None:
        """Not in `init_app`, so that extensions may be set up in any order."""
        if self.db is None and (extension := self.flask.extensions.get("sqlalchemy")):
            with self._finding:
                self.db = self.db or HostDatabase(extension, self._engines)

    def _in_worker(self, **_: object) -> None:
        with self.flask.app_context():
            if self.db:
                self.db.watch_for_silence()

    def _after_fork(self, **_: object) -> None:
        """A connection that the factory left in a pool would be shared by all the children."""
        with self.flask.app_context():
            if self.db:
                self.db.forget_connections()


class FlaskHost(Host):
    """A Flask app, whose `db.session` is the caller's transaction and an atomic action's."""

    def __init__(self, bound: BoundSagaflow, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._bound = bound

    @property
    def after_return(self) -> Callable[[], None] | None:
        return self._bound.db.commit_what_is_left if self._bound.db else None

    def transaction(self, session: SessionLike | None) -> CallerTransaction | None:
        bound = self._bound
        # Under another app's context, `db.session` is on that app's database.
        if has_app_context() and current_app.extensions is bound.flask.extensions:
            bound.find_db()
            if bound.db and (session is None or bound.db.owns(session)):
                return bound.db.transaction(asked=session is not None)
        return super().transaction(session)

    def atomic(self, seconds: float) -> AbstractContextManager[AtomicTransaction]:
        return self._bound.db.atomic(seconds) if self._bound.db else super().atomic(seconds)

    @contextmanager
    def surround(self) -> Iterator[None]:
        # Even inside the host's: one message runs many steps, which must not share a session.
        with cleaned_afterwards(), self._bound.flask.app_context():
            yield
