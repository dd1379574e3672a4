"""A run as a whole, as its users read it: why it failed, what stands, and its dead letters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.declare.context import Failure
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow, Log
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
    about = letter.action, letter.reason, letter.detail
    return DeadLetter(log.id, log.saga, *about, moment(letter.opened_at), resolved_at)


@dataclass(frozen=True)
class Standing:
    """The steps whose effects have not been undone."""

    applied: tuple[str, ...]
    in_doubt: tuple[str, ...]

    def __str__(self) -> str:
        doubtful = [f"possibly {name}" for name in condensed(self.in_doubt)]
        return ", ".join([*condensed(self.applied), *doubtful]) or "nothing"


def condensed(addresses: Iterable[str]) -> Iterator[str]:
    """Many items of one step are counted, so that they cannot hide another step."""
    by_step: dict[str, list[str]] = {}
    for text in addresses:
        by_step.setdefault(Address.parse(text).name, []).append(text)
    for name, items in by_step.items():
        yield from items if len(items) <= 3 else [f"{name} ({len(items):,} items)"]


def standing(log: Log, now: float) -> Standing:
    applied, in_doubt = [], []
    for address in log.started_steps():
        step, undo = Evidence(log, address, None, now), Evidence(log, address.undo, None, now)
        if undo.success():
            continue
        if step.success() and not (undo.running or undo.doubts()):
            applied.append(str(address))
        elif step.success() or step.doubts() or step.running:
            in_doubt.append(str(address))
    return Standing(tuple(applied), tuple(in_doubt))
