"""A run's log as its users read it."""

from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.declare.context import Failure
from sagaflow.core.log.log import Log
from sagaflow.core.log.rows import DeadLetterRow
from sagaflow.core.log.states import Cause, EntryType, Reason, RunState
from sagaflow.core.rules.decision import cause_of
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.times import moment


@dataclass(frozen=True)
class DeadLetter:
    """Something that needs a person, or did until `resolved_at`."""

    run_id: str
    saga: str
    action: str
    reason: Reason | str
    detail: str
    opened_at: datetime
    resolved_at: datetime | None


def failure_of(log: Log, now: float) -> Failure | None:
    if entry := log.first(EntryType.ROLLBACK):
        step = str(entry.address) if entry.address else None
        return Failure(Cause(entry.data["cause"]), step, entry.data["reason"])
    parkings = [letter for letter in log.dead_letters.values() if letter.parks]
    if parkings and log.state in (RunState.PARKED, RunState.CLOSED):
        letter = parkings[-1]
        evidence = Evidence(log, letter.address, None, now)
        return Failure(cause_of(evidence), str(letter.address), evidence.last_words())
    return None


def dead_letter_of(log: Log, letter: DeadLetterRow) -> DeadLetter:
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
