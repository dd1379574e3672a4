"""What a worker does with a run whose next action it cannot take: it leaves it for another."""

from sagaflow.core.changes.dead_letters import add_alert
from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.states import EntryType
from sagaflow.core.views.readability import Lack
from sagaflow.runtime.wakeups.routes import Route


def offer(log: Log, ref: Ref, guess: Route, here: str) -> tuple[float, list[Route]]:
    """When and where, for a worker that was woken only to find an action that it lacks."""
    if guess.queue == here:
        return 0, [guess]
    if guess.queue not in log.wakes or EntryType.STEP_MISSING in _since_last_attempt(log, ref):
        # The sender may have known better than our guess, or have woken us for something else.
        return 0, [Route(here), guess]
    # After an attempt, its own worker has set that wake by a backoff that we do not know.
    return log.wakes[guess.queue].due_at if log.attempts_of(ref) else 0, [guess]


def others_wakes(log: Log, here: str) -> list[tuple[float, Route]]:
    """Such a worker must leave them as they are: any of them may be for that action."""
    return [(wake.due_at, Route(queue)) for queue, wake in log.wakes.items() if queue != here]


def postpone(log: Log, ref: Ref, why: Lack, now: float, alert_after: float) -> float:
    """Uses no attempt, and alerts once if nobody takes it. Returns when to offer it again."""
    seen = _since_last_attempt(log, ref)
    first = seen.get(EntryType.STEP_MISSING)
    if first is None:
        first = Event(EntryType.STEP_MISSING, ref, {"note": str(why)})
        log.add_event(first, now)
    waited = now - first.at
    if waited >= alert_after and EntryType.NO_WORKER not in seen:
        log.add_event(Event(EntryType.NO_WORKER, ref), now)
        detail, full = (f"no worker can go on: {words}" for words in (why.what, why))
        add_alert(log, "step.missing", ref.step, "missing", detail, full_detail=full)
    return now + min(max(waited / 4, 0.5), 15)


def _since_last_attempt(log: Log, ref: Ref) -> dict[EntryType, Event]:
    attempts = log.attempts_of(ref)
    since = attempts[-1].seq if attempts else 0
    return {event.type: event for event in log.events_of(ref) if event.seq > since}
