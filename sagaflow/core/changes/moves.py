"""Records a person's move if the move rules allow it, and says beforehand where each leads."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sagaflow.core.changes.coordinate import advance
from sagaflow.core.changes.draft import Draft, resolve_letter
from sagaflow.core.errors import CannotCancel, InvalidValue, Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow, Entry, Log
from sagaflow.core.log.states import FINAL, LATE_NEWS, Cause, EntryType, Reason, Role, RunState
from sagaflow.core.move import RECOVERY, Advice, Move
from sagaflow.core.rules import moves as rules
from sagaflow.core.rules import parts
from sagaflow.core.rules.decide import decide
from sagaflow.core.rules.decision import Situation, rollback, rollback_after
from sagaflow.core.rules.moves import Objection, objection_to, renews_key
from sagaflow.core.text.printing import brief, command, literal
from sagaflow.core.text.times import clock_time
from sagaflow.core.values import tagged
from sagaflow.core.values.json_input import Typed, TypedFields, fields_to_type, type_name
from sagaflow.core.views.advice import advise

_FORWARD = (Move.RETRY, Move.APPLIED, Move.NOT_APPLIED, Move.SKIP)
_ONLY_CLOSED = (*LATE_NEWS, Reason.CALLBACK_FAILED)  # No other move answers these.
MAX_NOTE_LENGTH = 2000
LETTERS_SHOWN = 10
DONE = {
    Move.VERIFY: "sent to be verified",
    Move.RETRY: "retried",
    Move.APPLIED: "resolved as applied",
    Move.NOT_APPLIED: "resolved as not applied",
    Move.SKIP: "skipped",
    Move.COMPENSATE: "told to roll back",
    Move.CLOSE: "closed",
    Move.CANCEL: "cancelled",
}


class AlreadyMade(Refused):
    """The same move was made a moment before, by a second click or by someone else."""


class AlreadyCancelled(AlreadyMade, CannotCancel):
    """A second cancel by a person."""


class UnfitResult(InvalidValue):
    """The result that was given is not one that the step could have returned."""


@dataclass(frozen=True)
class Request:
    """News that a person asks for a move."""

    move: Move
    by: str | None = None
    note: str | None = None
    result: object = None
    new_key: bool = False
    # `letters_version` of the run as they saw it or, with an `action`, that dead letter's
    # `own_version`. What they found out about one parking says nothing about the next.
    seen: int | None = None
    action: str | None = None  # Whose dead letter it answers.

    def __post_init__(self) -> None:
        if self.result is not None and self.move is not Move.APPLIED:
            raise InvalidValue("A result goes only with applied. Leave it out.")
        if self.new_key and self.move is not Move.NOT_APPLIED:
            raise InvalidValue("A new key goes only with not applied. Leave it out.")
        if self.action is not None and self.move is Move.CANCEL:
            raise InvalidValue("A cancel is about the whole run. Leave the action out.")
        if not isinstance(self.action, str | None):
            raise InvalidValue(
                f"action must be a dead letter's action, such as 'charge[2]', not {self.action!r}."
            )
        check_note(self.note)

    def record(self, draft: Draft) -> None:
        """Raises `Refused`, with the reason and the safe alternatives."""
        try:
            self._answer(draft, self.letter(draft.log))
        except Refused as refusal:
            raise self.as_repeat(draft) or refusal from None

    def as_repeat(self, run: Situation) -> AlreadyMade | None:
        """Says who has made this very move, if someone has."""
        log = run.log
        entry = rules.made_already(log, self.move, self.action, self.seen)
        if entry is None or not self._says_the_same(run, entry):
            return None
        by = f" by {entry.data['by']}" if "by" in entry.data else ""
        now = f"is {log.state}"
        if self.move is Move.CANCEL:
            now = f"is already {log.state if log.state in FINAL else 'rolling back'}"
        elif any(letter.seq > entry.seq for letter in log.open_letters()):
            now = "has moved on since you read it, and has another dead letter now"
        elif log.open_letters():
            now += ", and has another dead letter"
        kind = AlreadyCancelled if self.move is Move.CANCEL else AlreadyMade
        return kind(
            f"Already {DONE[self.move]}{by} at {clock_time(entry.at)}, so nothing more was "
            f"recorded. Run {literal(log.id)} {now}."
        )

    def _says_the_same(self, run: Situation, entry: Entry) -> bool:
        if self.move is Move.APPLIED and entry.address:
            with suppress(InvalidValue):
                return bool(entry.data["result"] == _stored_result(run, entry.address, self.result))
            return False
        return not self.new_key or "new_key" in entry.data

    def letter(self, log: Log) -> DeadLetterRow | None:
        """The one that the move is about."""
        several = log.parking_letters()
        if self.action is None:
            if len(several) > 1 and not self._is_about_the_run(log):
                hint = "Name one with --action, or action=."
                if self.move is Move.CLOSE:
                    hint = "Close would end the run with all of them, once it is parked. Then "
                    hint += f"{command('show', log.id)} gives the command."
                raise self._refused(log, f"It has dead letters about {_listed(several)}. {hint}")
            return rules.first_answerable(log)
        letters = log.open_letters() if self.move is Move.CLOSE else rules.answerable(log)
        try:
            letter = letter_about(log, self.action, letters)
        except Refused as refusal:
            raise self._refused(log, refusal.reason) from None
        if self.move is Move.CLOSE and letter.parks and len(letters) > 1:
            raise self._refused(
                log,
                f"Close ends the whole run, which has dead letters about {_listed(letters)}. "
                "To answer this one alone, use resolve or skip.",
            )
        return letter

    def _is_about_the_run(self, log: Log) -> bool:
        """To close it with several dead letters, a person must have seen them all."""
        if self.move is Move.CLOSE:
            return self.seen is not None or bool(rules.letters_aside(log))
        return self.move is Move.CANCEL

    def _answer(self, draft: Draft, letter: DeadLetterRow | None) -> None:
        move = self.move
        if why := self._is_stale(draft.log, letter):
            raise self._refused(draft.log, why)
        objection = objection_to(move, draft, letter)
        if objection and move is Move.CANCEL:
            if objection is Objection.ROLLING_BACK and self.seen is None:
                return  # A program may repeat its cancel. A person is told.
            raise CannotCancel(advise(move, draft, None).reason)
        if objection:
            safe = [each for each in explain(draft, letter) if each.safe]
            raise self._refused(draft.log, advise(move, draft, letter).reason, safe)
        data = self.entry_data()
        if move is Move.CANCEL:
            draft.add(rollback(Cause.CANCELLED, "cancelled", **data))
        elif move is Move.CLOSE:
            _close(draft, letter, data, alone=self.action is not None)
        elif letter:
            if move is Move.APPLIED:
                data["result"] = _stored_result(draft, letter.address, self.result)
            make(move, draft, letter, data, draft.log.open_letters())

    def entry_data(self) -> dict[str, Any]:
        """What the run's history keeps of it, but for a result."""
        data: dict[str, Any] = {"by": brief(self.by, 200)} if self.by else {}
        if self.note:
            data["note"] = brief(self.note)
        if self.new_key:
            data["new_key"] = True
        return data

    def _is_stale(self, log: Log, letter: DeadLetterRow | None) -> str | None:
        if self.seen not in (None, self._version(log, letter)):
            now = "has another dead letter now" if log.open_letters() else f"is {log.state}"
            now += "" if log.open_letters() or self.move is Move.CANCEL else ", not parked"
            return f"The run has moved on since you read it, and {now}. Read it again."
        return None

    def _version(self, log: Log, letter: DeadLetterRow | None) -> int:
        named = letter if self.action is not None else None
        return rules.own_version(log, named) if named else rules.letters_version(log)

    def tied_to(self, log: Log) -> "Request":
        """To the dead letters in a snapshot, as `seen` ties it."""
        return replace(self, seen=self._version(log, self.letter(log) if self.action else None))

    def _refused(self, log: Log, why: str, safe: Sequence[Advice] = ()) -> Refused:
        kind = CannotCancel if self.move is Move.CANCEL else Refused
        return kind(f"Refused: {self.move} of run {literal(log.id)}. {why}", safe)


@dataclass(frozen=True)
class StandingCancel:
    """News of a cancel that is never refused, and takes effect as soon as it can, if ever."""

    by: str

    def record(self, draft: Draft) -> None:
        cancel, objection = Request(Move.CANCEL, self.by), objection_to(Move.CANCEL, draft, None)
        if objection is None:
            cancel.record(draft)
        elif objection is Objection.IRREVERSIBLE and not draft.log.first(EntryType.CANCEL_WANTED):
            draft.add(Entry(EntryType.CANCEL_WANTED, None, cancel.entry_data()))


def check_note(note: str | None) -> None:
    if note and len(note) > MAX_NOTE_LENGTH:
        raise InvalidValue(f"A note has at most {MAX_NOTE_LENGTH} characters; shorten this one.")


def letter_about(log: Log, action: str, letters: Sequence[DeadLetterRow]) -> DeadLetterRow:
    """By its action's name as a person types it. The item may be left out if only one fits."""

    def loose(name: str) -> str:
        return "".join(name.split()).casefold()

    fitting = [d for d in letters if d.action == action.strip()] or [
        d for d in letters if f"{loose(d.action)}[".startswith(f"{loose(action)}[")
    ]
    if len({letter.action for letter in fitting}) == 1:
        return min(fitting, key=lambda letter: letter.parks)
    typed = repr(brief(action, 200))
    if fitting:
        raise Refused(f"{typed} could mean {_listed(fitting)}. Give the whole name.")
    others = f"It has: {_listed(letters)}." if letters else f"It is {log.state}."
    raise Refused(f"The run has no dead letter about {typed} that this answers. {others}")


def _listed(letters: Sequence[DeadLetterRow]) -> str:
    more = len(letters) - LETTERS_SHOWN
    names = ", ".join(letter.action for letter in letters[:LETTERS_SHOWN])
    return f"{names} and {more:,} more" if more > 0 else names


def explain(run: Situation, letter: DeadLetterRow | None = None) -> list[Advice]:
    """The advice about each move that answers the dead letter, or else the run's first few."""
    log = run.log
    letters = [letter] if letter else log.parking_letters()[:LETTERS_SHOWN]
    about: Sequence[DeadLetterRow | None] = letters or rules.answerable(log)[:1]
    if log.plan.has_parts and log.parking_letters():
        decide(run)  # For its bookmarks, from which each trial then begins.
    advice = [
        advise(move, run, each, _rollback_after(move, run, each))
        for each in about or [None]
        for move in RECOVERY
        if move is not Move.CLOSE
    ]
    # Close is about them all, so it is no answer to one of several.
    about_one = letter and log.plan.has_parts and len(log.open_letters()) > 1
    return advice if about_one else [*advice, advise(Move.CLOSE, run, None)]


def _rollback_after(move: Move, run: Situation, letter: DeadLetterRow | None) -> str | None:
    """Tries the move on a draft, and says so if the run or the part would turn back."""
    log = run.log
    if not (letter and letter.parks and move in _FORWARD) or log.first(EntryType.ROLLBACK):
        return None
    if objection_to(move, run, letter):
        return None
    trial = Draft(log, run.catalog, run.now, run.bookmarks)
    data = {"result": "null"} if move is Move.APPLIED else {}
    make(move, trial, letter, data, log.open_letters())
    advance(trial)
    trial.now = max(run.now, run.evidence(letter.address).quiet_at())
    advance(trial)
    if entry := trial.log.first(EntryType.ROLLBACK):
        cause = f"{entry.address} failed" if entry.address else entry.data["reason"]
        return f"the run rolls back, since {cause}"
    around = log.plan.parts_around(letter.address)
    for entry in trial.changes.entries:
        if entry.type is EntryType.PART_FAILED and entry.address in around:
            return f"its part rolls back, since {entry.data['step']} failed"
        if entry.type is EntryType.PART_PASSED and entry.address in around:
            return "any next alternative is tried, since nothing in this one was done"
    return None


def make(
    move: Move,
    draft: Draft,
    letter: DeadLetterRow,
    data: dict[str, Any],
    among: Iterable[DeadLetterRow],
) -> None:
    """A move that the rules have allowed. `among` has every open dead letter about its action."""
    log, address = draft.log, letter.address
    if move is Move.COMPENSATE:
        part = parts.part_at_stake(log, address)
        kind = EntryType.COMPENSATE_PART if part else EntryType.COMPENSATE
        draft.add(Entry(kind, part or address, data))
        if not parts.is_rolling_back(log, address):
            draft.add(rollback_after(draft.evidence(address), part))
    else:
        # Or one outage would park the run once for each item.
        alike = rules.stopped_alike(draft, letter) if move is Move.RETRY else []
        for each in (address, *alike):
            renewal = {"new_key": True} if renews_key(move, draft.evidence(each)) else {}
            draft.add(Entry(rules.ENTRIES[move][0], each, data | renewal))
            if move is not Move.SKIP and not parts.is_rolling_back(log, each):
                for undone in parts.undone_around(log, each):
                    draft.add(Entry(EntryType.PART_RESUMED, undone))
    for other in among:
        if other.address == address and other.reason not in _ONLY_CLOSED:
            resolve_letter(draft, other)


def _close(draft: Draft, letter: DeadLetterRow | None, data: dict[str, Any], alone: bool) -> None:
    """`alone` keeps it to the dead letters about that one's action."""
    aside = rules.letters_aside(draft.log)
    aside = [each for each in aside if not (alone and letter) or each.action == letter.action]
    about = next(iter(aside), letter)
    draft.add(Entry(EntryType.CLOSE, about.address if about else None, data))
    for step in parts.late_effects(draft.log):
        if any(letter.address == step for letter in aside):  # Or a rollback would undo it again.
            draft.add(Entry(EntryType.UNDONE_BY_HAND, step.undo, {"result": "null"}))
    if not aside:
        draft.set_state(RunState.CLOSED)
    for each in aside or draft.log.parking_letters():
        resolve_letter(draft, each)


def _stored_result(run: Situation, address: Address, result: object) -> str:
    step = run.catalog.step(address.name) if address.role is Role.STEP else None
    annotation = step.codec.annotation if step else Any
    try:
        value = result.read(annotation) if isinstance(result, Typed | TypedFields) else result
        return step.codec.encode(value) if step else tagged.dump(value, "result")
    except InvalidValue as error:
        if step is None:
            raise
        fields = ", ".join(fields_to_type(annotation))
        kind = type_name(annotation) + (f", with the fields {fields}" if fields else "")
        raise UnfitResult(
            f"Give the result that {step.name} would have returned ({kind}): {error}"
        ) from None
