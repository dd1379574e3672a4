"""What a worker does with a run whose next action it cannot take: it leaves it for another."""

from sagaflow.core.changes.dead_letters import add_alert
from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.wakeups import Route
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.rows import Entry
from sagaflow.core.log.states import EntryType
from sagaflow.core.views.readability import Lack


def offer(log: Log, address: Address, guess: Route, here: str) -> tuple[float, list[Route]]:
    """When and where, for a worker that was woken only to find an action that it lacks."""
    if guess.queue == here:
        return 0, [guess]
    if guess.queue not in log.wakes or EntryType.STEP_MISSING in _since_last_attempt(log, address):
        # The sender may have known better than our guess, or have woken us for something else.
        return 0, [Route(here), guess]
    # After an attempt, its own worker has set that wake by a backoff that we do not know.
    return log.wakes[guess.queue].due_at if log.attempts.of(address) else 0, [guess]


def others_wakes(log: Log, here: str) -> list[tuple[float, Route]]:
    """Such a worker must leave them as they are: any of them may be for that action."""
    return [(wake.due_at, Route(queue)) for queue, wake in log.wakes.items() if queue != here]


def postpone(draft: Draft, address: Address, why: Lack, alert_after: float) -> float:
    """Uses no attempt, and alerts once if nobody takes it. Returns when to offer it again."""
    seen = _since_last_attempt(draft.log, address)
    first = seen.get(EntryType.STEP_MISSING) or draft.add(
        Entry(EntryType.STEP_MISSING, address, {"note": str(why)})
    )
    waited = draft.now - first.at
    if waited >= alert_after and EntryType.NO_WORKER not in seen:
        draft.add(Entry(EntryType.NO_WORKER, address))
        detail, full = (f"no worker can go on: {words}" for words in (why.what, why))
        add_alert(draft, "step.missing", str(address), "missing", detail, full)
    return draft.now + min(max(waited / 4, 0.5), 15)


def _since_last_attempt(log: Log, address: Address) -> dict[EntryType, Entry]:
    attempts = log.attempts.of(address)
    since = attempts[-1].seq if attempts else 0
    return {entry.type: entry for entry in log.entries.of(address) if entry.seq > since}
