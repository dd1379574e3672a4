"""What a worker does with a run whose next action it cannot take: it leaves it for another."""

from sagaflow.core.letters import add_alert
from sagaflow.core.log import Event, Log, Ref
from sagaflow.core.states import EventType


def postpone(log: Log, ref: Ref, why: str, now: float, alert_after: float) -> float:
    """Uses no attempt, and alerts once if nobody takes it. Returns when to offer it again."""
    attempts = log.attempts_of(ref)
    since = attempts[-1].seq if attempts else 0
    seen = {event.type: event for event in log.events_of(ref) if event.seq > since}
    first = seen.get(EventType.STEP_MISSING)
    if first is None:
        first = Event(EventType.STEP_MISSING, ref, {"note": why})
        log.add_event(first, now)
    waited = now - first.at
    if waited >= alert_after and EventType.NO_WORKER not in seen:
        log.add_event(Event(EventType.NO_WORKER, ref), now)
        add_alert(log, "step.missing", ref.step, "missing", f"no worker can go on: {why}")
    return now + min(max(waited / 4, 0.5), 15)
