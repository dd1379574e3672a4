"""A run's log as its users read it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sagaflow.core.decide import cause_of
from sagaflow.core.definitions import Step
from sagaflow.core.errors import NoResult
from sagaflow.core.evidence import Evidence
from sagaflow.core.log import Letter, Log, Ref
from sagaflow.core.states import FINAL, Cause, EventType, Outcome, Reason, RunState, StepState
from sagaflow.core.text import ErrorInfo


@dataclass(frozen=True)
class Failure:
    """Why a run is rolling back, or is parked on its way forward."""

    cause: Cause
    step: str | None
    reason: str

    def __str__(self) -> str:
        if self.step is None:
            return self.reason
        return f"{self.step} {self.cause}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class StepStatus:
    name: str
    state: StepState
    key: str | None
    attempts: int
    compensation: str | None
    compensation_key: str | None
    compensation_attempts: int
    started_at: datetime | None
    ended_at: datetime | None
    error: ErrorInfo | None  # The latest, of the step or its compensation.


@dataclass(frozen=True)
class DeadLetter:
    run_id: str
    saga: str
    action: str
    reason: Reason
    detail: str
    opened_at: datetime
    resolved_at: datetime | None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def failure_of(log: Log, now: float) -> Failure | None:
    if event := log.first(EventType.ROLLBACK):
        step = event.ref.step if event.ref else None
        return Failure(Cause(event.data["cause"]), step, event.data["reason"])
    parkings = [letter for letter in log.letters if letter.parks]
    if parkings and log.state in (RunState.PARKED, RunState.CLOSED):
        letter = parkings[-1]
        evidence = Evidence(log, letter.ref, None, now)
        return Failure(cause_of(evidence), letter.ref.step, evidence.last_words())
    return None


def result_of(log: Log, step: Step[Any, Any], now: float) -> Any:
    if not isinstance(step, Step):
        raise TypeError(f"result() takes a step, as in result(charge), not {step!r}.")
    success = Evidence(log, Ref(step.name), step, now).success()
    if success and success.result is not None:
        return step.codec.decode(success.result)
    if log.pruned_at is not None:
        why = "the run was pruned"
    elif success:
        why = "what it returned could not be stored"
    elif step.name not in log.plan.steps:
        why = "it is not in the plan that this run started with"
    else:
        why = f"it is {status_of(log, step.name, now).state}"
    raise NoResult(f"Step {step.name!r} has no result in run {log.id!r}: {why}.")


def status_of(log: Log, name: str, now: float) -> StepStatus:
    """From the log alone, so that it reads the same whatever code is deployed."""
    step = Evidence(log, Ref(name), None, now)
    undo = Evidence(log, Ref(name).undo, None, now)
    attempts = sorted([*step.attempts, *undo.attempts], key=lambda attempt: attempt.seq)
    errors = [
        attempt.error or ErrorInfo("WorkerLost", "the attempt's lease lapsed")
        for attempt in attempts
        if attempt.error or attempt.outcome is Outcome.LOST
    ]
    ended_at = attempts[-1].ended_at if attempts else None
    return StepStatus(
        name=name,
        state=_compensation_state(undo) if undo.calls else _step_state(step),
        key=step.calls[-1].key if step.calls else None,
        attempts=len(step.calls),
        compensation=step.terms.compensation if step.calls else None,
        compensation_key=undo.calls[-1].key if undo.calls else None,
        compensation_attempts=len(undo.calls),
        started_at=moment(attempts[0].started_at) if attempts else None,
        ended_at=None if ended_at is None else moment(ended_at),
        error=errors[-1] if errors else None,
    )


def dead_letter_of(log: Log, letter: Letter) -> DeadLetter:
    resolved_at = None if letter.resolved_at is None else moment(letter.resolved_at)
    return DeadLetter(
        log.id,
        log.saga,
        letter.action,
        letter.reason,
        letter.detail,
        moment(letter.opened_at),
        resolved_at,
    )


def _step_state(step: Evidence) -> StepState:
    if step.success():
        return StepState.COMPLETED
    if step.doubts():
        return StepState.INDETERMINATE
    if step.last(EventType.SKIP):
        return StepState.SKIPPED
    if not step.calls:
        return StepState.PENDING
    wanted = step.log.state not in FINAL and not step.log.first(EventType.ROLLBACK)
    if step.running or (wanted and step.attempts_remain() and not step.last(EventType.PASSED)):
        return StepState.IN_PROGRESS
    return StepState.FAILED


def _compensation_state(undo: Evidence) -> StepState:
    if undo.success():
        return StepState.COMPENSATION_COMPLETE
    if undo.doubts():
        return StepState.COMPENSATION_INDETERMINATE
    wanted = undo.log.state not in FINAL and not undo.last(EventType.SKIP)
    if undo.running or (wanted and undo.attempts_remain()):
        return StepState.COMPENSATION_IN_PROGRESS
    return StepState.COMPENSATION_FAILED
