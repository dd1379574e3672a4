"""A run's log told as a timeline."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.declare.items import stored_items
from sagaflow.core.log.log import Attempt, Event, Log
from sagaflow.core.log.plan import indexes_of, slot_of
from sagaflow.core.log.states import FINAL, NO_ANSWER, EntryType, Kind, Outcome, Role
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.times import moment
from sagaflow.core.views.snapshot import failure_of

_UNTOLD = (EntryType.LOCK_RELEASED, EntryType.LEFT_IN_DOUBT)
_EVENT_TEXTS = {
    EntryType.PASSED: "failed, but is harmless: the run goes on",
    EntryType.DEADLINE_MISSED: "the deadline passed after the point of no return",
    EntryType.STEP_MISSING: "a worker could not take it",
    EntryType.NO_WORKER: "no worker has taken it; alerted",
    EntryType.WAITING: "waiting",
    EntryType.WOKE: "woke",
    EntryType.SIGNAL: "signal received",
    EntryType.TIMED_OUT: "no signal came in time",
    EntryType.HOOK_FAILED: "given up; the rollback is not held back",
    EntryType.LOCK_WAIT: "waiting for its lock",
    EntryType.LOCK_TAKEN: "took its lock",
    EntryType.RETRY: "given fresh attempts",
    EntryType.VERIFY: "sent to be verified",
    EntryType.RESOLVE_APPLIED: "declared applied",
    EntryType.RESOLVE_NOT_APPLIED: "declared not applied",
    EntryType.SKIP: "skipped",
    EntryType.COMPENSATE: "told to roll back what can be",
    EntryType.CLOSE: "settled by hand",
}


@dataclass(frozen=True)
class Entry:
    at: datetime
    action: str | None
    event: str
    text: str


def history_of(log: Log) -> tuple[Entry, ...]:
    return tuple(entry for _, entry in sorted(_entries(log), key=lambda each: each[0]))


def _entries(log: Log) -> Iterator[tuple[float, Entry]]:
    """Each with its place in the log. What has no number of its own is placed by its time."""
    numbered = [(0.0, Entry(moment(log.created_at), None, "started", f"{log.saga} started"))]
    timed = []
    for attempt in (attempt for attempts in log.attempts.values() for attempt in attempts):
        action = slot_of(attempt.action, indexes_of(attempt.ref.step))
        verb = "attempt" if attempt.kind is Kind.CALL else "verify"
        started = Entry(moment(attempt.started_at), action, verb, f"{verb} {attempt.number}")
        numbered.append((attempt.seq, started))
        if attempt.lost_at is not None:
            timed.append(Entry(moment(attempt.lost_at), action, *_loss(attempt)))
        if attempt.end_seq is not None:
            ended = Entry(moment(attempt.over_at), action, *_ending(log, attempt))
            numbered.append((attempt.end_seq, ended))
    told = (event for event in log.events if event.type not in _UNTOLD)
    numbered += [(event.seq, _event_entry(log, event)) for event in told]
    for letter in log.letters:
        word = "parked" if letter.parks else "dead_letter"
        text = f"dead letter: {letter.detail}"
        numbered.append((letter.seq, Entry(moment(letter.opened_at), letter.action, word, text)))
        if letter.resolved_at is not None:
            at = moment(letter.resolved_at)
            timed.append(Entry(at, letter.action, "resolved", "dead letter resolved"))
    if log.state in FINAL:
        timed.append(Entry(moment(log.updated_at), None, log.state, f"{log.saga} {log.state}"))
    yield from numbered
    later, before = sorted(numbered, key=lambda each: each[1].at, reverse=True), 0.0
    for entry in sorted(timed, key=lambda entry: entry.at):
        while later and later[-1][1].at <= entry.at:
            before = max(before, later.pop()[0])
        yield before + 0.5, entry


def _loss(attempt: Attempt) -> tuple[str, str]:
    what = "still running after its timeout" if attempt.overdue else "its worker was lost"
    if attempt.kind is Kind.VERIFY:
        return "cannot_tell", f"verify cannot tell: {what}"
    if not attempt.contract.leaves_doubt:
        return "failed", f"{_undone(attempt)}: {what}"
    return "indeterminate", f"may have been applied: {what}"


def _undone(attempt: Attempt) -> str:
    return "rolled back" if attempt.contract.atomic else "failed"


def _ending(log: Log, attempt: Attempt) -> tuple[str, str]:
    event, text = _outcome(log, attempt)
    if attempt.error and attempt.error.text and attempt.error.type in ("Rejected", "TryAgain"):
        text += f": {attempt.error.text}"
    elif attempt.error and attempt.error.type not in ("Rejected", "TryAgain"):
        text += f": {attempt.error}"
    quiet_at = Evidence(log, attempt.ref, None, attempt.over_at).quiet_at()
    if attempt.outcome is Outcome.APPLIED and attempt.over_at < quiet_at:
        text += f", and done once an earlier call has settled, at {_clock_time(quiet_at)}"
    if attempt.lost_at is not None:
        text = f"late report of attempt {attempt.number}: {text}"
    return event, text


def _outcome(log: Log, attempt: Attempt) -> tuple[str, str]:
    outcome = attempt.outcome
    if outcome is Outcome.APPLIED and attempt.ref.role is Role.CONDITION:
        return "decided", "true" if attempt.result == "true" else "false, so the step is skipped"
    if outcome is Outcome.APPLIED and attempt.ref.role is Role.ITEMS:
        return "decided", f"{len(stored_items(log, attempt.ref) or ())} item(s)"
    if outcome is Outcome.APPLIED:
        return "applied", "applied" if attempt.kind is Kind.CALL else "verify found it applied"
    if outcome is Outcome.NOT_APPLIED:
        settles_at = Evidence(log, attempt.ref, None, attempt.over_at).settles_at(attempt.seq)
        if attempt.started_at < settles_at:
            return "not_yet", "verify found nothing, but it could still be applied"
        return "not_applied", "verify found it not applied"
    if attempt.kind is Kind.VERIFY:
        return "cannot_tell", "verify cannot tell"
    if outcome in NO_ANSWER:
        if not attempt.contract.leaves_doubt:
            return "failed", _undone(attempt)
        return "indeterminate", "may have been applied"
    if outcome is Outcome.REJECTED:
        return "rejected", "rejected"
    return str(outcome), "not applied, try again" if outcome is Outcome.TRY_AGAIN else "not started"


def _clock_time(seconds: float) -> str:
    return f"{moment(seconds):%Y-%m-%d %H:%M:%S} UTC"


def _event_entry(log: Log, event: Event) -> Entry:
    rollback = event.type is EntryType.ROLLBACK
    text = f"rolling back: {failure_of(log, event.at)}" if rollback else _EVENT_TEXTS[event.type]
    if until := event.data.get("until"):
        text += f" until {_clock_time(until)}"
    if event.data.get("new_key"):
        text += ", with a new key"
    if by := event.data.get("by"):
        text += f" by {by}"
    if note := event.data.get("note"):
        text += f": {note}"
    action = Evidence(log, event.ref, None, event.at).name if event.ref and not rollback else None
    return Entry(moment(event.at), action, event.type, text)
