"""The Celery tasks: the coordinator, the probe, the events' delivery, and one for each action."""

import logging
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from celery import Task, signals

from sagaflow.core.changes.wakeups import COORDINATE, DELIVER, PROBE, Message
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import (
    DatabaseRefused,
    DatabaseUnavailable,
    MissingKey,
)
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.text.printing import ErrorInfo, describe
from sagaflow.runtime.alerts.missing_key import alert_missing_key
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls.pool_child import overlooking_sigterm, shielded
from sagaflow.runtime.engine.engine import Engine, Engines
from sagaflow.runtime.events import intake
from sagaflow.runtime.log_context import logging_about
from sagaflow.runtime.wakeups.routes import AttemptFailed, task_name
from sagaflow.runtime.worker.in_flight import InFlight, Shutdown
from sagaflow.runtime.worker.loop import AsTask, Make, TasksFor, Told
from sagaflow.runtime.worker.messages import Receipt
from sagaflow.runtime.worker.task_events import EventSender, TaskEvents
from sagaflow.runtime.worker.turns import Turns
from sagaflow.store import wakes
from sagaflow.store.db.per_process import PerProcess

logger = logging.getLogger("sagaflow")

# How the coordinator hands a claimed attempt to the task that it runs in-process.
_inline: ContextVar[tuple[Attempt, Make] | None] = ContextVar("sagaflow_inline", default=None)

# Whatever the host's defaults are, retries and results are the saga log's business.
_OPTIONS = {
    "bind": True,
    "shared": False,
    "acks_late": True,
    "acks_on_failure_or_timeout": True,
    "reject_on_worker_lost": False,
    "autoretry_for": (),
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    "store_eager_result": False,
    "track_started": False,
    "throws": (AttemptFailed,),
}


class Tasks:
    """One Sagaflow's tasks. Those about a run only set the loop in `loop.py` going."""

    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self._tracers: dict[str, celery_internals.Tracer] = {}
        self._turns: dict[tuple[Engine, str], Turns] = {}
        self._event_sender = PerProcess(partial(EventSender, engines.celery))
        self._in_flight: PerProcess[InFlight] | None = None
        self._shutdown: Shutdown | None = None
        signals.worker_process_shutdown.connect(self._before_child_exits)
        signals.worker_shutdown.connect(self.finish)

        def coordinate(task: Task, run_id: str, queue: str, more: Sequence[str] = ()) -> None:
            message = Message(COORDINATE, run_id, queue, tuple(more))
            receipt = self._receipt(task, message, partial(self._inline_tasks, task.request))
            receipt.work(self._turns_on(task, queue), self._shutdown)

        def probe(task: Task, sent_at: float, queue: str) -> None:
            try:
                wakes.probe_arrived(self._engine_of(task).database, queue, sent_at)
            except (DatabaseRefused, DatabaseUnavailable) as error:
                logger.warning("A probe was dropped; another will come. %s", error)

        def deliver_events(task: Task, saga: str, queue: str) -> int:
            engine, count = self._engine_of(task), 0
            try:
                if (count := intake.deliver(engine, saga)) >= intake.BATCH:
                    engine.waker.send([Message(DELIVER, saga, queue)])
            except DatabaseRefused as error:
                engine.alarm.get().sound(error, f"events cannot start saga {saga}")
            except MissingKey as error:
                alert_missing_key(engine.database, error, f"the events of saga {saga} wait")
            except DatabaseUnavailable as error:
                logger.warning("The events of saga %s will be offered again. %s", saga, error)
            return count

        engines.celery.task(name=DELIVER, **_OPTIONS)(deliver_events)
        engines.celery.task(name=COORDINATE, **_OPTIONS)(shielded(coordinate, self._flush_events))
        engines.celery.task(name=PROBE, **_OPTIONS)(probe)

    def add(self, action: Action[Any, Any]) -> None:
        def attempt(task: Task, run_id: str, queue: str) -> str:
            if inline := _inline.get():
                _inline.set(None)
                return _for_celery(inline[0], inline[1]())
            return str(shielded_message(task, run_id, queue))

        def own_message(task: Task, run_id: str, queue: str) -> str:
            """This is already the attempt's task."""
            made: list[tuple[Attempt, Told]] = []

            def as_task(attempt: Attempt, make: Make) -> None:
                with logging_about(run_id, action.name):
                    made.append((attempt, make()))

            self._receipt(task, Message(name, run_id, queue), lambda *_: as_task).work_on(run_id)
            return _for_celery(*made[0]) if made else "nothing to do"

        shielded_message = shielded(own_message, self._flush_events)
        attempt.__doc__ = action.__doc__
        name = task_name(action.role, action.name)
        self._engines.celery.task(name=name, **_OPTIONS)(attempt)

    def prepare(self, shutdown: Shutdown, *, shares_a_loop: bool) -> None:
        """For a worker. With `shares_a_loop`, each process runs many async actions at once."""
        self._shutdown = shutdown
        if shares_a_loop:
            self._in_flight = PerProcess(partial(InFlight, self._engines.settings, shutdown))

    def finish(self, **_: object) -> None:
        """Before a process ends."""
        if self._in_flight:
            self._in_flight.get().finish()
        self._flush_events()

    def _before_child_exits(self, **_: object) -> None:
        with overlooking_sigterm():
            self.finish()

    def _engine_of(self, task: Task) -> Engine:
        return self._engines.in_process() if task.request.is_eager else self._engines.deployed

    def _receipt(self, task: Task, message: Message, tasks_for: TasksFor) -> Receipt:
        request = task.request
        in_flight = self._in_flight.get() if self._in_flight and not request.is_eager else None
        return Receipt(self._engine_of(task), message, request.hostname, tasks_for, in_flight)

    def _turns_on(self, task: Task, queue: str) -> Turns | None:
        """None where the broker alone decides the order."""
        engine = self._engines.deployed
        if task.request.is_eager or not engine.settings.inline:
            return None
        if (engine, queue) not in self._turns:
            self._turns[engine, queue] = Turns(engine.database, queue)
        return self._turns[engine, queue]

    def _inline_tasks(self, request: Any, log: Log, claimed: Attempt | None) -> AsTask:
        """There are no task events while they are off, or if every action is its own message."""
        events = None
        if self._engines.settings.inline and celery_internals.task_events_on(request):
            events = TaskEvents(self._event_sender.get(), request, log.id)
            events.lost(log, claimed)
        return partial(self._run_inline, request, log.id, events)

    def _flush_events(self, **_: object) -> None:
        self._event_sender.get().flush()

    def _run_inline(
        self, parent: Any, id: str, events: TaskEvents | None, attempt: Attempt, make: Make
    ) -> ErrorInfo | None:
        celery, name = self._engines.celery, task_name(attempt.address.role, attempt.action)
        if name not in self._tracers:
            self._tracers[name] = celery_internals.inline_tracer(
                celery, celery.tasks[name], parent.hostname
            )
        request = celery_internals.inline_request(parent, attempt.id, name)
        if events:
            events.started(attempt)
        _inline.set((attempt, make))
        try:
            with logging_about(id, attempt.action):
                traced = self._tracers[name](attempt.id, (id, attempt.queue), {}, request)
        except BaseException as stop:  # Revoking with terminate raises SystemExit in the action.
            if events:
                events.failed(attempt, AttemptFailed(f"stopped by {type(stop).__name__}"))
            raise
        finally:
            reached = _inline.get() is None
            _inline.set(None)
        raised = traced.info and traced.info.retval
        if events and reached and not raised:
            events.succeeded(attempt, traced.retval)
        elif events:  # The text of another's exception stays out of Flower.
            why = AttemptFailed(type(raised).__name__ if raised else "the task did not run")
            events.failed(attempt, raised if isinstance(raised, AttemptFailed) else why)
        if reached:  # After a fault of our own, which the tracer has logged, the lease will lapse.
            return None
        # The host's task class raised, or did not call the task.
        return describe(raised) if raised else ErrorInfo("NotCalled", "the task did not run")


def _for_celery(attempt: Attempt, told: Told) -> str:
    """What this returns or raises goes to Flower and the worker's log: never a run's values."""
    report, words = told
    summary = f"{attempt.kind} {attempt.number}: {report.outcome}"
    if report.error:
        raise AttemptFailed(f"{summary}: {words}")
    return summary
