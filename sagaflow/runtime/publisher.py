"""Sends wake-ups and task events. Losing either changes no outcome, so this never raises."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import NamedTuple

import kombu
from celery import Celery

from sagaflow.core.text import describe
from sagaflow.runtime import celery_internals

logger = logging.getLogger("sagaflow")

COORDINATE = "sagaflow.coordinate"
PROBE = "sagaflow.probe"
DELIVER = "sagaflow.deliver_events"

_TIMEOUT = 1
_IMPATIENT = {
    "max_retries": 0,
    "retry_on_timeout": False,
    "socket_connect_timeout": _TIMEOUT,
    "socket_timeout": _TIMEOUT,
    "read_timeout": _TIMEOUT,
    "write_timeout": _TIMEOUT,
}


class Message(NamedTuple):
    task: str
    subject: str | float  # A run's id, a subscriber's name, or a probe's sending time.
    queue: str
    more: tuple[str, ...] = ()  # Other runs that a coordinator is to look at after it.


def serializer_for(celery: Celery) -> str:
    accepted = set(celery.conf.accept_content or ())
    return "json" if accepted & {"json", "application/json"} else str(celery.conf.task_serializer)


def impatient_connection(celery: Celery, **options: object) -> kombu.Connection:
    """Gives up on a silent broker after a second. End it with `drop`."""
    return celery.connection_for_write(
        connect_timeout=_TIMEOUT, transport_options={**_IMPATIENT, **options}
    )


def drop(connection: kombu.Connection) -> None:
    with suppress(Exception):  # Not close(), which would talk to the broker.
        connection.collect(socket_timeout=_TIMEOUT)


class Publisher:
    """One connection of our own, so that the host's patience with its broker stays its own."""

    def __init__(self, celery: Celery, rest: float = 5) -> None:
        """After a failure it tries nothing for `rest` seconds."""
        self._celery = celery
        self._rest = rest
        self._lock = threading.Lock()
        self._producer: kombu.Producer | None = None
        self._resting_until = 0.0

    @property
    def available(self) -> bool:
        return monotonic() >= self._resting_until

    @cached_property
    def deals_in_turn(self) -> bool:
        """Whether the broker pushes to each worker in turn, as RabbitMQ does, unasked."""
        return bool(impatient_connection(self._celery).transport.driver_type == "amqp")

    def send(self, message: Message) -> bool:
        task, subject, queue, more = message
        arguments = (subject, queue, more) if more else (subject, queue)
        return self._deliver(
            lambda producer: celery_internals.send(
                self._celery, producer, task, arguments, queue, self._serializer
            ),
            "The broker did not take a wake-up (%s). No run is lost: the sweeper sends it again.",
            {"run_id": subject, "step": None} if isinstance(subject, str) else None,
        )

    def send_events(self, events: list[celery_internals.TaskEvent]) -> bool:
        return self._deliver(
            lambda producer: celery_internals.send_events(self._celery, producer, events),
            "The broker did not take task events (%s). Flower will miss some attempts.",
        )

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @cached_property
    def _serializer(self) -> str:
        return serializer_for(self._celery)

    def _deliver(
        self,
        publish: Callable[[kombu.Producer], None],
        complaint: str,
        extra: dict[str, object] | None = None,
    ) -> bool:
        with self._lock:
            while self.available:
                reused, began = self._producer is not None, monotonic()
                try:
                    publish(self._connect())
                except Exception as error:
                    self._disconnect()
                    if reused and monotonic() - began < _TIMEOUT / 4:
                        continue  # It had only gone stale.
                    self._resting_until = monotonic() + self._rest
                    logger.warning(complaint, describe(error), extra=extra)
                else:
                    return True
            return False

    def _connect(self) -> kombu.Producer:
        if self._producer is None:
            self._producer = kombu.Producer(impatient_connection(self._celery), auto_declare=False)
        return self._producer

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            drop(producer.__connection__)
