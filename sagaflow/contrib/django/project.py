"""The one Sagaflow of a Django project."""

import threading

from django.db import connections
from django.db.backends.base.base import NO_DB_ALIAS

from sagaflow.app.run import Run
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.contrib.django import conf, other_databases
from sagaflow.contrib.django.atomic import refuse_async
from sagaflow.contrib.django.connection_state import Connection, in_transaction, on_event_loop
from sagaflow.contrib.django.engine import DjangoEngine
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import SagaflowError
from sagaflow.runtime.worker.binding import bind
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import CallerTransaction, SessionLike


class DjangoSagaflow(Sagaflow):
    """Reads no setting until it is used, so that a wrong one is a system check, not a crash."""

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._catalog.subscribe(refuse_async)
        self._built: DjangoEngine | None = None
        self._building = threading.RLock()

    @property
    def _engine(self) -> DjangoEngine:  # type: ignore[override]
        if self._built:
            self._built.follow_settings()
            return self._built
        celery = conf.celery_app()  # It may import, so not under the lock.
        with self._building:
            if self._built is None:
                engine = DjangoEngine(celery, self._catalog)
                bind(engine)
                self._built = engine
            return self._built

    def close(self) -> None:
        if self._built:
            self._built.close()

    def _transaction(self, session: SessionLike | None) -> CallerTransaction | None:
        if session is not None:
            return super()._transaction(session)
        engine = self._engine
        other_databases.refuse_other_transactions(engine.alias)
        return engine.joined()

    def _reader(self) -> Executor:
        engine = self._engine
        joined = None if on_event_loop() else engine.joined()
        engine.require_schema(joined)
        return joined or engine.database

    def _before_wait(self, run: Run) -> None:
        joined = self._engine.joined()
        if joined is None or not joined.is_open():
            return
        if in_transaction(connections[joined.database]):
            fix = "Wait after the atomic() block, or with ATOMIC_REQUESTS in a later request."
        else:
            fix = "In a TestCase, turn on Celery's task_always_eager."
        raise SagaflowError(
            f"Cannot wait for run {run.id!r} in a transaction that is still open: no worker sees "
            f"its writes, or gets its locks, until it commits. {fix}"
        )

    def _on_worker_init(self, **_: object) -> None:
        """Registers the tasks. Celery logs what this raises, and runs the project's own."""
        self._engine.routes.check()

    def _on_connection(self, connection: Connection, **_: object) -> None:
        if connection.alias == NO_DB_ALIAS:
            self.close()  # Django is about to drop or copy a test database, which must be idle.
        elif self._built and connection.alias == self._built.alias:
            self._built.follow_settings()
