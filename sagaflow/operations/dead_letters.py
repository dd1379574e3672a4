"""Retries many parked runs, each behind its own guard."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sagaflow.core.errors import Refused
from sagaflow.core.moves import Move
from sagaflow.operations.recovery import Request, apply, recover
from sagaflow.runtime.engine import Engine
from sagaflow.store import runs


class Retried(NamedTuple):
    run_id: str
    refusal: str | None


def retry_all(
    engine: Engine, run_ids: Iterable[str], *, dry_run: bool = False, note: str | None = None
) -> Iterator[Retried]:
    """Lazily, one commit each, so that stopping halfway loses nothing."""
    request = Request(Move.RETRY, note=note)
    for run_id in run_ids:
        try:
            if dry_run:
                loaded = runs.load(engine.database, run_id)
                apply(loaded.log, engine.catalog, loaded.clock.earliest(), request)
            else:
                recover(engine, run_id, request)
        except Refused as refusal:
            yield Retried(run_id, refusal.reason)
        else:
            yield Retried(run_id, None)
