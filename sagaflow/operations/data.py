"""What an operator does to stored data: prune it, erase it, and move it to another key."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from sagaflow.core.errors import MissingKey, Refused, RunNotFound
from sagaflow.core.text.printing import literal
from sagaflow.runtime.engine import erasure
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import counts, pruning, reencryption
from sagaflow.store.reencryption import Progress

__all__ = ["Data", "Progress"]


class Data:
    """Each method yields what it has committed, so stopping halfway loses nothing."""

    def __init__(self, engine: Engine, by: str) -> None:
        self._engine, self._by = engine, by

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> Iterator[int]:
        """Yields the size of each batch."""
        database, age = self._engine.database, older_than.total_seconds()
        if dry_run:
            yield pruning.count_prunable(database, age)
            return
        while counts.tally(database, BATCH) == BATCH:
            pass
        while pruned := pruning.prune_batch(database, self._engine.keys, age, BATCH):
            yield pruned

    def erase(
        self, ids: Iterable[str], *, dry_run: bool = False, key_is_lost: bool = False
    ) -> Iterator[tuple[str, bool | str]]:
        """Yields each id with why it is refused, or else with whether it was still to be erased."""
        erase = partial(erasure.erase, self._engine)
        for id in ids:
            try:
                yield id, erase(id, self._by, dry_run=dry_run, key_is_lost=key_is_lost)
            except MissingKey as error:
                why = f"{error} If it is lost, add --key-is-lost."
                yield id, f"Run {literal(id)} cannot be erased. {why}"
            except (Refused, RunNotFound) as error:
                yield id, str(error)

    def reencrypt(self) -> Iterator[Progress]:
        return reencryption.reencrypt(self._engine.database, self._engine.keys)
