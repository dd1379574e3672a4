"""Sends wake-ups and task events. Losing either changes no outcome, so this never raises."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from time import monotonic

import kombu
from celery import Celery

from sagaflow.core.changes.wakeups import COORDINATE, PROBE, Message
from sagaflow.runtime.broker import broker_internals, celery_internals
from sagaflow.runtime.broker.brokers import Brokers
from sagaflow.runtime.broker.connection_errors import explain

logger = logging.getLogger("sagaflow")

_LOOK_FOR_WORKERS = 5


def serializer_for(celery: Celery) -> str:
    accepted = set(celery.conf.accept_content or ())
    return "json" if accepted & {"json", "application/json"} else str(celery.conf.task_serializer)


class Publisher:
    """One process's connection to the broker, for sending."""

    def __init__(self, celery: Celery, rest: float = 5) -> None:
        """After every URL has failed, it tries nothing for `rest` seconds."""
        self._celery = celery
        self._rest = rest
        self._lock = threading.Lock()
        self._producer: kombu.Producer | None = None
        self._resting_until = 0.0
        self._next_look = 0.0
        # Whether the broker last used pushes to each worker in turn, as RabbitMQ does, unasked.
        self.deals_in_turn = False

    @property
    def available(self) -> bool:
        return monotonic() >= self._resting_until

    def send(self, message: Message, *, everywhere: bool = False) -> bool:
        """`everywhere` is to each server of a failover list, since a worker reads only one."""
        task, subject, queue, more = message
        arguments = (subject, queue, more) if more else (subject, queue)
        return self._deliver(
            lambda producer: celery_internals.send(
                self._celery, producer, task, arguments, queue, self._serializer
            ),
            "The broker did not take a wake-up (%s). No run is lost: the sweeper sends it again.",
            {"run_id": subject, "step": None} if isinstance(subject, str) else None,
            everywhere=everywhere or task == PROBE,
        )

    def send_events(self, events: list[celery_internals.TaskEvent]) -> bool:
        return self._deliver(
            lambda producer: celery_internals.send_events(self._celery, producer, events),
            "The broker did not take task events (%s). Flower will miss some attempts.",
        )

    def close(self) -> None:
        with self._lock:
            self._brokers.close()

    @cached_property
    def _serializer(self) -> str:
        return serializer_for(self._celery)

    @cached_property
    def _brokers(self) -> Brokers:
        return Brokers.of(self._celery)

    def _deliver(
        self,
        publish: Callable[[kombu.Producer], None],
        complaint: str,
        extra: dict[str, object] | None = None,
        *,
        everywhere: bool = False,
    ) -> bool:
        def use(connection: kombu.Connection) -> None:
            if self._producer is None or self._producer.__connection__ is not connection:
                self._producer = kombu.Producer(connection, auto_declare=False)
                self.deals_in_turn = connection.transport.driver_type == "amqp"
            publish(self._producer)

        with self._lock:
            if not self.available:
                return False
            try:
                self._follow_the_workers()
                (self._brokers.on_each if everywhere else self._brokers.on_any)(use)
            except Exception as error:
                self._resting_until = monotonic() + self._rest
                logger.warning(complaint, explain(error), extra=extra)
                return False
            return True

    def _follow_the_workers(self) -> None:
        """A worker stays on the URL that it failed over to, and may not notice what we do."""
        if len(self._brokers.urls) > 1 and (began := monotonic()) >= self._next_look:
            try:
                self._brokers.prefer(broker_internals.has_listeners)
            finally:  # Rarely, while a silent server makes it slow.
                self._next_look = monotonic() + _LOOK_FOR_WORKERS + 30 * (monotonic() - began)


# With this many wake-ups waiting on a queue, `start` leaves its own to the sweeper.
BACKLOG = 200
RUNS_PER_MESSAGE = 10
_MOST_PER_MESSAGE = 100
_SLOTS = 64  # So many messages are taken to keep every worker busy.


def batched(
    due: Iterable[tuple[str, str]], waiting: Callable[[str, int], int], places: int = 1
) -> Iterator[Message]:
    """Lets one message wake several runs: the more, the longer the backlog.

    A process with many `places` takes them side by side, so for that no backlog is needed.
    `waiting(queue, most)` counts a queue's unclaimed wake-ups, those in `due` included.
    """
    at_once = min(max(places // 5, 1), _MOST_PER_MESSAGE)
    by_queue = defaultdict(list)
    for run_id, queue in due:
        by_queue[queue].append(run_id)
    for queue, ids in by_queue.items():
        backlog_matters = len(ids) > 1 and at_once < RUNS_PER_MESSAGE
        count = waiting(queue, _SLOTS * RUNS_PER_MESSAGE) if backlog_matters else 0
        yield from in_groups(ids, queue, max(count // _SLOTS, at_once))


def in_groups(run_ids: list[str], queue: str, size: int) -> Iterator[Message]:
    for position in range(0, len(run_ids), size):
        first, *more = run_ids[position : position + size]
        yield Message(COORDINATE, first, queue, tuple(more))
