"""Lets one message wake several runs, but only behind a backlog, where nobody is idle anyway."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from sagaflow.runtime.publisher import COORDINATE, Message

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
        alone = BACKLOG // 2 - ahead  # Less, so that a backlog at the threshold is still batched.
        position = 0
        while position < len(ids):
            size = 1 if position < alone else RUNS_PER_MESSAGE
            first, *more = ids[position : position + size]
            yield Message(COORDINATE, first, queue, tuple(more))
            position += size
