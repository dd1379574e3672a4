"""The sweeper: it keeps runs moving when no message will, and does the background chores."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import inf
from time import monotonic

from celery import Celery

from sagaflow.core.changes.draft import Alert
from sagaflow.core.changes.wakeups import COORDINATE, DELIVER, PROBE, Message
from sagaflow.core.errors import DatabaseUnavailable, MissingKey, SchemaError
from sagaflow.core.values.encryption import Keys
from sagaflow.core.values.envelope import Subscription
from sagaflow.runtime.alerts.alarm import Alarm
from sagaflow.runtime.alerts.missing_key import alert_missing_key
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.runtime.engine.writer import log_alerts
from sagaflow.runtime.events.relay import Receiver, Relay, open_transport
from sagaflow.runtime.events.repair import Repairer
from sagaflow.runtime.sweeper.courier import Courier
from sagaflow.runtime.sweeper.periodic import BATCH, Duty, run_due
from sagaflow.runtime.sweeper.stuck import alert_stuck_runs, alert_untaken
from sagaflow.runtime.wakeups.publisher import Publisher, batched
from sagaflow.settings import Settings
from sagaflow.store import counts, health, id_index, inbox, leases, providers, pruning, wakes
from sagaflow.store.db.database import Database
from sagaflow.store.db.schema import require_schema
from sagaflow.store.deliveries import Mailbox
from sagaflow.store.store import Store

logger = logging.getLogger("sagaflow.sweeper")

_TICK = 0.2
_BUSY_TICK = 0.02  # While a provider's limit is in use, or wake-ups keep falling due.
_FEW = 10
_STALL = 3  # A dead connection is replaced with no error, but takes longer than this.
_LOOK_FOR_SUBSCRIBERS = 2


class Sweeper:
    """A loop of duties that need none of the application's code. Any number may run at once."""

    def __init__(
        self,
        celery: Celery,
        settings: Settings,
        subscriptions: Mapping[Subscription, str] = {},
        begin_async: Collection[tuple[str, str]] = (),
    ) -> None:
        """`begin_async` has the sagas whose first action is async, each with its queue."""
        self._begin_async = begin_async if settings.async_concurrency > 1 else ()
        self._busy_until = 0.0
        self._subscriptions = subscriptions
        self._settings = settings
        self._database = Database(settings.database_url.get_secret_value())
        self._publisher = Publisher(celery, rest=2)
        self._lost: set[tuple[str, str]] = set()
        self._celery = celery
        self._alarm = Alarm(celery, settings)
        # These run at the start, and again after an outage.
        self._schema = Duty(self.check_schema, every=inf)
        self._greetings = [Duty(self.subscribe, every=inf), Duty(self.hurry_probes, every=inf)]
        self._expiry = Duty(self.expire_leases, every=0.4)
        self._was_cut_off = self._expiry_is_owed = False
        self._delivery = Duty(self.wake_subscribers, every=_LOOK_FOR_SUBSCRIBERS)
        self._release = Duty(self.release_held_runs, every=_TICK)
        self._waking = Duty(self.wake_due_runs, every=_TICK)
        self._duties = [
            Duty(self.find_lost_messages, every=0.4),
            self._release,
            self._waking,
            self._expiry,  # After those, so that it is they that meet a stall.
            self._delivery,
            Duty(self.beat, every=2),
        ]

    def run(self, stop: threading.Event) -> None:
        with _slow_duties(self._celery, self._settings, self._alarm, stop):
            _repeat(self._sweep, stop, self._pause)
        self._alarm.close()
        self._database.close()
        self._publisher.close()

    def _sweep(self) -> bool:
        run_due([self._schema], self._alarm)
        if isinstance(self._schema.failure, DatabaseUnavailable | SchemaError):
            self._was_cut_off = True
            return False
        more = False
        for duty in (*self._greetings, *self._duties):
            began, was_failing = monotonic(), duty.failure is not None
            if self._was_cut_off:
                # Nobody could renew a lease meanwhile, so let live workers do that first.
                self._expiry.due = began + self._settings.lease
                self._was_cut_off, self._expiry_is_owed = False, True
            more |= run_due([duty], self._alarm)
            # A duty that is always slow, or always times out, must not hold up the others.
            if isinstance(duty.failure, DatabaseUnavailable) and not was_failing:
                for each in (self._schema, *self._greetings):
                    each.due = 0
                self._was_cut_off = True
                return False
            self._was_cut_off = monotonic() - began > _STALL and not self._expiry_is_owed
        return more

    def _pause(self) -> float:
        """A tick, unless a provider gives its next turn sooner."""
        due = min(self._release.due, self._waking.due) - monotonic()
        return _TICK if self._was_cut_off else min(max(due, 0.002), _TICK)

    def check_schema(self) -> None:
        require_schema(self._database)
        logger.info("The sweeper is running.")

    def subscribe(self) -> None:
        inbox.subscribe(self._database, self._subscriptions)

    def hurry_probes(self) -> None:
        wakes.hurry_probes(self._database)  # A worker may have come with us.

    def expire_leases(self) -> int:
        self._expiry_is_owed = False
        if count := leases.expire(self._database, BATCH):
            logger.warning("%d attempt(s) lost their worker.", count)
        return count

    def release_held_runs(self) -> int:
        # With no broker they would be released again and again, each time the next in line.
        batch = BATCH if self._publisher.available else 0
        release = providers.release_held(self._database, batch, Store.lead / 2)
        log_alerts(Alert(type, None, data) for type, data in release.alerts)
        soon = _TICK if release.next_in is None or not batch else release.next_in
        self._release.every = min(soon, _BUSY_TICK if release.busy else _TICK)
        if release.released:
            self._waking.due = 0
        return release.released

    def wake_due_runs(self) -> int:
        if not self._publisher.available:
            return 0
        due = wakes.take_due(self._database, BATCH)
        if len(due) > 1:  # More are likely to follow, as from a process that starts runs in a rush.
            self._busy_until = monotonic() + _TICK
        self._waking.every = _BUSY_TICK if monotonic() < self._busy_until else _TICK / 2
        lost, fresh, for_loops = (list[tuple[str, str]]() for _ in range(3))
        for run_id, queue, starting in due:
            if (run_id, queue) in self._lost:
                lost.append((run_id, queue))
            elif (starting, queue) in self._begin_async:
                for_loops.append((run_id, queue))
            else:
                fresh.append((run_id, queue))
        # Each alone: what kept them from being claimed may have been a run in their message.
        for run_id, queue in lost:
            message = Message(COORDINATE, run_id, queue)
            sent = self._publisher.send(message, everywhere=True)
            if sent and (self._publisher.deals_in_turn or len(self._lost) <= _FEW):
                # Workers take turns, also one that is frozen or too old for the run. Of two, it
                # could get every repeat, and the other every probe. Two in a row go to both.
                self._publisher.send(message)
        waiting = partial(wakes.waiting, self._database)
        places = self._settings.async_concurrency
        for message in (*batched(for_loops, waiting, places), *batched(fresh, waiting)):
            self._publisher.send(message)
        return len(due)

    def wake_subscribers(self) -> int:
        if self._delivery.every > _TICK:  # An app with no events does not pay on every tick.
            if not inbox.in_use(self._database):
                return 0
            self._delivery.every = _TICK / 2
        due = inbox.take_wakes(self._database) if self._publisher.available else []
        for saga, queue in due:
            self._publisher.send(Message(DELIVER, saga, queue))
        return len(due)

    def find_lost_messages(self) -> int:
        self._lost = set(wakes.release_lost(self._database, BATCH))
        if count := len(self._lost):
            logger.info("%d wake-up(s) were lost, and will be sent again.", count)
        elif self._publisher.available:
            for queue, sent_at in wakes.take_probes(self._database):
                if not self._publisher.send(Message(PROBE, sent_at, queue)):
                    wakes.hurry_probes(self._database)  # None of them is on its way any more.
        return count

    def beat(self) -> None:
        health.beat(self._database)


@contextmanager
def _slow_duties(
    celery: Celery, settings: Settings, alarm: Alarm, stop: threading.Event
) -> Iterator[None]:
    """The slower work goes on in threads of its own, so that no run and no sink waits for it."""
    # The chores use one connection at most, which leaves the couriers the other.
    database = Database(settings.database_url.get_secret_value(), 2)
    keys, stuck_after = settings.cipher_keys, settings.stuck_after
    chores = [
        Duty(partial(counts.tally, database, BATCH), every=2),
        Duty(
            partial(alert_stuck_runs, database, keys, stuck_after), every=min(stuck_after / 4, 30)
        ),
        Duty(partial(id_index.pack, database), every=5, full=id_index.BATCH),
        Duty(partial(alert_untaken, database), every=min(stuck_after / 4, 30)),
    ]
    if age := settings.retention:
        prune = partial(prune_old_runs, database, keys, age)
        chores.append(Duty(prune, every=min(age / 4, 60), full=1))
    rounds = {"chores": chores}
    for name, sink in configured_sinks(celery, settings).items():
        rounds[name] = Courier(Mailbox(database, name, settings.alert_timeout), keys, sink).duties
    movers: list[Relay | Receiver | Repairer] = []
    if settings.event_url:
        repairer = Repairer(database, settings, open_transport(settings))
        movers = [Relay(database, settings), Receiver(database, settings), repairer]
    for mover in movers:
        rounds[type(mover).__name__.lower()] = [Duty(mover.run, every=0, full=1)]
    threads = []
    for name, duties in rounds.items():
        repeat = partial(_repeat, partial(run_due, duties, alarm), stop)
        threads.append(threading.Thread(target=repeat, name=name, daemon=True))
        threads[-1].start()
    yield
    for thread in threads:
        thread.join()
    for mover in movers:
        mover.close()
    database.close()


def prune_old_runs(database: Database, keys: Keys, age: float) -> int:
    try:
        return pruning.prune_batch(database, keys, age, BATCH)
    except MissingKey as error:
        alert_missing_key(database, error, "old runs are not pruned")
        return 0


def _repeat(
    sweep: Callable[[], bool], stop: threading.Event, pause: Callable[[], float] = lambda: _TICK
) -> None:
    """`sweep` says whether there is more to do right away."""
    while not stop.is_set():
        if not sweep():
            stop.wait(pause())
