"""What an operator does to stored data: prune it, erase it, and move it to another key."""

from collections.abc import Iterator
from datetime import timedelta

from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import counts, pruning


class Data:
    """Each method yields what it has committed, so stopping halfway loses nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> Iterator[int]:
        """Yields the size of each batch."""
        database, age = self._engine.database, older_than.total_seconds()
        if dry_run:
            yield pruning.count_prunable(database, age)
            return
        while counts.tally(database, BATCH) == BATCH:
            pass
        while pruned := pruning.prune_batch(database, age, BATCH):
            yield pruned
