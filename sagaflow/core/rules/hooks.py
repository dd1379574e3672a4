"""The steps of `on_rollback` and `on_compensated`. One that fails is reported and passed."""

from collections.abc import Iterable

from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.states import EntryType, Role
from sagaflow.core.rules.decision import Situation
from sagaflow.core.rules.evidence import TAKEN_UP_AGAIN
from sagaflow.core.rules.forward import next_action
from sagaflow.core.rules.verdict import Verdict, Work, judge


def hook_work(run: Situation, names: Iterable[str]) -> list[Work] | Event | None:
    """None once they are all over."""
    for name in names:
        action = next_action(run, name)
        if action is None or action.given_up():
            continue
        match judge(action):
            case Work() as work:
                return [work]
            case Verdict.RUNNING:
                return []
            case Verdict.FAILED | Verdict.IN_DOUBT:
                return Event(EntryType.HOOK_FAILED, action.ref)
    return None


def retried_hooks(log: Log) -> list[str]:
    """Those that an operator has set going again, which they may do after the run has ended."""
    return [
        name
        for name in log.plan.hooks
        for role in (Role.STEP, Role.CONDITION)
        if any(event.type in TAKEN_UP_AGAIN for event in log.events_of(Ref(name, role)))
    ]
