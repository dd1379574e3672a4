"""Kafka: a topic for each event, and a consumer group for each subscriber."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from sagaflow.core.values.envelope import CONTENT_TYPE, Subscription
from sagaflow.runtime.broker.connection_errors import explain
from sagaflow.runtime.events.transport import TIMEOUT, Batch, Transport
from sagaflow.settings import KAFKA_CONSUMER, KAFKA_PRODUCER
from sagaflow.store.outbox import Outgoing

logger = logging.getLogger("sagaflow")

_CONSUMER_DEFAULTS = {
    # How long a killed worker keeps its partitions. The library's default is 45 s.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    # A topic may come into being only with its first event.
    "allow.auto.create.topics": True,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_REBALANCING = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError._ASSIGNMENT_LOST,
)


class KafkaTransport(Transport):
    """The transport on Kafka."""

    _producer: Producer | None = None
    _consumer: Consumer | None = None

    def ping(self) -> None:
        self._connect().list_topics(timeout=TIMEOUT)

    def send(self, events: Sequence[Outgoing]) -> dict[str, str]:
        producer = self._connect()
        unconfirmed = {each.id: "timed out" for each in events}

        def report(id: str, error: KafkaError | None, _: object) -> None:
            if error is None:
                del unconfirmed[id]
            else:
                unconfirmed[id] = explain(KafkaException(error))

        for each in events:
            try:
                producer.produce(
                    self._topic(each.event),
                    each.envelope.encode(),
                    key=each.id.encode(),
                    headers={"content-type": CONTENT_TYPE},
                    on_delivery=partial(report, each.id),
                )
            except KafkaException as error:
                if error.args[0].fatal() or error.args[0].code() == KafkaError._FATAL:
                    raise
                unconfirmed[each.id] = explain(error)
        producer.flush(2 * TIMEOUT)
        return dict(unconfirmed)

    def fetch(self, subscription: Subscription, limit: int) -> Batch:
        if self._consumer is None:
            fixed = {**KAFKA_CONSUMER, "group.id": self.name_of(subscription)}
            self._consumer = Consumer(self._config(_CONSUMER_DEFAULTS, fixed))
            self._consumer.subscribe([self._topic(subscription.event)])
        bodies, offsets = [], {}
        for message in self._consumer.consume(limit, 0):
            if (error := message.error()) is None:
                bodies.append(message.value() or b"")
                offsets[message.topic(), message.partition()] = message.offset()
            elif error.code() not in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._PARTITION_EOF):
                raise KafkaException(error)
        return Batch(bodies, partial(_commit, self._consumer, offsets))

    def close(self) -> None:
        consumer, self._consumer, self._producer = self._consumer, None, None
        if consumer is not None:
            with suppress(KafkaException):  # Its group misses it soon enough.
                consumer.close()

    def _topic(self, event: str) -> str:
        return f"{self._exchange}.{event}"

    def _connect(self) -> Producer:
        if self._producer is None:
            defaults = {"message.timeout.ms": TIMEOUT * 1000, "enable.idempotence": True}
            self._producer = Producer(self._config(defaults, KAFKA_PRODUCER))
        return self._producer

    def _config(self, defaults: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        servers = self._url.removeprefix("kafka://").rstrip("/")
        given = self._settings.event_kafka
        # The library's own log quotes addresses, logins and the brokers' replies.
        quiet = {"log_level": 0, "error_cb": partial(_log_once, set())}
        return {**quiet, **defaults, **given, **fixed, "bootstrap.servers": servers}


def _log_once(logged: set[int], error: KafkaError) -> None:
    if error.code() not in logged:
        logged.add(error.code())
        logger.warning("The event transport has trouble: %s.", explain(KafkaException(error)))


def _commit(consumer: Consumer, offsets: dict[Any, Any]) -> None:
    following = [TopicPartition(topic, part, last + 1) for (topic, part), last in offsets.items()]
    try:
        consumer.commit(offsets=following, asynchronous=False)
    except KafkaException as error:
        # The partition's next owner reads them again. Leaving would cause another rebalance.
        if error.args[0].code() not in _REBALANCING:
            raise
