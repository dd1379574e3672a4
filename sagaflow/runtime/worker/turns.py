"""Chooses which run a worker takes next when its queue is behind (rule 20).

A broker's queue is first in, first out. But every message is also a wake row, so a worker can ask
PostgreSQL who else is waiting, and take that run now. Its message will find nothing to do.
"""

from time import monotonic

from sagaflow.core.log.states import COST_OF_NEW, Lane
from sagaflow.store import wakes
from sagaflow.store.db.database import Database

LATE_AFTER = 0.5  # As sagaflow.late_after().
_REST = 0.05


class Turns:
    """One process's count of the turns that each lane of one queue has had."""

    def __init__(self, database: Database, queue: str) -> None:
        self.behind = False  # Whether its last message had waited, or has kept others waiting.
        self.late_message_at = 0.0  # When one last came that had waited.
        self._database, self._queue = database, queue
        self._next_turns: dict[tuple[str, str], int] = {}
        self._turn = 0
        self._rests_until = 0.0

    def take(self, next_in_queue: str, most: int = 1) -> list[str]:
        """The runs whose turn it is. None while no other lane waits than that of the next one."""
        if (began := monotonic()) < self._rests_until:
            return []
        late = wakes.late_lanes(self._database, self._queue, next_in_queue)
        # A lane saves up no turns while it is empty, and then comes first.
        turns = {each: max(self._next_turns.get(each, 0), self._turn) for each in late}
        for lane, saga in sorted(
            late, key=lambda each: (turns[each], self._next_turns.get(each, 0))
        ):
            if run_ids := wakes.take_turns(self._database, self._queue, lane, saga, most):
                self._turn = turns[lane, saga]
                cost = COST_OF_NEW if lane == Lane.NEW else 1
                self._next_turns[lane, saga] = self._turn + cost * len(run_ids)
                return run_ids
        # Longer if the look was slow, as it is while a long transaction pins dead rows.
        self._rests_until = began + max(_REST, min(20 * (monotonic() - began), 1))
        return []
