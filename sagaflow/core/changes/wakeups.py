"""Turns the work that a writer leaves undone into wake rows and messages."""

from collections.abc import Iterable
from typing import NamedTuple

from sagaflow.core.changes.draft import Draft
from sagaflow.core.log.log import Wake
from sagaflow.core.log.states import FINAL, EntryType

COORDINATE = "sagaflow.coordinate"
PROBE = "sagaflow.probe"
DELIVER = "sagaflow.deliver_events"


class Route(NamedTuple):
    """The queue and the Celery task by which a worker comes to an action."""

    queue: str
    # The coordinator, which runs the action in-process, unless it needs a message of its own.
    task: str = COORDINATE
    # How long its message may sit in a worker, behind a rate limit, while probes overtake it.
    held_for: float = 0


class Message(NamedTuple):
    """A Celery message of ours. It only tells a worker to look."""

    task: str
    subject: str | float  # A run's id, a subscriber's name, or a probe's sending time.
    queue: str
    more: tuple[str, ...] = ()  # Other runs that a coordinator is to look at after it.


def schedule(
    draft: Draft, work: Iterable[tuple[float, Route]], *, consumed: str | None, publish: bool
) -> list[Message]:
    """One wake for each queue, at its earliest work. Send the messages after the save.

    `consumed` is the queue whose wake-up this writer has just received.
    """
    log, now = draft.log, draft.now
    passed = log.first(EntryType.ROLLBACK) or log.first(EntryType.DEADLINE_MISSED)
    if log.deadline is not None and log.state not in FINAL and not passed:
        work = (*work, (log.deadline, Route(log.queue)))
    earliest: dict[str, tuple[float, Route]] = {}
    for at, route in work:
        if route.queue not in earliest or at < earliest[route.queue][0]:
            earliest[route.queue] = at, route
    wakes, messages = {}, []
    for queue, (at, route) in earliest.items():
        old = log.wakes.get(queue)
        if at > now:
            same = old and old.sent_at is None and abs(old.due_at - at) < 0.001
            wakes[queue] = old if old and same else Wake(at)
        elif old and old.due_at <= now and queue != consumed and (old.sent_at or not publish):
            wakes[queue] = old  # Already on its way.
        elif publish:
            wakes[queue] = Wake(now, now + route.held_for)
            messages.append(Message(route.task, log.id, queue))
        else:
            wakes[queue] = Wake(now)
    draft.set_wakes(wakes)
    return messages
