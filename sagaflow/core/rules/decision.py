"""What `decide` is asked and what it answers, and the questions that both directions share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry, Log
from sagaflow.core.log.plan import WHOLE_RUN, Scope
from sagaflow.core.log.states import Cause, EntryType, Outcome, Reason, Role, RunState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, Work, judge


class Progress(IntEnum):
    """How a node of the plan stands, going either way. A parent is at its worst child's."""

    DONE = auto()
    ASIDE = auto()  # Nothing in it can move but for a part's dead letter, which stops nothing else.
    BUSY = auto()
    BLOCKED = auto()  # It needs a person, and stops the rest of its part or of the run.
    FAILED = auto()  # Going forward, it is to be undone. Going back, some of it was left standing.


class NewDeadLetter(NamedTuple):
    """Why a run needs a person."""

    address: Address
    action: str
    reason: Reason
    summary: str  # In our own words, for the alert.
    with_text: str = ""  # The same with an error's text, if there is one.

    @property
    def detail(self) -> str:
        return self.with_text or self.summary


class Decision(NamedTuple):
    """The state that a run is in, and what is to be done in it."""

    state: RunState
    work: Sequence[Work] = ()
    dead_letters: Sequence[NewDeadLetter] = ()  # All that hold up the run, or a part of it.
    waiting: bool = False  # For nothing but a timer, a signal, an answer or a lock.


class Owed(NamedTuple):
    """The steps that a rollback is to undo: those it has begun on, and in order the rest."""

    begun: Sequence[Address]
    waiting: Sequence[Address] = ()
    taken: int = 0  # How many of `waiting` it has come to.
    left_standing: bool = False


@dataclass(slots=True)
class Bookmarks:
    """Where the walks have got to, so that a step costs the same however long its run is.

    They never change an answer.
    """

    # The unfinished children, and the next to begin. What is done stays done, so these hold.
    forward: dict[Scope, tuple[list[int], int]] = field(default_factory=dict)
    # These two hold until there is news of their scope.
    backward: dict[Scope, Owed] = field(default_factory=dict)
    aside: dict[Scope, Sequence[NewDeadLetter]] = field(default_factory=dict)  # Items.
    news_seen: tuple[int, int] = (0, 0)  # Of attempts, and of entries.

    def copy(self) -> "Bookmarks":
        return Bookmarks(
            self.forward.copy(), self.backward.copy(), self.aside.copy(), self.news_seen
        )

    def catch_up(self, log: Log) -> None:
        """Forgets what the news since the last call may have outdated."""
        (attempts, entries), plan = self.news_seen, log.plan
        self.news_seen = log.attempts.news_count, log.entries.news_count
        if not (self.backward or self.aside):
            return
        noted = set(log.entries.news_since(entries))
        for address in (*log.attempts.news_since(attempts), *noted):
            for loop, indexes in plan.turns_around(address):
                self.aside.pop(Scope(loop.body.id, indexes), None)
            if address.role is Role.PART:
                self.backward.pop(plan.scope_of(address), None)
            # A rollback's own progress changes nothing of what it owes.
            is_undo = address.role is Role.COMPENSATION and address not in noted
            if not is_undo or any(each.lost_at is not None for each in log.attempts.of(address)):
                for part in (None, *plan.parts_around(address)):
                    self.backward.pop(plan.scope_of(part), None)


@dataclass
class Situation:
    """A run's log, with the definitions and the time that it is judged by."""

    log: Log
    catalog: Catalog
    now: float
    bookmarks: Bookmarks = field(default_factory=Bookmarks)
    findings: list[Entry] = field(default_factory=list)  # What `judge` wants in the log.
    # The actions whose provider has just been found "paused" or "down", by `Address.whole`.
    shut: Mapping[Address, str] = field(default_factory=dict)

    def judge(self, action: Evidence, *, stopping: bool = False) -> Verdict | Work:
        verdict = judge(action, stopping=stopping)
        if verdict is Verdict.IN_DOUBT:
            terms = action.new_terms()
            if terms or not action.left_in_doubt():
                self.findings.append(Entry(EntryType.LEFT_IN_DOUBT, action.address, terms))
        return verdict

    def evidence(self, address: Address) -> Evidence:
        return Evidence(self.log, address, self.catalog.action(address), self.now)

    def point_of_no_return(self, scope: Scope = WHOLE_RUN) -> str | None:
        """An irreversible step that is claimed, indeterminate or applied, if there is one."""
        for step in map(self.evidence, self.log.started_steps(scope)):
            if step.contract.irreversible and (step.running or step.success() or step.doubts()):
                return str(step.address)
        return None


def rollback(cause: Cause, reason: str, address: Address | None = None, **more: str) -> Entry:
    return Entry(EntryType.ROLLBACK, address, {"cause": cause, "reason": reason, **more})


def rollback_after(action: Evidence, part: Address | None = None) -> Entry:
    """Of the part, or else of the whole run."""
    entry = rollback(cause_of(action), action.last_words(), action.address)
    if part is None:
        return entry
    failed = {"step": str(action.address), "role": action.address.role}
    return Entry(EntryType.PART_FAILED, part, {**entry.data, **failed})


def cause_of(action: Evidence) -> Cause:
    if action.address.name in action.log.plan.pauses:
        return Cause.TIMED_OUT
    if action.lacks_result():
        return Cause.UNSTORABLE_RESULT
    if action.doubts():
        return Cause.INDETERMINATE
    return Cause.REJECTED if action.was_rejected() else Cause.FAILED


Blocked = tuple[Evidence, Reason]


def needing_a_person(log: Log, blocked: Iterable[Blocked], *, now: bool) -> list[Blocked]:
    """Those whose dead letters are open. If there are none, and it is time, the first."""
    if len(blocked := list(blocked)) <= now:  # Spares each of a thousand parts a look at them all.
        return blocked
    known = {letter.address for letter in log.parking_letters()}
    return [each for each in blocked if each[0].address in known] or blocked[:now]


def dead_letter(action: Evidence, reason: Reason, more: str = "") -> NewDeadLetter:
    count = 0 if action.ran_out_of_rounds else len(action.calls)
    after = f" after {count} attempt{'s' * (count != 1)}" if count else ""
    summary = text = ""
    if reason is Reason.UNSTORABLE_RESULT:
        errors = [a.error.text for a in action.attempts if a.error and a.outcome is Outcome.APPLIED]
        errors += action.misfits().values()
        what, text = "was applied, but its result was not stored", f": {''.join(errors[:1])}"
        if action.address.name in action.log.plan.pauses:
            what = "has had a signal whose payload does not fit"
    elif reason is Reason.MATCH_TAKEN:
        error = (action.accepted() or action.calls[-1]).error
        what, summary = "gave a match that is already in use", ""
        text = f": {error and error.text}"
    elif reason is Reason.IRREVERSIBLE and action.success() and action.contract.irreversible:
        whole = action.log.first(EntryType.ROLLBACK)
        what = "was applied and cannot be undone, but "
        what += "the run is rolling back" if whole else "its part has failed"
    else:
        what = f"{'may have been applied' if action.doubts() else 'failed'}{after}"
        summary, text = f": {action.last_words(with_text=False)}", f": {action.last_words()}"
    sentences = (f"{action.name} {what}{ending}{more}" for ending in (summary, text))
    return NewDeadLetter(action.address, action.name, reason, *sentences)
