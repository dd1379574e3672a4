"""What a run does next: a pure function of its plan and log, the definitions and the time."""

from collections.abc import Iterable

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry, Log
from sagaflow.core.log.states import FINAL, Cause, EntryType, RunState
from sagaflow.core.rules.backward import roll_back
from sagaflow.core.rules.decision import Decision, Progress, Situation, rollback
from sagaflow.core.rules.evidence import TAKEN_UP_AGAIN, Evidence
from sagaflow.core.rules.forward import Forward, next_action
from sagaflow.core.rules.holding import giving_way
from sagaflow.core.rules.verdict import Verdict, Work, judge

_WHILE_ROLLING_BACK = {
    Progress.DONE: RunState.COMPENSATED,
    Progress.BUSY: RunState.COMPENSATING,
    Progress.BLOCKED: RunState.PARKED,
    Progress.FAILED: RunState.CLOSED,
}


def decide(run: Situation) -> Decision | list[Entry]:
    """Entries are turning points: add them to the log, then decide again."""
    run.findings = []
    decision = next_for(run)
    return run.findings or ([decision] if isinstance(decision, Entry) else decision)


def lock_due_at(log: Log) -> float | None:
    """When a worker must ask the store for the run's lock, or hand it back. None if neither."""
    if log.lock is None or log.pruned_at is not None:
        return None
    if log.state not in FINAL:
        return None if log.first(EntryType.LOCK_TAKEN) or log.first(EntryType.LOCK_WAIT) else 0
    if log.first(EntryType.LOCK_RELEASED):
        return None
    # A run that was closed by hand may have a slow call, to land on top of the next run (rule 3).
    unanswered = log.attempts.unanswered() if log.state is RunState.CLOSED else ()
    return max((Evidence(log, address, None, 0).quiet_at() for address in unanswered), default=0)


def next_for(run: Situation) -> Decision | Entry | list[Entry]:
    """Whatever its findings, which only a writer needs."""
    log = run.log
    if log.state in FINAL:
        owed = log.plan.on_rollback if log.first(EntryType.ROLLBACK) else ()  # Even once closed.
        pending = _hook_work(run, [*owed, *_retried_hooks(log)])
        return pending if isinstance(pending, Entry) else Decision(log.state, pending or [])
    if log.first(EntryType.ROLLBACK):
        return _backward(run)
    if (cancel := log.first(EntryType.CANCEL_WANTED)) and not run.point_of_no_return():
        return rollback(Cause.CANCELLED, "cancelled", **cancel.data)
    if log.deadline is not None and run.now >= log.deadline:
        if not run.point_of_no_return():
            return rollback(Cause.DEADLINE, "the saga's deadline passed")
        if not log.first(EntryType.DEADLINE_MISSED):
            return Entry(EntryType.DEADLINE_MISSED)
    if log.lock is not None and not log.first(EntryType.LOCK_TAKEN):
        return Decision(RunState.RUNNING, waiting=True)
    decision = Forward(run).decide()
    if log.plan.has_parts and isinstance(decision, Decision):
        return list(giving_way(run, decision.work)) or decision
    return decision


def _backward(run: Situation) -> Decision | Entry:
    """The hooks run beside the compensations, and hold back only the run's end."""
    progress, work, dead_letters = roll_back(run, None)
    state, plan = _WHILE_ROLLING_BACK[progress], run.log.plan
    pending = _hook_work(run, plan.hooks if progress is Progress.DONE else plan.on_rollback)
    if isinstance(pending, Entry):
        return pending
    if pending is not None and state in FINAL:
        state = RunState.COMPENSATING
    work = [*(pending or ()), *work]
    waiting = bool(work) and all(each.awaits_answer for each in work)
    return Decision(state, work, dead_letters, waiting and not run.log.attempts.running())


def _hook_work(run: Situation, names: Iterable[str]) -> list[Work] | Entry | None:
    """None once they are all over. One that fails is reported and passed."""
    for name in names:
        action = next_action(run, Address(name))
        if action is None or action.given_up():
            continue
        match judge(action):
            case Work() as work:
                return [work]
            case Verdict.RUNNING:
                return []
            case Verdict.FAILED | Verdict.IN_DOUBT:
                return Entry(EntryType.HOOK_FAILED, action.address, action.new_terms())
    return None


def _retried_hooks(log: Log) -> list[str]:
    """Those that an operator has set going again, which they may do after the run has ended."""
    return [
        hook.name
        for hook in map(Address, log.plan.hooks)
        for entry in (*log.entries.of(hook), *log.entries.of(hook.condition))
        if entry.type in TAKEN_UP_AGAIN
    ]
