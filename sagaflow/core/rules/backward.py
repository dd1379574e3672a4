"""Rolls a scope back: first resolves doubt, then compensates, newest first (rules 5 to 7)."""

from collections.abc import Sequence
from typing import NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.plan import Scope
from sagaflow.core.log.states import EntryType, Reason
from sagaflow.core.rules.decision import NewDeadLetter, Owed, Progress, Situation, dead_letter
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, Work


class Undoing(NamedTuple):
    """How a rollback stands, with its work if it is busy and its dead letter if it is blocked."""

    progress: Progress
    work: Sequence[Work] = ()
    dead_letter: NewDeadLetter | None = None


def roll_back(run: Situation, scope: Scope) -> Undoing:
    news, hold_up = run.log.attempts.step_news + run.log.entries.count, None
    owed = run.bookmarks.backward.get(scope)
    if owed is None or owed.news != news:
        owed, hold_up = _survey(run, scope)
    steps, done, left_standing, _ = owed
    undoing = None
    while done < len(steps) and not (undoing := _compensate(run, steps[done])):
        left_standing |= not run.evidence(steps[done].undo).success()
        done += 1
    if hold_up:
        return undoing or hold_up  # Nothing interrupts a compensation that has begun.
    run.bookmarks.backward[scope] = Owed(steps, done, left_standing, news)
    return undoing or Undoing(Progress.FAILED if left_standing else Progress.DONE)


def obstacle_to_rollback(step: Evidence) -> Reason | None:
    """Why a step that nothing more is tried for can be neither undone nor passed over."""
    contract = step.contract
    if step.doubts() and not step.success() and not contract.may_fail_in_doubt:
        return Reason.INDETERMINATE
    if step.lacks_result() and contract.compensation and not contract.safe_if_absent:
        return Reason.UNSTORABLE_RESULT
    return None


def _survey(run: Situation, scope: Scope) -> tuple[Owed, Undoing | None]:
    """What is to be undone, in order, and what must be cleared up before more of it begins."""
    log = run.log
    begun: list[Address] = []
    owed: list[tuple[int, Address]] = []
    unresolved: list[Work | Verdict] = []
    blocked: list[tuple[Evidence, Reason]] = []
    left_standing = False
    for address in log.started_steps(scope):
        if log.attempts.of(address.undo):
            begun.append(address)
            continue
        step = run.evidence(address)
        contract, success = step.contract, step.success()
        match run.judge(step, stopping=True):
            case Work() | Verdict.RUNNING as waiting:
                unresolved.append(waiting)
            case Verdict.APPLIED if contract.irreversible:
                left_standing = True
                if not log.first(EntryType.COMPENSATE):
                    blocked.append((step, Reason.IRREVERSIBLE))
            case _ if reason := obstacle_to_rollback(step):
                blocked.append((step, reason))
            case Verdict.IN_DOUBT if contract.safe_if_absent:
                owed.append((step.calls[-1].seq, address))
            case Verdict.APPLIED if contract.compensation and success:
                owed.append((success.seq, address))
    if unresolved:
        work = [each for each in unresolved if isinstance(each, Work)]
        return Owed(begun), Undoing(Progress.BUSY, work)
    if blocked:
        return Owed(begun), _blocked(*blocked[0])
    newest_first = [address for _, address in sorted(owed, reverse=True)]
    return Owed(begun + newest_first, 0, left_standing), None


def _compensate(run: Situation, step: Address) -> Undoing | None:
    """None once it is done, or an operator has given it up."""
    undo = run.evidence(step.undo)
    if undo.last(EntryType.SKIP):
        quiet = Work(undo.address, None, undo.quiet_at())
        return Undoing(Progress.BUSY, [quiet]) if run.now < quiet.at else None
    match run.judge(undo):
        case Work(address, kind, at):
            if not undo.calls:  # Not before its step has settled, or a slow call could follow it.
                at = max(at, run.evidence(step).settles_at())
            return Undoing(Progress.BUSY, [Work(address, kind, at)])
        case Verdict.RUNNING:
            return Undoing(Progress.BUSY)
        case Verdict.FAILED:
            return _blocked(undo, Reason.COMPENSATION_FAILED)
        case Verdict.IN_DOUBT:
            return _blocked(undo, Reason.COMPENSATION_INDETERMINATE)
    return None


def _blocked(action: Evidence, reason: Reason) -> Undoing:
    return Undoing(Progress.BLOCKED, (), dead_letter(action, reason))
