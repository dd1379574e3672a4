"""Keeps runs moving when no message will: timers, lost workers and lost messages."""

import logging
import threading
from collections.abc import Mapping
from functools import partial
from time import monotonic

from celery import Celery

from sagaflow.core.envelope import Subscription
from sagaflow.core.errors import SagaflowError
from sagaflow.runtime.batches import batched
from sagaflow.runtime.duties import BATCH, Duty, run_due
from sagaflow.runtime.publisher import COORDINATE, DELIVER, PROBE, Message, Publisher
from sagaflow.runtime.upkeep import Upkeep
from sagaflow.settings import Settings
from sagaflow.store import health, inbox, leases, wakes
from sagaflow.store.database import Database
from sagaflow.store.schema import require_schema

logger = logging.getLogger("sagaflow.sweeper")

_TICK = 0.2
_LOOK_FOR_SUBSCRIBERS = 2


class Sweeper:
    """Needs none of the application's code. Any number may run, with no leader."""

    def __init__(
        self,
        celery: Celery,
        settings: Settings,
        subscriptions: Mapping[Subscription, str] | None = None,
    ) -> None:
        self._subscriptions = subscriptions or {}
        self._settings = settings
        self._database = Database(settings.database_url.get_secret_value())
        self._publisher = Publisher(celery, rest=2)
        self._lost: set[tuple[str, str]] = set()
        self._upkeep = Upkeep(celery, settings)
        self._expiry = Duty(self.expire_leases, every=0.4)
        self._delivery = Duty(self.wake_subscribers, every=_LOOK_FOR_SUBSCRIBERS)
        self._duties = [
            self._expiry,
            Duty(self.find_lost_messages, every=0.4),
            Duty(self.wake_due_runs, every=0),
            self._delivery,
            Duty(self.beat, every=2),
        ]

    def run(self, stop: threading.Event) -> None:
        self._upkeep.start(stop)
        healthy, complaint = False, ""
        while not stop.is_set():
            try:
                if not healthy:
                    require_schema(self._database)
                    inbox.subscribe(self._database, self._subscriptions)
                    wakes.hurry_probes(self._database)  # A worker may have come with us.
                    logger.info("The sweeper is running.")
                    healthy, complaint = True, ""
                if not run_due(self._duties):
                    stop.wait(_TICK)
            except SagaflowError as error:
                if str(error) != complaint:
                    logger.error("The sweeper is waiting. %s", error)
                healthy, complaint = False, str(error)
                stop.wait(0.5)
                # Nobody could renew a lease meanwhile, so let live workers do that first.
                self._expiry.due = monotonic() + self._settings.lease / 2
        self._upkeep.join()
        self._database.close()
        self._publisher.close()

    def expire_leases(self) -> int:
        if count := leases.expire(self._database, BATCH):
            logger.warning("%d attempt(s) lost their worker.", count)
        return count

    def wake_due_runs(self) -> int:
        if not self._publisher.available:
            return 0
        due = wakes.take_due(self._database, BATCH)
        # Each alone: what kept them from being claimed may have been a run in their message.
        for run_id, queue in (each for each in due if each in self._lost):
            message = Message(COORDINATE, run_id, queue)
            if self._publisher.send(message) and self._publisher.deals_in_turn:
                # A frozen worker still gets its turn. Of two workers it would get every repeat,
                # and the live one every probe. Two in a row cannot both go to it.
                self._publisher.send(message)
        fresh = (each for each in due if each not in self._lost)
        for message in batched(fresh, partial(wakes.waiting, self._database)):
            self._publisher.send(message)
        return len(due)

    def wake_subscribers(self) -> int:
        if self._delivery.every:  # An app with no events does not pay for them on every tick.
            if not inbox.in_use(self._database):
                return 0
            self._delivery.every = 0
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

    def beat(self) -> int:
        health.beat(self._database)
        return 0
