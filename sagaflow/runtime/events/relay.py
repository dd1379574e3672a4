"""The sweeper's two duties toward the transport. Neither needs the application's code."""

import logging
from time import monotonic

from sagaflow.core.errors import MissingKey, SagaflowError
from sagaflow.core.values.envelope import Subscription
from sagaflow.runtime.alerts.missing_key import alert_missing_key
from sagaflow.runtime.broker.connection_errors import explain
from sagaflow.runtime.events import repair
from sagaflow.runtime.events.exchange import AmqpTransport, RedisTransport
from sagaflow.runtime.events.transport import Transport
from sagaflow.settings import Settings
from sagaflow.store import feeds, inbox, outbox
from sagaflow.store.db.database import Database

logger = logging.getLogger("sagaflow.sweeper")

BATCH = 100
_LOOK_FOR_GAPS = 0.5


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
        self._lease, self._keys = settings.lease, settings.cipher_keys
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
        readable: list[outbox.Outgoing] = []
        errors: dict[str, str] = {}
        for each in events:
            try:
                readable.append(each.sent_by(self._source, self._keys))
            except MissingKey as error:
                if not errors:
                    alert_missing_key(self._database, error, "events are not relayed")
                errors[each.id] = "a sweeper lacks their encryption key"
        try:
            errors |= self._transport.send(readable) if readable else {}
        except Exception as error:
            self._transport.close()
            errors |= {each.id: explain(error) for each in readable}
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
        self._source = str(settings.event_source)
        self._emptied: set[Subscription] = set()  # In this pass.
        self._looked_at = 0.0

    def run(self) -> int:
        recorded = inbox.subscriptions(self._database)
        for gone in self._transports.keys() - {each.subscription for each in recorded}:
            self._transports.pop(gone).close()
        self._emptied.clear()
        count = max((self._receive(each) for each in recorded), default=0)
        if self._emptied and monotonic() - self._looked_at >= _LOOK_FOR_GAPS:
            self._ask_for_gaps()
        return count

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def _ask_for_gaps(self) -> None:
        """Only with an empty queue: until then, a lost event looks like one that is far back."""
        self._looked_at = monotonic()
        for lacking in feeds.take_gaps(self._database, self._emptied):
            transport = self._transports[Subscription(lacking.saga, lacking.event)]
            try:
                repair.ask(transport, self._source, lacking)
            except Exception as error:
                logger.warning("Lost events could not be asked for: %s.", explain(error))

    def _receive(self, status: inbox.Status) -> int:
        subscription = status.subscription
        if monotonic() < self._resting_until.get(subscription, 0):
            return 0
        if subscription not in self._transports:
            self._transports[subscription] = open_transport(self._settings)
        transport, problem = self._transports[subscription], None
        bodies: list[bytes] = []
        try:
            bodies, acknowledge, complete = transport.fetch(subscription, BATCH)
            if bodies:
                keys = self._settings.cipher_keys
                inbox.add(self._database, keys, subscription, status.queue, bodies, self._source)
                acknowledge()
            if complete and len(bodies) < BATCH:
                self._emptied.add(subscription)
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
