"""What one Sagaflow is bound to, and the load, decide, save that every writer does."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import count

from celery import Celery

from sagaflow.core.changes.advance import advance
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Alert, Event, Log
from sagaflow.core.text.printing import printable
from sagaflow.core.views.readability import Lack
from sagaflow.runtime.alerts.alarm import Alarm
from sagaflow.runtime.engine.kept_reports import KeptReports
from sagaflow.runtime.engine.leases import LeaseKeeper
from sagaflow.runtime.engine.recent_logs import RecentLogs
from sagaflow.runtime.wakeups.publisher import COORDINATE, DELIVER, Message, Publisher
from sagaflow.runtime.wakeups.routes import Routes
from sagaflow.runtime.wakeups.schedule import schedule
from sagaflow.settings import Settings
from sagaflow.store import runs, write_conflicts
from sagaflow.store.db.database import Database
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.db.schema import require_schema
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction, atomic_transaction
from sagaflow.store.runs import Loaded

logger = logging.getLogger("sagaflow")


class Engine:
    def __init__(self, celery: Celery, catalog: Catalog, settings: Settings) -> None:
        url = settings.database_url.get_secret_value()
        self.celery = celery
        self.catalog = catalog
        self.settings = settings
        self.database = Database(url, settings.pool_size)
        self.renewals = Database(url)
        self.routes = Routes(celery, catalog, settings)
        self.publisher = PerProcess(partial(Publisher, celery))
        self.leases = PerProcess(lambda: LeaseKeeper(self.renewals, settings.lease, self.database))
        self.alarm = PerProcess(partial(Alarm, celery, settings))
        self.kept_reports = PerProcess(KeptReports)
        self.atomic: Callable[[float], AbstractContextManager[AtomicTransaction]] = partial(
            atomic_transaction, self.database
        )
        # What a framework puts around each attempt: its call, and an atomic one's commit.
        self.surround: Callable[[], AbstractContextManager[object]] = nullcontext
        # What it does, within the time limit, once a call that is not atomic has returned.
        self.after_return: Callable[[], None] | None = None
        self.on_greenlets = False
        self.recent_logs = RecentLogs()
        self._checked: set[object] = set()

    @property
    def eager(self) -> bool:
        return bool(self.celery.conf.task_always_eager)

    def require_schema(self, joined: CallerTransaction | None = None) -> None:
        database = joined and joined.database
        if database not in self._checked:
            if joined:
                require_schema(joined, "The database of this transaction")
            else:
                require_schema(self.database)
            self._checked.add(database)

    def change(
        self, id: str, move: Callable[[Log, float], None], joined: CallerTransaction | None = None
    ) -> Loaded:
        """Applies `move` to the run as it stands, again if someone else writes first."""
        self.require_schema(joined)
        executor = joined or self.database
        loaded = runs.load(executor, id)
        written: list[Event] = []
        for lost in count():
            if lost and joined and not joined.is_open():
                executor = self.database  # A connection in autocommit cannot hold the run's lock.
            with write_conflicts.writer(executor, id, lost) as writer:
                if lost:
                    loaded = runs.reload(writer, loaded)
                    if any(map(loaded.log.holds, written)):
                        runs.confirm(writer)
                        break  # The winner was our own save, whose reply was lost.
                log, now = loaded.log, loaded.clock.earliest()
                move(log, now)
                if not log.changed:
                    runs.confirm(writer)  # A repeat, whose sender will not send it again.
                    return loaded
                written = log.changes.events[-1:]
                decision = advance(log, self.catalog, now)
                work = [(each.at, self.routes.of_work(log, each)) for each in decision.work]
                messages = schedule(log, work, now, publish=self.will_publish(joined))
                alerts = self.alerts_of(log)
                if runs.save(writer, loaded):
                    break
        self.send_after(joined, messages)
        log_alerts(alerts)
        return loaded

    def try_reading(self, log: Log, read: Callable[[], Lack | None]) -> Lack | None:
        """What fails is read again as an action would: a validator may need the tenant."""
        lack = read()
        if lack and lack.error_text:
            with suppress(Exception), self.surround(), self.catalog.carriers.restored(log.carried):
                lack = read()
        return lack

    def alerts_of(self, log: Log) -> list[Alert]:
        """Words the log's new alerts as the settings ask. Call it before the save."""
        if self.settings.error_text:
            for alert in log.changes.alerts:
                alert.data["detail"] = alert.full_detail or alert.data["detail"]
        return log.changes.alerts

    def send(self, messages: list[Message]) -> None:
        for message in messages:
            if self.eager:
                self.drive(str(message.subject), message.queue)
            else:
                self.publisher.get().send(message)

    def drive(self, id: str, queue: str) -> None:
        """Does what is due in the calling process: the meaning of `task_always_eager`."""
        self.celery.tasks[COORDINATE].apply((id, queue), throw=True)
        self.deliver_eagerly()

    def deliver_eagerly(self) -> None:
        """Starts the runs of all waiting events in the calling process."""
        if self.catalog.subscriptions:
            self.celery.tasks[DELIVER].apply(("", ""), throw=True)

    def close(self) -> None:
        self.database.close()
        self.renewals.close()
        self.publisher.get().close()

    def will_publish(self, joined: CallerTransaction | None) -> bool:
        return self.publisher.get().available and (joined is None or joined.announces_commit)

    def send_after(self, joined: CallerTransaction | None, messages: list[Message]) -> None:
        if joined is None:
            self.send(messages)
        elif messages:
            joined.after_commit(partial(self.send, messages))


def log_alerts(alerts: list[Alert]) -> None:
    for type, _, data, _ in alerts:
        level = logging.INFO if type == "dead_letter.resolved" else logging.ERROR
        extra = {"run_id": data["run_id"], "step": data["action"]}
        logger.log(
            level, "%s: run %s: %s", type, printable(data["run_id"]), data["detail"], extra=extra
        )
