"""The store and the host that a Django project gives the engine."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from shlex import quote
from typing import Any

from asgiref.sync import sync_to_async
from celery import Celery
from django.db import DEFAULT_DB_ALIAS, connections

from sagaflow.contrib.django import conf, other_databases
from sagaflow.contrib.django.atomic import atomic_transaction
from sagaflow.contrib.django.attempt_connections import working_connections
from sagaflow.contrib.django.connection_state import in_transaction, on_event_loop
from sagaflow.contrib.django.joining import ProjectDatabase, joined_connection
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import SagaflowError
from sagaflow.runtime.engine.engine import Engine, Engines
from sagaflow.runtime.engine.host import Host, T
from sagaflow.settings import load_settings
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction, SessionLike
from sagaflow.store.store import Store


class DjangoHost(Host):
    """A Django project, whose ORM connection is the caller's transaction and an atomic action's."""

    def __init__(self, alias: str, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._alias = alias

    def transaction(self, session: SessionLike | None) -> CallerTransaction | None:
        if session is not None:
            return super().transaction(session)
        other_databases.refuse_other_transactions(self._alias)
        return joined_connection(self._alias, in_process=self.in_process)

    def connection(self) -> CallerTransaction | None:
        if on_event_loop():
            return None
        return joined_connection(self._alias, in_process=self.in_process)

    def atomic(self, seconds: float) -> AbstractContextManager[AtomicTransaction]:
        return atomic_transaction(self._alias, seconds)

    def surround(self) -> AbstractContextManager[object]:
        return working_connections(self._alias, in_process=self.in_process)

    def before_wait(self, run_id: str) -> None:
        joined = joined_connection(self._alias, in_process=self.in_process)
        if joined is None or not joined.is_open():
            return
        if in_transaction(connections[self._alias]):
            fix = "Wait after the atomic() block, or with ATOMIC_REQUESTS in a later request."
        else:
            fix = "In a TestCase, turn on Celery's task_always_eager."
        raise SagaflowError(
            f"Cannot wait for run {run_id!r} in a transaction that is still open: no worker sees "
            f"its writes, or gets its locks, until it commits. {fix}"
        )

    async def awaited(self, call: Callable[[], T]) -> T:
        return await sync_to_async(call)()

    def off_event_loop(self, work: Callable[[], None]) -> None:
        if not on_event_loop():
            return work()
        with ThreadPoolExecutor(1) as thread:  # The actions cannot use the ORM on this one.
            try:
                return thread.submit(work).result()
            finally:
                thread.submit(connections.close_all)


class DjangoEngines(Engines):
    """Engines that follow the project's settings, which a test run changes."""

    def __init__(self, celery: Celery, catalog: Catalog) -> None:
        self._configure(celery, catalog)

    def current(self) -> Engine:
        self.follow_settings()
        return super().current()

    def follow_settings(self) -> None:
        if (conf.alias(), conf.engine_arguments()) != (self.alias, self._arguments):
            self.close()
            self._configure(self.celery, self.catalog)

    def _configure(self, celery: Celery, catalog: Catalog) -> None:
        conf.require_usable_database()
        alias, arguments = conf.alias(), conf.engine_arguments()
        settings = load_settings(**arguments)
        url = settings.database_url.get_secret_value()
        where = "" if alias == DEFAULT_DB_ALIAS else f" --database {quote(alias)}"
        database = ProjectDatabase(url, settings.pool_size, alias)
        store = Store(database, settings.cipher_keys, f"Run `manage.py migrate{where}`.")
        super().__init__(celery, catalog, settings, partial(DjangoHost, alias), store)
        self.alias: str = alias
        self._arguments: dict[str, Any] = arguments
