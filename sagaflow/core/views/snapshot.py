"""A run's log as its users read it."""

from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.log.log import Letter, Log
from sagaflow.core.log.states import Cause, EntryType, Reason, RunState
from sagaflow.core.rules.decision import cause_of
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.times import moment


@dataclass(frozen=True)
class Failure:
    """Why a run is rolling back, or is parked on its way forward."""

    cause: Cause
    step: str | None
    reason: str

    def __str__(self) -> str:
        if self.step is None:
            return self.reason
        return f"{self.step} {self.cause.replace('_', ' ')}" + (
            f": {self.reason}" if self.reason else ""
        )


@dataclass(frozen=True)
class DeadLetter:
    run_id: str
    saga: str
    action: str
    reason: Reason | str
    detail: str
    opened_at: datetime
    resolved_at: datetime | None


def failure_of(log: Log, now: float) -> Failure | None:
    if event := log.first(EntryType.ROLLBACK):
        step = event.ref.step if event.ref else None
        return Failure(Cause(event.data["cause"]), step, event.data["reason"])
    parkings = [letter for letter in log.letters if letter.parks]
    if parkings and log.state in (RunState.PARKED, RunState.CLOSED):
        letter = parkings[-1]
        evidence = Evidence(log, letter.ref, None, now)
        return Failure(cause_of(evidence), letter.ref.step, evidence.last_words())
    return None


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
