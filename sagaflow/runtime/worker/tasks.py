"""The Celery tasks: the coordinator, the probe, and one for each action."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any

from celery import Task, signals

from sagaflow.core.changes.reports import Report
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, RunNotFound, SchemaError
from sagaflow.core.log.formats import RunTooNew
from sagaflow.core.log.states import Outcome
from sagaflow.core.text.printing import ErrorInfo, describe, printable
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls.error_summaries import frames_of
from sagaflow.runtime.calls.pool_child import shielded
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events import intake
from sagaflow.runtime.wakeups.batches import in_groups
from sagaflow.runtime.wakeups.publisher import COORDINATE, DELIVER, PROBE, Message
from sagaflow.runtime.wakeups.routes import task_name
from sagaflow.runtime.worker.attempts import run_attempt, words_for
from sagaflow.runtime.worker.log_context import logging_about
from sagaflow.runtime.worker.task_events import EventSender, TaskEvents
from sagaflow.runtime.worker.turn import TURN_SECONDS, Claim, Turn
from sagaflow.store import runs, wakes
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.runs import Loaded

logger = logging.getLogger("sagaflow")

# How the coordinator hands its claim to the task that it runs in-process.
_inline_turn: ContextVar[Turn | None] = ContextVar("sagaflow_turn", default=None)


class AttemptFailed(Exception):
    """Shows Celery and Flower a failure that is already in the saga log."""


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
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tracers: dict[str, celery_internals.Tracer] = {}
        self._event_sender = PerProcess(partial(EventSender, engine.celery))
        for ending in (signals.worker_process_shutdown, signals.worker_shutdown):
            ending.connect(self._flush_events)

        def coordinate(task: Task, run_id: str, queue: str, more: Sequence[str] = ()) -> None:
            if more:
                self._take_turns(task, [run_id, *more], queue)
            else:
                self._take_turn(task, run_id, queue)

        def probe(task: Task, sent_at: float, queue: str) -> None:
            try:
                wakes.probe_arrived(engine.database, queue, sent_at)
            except (DatabaseRefused, DatabaseUnavailable) as error:
                logger.warning("A probe was dropped; another will come. %s", error)

        def deliver_events(task: Task, saga: str, queue: str) -> None:
            try:
                if task.request.is_eager:
                    intake.deliver_all(engine)
                elif intake.deliver(engine, saga) >= intake.BATCH:
                    engine.send([Message(DELIVER, saga, queue)])
            except DatabaseRefused as error:
                engine.alarm.get().sound(error, f"events cannot start saga {saga}")
            except DatabaseUnavailable as error:
                logger.warning("The events of saga %s will be offered again. %s", saga, error)

        engine.celery.task(name=DELIVER, **_OPTIONS)(deliver_events)
        engine.celery.task(name=COORDINATE, **_OPTIONS)(shielded(coordinate, self._flush_events))
        engine.celery.task(name=PROBE, **_OPTIONS)(probe)

    def add(self, action: Action[Any, Any]) -> None:
        def attempt(task: Task, run_id: str, queue: str) -> str:
            with logging_about(run_id, action.name):
                inline = _inline_turn.get()
                _inline_turn.set(None)
                turn = inline or self._begin(task, run_id, queue)
                summary = _attempt_for_celery(turn)
                if turn and not inline:
                    turn.leave()
                return summary

        attempt.__doc__ = action.__doc__
        name = task_name(action.role, action.name)
        self._engine.celery.task(name=name, **_OPTIONS)(shielded(attempt, self._flush_events))

    def _take_turn(self, task: Task, run_id: str, queue: str, loaded: Loaded | None = None) -> None:
        with logging_about(run_id):
            turn = self._begin(task, run_id, queue, loaded)
            events = self._events_of(task, turn) if turn else None
            while turn and turn.claimed:
                with logging_about(run_id, turn.claimed.attempt.action):
                    self._run_inline(task, turn, turn.claimed, events)
            if turn:
                turn.leave()

    def _take_turns(self, task: Task, run_ids: list[str], queue: str) -> None:
        """If the runs are slow, the rest go back in groups of as many as were reached."""
        engine, ends_at, given = self._engine, monotonic() + TURN_SECONDS, len(run_ids)
        try:
            logs: dict[str, Loaded] = {}
            with suppress(DatabaseRefused, RunTooNew):  # Then each is read alone.
                logs = runs.load_many(engine.database, run_ids)
            while run_ids and monotonic() < ends_at:
                run_id = run_ids.pop(0)
                try:
                    self._take_turn(task, run_id, queue, logs.pop(run_id, None))
                except Exception as error:  # Its fault is not that of the runs behind it.
                    failure = type(error).__name__ + frames_of(error)
                    logger.error("Run %s will be woken again: %s", printable(run_id), failure)
            if run_ids:
                wakes.note_sent_again(engine.database, run_ids, queue)
                engine.send(list(in_groups(run_ids, queue, max(given - len(run_ids), 1))))
        except (DatabaseRefused, DatabaseUnavailable, SchemaError) as error:
            logger.error("%d runs will be woken again. %s", len(run_ids), error)

    def _begin(
        self, task: Task, run_id: str, queue: str, loaded: Loaded | None = None
    ) -> Turn | None:
        request = task.request
        worker = f"{request.hostname}:{os.getpid()}"
        turn = Turn(self._engine, Message(task.name, run_id, queue), worker, eager=request.is_eager)
        try:
            self._engine.require_schema()
            turn.begin(loaded)
            if not turn.claimed:
                turn.end()
        except RunNotFound:
            return None  # Rolled back, or not yet committed; then its wake-up is sent again.
        except (DatabaseRefused, RunTooNew) as error:
            self._pass_on(turn, queue, error)
            return None
        except (DatabaseUnavailable, SchemaError) as error:
            logger.error("Run %s will be woken again. %s", printable(run_id), error)
            return None
        return turn

    def _pass_on(self, turn: Turn, queue: str, error: DatabaseRefused | RunTooNew) -> None:
        if turn.eager:
            raise error
        if isinstance(error, RunTooNew):
            logger.warning("%s It is left for another worker.", printable(str(error)))
        else:
            self._engine.alarm.get().sound(error, "it cannot go on", run_id=turn.run_id)
        with suppress(DatabaseRefused, DatabaseUnavailable):  # Then a probe will find it.
            wakes.put_off(self._engine.database, turn.run_id, queue)

    def _events_of(self, coordinator: Task, turn: Turn) -> TaskEvents | None:
        """None while task events are off, and when every action is a message with its own."""
        request = coordinator.request
        if not (self._engine.settings.inline and celery_internals.task_events_on(request)):
            return None
        events = TaskEvents(self._event_sender.get(), request, turn.run_id)
        events.lost(turn.loaded.log, turn.claimed.attempt if turn.claimed else None)
        return events

    def _flush_events(self, **_: object) -> None:
        self._event_sender.get().flush()

    def _run_inline(
        self, coordinator: Task, turn: Turn, claim: Claim, events: TaskEvents | None
    ) -> None:
        celery, parent, attempt = self._engine.celery, coordinator.request, claim.attempt
        name = task_name(claim.action.role, claim.action.name)
        if name not in self._tracers:
            self._tracers[name] = celery_internals.inline_tracer(
                celery, celery.tasks[name], parent.hostname
            )
        request = celery_internals.inline_request(parent, attempt.id, name)
        if events:
            events.started(attempt)
        _inline_turn.set(turn)
        try:
            traced = self._tracers[name](attempt.id, (turn.run_id, attempt.queue), {}, request)
        except BaseException as stop:  # Revoking with terminate raises SystemExit in the action.
            if events:
                events.failed(attempt, AttemptFailed(f"stopped by {type(stop).__name__}"))
            raise
        finally:
            reached = _inline_turn.get() is None
            _inline_turn.set(None)
        raised = traced.info and traced.info.retval
        if events and reached and not raised:
            events.succeeded(attempt, traced.retval)
        elif events and isinstance(raised, AttemptFailed):
            events.failed(attempt, raised)
        elif events:  # Another's exception, whose text stays out of Flower.
            why = type(raised).__name__ if raised else "the task did not run"
            events.failed(attempt, AttemptFailed(why))
        if not reached:  # The host's task class raised, or did not call the task.
            error = describe(raised) if raised else ErrorInfo("NotCalled", "the task did not run")
            turn.report(Report(Outcome.NOT_STARTED, error=error))
        elif turn.claimed is claim:  # Our own fault, logged by the tracer. The lease will lapse.
            turn.claimed = None


def _attempt_for_celery(turn: Turn | None) -> str:
    """What this returns or raises goes to Flower and the worker's log: never a run's values."""
    if turn is None or turn.claimed is None:
        return "nothing to do"
    attempt = turn.claimed.attempt
    report = run_attempt(turn)
    if not turn.claimed:
        turn.end()
    summary = f"{attempt.kind} {attempt.number}: {report.outcome}"
    if report.error:
        raise AttemptFailed(f"{summary}: {words_for(turn, report)}")
    return summary
