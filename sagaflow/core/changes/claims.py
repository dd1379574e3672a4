"""Gives a worker the first action that it can take, and leaves any that it lacks for another."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sagaflow.core.changes.draft import Draft, add_alert
from sagaflow.core.changes.wakeups import COORDINATE, Message, Route
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Entry, Log
from sagaflow.core.log.states import EntryType
from sagaflow.core.rules.holding import request_for
from sagaflow.core.rules.verdict import Work
from sagaflow.core.views.readability import Lack


class Claimant(NamedTuple):
    """The worker that asks, and would make the next call."""

    name: str
    message: Message
    just_woken: bool  # It has saved nothing since the message came.
    until: float | None  # When it stops taking more for this message. None if it has.
    claim_id: str
    lease: float
    lack: Callable[[Log, Address], Lack | None]  # Why it could not run an action.
    missing_step_after: float
    # Whether it is on its process's shared event loop, or leaves to that what can run there.
    shares_a_loop: bool | None = None  # None if the process has no such loop.

    def takes(self, route: Route, now: float) -> bool:
        if self.message.task != COORDINATE:
            return self.just_woken and route.task == self.message.task
        willing = self.just_woken or (self.until is not None and now < self.until)
        return willing and route.task == COORDINATE and route.queue == self.message.queue

    def suits(self, catalog: Catalog, work: Work) -> bool:
        if self.shares_a_loop is None or self.message.task != COORDINATE:
            return True
        return catalog.can_share_a_loop(work.address, work.kind) is self.shares_a_loop


def hand_out(
    draft: Draft,
    due: Sequence[Work],
    route_of: Callable[[Log, Work], Route],
    claimant: Claimant | None,
) -> tuple[Attempt | None, list[tuple[float, Route]]]:
    """The first work that the claimant can take, and when and where the rest is to be done."""
    log, claimed, left = draft.log, None, []
    no_news = not draft.changes
    for work in due:
        at, routes = work.at, [route_of(log, work)]
        if claimant and claimed is None and work.kind is not None and at <= draft.now:
            here = claimant.message.queue
            if claimant.just_woken and no_news and draft.catalog.action(work.address) is None:
                at, routes = _offer(log, work.address, routes[0], here)
                left += _others_wakes(log, here)
            if claimant.takes(routes[0], draft.now):
                if lack := claimant.lack(log, work.address):
                    at = _postpone(draft, work.address, lack, claimant.missing_step_after)
                elif claimant.suits(draft.catalog, work):
                    claimed = claim(
                        draft, work, claimant.claim_id, claimant.lease, here, claimant.name
                    )
                    continue
        left += [(at, route) for route in routes]
    return claimed, left


def claim(draft: Draft, work: Work, id: str, lease: float, queue: str, worker: str) -> Attempt:
    """The draft must be the one that `work` was decided on: rule 3 was checked at its time."""
    evidence, now = draft.evidence(work.address), draft.now
    action, kind = evidence.action, work.kind
    assert action is not None
    assert kind is not None
    number = 1 + sum(1 for earlier in evidence.attempts if earlier.kind is kind)
    draft.changes.claim = attempt = Attempt(
        *(draft.next_seq(), id, work.address, kind, action.name, number, evidence.key()),
        *(action.contract, queue, worker, now, now + lease),
    )
    draft.changes.request = request_for(evidence, kind)
    draft.log.attempts.put(attempt)
    return attempt


def _offer(log: Log, address: Address, guess: Route, here: str) -> tuple[float, list[Route]]:
    """When and where, for a worker that was woken only to find an action that it lacks."""
    if guess.queue == here:
        return 0, [guess]
    if guess.queue not in log.wakes or EntryType.STEP_MISSING in _since_last_attempt(log, address):
        # The sender may have known better than our guess, or have woken us for something else.
        return 0, [Route(here), guess]
    # After an attempt, its own worker has set that wake by a backoff that we do not know.
    return log.wakes[guess.queue].due_at if log.attempts.of(address) else 0, [guess]


def _others_wakes(log: Log, here: str) -> list[tuple[float, Route]]:
    """Such a worker must leave them as they are: any of them may be for that action."""
    return [(wake.due_at, Route(queue)) for queue, wake in log.wakes.items() if queue != here]


def _postpone(draft: Draft, address: Address, why: Lack, alert_after: float) -> float:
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
