"""The Celery tasks: the coordinator, the probe, and one for each action."""

import logging
import os
from contextvars import ContextVar
from typing import Any

from celery import Task

from sagaflow.core.definitions import Action
from sagaflow.core.errors import DatabaseUnavailable, RunNotFound, SchemaError
from sagaflow.core.reports import Report
from sagaflow.core.states import Outcome
from sagaflow.core.text import ErrorInfo, describe, printable
from sagaflow.runtime import celery_internals
from sagaflow.runtime.attempts import run_attempt
from sagaflow.runtime.engine import Engine
from sagaflow.runtime.publisher import COORDINATE, PROBE, Message
from sagaflow.runtime.routes import task_name
from sagaflow.runtime.turn import Claim, Turn
from sagaflow.store import wakes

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

        def coordinate(task: Task, run_id: str, queue: str) -> None:
            turn = self._begin(task, run_id, queue)
            while turn and turn.claimed:
                self._run_inline(task, turn, turn.claimed)

        def probe(task: Task, sent_at: float, queue: str) -> None:
            try:
                wakes.probe_arrived(engine.database, queue, sent_at)
            except DatabaseUnavailable as error:
                logger.warning("A probe was dropped; another will come. %s", error)

        engine.celery.task(name=COORDINATE, **_OPTIONS)(coordinate)
        engine.celery.task(name=PROBE, **_OPTIONS)(probe)

    def add(self, action: Action[Any, Any]) -> None:
        def attempt(task: Task, run_id: str, queue: str) -> None:
            turn = _inline_turn.get() or self._begin(task, run_id, queue)
            _inline_turn.set(None)
            if turn and turn.claimed:
                report = run_attempt(turn)
                if not turn.claimed:
                    turn.end()
                if report.error:
                    raise AttemptFailed(str(report.error))

        attempt.__doc__ = action.__doc__
        name = task_name(action.side, action.name)
        self._engine.celery.task(name=name, **_OPTIONS)(attempt)

    def _begin(self, task: Task, run_id: str, queue: str) -> Turn | None:
        request = task.request
        worker = f"{request.hostname}:{os.getpid()}"
        turn = Turn(self._engine, Message(task.name, run_id, queue), worker, eager=request.is_eager)
        try:
            self._engine.require_schema()
            turn.begin()
            if not turn.claimed:
                turn.end()
        except RunNotFound:
            return None  # Rolled back, or not yet committed; then its wake-up is sent again.
        except (DatabaseUnavailable, SchemaError) as error:
            logger.error("Run %s will be woken again. %s", printable(run_id), error)
            return None
        return turn

    def _run_inline(self, coordinator: Task, turn: Turn, claim: Claim) -> None:
        celery, parent, attempt = self._engine.celery, coordinator.request, claim.attempt
        name = task_name(claim.action.side, claim.action.name)
        if name not in self._tracers:
            self._tracers[name] = celery_internals.inline_tracer(
                celery, celery.tasks[name], parent.hostname
            )
        request = celery_internals.inline_request(parent, attempt.id, name)
        _inline_turn.set(turn)
        try:
            traced = self._tracers[name](attempt.id, (turn.run_id, attempt.queue), {}, request)
        finally:
            reached = _inline_turn.get() is None
            _inline_turn.set(None)
        if not reached:  # The host's task class raised, or did not call the task.
            raised = traced.info and traced.info.retval
            error = describe(raised) if raised else ErrorInfo("NotCalled", "the task did not run")
            turn.report(Report(Outcome.NOT_STARTED, error=error))
        elif turn.claimed is claim:  # Our own fault, logged by the tracer. The lease will lapse.
            turn.claimed = None
