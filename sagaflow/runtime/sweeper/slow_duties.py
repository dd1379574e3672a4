"""The sweeper's slower work, in threads of its own, so that no run and no sink waits for it."""

import threading
from functools import partial

from celery import Celery

from sagaflow.runtime.alerts.alarm import Alarm
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.runtime.events import relay
from sagaflow.runtime.sweeper.courier import Courier
from sagaflow.runtime.sweeper.periodic import BATCH, Duty, run_due
from sagaflow.runtime.sweeper.stuck import alert_stuck_runs
from sagaflow.settings import Settings
from sagaflow.store import counts, pruning
from sagaflow.store.db.database import Database

_TICK = 0.2


class SlowDuties:
    def __init__(self, celery: Celery, settings: Settings) -> None:
        # The chores use one connection at most, which leaves the couriers the other.
        self._database = database = Database(settings.database_url.get_secret_value(), 2)
        stuck_after = settings.stuck_after
        chores = [
            Duty(partial(counts.tally, database, BATCH), every=2),
            Duty(partial(alert_stuck_runs, database, stuck_after), every=min(stuck_after / 4, 30)),
        ]
        if age := settings.retention:
            prune = partial(pruning.prune_batch, database, age, BATCH)
            chores.append(Duty(prune, every=min(age / 4, 60), full=1))
        self._rounds = {"chores": chores}
        for name, sink in configured_sinks(celery, settings).items():
            self._rounds[name] = Courier(database, name, sink, settings.alert_timeout).duties
        self._movers: list[relay.Relay | relay.Receiver] = []
        if settings.event_url:
            self._movers = [relay.Relay(database, settings), relay.Receiver(database, settings)]
        for mover in self._movers:
            self._rounds[type(mover).__name__.lower()] = [Duty(mover.run, every=0, full=1)]
        self._threads: list[threading.Thread] = []

    def start(self, alarm: Alarm, stop: threading.Event) -> None:
        for name, duties in self._rounds.items():
            thread = threading.Thread(
                target=_repeat, name=name, args=(duties, alarm, stop), daemon=True
            )
            thread.start()
            self._threads.append(thread)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()
        for mover in self._movers:
            mover.close()
        self._database.close()


def _repeat(duties: list[Duty], alarm: Alarm, stop: threading.Event) -> None:
    while not stop.is_set():
        if not run_due(duties, alarm):
            stop.wait(_TICK)
