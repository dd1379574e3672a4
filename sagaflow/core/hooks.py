"""The steps of `on_rollback` and `on_compensated`. One that fails is reported and passed."""

from collections.abc import Iterable

from sagaflow.core.decision import Situation
from sagaflow.core.evidence import TAKEN_UP_AGAIN
from sagaflow.core.forward import next_action
from sagaflow.core.log import Event, Log, Ref
from sagaflow.core.states import EventType, Side
from sagaflow.core.verdict import Verdict, Work, judge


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
                return Event(EventType.HOOK_FAILED, action.ref)
    return None


def retried_hooks(log: Log) -> list[str]:
    """Those that an operator has set going again, which they may do after the run has ended."""
    return [
        name
        for name in log.plan.hooks
        for side in (Side.STEP, Side.CONDITION)
        if any(event.type in TAKEN_UP_AGAIN for event in log.events_of(Ref(name, side)))
    ]
