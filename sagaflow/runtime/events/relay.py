"""The sweeper's two duties toward the transport. Neither needs the application's code."""

import logging
from time import monotonic

from sagaflow.core.errors import SagaflowError
from sagaflow.core.values.envelope import Subscription
from sagaflow.runtime.broker.connection_errors import explain
from sagaflow.runtime.events.exchange import AmqpTransport, RedisTransport
from sagaflow.runtime.events.transport import Transport
from sagaflow.settings import Settings
from sagaflow.store import inbox, outbox
from sagaflow.store.db.database import Database

logger = logging.getLogger("sagaflow.sweeper")

BATCH = 100


def open_transport(settings: Settings) -> Transport:
    assert settings.event_url is not None
    url = settings.event_url.get_secret_value()
    if url.startswith("kafka"):
        from sagaflow.runtime.events.kafka import KafkaTransport  # Its library is an extra.

        return KafkaTransport(settings)
    return AmqpTransport(settings) if url.startswith("amqp") else RedisTransport(settings)


class Relay:
    """The duty that moves events from the outbox to the transport."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._lease = settings.lease
        self._transport = open_transport(settings)
        self._source = str(settings.event_source)
        self._announced = False

    def run(self) -> int:
        if not self._announced:
            outbox.note_transport(self._database, self._source)
            self._announced = True
        events = outbox.take(self._database, self._lease, BATCH)
        if not events:
            return 0
        try:
            errors = self._transport.send(events)
        except Exception as error:
            self._transport.close()
            errors = {each.id: explain(error) for each in events}
        outbox.confirm(self._database, [each for each in events if each.id not in errors])
        if errors:
            outbox.postpone(self._database, errors)
            told = "%d event(s) could not be relayed, and will be tried again: %s."
            logger.warning(told, len(errors), max(errors.values()))
        return len(events) - len(errors)

    def close(self) -> None:
        self._transport.close()


class Receiver:
    """The duty that moves events from the transport to the inbox, for every subscription."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        # One each, so that closing one gives back no other's events.
        self._transports: dict[Subscription, Transport] = {}
        self._resting_until: dict[Subscription, float] = {}

    def run(self) -> int:
        recorded = inbox.subscriptions(self._database)
        for gone in self._transports.keys() - {each.subscription for each in recorded}:
            self._transports.pop(gone).close()
        return max((self._receive(each) for each in recorded), default=0)

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def _receive(self, status: inbox.Status) -> int:
        subscription = status.subscription
        if monotonic() < self._resting_until.get(subscription, 0):
            return 0
        if subscription not in self._transports:
            self._transports[subscription] = open_transport(self._settings)
        transport, problem = self._transports[subscription], None
        bodies: list[bytes] = []
        try:
            bodies, acknowledge = transport.fetch(subscription, BATCH)
            if bodies:
                inbox.add(self._database, subscription, status.queue, bodies)
                acknowledge()
        except Exception as error:
            transport.close()
            self._resting_until[subscription] = monotonic() + 1
            if isinstance(error, SagaflowError):
                raise
            problem = explain(error)
        if problem != status.error:
            inbox.note_error(self._database, subscription, problem)
            if problem:
                logger.warning("Saga %s cannot receive %s: %s.", *subscription, problem)
        return len(bodies)
