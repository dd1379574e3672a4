"""Tells Flower of the attempts that run in-process, which their worker never sees."""

import threading
import time
from collections import deque

from celery import Celery

from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.log.states import Outcome
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.broker.celery_internals import TaskEvent
from sagaflow.runtime.wakeups.publisher import Publisher
from sagaflow.runtime.wakeups.routes import task_name

# Long enough for a message's quick steps to share a batch, short enough to watch a slow one.
_LINGER = 0.2
_MOST_WAITING = 10_000


class EventSender:
    """An attempt only appends. The broker is met by a thread with a connection of its own."""

    def __init__(self, celery: Celery) -> None:
        self._publisher = Publisher(celery)
        self._waiting: deque[TaskEvent] = deque(maxlen=_MOST_WAITING)
        self._any_waiting = threading.Event()
        self._started = threading.Lock()
        self._flushing = threading.Lock()

    def add(self, event: TaskEvent) -> None:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._keep_sending, name="sagaflow-events", daemon=True).start()
        self._waiting.append(event)
        self._any_waiting.set()

    def flush(self) -> None:
        """What the broker does not take is dropped: the saga log is the record."""
        with self._flushing:
            if batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._publisher.send_events(batch)

    def _keep_sending(self) -> None:
        while self._any_waiting.wait():
            time.sleep(_LINGER)
            self._any_waiting.clear()
            self.flush()


class TaskEvents:
    """The events of one coordinator message."""

    def __init__(self, sender: EventSender, request: celery_internals.Request, run_id: str) -> None:
        self._sender = sender
        self._request = request
        self._run_id = run_id
        self._started_at = 0.0

    def started(self, attempt: Attempt) -> None:
        self._started_at = time.monotonic()
        self._add("task-received", attempt, **self._identity(attempt))
        self._add("task-started", attempt)

    def succeeded(self, attempt: Attempt, result: object) -> None:
        runtime = time.monotonic() - self._started_at
        self._add("task-succeeded", attempt, result=repr(result), runtime=runtime)

    def failed(self, attempt: Attempt, error: BaseException) -> None:
        self._add("task-failed", attempt, exception=repr(error))

    def lost(self, log: Log, claimed: Attempt | None) -> None:
        """Speaks for workers that died, whose attempts would show as started for ever."""
        for attempts in map(log.attempts.of, log.attempts.addresses()):
            latest = next((each for each in reversed(attempts) if each != claimed), None)
            if latest and latest.outcome is Outcome.LOST:
                exception = f"WorkerLost({latest.worker!r})"
                self._add("task-failed", latest, exception=exception, **self._identity(latest))

    def _identity(self, attempt: Attempt) -> dict[str, object]:
        return {
            "name": task_name(attempt.address.role, attempt.action),
            "args": repr((self._run_id, attempt.queue)),
            "kwargs": repr({"kind": attempt.kind, "attempt": attempt.number}),
            "root_id": self._request.root_id or self._request.id,
            "parent_id": self._request.id,
        }

    def _add(self, type: str, attempt: Attempt, **fields: object) -> None:
        hostname = self._request.hostname
        self._sender.add(celery_internals.task_event(type, attempt.id, hostname, fields))
