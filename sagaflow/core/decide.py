"""What a run does next: a pure function of its plan and log, the definitions and the time."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from sagaflow.core.catalog import Catalog
from sagaflow.core.evidence import Evidence
from sagaflow.core.log import Event, Log, Ref
from sagaflow.core.states import FINAL, Cause, EventType, Outcome, Reason, RunState, Side
from sagaflow.core.verdict import Verdict, Work, judge


class Block(NamedTuple):
    """Why a run needs a person."""

    ref: Ref
    action: str
    reason: Reason
    detail: str


@dataclass(slots=True)
class Decision:
    state: RunState
    work: list[Work] = field(default_factory=list)
    block: Block | None = None


def decide(log: Log, catalog: Catalog, now: float) -> Decision | Event:
    """An event is a turning point: add it to the log, then decide again."""
    if log.state in FINAL:
        return Decision(log.state)
    run = _Run(log, catalog, now)
    if log.first(EventType.ROLLBACK):
        return run.backward()
    if log.deadline is not None and now >= log.deadline:
        if not point_of_no_return(log, catalog, now):
            return rollback(Cause.DEADLINE, "the saga's deadline passed")
        if not log.first(EventType.DEADLINE_MISSED):
            return Event(EventType.DEADLINE_MISSED)
    return run.forward()


def rollback(cause: Cause, reason: str, ref: Ref | None = None) -> Event:
    return Event(EventType.ROLLBACK, ref, {"cause": cause, "reason": reason})


def point_of_no_return(log: Log, catalog: Catalog, now: float) -> str | None:
    """An irreversible step that is claimed, indeterminate or applied, if there is one."""
    for ref in log.attempts:
        step = Evidence(log, ref, catalog.action(ref), now)
        if step.terms.irreversible and (step.running or step.success() or step.doubts()):
            return ref.step
    return None


def cause_of(step: Evidence) -> Cause:
    if step.doubts():
        return Cause.INDETERMINATE
    rejected = any(call.outcome is Outcome.REJECTED for call in step.round())
    return Cause.REJECTED if rejected else Cause.FAILED


class _Run:
    def __init__(self, log: Log, catalog: Catalog, now: float) -> None:
        self.log = log
        self.catalog = catalog
        self.now = now

    def evidence(self, ref: Ref) -> Evidence:
        return Evidence(self.log, ref, self.catalog.action(ref), self.now)

    def forward(self) -> Decision | Event:
        names = self.log.plan.steps
        # Steps start in order, so all but the last one started are done with.
        started = bisect_left(names, True, key=lambda name: Ref(name) not in self.log.attempts)
        for index in range(max(started - 1, 0), len(names)):
            step = self.evidence(Ref(names[index]))
            if step.last(EventType.PASSED, EventType.SKIP):
                continue
            match judge(step):
                case Work() as work:
                    return Decision(RunState.RUNNING, [work])
                case Verdict.RUNNING:
                    return Decision(RunState.RUNNING)
                case Verdict.APPLIED if _lacks_result(step):
                    return _park(step, Reason.UNSTORABLE_RESULT)
                case Verdict.APPLIED:
                    continue
                case Verdict.IN_DOUBT if not (step.terms.harmless or step.terms.safe_if_absent):
                    return _park(step, Reason.INDETERMINATE)
                case _:
                    return self.after_failure(step)
        return Decision(RunState.COMPLETED)

    def after_failure(self, step: Evidence) -> Decision | Event:
        if step.terms.if_fails == "continue":
            return Event(EventType.PASSED, step.ref)
        if step.terms.if_fails == "park":
            return _park(step, Reason.INDETERMINATE if step.doubts() else Reason.FAILED)
        if passed := point_of_no_return(self.log, self.catalog, self.now):
            return _park(step, Reason.IRREVERSIBLE, f"; {passed} cannot be undone")
        return rollback(cause_of(step), step.last_words(), step.ref)

    def backward(self) -> Decision:
        owed: list[tuple[int, Evidence]] = []
        unresolved: list[Work | Verdict] = []
        blocks: list[Decision] = []
        left_standing = False
        for ref in self.log.attempts:
            if ref.side is Side.COMPENSATION:
                continue
            if ref.undo in self.log.attempts:
                undo = self.evidence(ref.undo)
                if undo.last(EventType.SKIP) and not undo.success():
                    left_standing = True
                elif unfinished := self.compensate(undo):
                    return unfinished  # Nothing interrupts a compensation.
                continue
            step = self.evidence(ref)
            terms = step.terms
            match judge(step, stopping=True):
                case Work() | Verdict.RUNNING as waiting:
                    unresolved.append(waiting)
                case Verdict.IN_DOUBT if terms.safe_if_absent:
                    owed.append((step.calls[-1].seq, step))
                case Verdict.IN_DOUBT if not terms.harmless:
                    blocks.append(_park(step, Reason.INDETERMINATE))
                case Verdict.APPLIED if terms.irreversible:
                    left_standing = True
                    if not self.log.first(EventType.COMPENSATE):
                        blocks.append(_park(step, Reason.IRREVERSIBLE))
                case Verdict.APPLIED if terms.compensation:
                    if _lacks_result(step) and not terms.safe_if_absent:
                        blocks.append(_park(step, Reason.UNSTORABLE_RESULT))
                    success = step.success()
                    owed.append((success.seq if success else 0, step))
        if unresolved:
            return Decision(RunState.COMPENSATING, [w for w in unresolved if isinstance(w, Work)])
        if blocks:
            return blocks[0]
        if owed:
            _, step = max(owed, key=lambda each: each[0])
            # Not before its step has settled, or a slow call could land after it.
            first = self.compensate(self.evidence(step.ref.undo), not_before=step.settles_at())
            assert first is not None
            return first
        return Decision(RunState.CLOSED if left_standing else RunState.COMPENSATED)

    def compensate(self, undo: Evidence, not_before: float = 0) -> Decision | None:
        match judge(undo):
            case Work() as work:
                return Decision(RunState.COMPENSATING, [work._replace(at=max(work.at, not_before))])
            case Verdict.RUNNING:
                return Decision(RunState.COMPENSATING)
            case Verdict.FAILED:
                return _park(undo, Reason.COMPENSATION_FAILED)
            case Verdict.IN_DOUBT:
                return _park(undo, Reason.COMPENSATION_INDETERMINATE)
        return None


def _lacks_result(step: Evidence) -> bool:
    success = step.success()
    return success is not None and success.result is None


def _park(action: Evidence, reason: Reason, more: str = "") -> Decision:
    count = len(action.calls)
    after = f"after {count} attempt{'s' * (count != 1)}: {action.last_words()}"
    if reason is Reason.UNSTORABLE_RESULT:
        error = next(a.error for a in action.attempts if a.outcome is Outcome.APPLIED)
        detail = f"was applied, but its result was not stored: {error.text if error else ''}"
    elif action.success():
        detail = "was applied and cannot be undone, but the run is rolling back"
    elif action.doubts():
        detail = f"may have been applied {after}"
    else:
        detail = f"failed {after}"
    block = Block(action.ref, action.name, reason, f"{action.name} {detail}{more}")
    return Decision(RunState.PARKED, block=block)
