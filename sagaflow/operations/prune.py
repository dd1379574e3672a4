"""Prunes on request. The sweeper does the same for the `retention` setting."""

from collections.abc import Iterator
from datetime import timedelta

from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import counts, pruning
from sagaflow.store.db.database import Database


def prune(database: Database, older_than: timedelta) -> Iterator[int]:
    """Yields the size of each batch once it is committed, so stopping halfway loses nothing."""
    while counts.tally(database, BATCH) == BATCH:
        pass
    while pruned := pruning.prune_batch(database, older_than.total_seconds(), BATCH):
        yield pruned
