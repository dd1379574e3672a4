"""The one Sagaflow of a Django project."""

import threading

from django.db.backends.base.base import NO_DB_ALIAS

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.contrib.django import conf
from sagaflow.contrib.django.atomic import refuse_async
from sagaflow.contrib.django.connection_state import Connection
from sagaflow.contrib.django.engine import DjangoEngines
from sagaflow.core.declare.catalog import Catalog
from sagaflow.runtime.worker.startup import bind


class DjangoSagaflow(Sagaflow):
    """A Sagaflow that reads no setting until it is used, so a wrong one is a system check."""

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._catalog.subscribe(refuse_async)
        self._built: DjangoEngines | None = None
        self._building = threading.RLock()

    @property
    def _engines(self) -> DjangoEngines:  # type: ignore[override]
        if self._built:
            return self._built
        celery = conf.celery_app()  # It may import, so not under the lock.
        with self._building:
            if self._built is None:
                engines = DjangoEngines(celery, self._catalog)
                bind(engines)
                self._built = engines
            return self._built

    def close(self) -> None:
        if self._built:
            self._built.close()

    def _on_worker_init(self, **_: object) -> None:
        """Registers the tasks. Celery logs what this raises, and runs the project's own."""
        self._engine.routes.check()

    def _on_connection(self, connection: Connection, **_: object) -> None:
        if connection.alias == NO_DB_ALIAS:
            self.close()  # Django is about to drop or copy a test database, which must be idle.
        elif self._built and connection.alias == self._built.alias:
            self._built.follow_settings()
