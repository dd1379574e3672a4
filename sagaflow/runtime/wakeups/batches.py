"""Lets one message wake several runs, but only behind a backlog, where nobody is idle anyway."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from sagaflow.core.changes.wakeups import COORDINATE, Message

# With this many wake-ups waiting on a queue, `start` leaves its own to the sweeper.
BACKLOG = 200
RUNS_PER_MESSAGE = 10


def batched(
    due: Iterable[tuple[str, str]], waiting: Callable[[str, int], int]
) -> Iterator[Message]:
    """`waiting(queue, most)` counts a queue's unclaimed wake-ups, those in `due` included."""
    by_queue = defaultdict(list)
    for run_id, queue in due:
        by_queue[queue].append(run_id)
    for queue, ids in by_queue.items():
        ahead = waiting(queue, BACKLOG + len(ids)) - len(ids) if len(ids) > 1 else 0
        # Half, so that a backlog at the threshold is still batched.
        alone = max(BACKLOG // 2 - ahead, 0)
        yield from in_groups(ids[:alone], queue, 1)
        yield from in_groups(ids[alone:], queue, RUNS_PER_MESSAGE)


def in_groups(run_ids: list[str], queue: str, size: int) -> Iterator[Message]:
    for position in range(0, len(run_ids), size):
        first, *more = run_ids[position : position + size]
        yield Message(COORDINATE, first, queue, tuple(more))
