"""A run's log told as a timeline."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Entry, Log
from sagaflow.core.log.plan import Loop, WhenNode
from sagaflow.core.log.states import FINAL, NO_ANSWER, EntryType, Kind, Outcome, Role
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import literal
from sagaflow.core.text.times import clock_time, moment, span
from sagaflow.core.views.snapshot import failure_in

_UNTOLD = (
    EntryType.LOCK_RELEASED,
    EntryType.LEFT_IN_DOUBT,
    EntryType.PAST_ROUNDS,
    EntryType.TYPE_CHECKED,
)
_ENTRY_TEXTS = {
    EntryType.PASSED: "failed, but is harmless: the run goes on",
    EntryType.DEADLINE_MISSED: "the deadline passed after the point of no return",
    EntryType.CANCEL_WANTED: "asked to cancel, should its irreversible step fail,",
    EntryType.STEP_MISSING: "a worker could not take it",
    EntryType.NO_WORKER: "no worker has taken it; alerted",
    EntryType.WAITING: "waiting",
    EntryType.WOKE: "woke",
    EntryType.SIGNAL: "signal received",
    EntryType.ANSWER: "answer received",
    EntryType.TIMED_OUT: "no signal came in time",
    EntryType.HOOK_FAILED: "given up; the rollback is not held back",
    EntryType.GAVE_WAY: "gave way to the next alternative",
    EntryType.PART_UNDONE: "rolled back, with nothing left in doubt",
    EntryType.PART_LEFT: "rolled back, but for what was left standing",
    EntryType.PART_RESUMED: "taken up again",
    EntryType.PART_CHOSEN: "succeeded, so no other alternative is tried",
    EntryType.PART_PASSED: "passed over, since nothing in it was done",
    EntryType.LOCK_WAIT: "waiting for its lock",
    EntryType.LOCK_TAKEN: "took its lock",
    EntryType.RETRY: "given fresh attempts",
    EntryType.VERIFY: "sent to be verified",
    EntryType.RESOLVE_APPLIED: "declared applied",
    EntryType.RESOLVE_NOT_APPLIED: "declared not applied",
    EntryType.SKIP: "skipped",
    EntryType.COMPENSATE: "told to roll back what can be",
    EntryType.COMPENSATE_PART: "told to roll back what can be",
    EntryType.UNDONE_BY_HAND: "counted as undone by hand",
    EntryType.CLOSE: "settled by hand",
    EntryType.ERASE: "erased",
}


@dataclass(frozen=True)
class HistoryLine:
    """One line of `run.history`."""

    at: datetime
    action: str | None
    event: str
    text: str


_Omit = Callable[[Address], bool]


def history_of(log: Log, omit: _Omit = lambda address: False) -> tuple[HistoryLine, ...]:
    return tuple(line for _, line in sorted(_lines(log, omit), key=lambda each: each[0]))


def _lines(log: Log, omit: _Omit) -> Iterator[tuple[float, HistoryLine]]:
    """Each with its place in the log. What has no number of its own is placed by its time."""
    numbered = [(0.0, HistoryLine(moment(log.created_at), None, "started", f"{log.saga} started"))]
    timed = []
    for attempt in (each for each in log.attempts if not omit(each.address)):
        action = attempt.address.label(attempt.action)
        verb = "attempt" if attempt.kind is Kind.CALL else "verify"
        started = HistoryLine(moment(attempt.started_at), action, verb, f"{verb} {attempt.number}")
        numbered.append((attempt.seq, started))
        if attempt.lost_at is not None:
            timed.append(HistoryLine(moment(attempt.lost_at), action, *_loss(attempt)))
        if attempt.end_seq is not None:
            ended = HistoryLine(moment(attempt.over_at), action, *_ending(log, attempt))
            numbered.append((attempt.end_seq, ended))
    told = (entry for entry in log.entries if entry.type not in _UNTOLD)
    told = (entry for entry in told if not (entry.address and omit(entry.address)))
    numbered += [(entry.seq, _line_for(log, entry)) for entry in told]
    for letter in log.dead_letters.values():
        word = "parked" if letter.parks else "dead_letter"
        at, text = moment(letter.opened_at), f"dead letter: {letter.detail}"
        numbered.append((letter.seq, HistoryLine(at, letter.action, word, text)))
        if letter.resolved_at is not None:
            at = moment(letter.resolved_at)
            timed.append(HistoryLine(at, letter.action, "resolved", "dead letter resolved"))
    if log.state in FINAL:
        at = moment(log.updated_at)
        timed.append(HistoryLine(at, None, log.state, f"{log.saga} {log.state}"))
    yield from numbered
    later, before = sorted(numbered, key=lambda each: each[1].at, reverse=True), 0.0
    for line in sorted(timed, key=lambda line: line.at):
        while later and later[-1][1].at <= line.at:
            before = max(before, later.pop()[0])
        yield before + 0.5, line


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
    if error := attempt.error:
        said = error.text if error.type in ("Rejected", "TryAgain", "Unavailable") else str(error)
        text += said and f": {said}"
    quiet_at = Evidence(log, attempt.address, None, attempt.over_at).quiet_at()
    if attempt.outcome is Outcome.APPLIED and attempt.over_at < quiet_at:
        text += f", and done once an earlier call has settled, at {clock_time(quiet_at)}"
    if attempt.trial:
        text = f"trial while {attempt.provider} was down: {text}"
    if attempt.lost_at is not None:
        text = f"late report of attempt {attempt.number}: {text}"
    return event, text


def _outcome(log: Log, attempt: Attempt) -> tuple[str, str]:
    outcome = attempt.outcome
    if outcome is Outcome.APPLIED and attempt.contract.read_only:
        return "decided", _answer(log, attempt)
    if outcome is Outcome.APPLIED:
        return "applied", "applied" if attempt.kind is Kind.CALL else "verify found it applied"
    if outcome is Outcome.PENDING:
        match = json.loads(attempt.result or "null")
        found = "accepted" if attempt.kind is Kind.CALL else "verify found it accepted"
        return "pending", f"{found}, but not yet applied{_with_match(match)}"
    if attempt.kind is Kind.VERIFY and attempt.conclusive:
        return "rejected", "verify found it rejected"
    if outcome is Outcome.NOT_APPLIED and _follows_acceptance(log, attempt):
        return "not_yet", "verify found it not yet applied"
    if outcome is Outcome.NOT_APPLIED:
        settles_at = Evidence(log, attempt.address, None, attempt.over_at).settles_at(attempt.seq)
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
    if outcome is Outcome.UNAVAILABLE:
        return "unavailable", f"not applied, {attempt.provider} is unavailable"
    return str(outcome), "not applied, try again" if outcome is Outcome.TRY_AGAIN else "not started"


def _follows_acceptance(log: Log, ask: Attempt) -> bool:
    earlier = takewhile(lambda each: each.seq < ask.seq, log.attempts.of(ask.address))
    return any(each.outcome is Outcome.PENDING and each.key == ask.key for each in earlier)


def _with_match(match: str | None) -> str:
    return f", with match {literal(match)}" if match else ""


def _answer(log: Log, attempt: Attempt) -> str:
    address, result = attempt.address, attempt.result or ""
    if address.role is Role.PAUSE:
        said = json.loads(result)
        time = f"until {clock_time(said['until'])}" if "until" in said else span(said["seconds"])
        return time + _with_match(said.get("match"))
    if address.role is Role.ITEMS:
        return f"{len(log.attempts.items(address) or ())} item(s)"
    if result not in ("true", "false"):
        return (
            f"false, so another round follows{f' in {span(float(result))}' * bool(float(result))}"
        )
    skips = result == "false" and not isinstance(log.plan.nodes.get(address.name), Loop | WhenNode)
    return "false, so the step is skipped" if skips else result


def _line_for(log: Log, entry: Entry) -> HistoryLine:
    rollback = entry.type in (EntryType.ROLLBACK, EntryType.PART_FAILED)
    text = f"rolling back: {failure_in(entry)}" if rollback else _ENTRY_TEXTS[entry.type]
    if until := entry.data.get("until"):
        text += f" until {clock_time(until)}"
    if entry.type is EntryType.ANSWER:
        reason = entry.data.get("rejected")
        text += ": applied" if reason is None else f": rejected{reason and f': {reason}'}"
    if entry.data.get("new_key"):
        text += ", with a new key"
    if by := entry.data.get("by"):
        text += f" by {by}"
    if note := entry.data.get("note"):
        text += f": {note}"
    about = None if entry.type is EntryType.ROLLBACK else entry.address
    action = about and Evidence(log, about, None, entry.at).name
    if about and about.role is Role.PART:
        first = log.plan.steps_below(log.plan.scope_of(about).node)[0]
        action = f"part from {about.label(first)}"
    return HistoryLine(moment(entry.at), action, entry.type, text)
