"""One program's definitions, together with all that it is given to run them with."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from celery import Celery

from sagaflow.core.changes.coordinate import News, Program
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Log
from sagaflow.core.views.readability import Lack
from sagaflow.runtime.alerts.alarm import Alarm
from sagaflow.runtime.engine.host import Host
from sagaflow.runtime.engine.kept_reports import KeptReports
from sagaflow.runtime.engine.recent_logs import RecentLogs
from sagaflow.runtime.engine.runner import Runner
from sagaflow.runtime.engine.writer import Writer
from sagaflow.runtime.wakeups.routes import Routes
from sagaflow.runtime.wakeups.wakers import Waker
from sagaflow.store import runs
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.runs import Loaded
from sagaflow.store.store import Store


class Engine:
    """A catalog with a store, a waker, a host and a runner. Its time is the store's."""

    def __init__(
        self,
        celery: Celery,
        catalog: Catalog,
        store: Store,
        waker: Waker,
        host: Host,
        runner: Runner,
    ) -> None:
        self.celery, self.catalog, self.settings = celery, catalog, host.settings
        self.store, self.waker, self.host, self.runner = store, waker, host, runner
        self.database = store.database
        self.routes = Routes(celery, catalog, self.settings)
        program = Program(catalog, self.routes.of_work)
        self.writer = Writer(store, waker, program, error_text=self.settings.error_text)
        self.alarm = PerProcess(partial(Alarm, celery, self.settings))
        self.kept_reports = PerProcess(KeptReports)
        self.recent_logs = RecentLogs()

    def load(self, id: str, joined: CallerTransaction | None = None) -> Loaded:
        joined = joined or self.host.connection()
        self.store.require_schema(joined)
        return runs.load(joined or self.database, id)

    def change(self, id: str, news: News, joined: CallerTransaction | None = None) -> Loaded:
        """Tells a run the news, from outside any worker's loop."""
        joined = joined or self.host.connection()
        run = self.load(id, joined)
        if refusal := self.writer.write(run, news, joined=joined).refusal:
            if joined:
                joined.may_go_uncommitted()
            raise refusal
        return run

    def try_reading(self, log: Log, read: Callable[[], Lack | None]) -> Lack | None:
        """What fails is read again as an action would: a validator may need the tenant."""
        lack = read()
        if lack and lack.error_text:
            carried = self.catalog.carriers.restored(log.carried)
            with suppress(Exception), self.host.surround(), carried:
                lack = read()
        return lack
