"""Chooses the engine that a Sagaflow works with: the deployed one, the eager one, or a test's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from celery import Celery

from sagaflow.core.declare.catalog import Catalog
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.engine.host import Host
from sagaflow.runtime.engine.runner import Runner
from sagaflow.runtime.wakeups.wakers import EagerWaker, Waker
from sagaflow.settings import Settings
from sagaflow.store.db.database import Database
from sagaflow.store.store import Store

_suppliers: "list[Callable[[Engines], Engine]]" = []


@contextmanager
def supplied_by(supplier: "Callable[[Engines], Engine]") -> Iterator[None]:
    """For a test kit, which cannot know which Sagaflow the code under test will use."""
    _suppliers.append(supplier)
    try:
        yield
    finally:
        _suppliers.remove(supplier)


class Engines:
    """The engines of one Sagaflow. Nothing else asks whether Celery is eager or a kit is open."""

    def __init__(
        self,
        celery: Celery,
        catalog: Catalog,
        settings: Settings,
        host: Callable[[Settings, Database, bool], Host] = Host,
        store: Store | None = None,
    ) -> None:
        url = settings.database_url.get_secret_value()
        store = store or Store(Database(url, settings.pool_size))
        self.celery, self.catalog, self.settings, self.make_host = celery, catalog, settings, host
        database, runner = store.database, Runner(settings, store.database)
        remote, local = host(settings, database, False), host(settings, database, True)
        self.deployed = Engine(celery, catalog, store, Waker(celery), remote, runner)
        eager = EagerWaker(celery, catalog, database, local.off_event_loop)
        self._eager = Engine(celery, catalog, store, eager, local, runner)

    def current(self) -> Engine:
        """For a caller."""
        in_process = _suppliers or self.celery.conf.task_always_eager
        return self.in_process() if in_process else self.deployed

    def in_process(self) -> Engine:
        """For a task that did not come through the broker."""
        return _suppliers[-1](self) if _suppliers else self._eager

    def close(self) -> None:
        self.deployed.database.close()
        self.deployed.runner.close()
        self.deployed.waker.close()
