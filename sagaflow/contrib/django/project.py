"""The one Sagaflow of a Django project, and what the app's signals and checks need of it."""

import threading

from django.db.backends.base.base import NO_DB_ALIAS

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.contrib.django import conf
from sagaflow.contrib.django.atomic import refuse_async
from sagaflow.contrib.django.connection_state import Connection
from sagaflow.contrib.django.engine import DjangoEngines
from sagaflow.core.declare.catalog import Catalog
from sagaflow.runtime.worker.startup import bind


class Project:
    """The project's definitions, and its engines.

    No setting is read until those are used, so a wrong one is a system check.
    """

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.catalog.subscribe(refuse_async)
        self._built: DjangoEngines | None = None
        self._building = threading.RLock()

    def engines(self) -> DjangoEngines:
        if self._built:
            return self._built
        celery = conf.celery_app()  # It may import, so not under the lock.
        with self._building:
            if self._built is None:
                engines = DjangoEngines(celery, self.catalog)
                bind(engines)
                self._built = engines
            return self._built

    def close(self) -> None:
        if self._built:
            self._built.close()

    def register_tasks(self, **_: object) -> None:
        """When a worker starts, Celery logs what this raises, and runs the project's own tasks."""
        self.engines().current().routes.check()

    def on_connection(self, connection: Connection, **_: object) -> None:
        if connection.alias == NO_DB_ALIAS:
            self.close()  # Django is about to drop or copy a test database, which must be idle.
        elif self._built and connection.alias == self._built.alias:
            self._built.follow_settings()


project = Project()


class DjangoSagaflow(Sagaflow):
    """The project as its own code sees it."""

    def __init__(self) -> None:
        self._catalog = project.catalog

    @property
    def _engines(self) -> DjangoEngines:  # type: ignore[override]
        return project.engines()

    def close(self) -> None:
        project.close()
