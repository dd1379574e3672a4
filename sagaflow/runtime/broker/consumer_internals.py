"""Keeps a broker's troubles from ending a worker, or the attempt that it has in hand.

Like `celery_internals`, this goes beyond Celery's and kombu's documented interface. Read it on an
upgrade.
"""

import logging
import signal
from collections.abc import Callable
from functools import wraps
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from amqp import PreconditionFailed, RecoverableConnectionError
from celery import Task, bootsteps
from celery.utils.functional import noop
from celery.worker import state
from kombu.pools import ProducerPool
from kombu.transport import virtual
from kombu.utils.imports import symbol_by_name

from sagaflow.runtime.broker.broker_internals import notice_silence
from sagaflow.runtime.broker.celery_internals import redis_lists_of

logger = logging.getLogger("sagaflow")

# Well within RabbitMQ's consumer_timeout, which is 30 minutes by default. Not sooner, because
# each acknowledgement draws one more message to a worker that has no time for it.
_LONGEST_UNACKNOWLEDGED = 300.0


class _Spared:
    """A mixin for the request class of our tasks, which gets a revoke past their shield."""

    acknowledged: bool

    def terminate(self, pool: Any, *args: Any, **kwargs: Any) -> None:
        super().terminate(_Insistent(pool), *args, **kwargs)  # type: ignore[misc]

    def cancel(self, pool: Any, *args: Any, **kwargs: Any) -> None:
        super().cancel(_Insistent(pool), *args, **kwargs)  # type: ignore[misc]


class _Insistent:
    """A pool that sends SIGHUP for SIGTERM. A child exits on either in the same way."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def terminate_job(self, pid: int, number: int | None = None) -> None:
        if number == signal.SIGTERM:
            number = getattr(signal, "SIGHUP", number)
        self._pool.terminate_job(pid, number)


def spare_requests(task: Task) -> None:
    """Its messages are only wake-ups, so their fate is no reason to end an attempt.

    A revoke or a cold shutdown is one, and gets past `pool_child.shielded`.
    """
    hosts = symbol_by_name(task.Request)
    if not issubclass(hosts, _Spared):
        task.Request = type(hosts.__name__, (_Spared, hosts), {})


class ConsumerStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """The bootstep that applies all this. It starts and stops with each broker connection."""

    name = "sagaflow.ConsumerStep"
    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def create(self, consumer: Any) -> None:
        _keep_attempts_on_connection_loss(consumer)
        self._driver = consumer.conninfo.transport.driver_type
        if self._driver == "amqp":
            _reconnect_after_consumer_timeout(consumer)
        elif self._driver == "redis":
            _bear_a_full_redis(consumer)
            _notice_a_silent_redis(consumer)

    def start(self, consumer: Any) -> None:
        if self._driver == "amqp":
            self._timer = consumer.timer.call_repeatedly(
                _LONGEST_UNACKNOWLEDGED / 10, _acknowledge_old, (consumer, WeakKeyDictionary())
            )

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    shutdown = stop


def _keep_attempts_on_connection_loss(consumer: Any) -> None:
    """Celery cancels what it has not acknowledged, as that will be delivered again.

    Ours only pass for acknowledged meanwhile: a cold shutdown would wait for them if they were.
    """
    handle = consumer.on_connection_error_after_connected

    def handle_sparing_ours(error: BaseException) -> None:
        active = tuple(state.active_requests)
        ours = [each for each in active if isinstance(each, _Spared) and not each.acknowledged]
        for request in ours:
            request.acknowledged = True
        try:
            handle(error)
        finally:
            for request in ours:
                request.acknowledged = False

    consumer.on_connection_error_after_connected = handle_sparing_ours


def _acknowledge_old(consumer: Any, first_seen: "WeakKeyDictionary[Any, float]") -> None:
    """Whether they run or wait. If one is then lost, the sweeper sends another."""
    buckets = [bucket for bucket in consumer.task_buckets.values() if bucket]
    rate_limited = [request for bucket in buckets for request, _ in tuple(bucket.contents)]
    channel, now = consumer.task_consumer.channel, monotonic()
    for request in (*state.reserved_requests, *rate_limited):
        held = request.message.channel is channel and isinstance(request, _Spared)
        if held and now - first_seen.setdefault(request, now) >= _LONGEST_UNACKNOWLEDGED:
            acknowledge, request._on_ack, request.on_reject = request.on_ack, noop, noop
            if not request.acknowledged:
                acknowledge(logger, request.connection_errors)


def _reconnect_after_consumer_timeout(consumer: Any) -> None:
    """For a shorter timeout, a solo pool, and a message of the host's that waits behind ours."""
    loop = consumer.loop

    def loop_until_timeout(*args: Any, **kwargs: Any) -> None:
        try:
            loop(*args, **kwargs)
        except PreconditionFailed as error:
            if "timed out" not in str(error):
                raise
            raise RecoverableConnectionError(
                "a message was unacknowledged for longer than RabbitMQ's consumer_timeout"
            ) from error

    consumer.loop = loop_until_timeout


def _notice_a_silent_redis(consumer: Any) -> None:
    """Such as a frozen Sentinel or a stuck proxy. The host's tasks keep their own patience."""
    ensure = consumer.ensure_connected

    def ensure_with_limits(connection: Any) -> Any:
        notice_silence(connection)
        return ensure(connection)

    consumer.ensure_connected = ensure_with_limits
    # The event loop also sends remote control's messages, by default through the host's pool.
    for_control = consumer.app.connection_for_write()
    if for_control.transport.driver_type == "redis":
        notice_silence(for_control)
        limit = consumer.app.conf.broker_pool_limit
        consumer.app.control.mailbox.producer_pool = ProducerPool(for_control.Pool(limit), limit)


def _bear_a_full_redis(consumer: Any) -> None:
    """At `maxmemory` Redis hands messages out, but refuses kombu's bookkeeping of them.

    The worker goes on without that, since it may be its own backlog that fills Redis.
    """
    from kombu.transport.redis import Channel, QoS
    from redis.exceptions import OutOfMemoryError, ReadOnlyError

    consumer.connection_errors += (OutOfMemoryError, ReadOnlyError)
    if hasattr(QoS.append, "__wrapped__"):
        return

    def remember(qos: Any, message: Any, tag: str) -> None:
        """It has left its queue, so to give up here would lose it."""
        virtual.QoS.append(qos, message, tag)

    def forget(qos: Any, tag: str, requeue: bool = False) -> None:
        if not requeue:
            with qos.channel.conn_or_acquire() as client:
                client.hdel(qos.unacked_key, tag)
                client.zrem(qos.unacked_index_key, tag)
        virtual.QoS.ack(qos, tag)  # One that could not go back will, at the visibility timeout.

    def measure(channel: Any, queue: str) -> int:
        with channel.conn_or_acquire() as client:
            return sum(map(client.llen, redis_lists_of(channel, queue)))

    def require_binding(channel: Any, exchange: str, key: str, pattern: str, queue: str) -> None:
        # A broadcast needs no record, and nobody can send a reply now.
        spare = channel.typeof(exchange).type == "fanout" or queue in channel.auto_delete_queues
        if not spare and (key or "", pattern or "", queue) not in channel.get_table(exchange):
            raise OutOfMemoryError(f"Redis is full, so the queue {queue!r} cannot be declared")

    # It refuses every transaction, even one that only reads or deletes.
    for cls, name, instead in (
        (QoS, "append", remember),
        (QoS, "ack", forget),
        (QoS, "reject", forget),
        (QoS, "restore_visible", noop),
        (Channel, "_size", measure),
        (Channel, "_queue_bind", require_binding),
        (Channel, "_delete", noop),
    ):
        setattr(cls, name, _falling_back(getattr(cls, name), OutOfMemoryError, instead))


def _falling_back(
    original: Callable[..., Any], refusal: type[Exception], instead: Callable[..., Any]
) -> Callable[..., Any]:
    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except refusal:
            return instead(*args, **kwargs)

    return method
