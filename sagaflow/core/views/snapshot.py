"""A run as a whole, as its users read it: why it failed, what stands, and its dead letters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.declare.context import Failure
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow, Entry, Log
from sagaflow.core.log.plan import WHOLE_RUN, Scope
from sagaflow.core.log.states import Cause, EntryType, Reason, Role, RunState
from sagaflow.core.rules import parts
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


def failure_of(log: Log, now: float, asker: Address | None = None) -> Failure | None:
    """For an action, that of the first rollback around it, so that it never changes."""
    if asker and (failed := parts.failed_around(log, asker)):
        return failure_in(parts.failure_entry(log, failed[-1]))
    if entry := log.first(EntryType.ROLLBACK):
        return failure_in(entry)
    if log.state not in (RunState.PARKED, RunState.CLOSED):
        return None
    left = log.first(EntryType.PART_LEFT)
    if log.state is RunState.CLOSED and left and left.address:
        return failure_in(parts.failure_entry(log, left.address))
    parkings = log.parking_letters()[:1] or [d for d in log.dead_letters.values() if d.parks]
    if not parkings:
        return None
    address = parkings[-1].address
    if address.role is Role.COMPENSATION:
        return failure_of(log, now, address)
    evidence = Evidence(log, address, None, now)
    return Failure(cause_of(evidence), str(address), evidence.last_words())


def failure_in(entry: Entry | None) -> Failure | None:
    """Of the entry that began a rollback."""
    if entry is None:
        return None
    step = entry.data.get("step", entry.address)
    return Failure(Cause(entry.data["cause"]), step and str(step), entry.data["reason"])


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


def standing(log: Log, now: float, scope: Scope = WHOLE_RUN) -> Standing:
    applied, in_doubt = [], []
    for address in log.started_steps(scope):
        step, undo = Evidence(log, address, None, now), Evidence(log, address.undo, None, now)
        if undo.success():
            continue
        if step.success() and not (undo.running or undo.doubts()):
            applied.append(str(address))
        elif step.success() or step.doubts() or step.running:
            in_doubt.append(str(address))
    return Standing(tuple(applied), tuple(in_doubt))
