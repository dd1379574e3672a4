"""The engine on a Django project's database."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from shlex import quote

from celery import Celery
from django.db import DEFAULT_DB_ALIAS, connections

from sagaflow.contrib.django import conf
from sagaflow.contrib.django.atomic import atomic_transaction
from sagaflow.contrib.django.attempt_connections import working_connections
from sagaflow.contrib.django.connection_state import on_event_loop
from sagaflow.contrib.django.joining import JoinedConnection, ProjectDatabase, joined_connection
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import SchemaError
from sagaflow.core.log.log import Log
from sagaflow.runtime.engine.engine import Engine
from sagaflow.settings import load_settings
from sagaflow.store.db.faults import MIGRATE
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.runs import Loaded


class DjangoEngine(Engine):
    def __init__(self, celery: Celery, catalog: Catalog) -> None:
        self._configure(celery, catalog)

    def follow_settings(self) -> None:
        """In place, because the Celery tasks hold this object."""
        if (conf.alias(), conf.engine_arguments()) != self._configured_by:
            self.close()
            self._configure(self.celery, self.catalog)

    def joined(self) -> JoinedConnection | None:
        return joined_connection(self.alias, eager=self.eager)

    def change(
        self, id: str, move: Callable[[Log, float], None], joined: CallerTransaction | None = None
    ) -> Loaded:
        # Recovery moves join too, or they would wait for a lock that their caller holds.
        return super().change(id, move, joined or self.joined())

    def require_schema(self, joined: CallerTransaction | None = None) -> None:
        try:
            super().require_schema(joined)
        except SchemaError as error:
            where = "" if self.alias == DEFAULT_DB_ALIAS else f" --database {quote(self.alias)}"
            advice = f"Run `manage.py migrate{where}`."
            raise SchemaError(str(error).replace(MIGRATE, advice)) from None

    def drive(self, id: str, queue: str) -> None:
        if not on_event_loop():
            return super().drive(id, queue)
        with ThreadPoolExecutor(1) as thread:  # The actions cannot use the ORM on this one.
            try:
                return thread.submit(super().drive, id, queue).result()
            finally:
                thread.submit(connections.close_all)

    def _configure(self, celery: Celery, catalog: Catalog) -> None:
        conf.require_usable_database()
        alias, arguments = conf.alias(), conf.engine_arguments()
        settings = load_settings(**arguments)
        super().__init__(celery, catalog, settings)
        url = settings.database_url.get_secret_value()
        self.alias = alias
        self.database = ProjectDatabase(url, settings.pool_size, alias)
        self.atomic = partial(atomic_transaction, alias)
        self.surround = lambda: working_connections(alias, eager=self.eager)
        self._configured_by = (alias, arguments)
