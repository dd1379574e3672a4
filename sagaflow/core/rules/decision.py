"""What `decide` is asked and what it answers, and the questions that both directions share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry, Log
from sagaflow.core.log.plan import WHOLE_RUN, Scope
from sagaflow.core.log.states import Cause, EntryType, Outcome, Reason, RunState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, Work, judge


class Progress(IntEnum):
    """How a node of the plan stands, going either way. A parent is at its worst child's."""

    DONE = auto()
    BUSY = auto()
    BLOCKED = auto()  # It needs a person.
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
    dead_letter: NewDeadLetter | None = None
    waiting: bool = False  # For nothing but a timer, a signal or a lock.


class Owed(NamedTuple):
    """The steps that a rollback is to undo, in order, and how many of them it has."""

    steps: list[Address]
    done: int = 0
    left_standing: bool = False
    news: int = -1  # How much the log had seen of steps. With any more, this is worked out again.


class Bookmarks(NamedTuple):
    """Where the walks have got to, so that a step costs the same however long its run is.

    They never change an answer.
    """

    forward: dict[Scope, tuple[list[int], int]]  # The unfinished children, and the next to begin.
    backward: dict[Scope, Owed]

    def copy(self) -> "Bookmarks":
        return Bookmarks(self.forward.copy(), self.backward.copy())


@dataclass
class Situation:
    """A run's log, with the definitions and the time that it is judged by."""

    log: Log
    catalog: Catalog
    now: float
    bookmarks: Bookmarks = field(default_factory=lambda: Bookmarks({}, {}))
    findings: list[Entry] = field(default_factory=list)  # What `judge` wants in the log.

    def judge(self, action: Evidence, *, stopping: bool = False) -> Verdict | Work:
        verdict = judge(action, stopping=stopping)
        if verdict is Verdict.IN_DOUBT and not action.left_in_doubt():
            self.findings.append(Entry(EntryType.LEFT_IN_DOUBT, action.address))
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


def rollback_after(action: Evidence) -> Entry:
    return rollback(cause_of(action), action.last_words(), action.address)


def cause_of(action: Evidence) -> Cause:
    if not action.calls:
        return Cause.TIMED_OUT  # Only a wait fails without a call.
    if action.lacks_result():
        return Cause.UNSTORABLE_RESULT
    if action.doubts():
        return Cause.INDETERMINATE
    rejected = any(call.outcome is Outcome.REJECTED for call in action.round())
    return Cause.REJECTED if rejected else Cause.FAILED


def dead_letter(action: Evidence, reason: Reason, more: str = "") -> NewDeadLetter:
    count = len(action.calls)
    after = f" after {count} attempt{'s' * (count != 1)}" if count else ""
    summary = text = ""
    if reason is Reason.UNSTORABLE_RESULT:
        error = next(a.error for a in action.attempts if a.outcome is Outcome.APPLIED)
        what, text = "was applied, but its result was not stored", f": {error and error.text}"
    elif action.success():
        what = "was applied and cannot be undone, but the run is rolling back"
    else:
        what = f"{'may have been applied' if action.doubts() else 'failed'}{after}"
        summary, text = f": {action.last_words(with_text=False)}", f": {action.last_words()}"
    sentences = (f"{action.name} {what}{ending}{more}" for ending in (summary, text))
    return NewDeadLetter(action.address, action.name, reason, *sentences)
