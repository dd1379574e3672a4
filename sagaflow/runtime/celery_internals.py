"""Every use of Celery and kombu beyond their documented interface. Read this on an upgrade."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any
from uuid import uuid4

import billiard
import kombu
from celery import Celery, Task
from celery.app.trace import build_tracer

Tracer = Callable[[str, Sequence[object], dict[str, object], dict[str, object]], Any]

_BROKER_SETTINGS = (
    "broker_connection_timeout",
    "broker_failover_strategy",
    "broker_login_method",
    "broker_password",
    "broker_port",
    "broker_transport",
    "broker_transport_options",
    "broker_url",
    "broker_use_ssl",
    "broker_user",
    "broker_vhost",
    "broker_write_url",
    "accept_content",
    "task_create_missing_queue_exchange_type",
    "task_create_missing_queue_type",
    "task_create_missing_queues",
    "task_default_delivery_mode",
    "task_default_exchange",
    "task_default_exchange_type",
    "task_default_priority",
    "task_default_queue",
    "task_default_queue_type",
    "task_default_routing_key",
    "task_protocol",
    "task_queue_max_priority",
    "task_queues",
    "task_serializer",
)


def broker_settings(celery: Celery) -> dict[str, Any]:
    """All that a bare Celery app needs to publish as this one does."""
    values = {name: getattr(celery.conf, name, None) for name in _BROKER_SETTINGS}
    return {name: value for name, value in values.items() if value is not None}


def queue_of(celery: Celery, task_name: str, queue: str | None = None) -> str:
    queue = queue or getattr(celery.tasks.get(task_name), "queue", None)
    route = celery.amqp.router.route({"queue": queue} if queue else {}, task_name, (), {})
    return str(route["queue"].name if "queue" in route else celery.conf.task_default_queue)


def send(
    celery: Celery,
    producer: kombu.Producer,
    task_name: str,
    args: Sequence[object],
    queue: str,
    serializer: str,
) -> None:
    """`send_task` without the result backend, the host's time limits and expiry, or retries.

    The id is always new: a worker drops a message whose id was once revoked.
    """
    message = celery.amqp.create_task_message(str(uuid4()), task_name, args, {})
    message.headers["ignore_result"] = True
    priority = celery.conf.task_default_priority
    celery.amqp.send_task_message(
        producer,
        task_name,
        message,
        queue=queue,
        retry=False,
        serializer=serializer,
        **({} if priority is None else {"priority": priority}),
    )


def inline_tracer(celery: Celery, task: Task, hostname: str) -> Tracer:
    """Runs a task in this process as a worker would: signals, base class, logging."""
    tracer: Tracer = build_tracer(task.name, task, celery.loader, hostname, eager=True, app=celery)
    return tracer


def inline_request(parent: Any, task_id: str, task_name: str) -> dict[str, object]:
    return {
        "id": task_id,
        "task": task_name,
        "root_id": parent.root_id or parent.id,
        "parent_id": parent.id,
        "hostname": parent.hostname,
        "delivery_info": parent.delivery_info or {},
        "ignore_result": True,
        # Or Django's fixup reconnects around every step. It still does around the message.
        "is_eager": True,
    }


def in_pool_child() -> bool:
    """Whether this process may be ended without ending the worker."""
    return getattr(billiard.current_process(), "index", None) is not None


def guard_torn_down_redis_channel() -> None:
    """kombu 5.7.0 ends the worker if Redis goes away while an `acks_late` task runs.

    It reaches `_connparams` on a channel that has lost its connection, and gets an
    AttributeError where the worker's reconnection expects a connection error.
    """
    if not kombu.__version__.startswith("5.7."):
        return
    from kombu.transport.redis import Channel
    from redis import ConnectionError as RedisConnectionError

    original = Channel._connparams
    if hasattr(original, "__wrapped__"):
        return

    @wraps(original)
    def connparams(channel: Any, *args: Any, **kwargs: Any) -> Any:
        if channel.connection is None or channel.connection.client is None:
            raise RedisConnectionError("the channel's connection is closed")
        return original(channel, *args, **kwargs)

    Channel._connparams = connparams
