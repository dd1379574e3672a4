"""A program's definitions with all that they are run with, and the choice among such engines."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol
from weakref import WeakSet

from celery import Celery

from sagaflow.core.changes.coordinate import News, Program
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Log
from sagaflow.core.views.readability import Lack
from sagaflow.runtime.alerts.alarm import Alarm
from sagaflow.runtime.engine.host import Host
from sagaflow.runtime.engine.kept import KeptReports, RecentLogs
from sagaflow.runtime.engine.runner import Runner
from sagaflow.runtime.engine.writer import Write, Writer
from sagaflow.runtime.wakeups.routes import Routes
from sagaflow.runtime.wakeups.wakers import EagerWaker, Waker
from sagaflow.settings import Settings
from sagaflow.store import runs
from sagaflow.store.db import fibers
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.runs import Loaded
from sagaflow.store.store import Store


@dataclass(eq=False)
class Engine:
    """A catalog with a store, a waker, a host and a runner. Its time is the store's."""

    celery: Celery
    catalog: Catalog
    store: Store
    waker: Waker
    host: Host
    runner: Runner

    def __post_init__(self) -> None:
        self.settings, self.database = self.host.settings, self.store.database
        self.keys = self.store.keys
        self.routes = Routes(self.celery, self.catalog, self.settings)
        program = Program(self.catalog, self.routes.of_work)
        self.writer = Writer(self.store, self.waker, program, error_text=self.settings.error_text)
        self.alarm = PerProcess(partial(Alarm, self.celery, self.settings))
        self.kept_reports = PerProcess(partial(KeptReports, self.settings.async_concurrency))
        self.recent_logs = RecentLogs()

    def reader(self, joined: CallerTransaction | None = None) -> Executor:
        """The caller's connection if there is one, so that it sees its own writes."""
        joined = joined or self.host.connection()
        self.store.require_schema(joined)
        return joined or self.database

    def load(self, id: str, joined: CallerTransaction | None = None) -> Loaded:
        return runs.load(self.reader(joined), self.keys, id)

    def load_many(self, ids: Sequence[str]) -> dict[str, Loaded]:
        """Those that exist, in one round trip."""
        return runs.load_many(self.reader(), self.keys, ids)

    def change(self, id: str, news: News, joined: CallerTransaction | None = None) -> Loaded:
        """Tells a run the news, from outside any worker's loop."""
        joined = joined or self.host.connection()
        run = self.load(id, joined)
        if refusal := self.writer.write(Write(run, news, joined=joined)).refusal:
            raise refusal
        return run

    def try_reading(self, log: Log, read: Callable[[], Lack | None]) -> Lack | None:
        """What fails is read again as an action would: a validator may need the tenant."""
        lack = read()
        if lack and lack.error_text:
            with suppress(Exception):
                lack = fibers.off_loop(partial(self._read_as_an_action, log, read))
        return lack

    def _read_as_an_action(self, log: Log, read: Callable[[], Lack | None]) -> Lack | None:
        with self.host.surround(), self.catalog.carriers.restored(log.carried):
            return read()


class Supplier(Protocol):
    """A test kit, which cannot know which Sagaflow the code under test will use."""

    database: Database

    def engine_for(self, engines: "Engines") -> Engine: ...


suppliers: list[Supplier] = []  # The open kit, if there is one.
configured: "WeakSet[Engines]" = WeakSet()  # A guard in this process uses their keys.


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
        store = store or Store(Database(url, settings.pool_size), settings.cipher_keys)
        self.celery, self.catalog, self.settings, self.make_host = celery, catalog, settings, host
        database, runner = store.database, Runner(settings, store.database)
        remote, local = host(settings, database, False), host(settings, database, True)
        self.deployed = Engine(celery, catalog, store, Waker(celery), remote, runner)
        eager = EagerWaker(celery, catalog, store, local.off_event_loop)
        self._eager = Engine(celery, catalog, store, eager, local, runner)
        configured.add(self)

    def current(self) -> Engine:
        """For a caller."""
        in_process = suppliers or self.celery.conf.task_always_eager
        return self.in_process() if in_process else self.deployed

    def in_process(self) -> Engine:
        """For a task that did not come through the broker."""
        return suppliers[0].engine_for(self) if suppliers else self._eager

    def close(self) -> None:
        self.deployed.database.close()
        self.deployed.runner.close()
        self.deployed.waker.close()
