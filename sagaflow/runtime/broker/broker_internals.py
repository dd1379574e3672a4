"""How we connect beyond kombu's and redis-py's documented interface. Read this on an upgrade.

redis-py is imported where it is needed, since it is slow to import and loads OpenTelemetry.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import kombu
from celery import Celery

from sagaflow.runtime.broker.connection_errors import Explained

_SILENCE = 5


def to_one_of(
    celery: Celery, options: dict[str, object], urls: Sequence[str], index: int
) -> kombu.Connection:
    """To one URL of a list, read as a worker reads it: with what it lacks taken from the first."""
    connection = celery.connection_for_write(urls[0], transport_options=options)
    if _is_sentinel(connection):
        if not connection.transport_options.get("master_name"):
            raise Explained("a sentinel:// URL needs master_name in broker_transport_options")
        connection.alt = [urls[index]]  # The Sentinels that kombu asks.
    elif index:
        connection.switch(urls[index])
    return connection


def make_impatient(connection: kombu.Connection, timeout: float) -> None:
    """One try, and a bound on every wait. The connection must not have been used."""
    options = {
        **connection.transport_options,
        **_sockets(timeout),
        "read_timeout": timeout,
        "write_timeout": timeout,
        "max_retries": 0,
        "retry_on_timeout": False,
    }
    if _is_sentinel(connection):
        options["sentinel_kwargs"] = (options.get("sentinel_kwargs") or {}) | _one_try(timeout)
    connection.connect_timeout, connection.transport_options = timeout, options


def notice_silence(connection: kombu.Connection) -> None:
    """For a worker's new connection to Redis, which would wait for ever. The host's word holds."""
    options = _sockets(_SILENCE)
    options |= {"health_check_interval": _SILENCE, **connection.transport_options}
    if _is_sentinel(connection):
        options["sentinel_kwargs"] = _one_try(1) | (options.get("sentinel_kwargs") or {})
    connection.transport_options = options


def _sockets(timeout: float) -> dict[str, Any]:
    return {"socket_connect_timeout": timeout, "socket_timeout": timeout}


def _one_try(timeout: float) -> dict[str, Any]:
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return {**_sockets(timeout), "retry": Retry(NoBackoff(), 0)}


def _is_sentinel(connection: kombu.Connection) -> bool:
    return bool(connection.transport_cls == "sentinel")


def redis_timed_out(error: Exception) -> bool:
    from redis import TimeoutError

    return any(isinstance(each, TimeoutError) for each in (error, error.__cause__))


def drop(connection: kombu.Connection) -> None:
    with suppress(Exception):  # Not close(), which would talk to the broker.
        connection.collect(socket_timeout=1)


def has_listeners(connection: kombu.Connection) -> bool:
    """A hint that workers use this server. On Redis they subscribe to remote control."""
    channel = connection.default_channel
    if connection.transport.driver_type != "redis":
        return True  # The nodes of a RabbitMQ cluster share their queues.
    from redis import ResponseError

    try:
        return bool(channel.client.pubsub_numpat())
    except ResponseError:  # We may not ask.
        return True


def rehearse(connection: kombu.Connection, queues: Iterable[kombu.Queue], timeout: float) -> None:
    """Raises what sending to these queues would raise, and leaves nothing on the broker.

    The connection must be new, have `confirm_publish`, and be dropped afterwards.
    """
    channel = connection.default_channel
    if connection.transport.driver_type == "redis":
        _rehearse_on_redis(channel, queues)
    elif connection.transport.driver_type == "amqp":
        channel.connection.on_blocked = _raise_alarm
        nowhere = f"sagaflow.check.{uuid4()}"
        kombu.Producer(channel).publish(b"", routing_key=nowhere, confirm_timeout=timeout)


def _raise_alarm(_: str) -> None:
    raise Explained("RabbitMQ blocks publishers, because of a memory or disk alarm")


def _rehearse_on_redis(channel: Any, queues: Iterable[kombu.Queue]) -> None:
    """Redis refuses a write as it is queued in a transaction, and this one is never executed."""
    from redis import Redis

    prefix = channel.global_keyprefix
    # The second is new in kombu 5.7.
    bindings = [channel.keyprefix_queue, getattr(channel, "keyprefix_binding_permanent", None)]
    commands: list[tuple[str, ...]] = [("MULTI",)]
    for queue in queues:
        channel.client.llen(queue.name)
        commands.append(("LPUSH", prefix + queue.name, ""))
        if exchange := queue.exchange and queue.exchange.name:
            commands += [("SADD", prefix + key % exchange, "") for key in bindings if key]
    client: Any = Redis(connection_pool=channel.pool, single_connection_client=True)
    line = client.connection  # The client's own commands would try again, outside the transaction.
    try:
        for command in commands:
            line.send_command(*command, check_health=False)
            line.read_response()
    finally:
        line.disconnect()
