"""Records a person's move if the move rules allow it, and says beforehand where each leads."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sagaflow.core.changes.coordinate import advance
from sagaflow.core.changes.draft import Draft, resolve_letter
from sagaflow.core.errors import CannotCancel, InvalidValue, Refused
from sagaflow.core.log.log import Entry
from sagaflow.core.log.states import Cause, EntryType, Reason, Role, RunState
from sagaflow.core.move import RECOVERY, Advice, Move
from sagaflow.core.rules import moves as rules
from sagaflow.core.rules.decision import Situation, rollback, rollback_after
from sagaflow.core.rules.moves import Objection, objection_to, target
from sagaflow.core.text.printing import brief
from sagaflow.core.values import tagged
from sagaflow.core.views.advice import advise

_ENTRIES = {
    Move.VERIFY: EntryType.VERIFY,
    Move.RETRY: EntryType.RETRY,
    Move.APPLIED: EntryType.RESOLVE_APPLIED,
    Move.NOT_APPLIED: EntryType.RESOLVE_NOT_APPLIED,
    Move.SKIP: EntryType.SKIP,
    Move.COMPENSATE: EntryType.COMPENSATE,
    Move.CLOSE: EntryType.CLOSE,
}
_FORWARD = (Move.RETRY, Move.APPLIED, Move.NOT_APPLIED, Move.SKIP)
_ONLY_CLOSED = (Reason.LATE_REPORT, Reason.CALLBACK_FAILED)  # No other move answers these.
MAX_NOTE_LENGTH = 2000


@dataclass(frozen=True)
class Request:
    """News that a person asks for a move."""

    move: Move
    by: str | None = None
    note: str | None = None
    result: object = None
    new_key: bool = False
    # `letters_version` of the run as they saw it. What they found out about one parking says
    # nothing about the next.
    seen: int | None = None
    # For one who chose from a list of dead letters: the action and reason of each.
    chosen: Collection[tuple[str, str]] = ()

    def __post_init__(self) -> None:
        if self.result is not None and self.move is not Move.APPLIED:
            raise InvalidValue("A result goes only with applied. Leave it out.")
        if self.new_key and self.move is not Move.NOT_APPLIED:
            raise InvalidValue("A new key goes only with not applied. Leave it out.")
        if self.note and len(self.note) > MAX_NOTE_LENGTH:
            raise InvalidValue(
                f"A note has at most {MAX_NOTE_LENGTH} characters; shorten this one."
            )

    def record(self, draft: Draft) -> None:
        """Raises `Refused`, with the reason and the safe alternatives."""
        move, refused = self.move, f"Refused: {self.move} of run {draft.log.id!r}."
        if why := self._is_stale(draft):
            raise (CannotCancel if move is Move.CANCEL else Refused)(f"{refused} {why}")
        objection = objection_to(move, draft)
        if objection and move is Move.CANCEL:
            if objection is Objection.ROLLING_BACK and self.seen is None:
                return  # A program may repeat its cancel. A person is told.
            raise CannotCancel(advise(move, draft).reason)
        if objection:
            safe = [] if self.chosen else [each for each in explain(draft) if each.safe]
            raise Refused(f"{refused} {advise(move, draft).reason}", safe)
        data: dict[str, Any] = {"by": brief(self.by, 200)} if self.by else {}
        if self.note:
            data["note"] = brief(self.note)
        if move is Move.APPLIED:
            data["result"] = _stored_result(draft, self.result)
        if self.new_key:
            data["new_key"] = True
        _make(move, draft, data)

    def _is_stale(self, draft: Draft) -> str | None:
        log, letter = draft.log, rules.target_letter(draft.log)
        if self.seen not in (None, rules.letters_version(log)):
            now = "has another dead letter now" if log.open_letters() else f"is {log.state}"
            now += "" if log.open_letters() or self.move is Move.CANCEL else ", not parked"
            return f"The run has moved on since you read it, and {now}. Read it again."
        if self.chosen and letter and (letter.action, letter.reason) not in self.chosen:
            return (
                f"It would {self.move} {letter.action} ({letter.reason}), "
                "which is not the dead letter that was chosen."
            )
        return None


def explain(run: Situation) -> list[Advice]:
    """The advice about each move that answers a dead letter."""
    return [advise(move, run, _rollback_after(move, run)) for move in RECOVERY]


def _rollback_after(move: Move, run: Situation) -> str | None:
    """Tries the move on a draft, and gives the cause if the run would turn back."""
    log, address = run.log, target(run.log)
    going_forward = log.state is RunState.PARKED and not log.first(EntryType.ROLLBACK)
    if not (address and going_forward and move in _FORWARD) or objection_to(move, run):
        return None
    trial = Draft(log, run.catalog, run.now, run.bookmarks)
    _make(move, trial, {"result": "null"} if move is Move.APPLIED else {})
    advance(trial)
    trial.now = max(run.now, run.evidence(address).quiet_at())
    advance(trial)
    if entry := trial.log.first(EntryType.ROLLBACK):
        return f"{entry.address} failed" if entry.address else str(entry.data["reason"])
    return None


def _make(move: Move, draft: Draft, data: dict[str, Any]) -> None:
    if move is Move.CANCEL:
        draft.add(rollback(Cause.CANCELLED, "cancelled", **data))
        return
    log, address = draft.log, target(draft.log)
    answered = rules.letters_aside(log) if move is Move.CLOSE else []
    draft.add(Entry(_ENTRIES[move], answered[0].address if answered else address, data))
    if move is Move.RETRY and address:  # Or one outage would park the run once for each item.
        for other in rules.stopped_alike(draft, address):
            draft.add(Entry(EntryType.RETRY, other, data))
    if move is Move.COMPENSATE and address and not log.first(EntryType.ROLLBACK):
        draft.add(rollback_after(draft.evidence(address)))
    if not answered:
        letters = log.open_letters()
        answered = [d for d in letters if d.address == address and d.reason not in _ONLY_CLOSED]
        if move is Move.CLOSE:
            draft.set_state(RunState.CLOSED)
    for letter in answered:
        resolve_letter(draft, letter)


def _stored_result(run: Situation, result: object) -> str:
    address = target(run.log)
    step = run.catalog.step(address.name) if address and address.role is Role.STEP else None
    if step is None:
        return tagged.dump(result, "result")
    try:
        return step.codec.encode(result)
    except InvalidValue as error:
        raise InvalidValue(
            f"Give the result that {step.name} would have returned (--result JSON): {error}"
        ) from None
