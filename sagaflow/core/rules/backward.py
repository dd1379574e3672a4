"""Rolls a run back: first resolves doubt, then compensates, newest first (rules 5 to 7)."""

from typing import NamedTuple

from sagaflow.core.log.log import ROLLBACK_PLACE, Ref
from sagaflow.core.log.states import EntryType, Reason, RunState
from sagaflow.core.rules.decision import (
    Block,
    Decision,
    Situation,
    block,
    lacks_result,
    started_steps,
)
from sagaflow.core.rules.verdict import Verdict, Work


class _Place(NamedTuple):
    """The log forgets it whenever there is news of a step."""

    owed: list[Ref]
    done: int
    left_standing: bool


def roll_back(run: Situation) -> Decision:
    log = run.log
    hold_up = None
    place = log.memo.get(ROLLBACK_PLACE)
    if place is None:
        place, hold_up = _survey(run)
    owed, done, left_standing = place
    decision = None
    while done < len(owed) and not (decision := _compensate(run, owed[done])):
        left_standing |= not run.evidence(owed[done].undo).success()
        done += 1
    if hold_up:
        return decision or hold_up  # Nothing interrupts a compensation that has begun.
    log.memo[ROLLBACK_PLACE] = _Place(owed, done, left_standing)
    return decision or Decision(RunState.CLOSED if left_standing else RunState.COMPENSATED)


def _survey(run: Situation) -> tuple[_Place, Decision | None]:
    """What is to be undone, in order, and what must be cleared up before more of it begins."""
    log = run.log
    begun: list[Ref] = []
    owed: list[tuple[int, Ref]] = []
    unresolved: list[Work | Verdict] = []
    blocks: list[Block] = []
    left_standing = False
    for ref in started_steps(log):
        if ref.undo in log.attempts:
            begun.append(ref)
            continue
        step = run.evidence(ref)
        contract, success = step.contract, step.success()
        match run.judge(step, stopping=True):
            case Work() | Verdict.RUNNING as waiting:
                unresolved.append(waiting)
            case Verdict.IN_DOUBT if contract.safe_if_absent:
                owed.append((step.calls[-1].seq, ref))
            case Verdict.IN_DOUBT if not contract.harmless:
                blocks.append(block(step, Reason.INDETERMINATE))
            case Verdict.APPLIED if contract.irreversible:
                left_standing = True
                if not log.first(EntryType.COMPENSATE):
                    blocks.append(block(step, Reason.IRREVERSIBLE))
            case Verdict.APPLIED if contract.compensation and success:
                owed.append((success.seq, ref))
                if lacks_result(step) and not contract.safe_if_absent:
                    blocks.append(block(step, Reason.UNSTORABLE_RESULT))
    if unresolved:
        work = [each for each in unresolved if isinstance(each, Work)]
        return _Place(begun, 0, left_standing), Decision(RunState.COMPENSATING, work)
    if blocks:
        return _Place(begun, 0, left_standing), Decision(RunState.PARKED, block=blocks[0])
    newest_first = [ref for _, ref in sorted(owed, reverse=True)]
    return _Place(begun + newest_first, 0, left_standing), None


def _compensate(run: Situation, step: Ref) -> Decision | None:
    """None once it is done, or an operator has given it up."""
    undo = run.evidence(step.undo)
    if undo.last(EntryType.SKIP):
        quiet = Work(undo.ref, None, undo.quiet_at())
        return Decision(RunState.COMPENSATING, [quiet]) if run.now < quiet.at else None
    match run.judge(undo):
        case Work(ref, kind, at):
            if not undo.calls:  # Not before its step has settled, or a slow call could follow it.
                at = max(at, run.evidence(step).settles_at())
            return Decision(RunState.COMPENSATING, [Work(ref, kind, at)])
        case Verdict.RUNNING:
            return Decision(RunState.COMPENSATING)
        case Verdict.FAILED:
            return Decision(RunState.PARKED, block=block(undo, Reason.COMPENSATION_FAILED))
        case Verdict.IN_DOUBT:
            return Decision(RunState.PARKED, block=block(undo, Reason.COMPENSATION_INDETERMINATE))
    return None
