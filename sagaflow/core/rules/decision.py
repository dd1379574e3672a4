"""What `decide` answers, and the questions that both directions of a run ask."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.states import Cause, EntryType, Outcome, Reason, Role, RunState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, Work, judge


class Block(NamedTuple):
    """Why a run needs a person."""

    ref: Ref
    action: str
    reason: Reason
    summary: str  # In our own words, for the alert.
    with_text: str = ""  # The same with an error's text, if there is one.

    @property
    def detail(self) -> str:
        return self.with_text or self.summary


@dataclass(slots=True)
class Decision:
    state: RunState
    work: list[Work] = field(default_factory=list)
    block: Block | None = None
    waiting: bool = False  # For nothing but a timer, a signal or a lock.


@dataclass(slots=True)
class Situation:
    log: Log
    catalog: Catalog
    now: float
    findings: list[Event] = field(default_factory=list)  # What `judge` wants in the log.

    def judge(self, action: Evidence, *, stopping: bool = False) -> Verdict | Work:
        verdict = judge(action, stopping=stopping)
        if verdict is Verdict.IN_DOUBT and not action.left_in_doubt():
            self.findings.append(Event(EntryType.LEFT_IN_DOUBT, action.ref))
        return verdict

    def evidence(self, ref: Ref) -> Evidence:
        return Evidence(self.log, ref, self.catalog.action(ref), self.now)

    def point_of_no_return(self) -> str | None:
        """An irreversible step that is claimed, indeterminate or applied, if there is one."""
        for ref in started_steps(self.log):
            step = self.evidence(ref)
            if step.contract.irreversible and (step.running or step.success() or step.doubts()):
                return ref.step
        return None


def started_steps(log: Log) -> Iterator[Ref]:
    """Those that a rollback is about, which the hooks are not."""
    hooks = log.plan.hooks
    return (ref for ref in log.attempts if ref.role is Role.STEP and ref.step not in hooks)


def rollback(cause: Cause, reason: str, ref: Ref | None = None) -> Event:
    return Event(EntryType.ROLLBACK, ref, {"cause": cause, "reason": reason})


def cause_of(action: Evidence) -> Cause:
    if not action.calls:
        return Cause.TIMED_OUT  # Only a wait fails without a call.
    if lacks_result(action):
        return Cause.UNSTORABLE_RESULT
    if action.doubts():
        return Cause.INDETERMINATE
    rejected = any(call.outcome is Outcome.REJECTED for call in action.round())
    return Cause.REJECTED if rejected else Cause.FAILED


def lacks_result(step: Evidence) -> bool:
    success = step.success()
    return success is not None and success.result is None


def block(action: Evidence, reason: Reason, more: str = "") -> Block:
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
    return Block(action.ref, action.name, reason, *sentences)
