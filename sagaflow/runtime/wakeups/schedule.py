"""Turns the work that a writer leaves undone into wake rows and messages."""

from collections.abc import Iterable

from sagaflow.core.log.log import Log, Wake
from sagaflow.core.log.states import FINAL, EntryType
from sagaflow.runtime.wakeups.publisher import Message
from sagaflow.runtime.wakeups.routes import Route


def schedule(
    log: Log,
    work: Iterable[tuple[float, Route]],
    now: float,
    *,
    consumed: str | None = None,
    publish: bool = True,
) -> list[Message]:
    """One wake for each queue, at its earliest work. Send the messages after the save.

    `consumed` is the queue whose wake-up this writer has just received.
    """
    earliest: dict[str, tuple[float, Route]] = {}
    for at, route in (*work, *_deadline(log)):
        if route.queue not in earliest or at < earliest[route.queue][0]:
            earliest[route.queue] = at, route
    wakes, messages = {}, []
    for queue, (at, route) in earliest.items():
        old = log.wakes.get(queue)
        if at > now:
            same = old and old.sent_at is None and abs(old.due_at - at) < 0.001
            wakes[queue] = old if old and same else Wake(at)
        elif old and old.due_at <= now and queue != consumed:
            wakes[queue] = old  # Already on its way.
        elif publish:
            wakes[queue] = Wake(now, now + route.held_for)
            messages.append(Message(route.task, log.id, queue))
        else:
            wakes[queue] = Wake(now)
    log.set_wakes(wakes)
    return messages


def _deadline(log: Log) -> list[tuple[float, Route]]:
    if log.deadline is None or log.state in FINAL:
        return []
    if log.first(EntryType.ROLLBACK) or log.first(EntryType.DEADLINE_MISSED):
        return []
    return [(log.deadline, Route(log.queue))]
