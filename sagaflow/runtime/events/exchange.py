"""A kombu topic exchange, on RabbitMQ or Redis, with a durable queue for each subscriber."""

import base64
import hashlib
import json
import ssl
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import kombu
from amqp.exceptions import MessageNacked

from sagaflow.core.envelope import CONTENT_TYPE, Subscription
from sagaflow.runtime import celery_internals
from sagaflow.runtime.events.transport import TIMEOUT, Batch, Transport
from sagaflow.runtime.publisher import drop
from sagaflow.store.outbox import Outgoing

_OPTIONS = {
    "confirm_publish": True,
    "max_retries": 0,
    **dict.fromkeys(
        ("socket_connect_timeout", "socket_timeout", "read_timeout", "write_timeout"), TIMEOUT
    ),
}

# Pops only what was read, since another worker may have read and popped the same.
_POP = """
for _, digest in ipairs(ARGV) do
    local last = redis.call('LINDEX', KEYS[1], -1)
    if last and redis.sha1hex(last) == digest then redis.call('RPOP', KEYS[1]) end
end
"""

# How many milliseconds ago this Redis was first used for events, or last lost its data.
_AGE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('SETNX', KEYS[1], now)
return now - redis.call('GET', KEYS[1])
"""
_SECONDS_TO_BIND_AGAIN = 3


class _Exchange(Transport):
    _connection: kombu.Connection | None = None

    def ping(self) -> None:
        self._channel()

    def send(self, events: Sequence[Outgoing]) -> dict[str, str]:
        producer, refused = kombu.Producer(self._channel(), auto_declare=False), {}
        for each in events:
            try:
                producer.publish(
                    each.envelope.encode(),
                    exchange=self._exchange,
                    routing_key=each.event,
                    content_type=CONTENT_TYPE,
                    content_encoding="utf-8",
                    delivery_mode=2,
                    retry=False,
                    confirm_timeout=TIMEOUT,
                )
            except MessageNacked:
                refused[each.id] = "the broker refused it, as when a queue is full"
        return refused

    def declare(self, subscription: Subscription) -> None:
        self._queue(subscription).declare()

    def remove(self, subscription: Subscription) -> None:
        self.declare(subscription)  # On Redis, kombu deletes only the bindings that it has made.
        self._queue(subscription).delete()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            drop(connection)

    def _queue(self, subscription: Subscription) -> kombu.Queue:
        name = self.name_of(subscription)
        return kombu.Queue(name, self._topic(), subscription.event, channel=self._channel())

    def _topic(self) -> kombu.Exchange:
        return kombu.Exchange(self._exchange, "topic", durable=True)

    def _channel(self) -> Any:
        if self._connection is None:
            self._connection = kombu.Connection(
                self._url, connect_timeout=TIMEOUT, transport_options=_OPTIONS, ssl=self._tls()
            )
            self._topic().declare(channel=self._connection.default_channel)
        return self._connection.default_channel

    def _tls(self) -> dict[str, object] | None:
        """Left to itself, kombu accepts any certificate."""
        url = urlsplit(self._url)
        if url.scheme == "amqps":
            return {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": url.hostname}
        return {"ssl_cert_reqs": ssl.CERT_REQUIRED} if url.scheme == "rediss" else None


class AmqpTransport(_Exchange):
    def fetch(self, subscription: Subscription, limit: int) -> Batch:
        if self._connection is None:  # A deleted queue is an error, which brings us back here.
            self.declare(subscription)
        channel, name = self._channel(), self.name_of(subscription)
        channel.auto_decode = False
        messages: list[Any] = []
        while len(messages) < limit and (message := channel.basic_get(name)) is not None:
            messages.append(message)
        return Batch(
            [bytes(message.body or b"") for message in messages],
            lambda: channel.basic_ack(messages[-1].delivery_tag, multiple=True),
        )


class RedisTransport(_Exchange):
    """Reads a queue without taking from it, and pops on acknowledgement.

    kombu's own consumer pops first and notes the message afterwards, so a kill between the two
    loses it. What it has noted stays hidden for an hour, and then goes to every subscriber again.
    """

    def send(self, events: Sequence[Outgoing]) -> dict[str, str]:
        # An emptied Redis has no bindings, and would drop these until the subscribers are back.
        age = self._channel().client.eval(_AGE, 1, f"{self._exchange}:since") / 1000
        if 0 <= age < _SECONDS_TO_BIND_AGAIN:
            time.sleep(_SECONDS_TO_BIND_AGAIN - age)
        return super().send(events)

    def fetch(self, subscription: Subscription, limit: int) -> Batch:
        channel, name = self._channel(), self.name_of(subscription)
        celery_internals.bind_on_redis(channel, self._exchange, subscription.event, name)
        items: list[bytes] = []
        for key in celery_internals.redis_lists_of(channel, name):
            if items := channel.client.lrange(key, -limit, -1)[::-1]:
                break
        digests = [hashlib.sha1(item, usedforsecurity=False).hexdigest() for item in items]
        return Batch(
            [_unwrap(item) for item in items], lambda: channel.client.eval(_POP, 1, key, *digests)
        )


def _unwrap(item: bytes) -> bytes:
    """The body of a kombu message. Anything else is passed on as it is."""
    try:
        message = json.loads(item)
        if message["properties"].get("body_encoding") == "base64":
            return base64.b64decode(message["body"], validate=True)
        return str.encode(message["body"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return item
