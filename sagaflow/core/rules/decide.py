"""What a run does next: a pure function of its plan and log, the definitions and the time."""

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.states import FINAL, Cause, EntryType, RunState
from sagaflow.core.rules.backward import roll_back
from sagaflow.core.rules.decision import Decision, Situation, rollback
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.forward import Forward
from sagaflow.core.rules.hooks import hook_work, retried_hooks
from sagaflow.core.rules.verdict import Work

ABOUT_THE_LOCK = Work(Ref(""), None)


def decide(log: Log, catalog: Catalog, now: float) -> Decision | list[Event]:
    """Events are turning points: add them to the log, then decide again."""
    run = Situation(log, catalog, now)
    decision = _decide(run)
    if run.findings:
        return run.findings
    if isinstance(decision, Event):
        return [decision]
    if isinstance(decision, Decision) and (at := lock_due_at(log, decision.state)) is not None:
        decision.work.append(ABOUT_THE_LOCK._replace(at=at))
    return decision


def lock_due_at(log: Log, state: RunState) -> float | None:
    """When a worker must ask the store for the run's lock, or hand it back. None if neither."""
    if log.lock is None or log.pruned_at is not None:
        return None
    if state not in FINAL:
        return None if log.first(EntryType.LOCK_TAKEN) or log.first(EntryType.LOCK_WAIT) else 0
    if log.first(EntryType.LOCK_RELEASED):
        return None
    # A run that was closed by hand may have a slow call, to land on top of the next run (rule 3).
    unanswered = log.troubled if state is RunState.CLOSED else ()
    return max((Evidence(log, ref, None, 0).quiet_at() for ref in unanswered), default=0)


def _decide(run: Situation) -> Decision | Event | list[Event]:
    log = run.log
    if log.state in FINAL:
        owed = log.plan.on_rollback if log.first(EntryType.ROLLBACK) else ()  # Even once closed.
        pending = hook_work(run, [*owed, *retried_hooks(log)])
        return pending if isinstance(pending, Event) else Decision(log.state, pending or [])
    if log.first(EntryType.ROLLBACK):
        return _backward(run)
    if log.deadline is not None and run.now >= log.deadline:
        if not run.point_of_no_return():
            return rollback(Cause.DEADLINE, "the saga's deadline passed")
        if not log.first(EntryType.DEADLINE_MISSED):
            return Event(EntryType.DEADLINE_MISSED)
    if log.lock is not None and not log.first(EntryType.LOCK_TAKEN):
        return Decision(RunState.RUNNING, waiting=True)
    return Forward(run).decide()


def _backward(run: Situation) -> Decision | Event:
    """The hooks run beside the compensations, and hold back only the run's end."""
    decision = roll_back(run)
    plan = run.log.plan
    done = decision.state is RunState.COMPENSATED
    pending = hook_work(run, plan.hooks if done else plan.on_rollback)
    if isinstance(pending, Event):
        return pending
    if pending is not None:
        decision.work[:0] = pending
        if decision.state in FINAL:
            decision.state = RunState.COMPENSATING
    return decision
