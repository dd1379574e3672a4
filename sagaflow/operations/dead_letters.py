"""Retries many parked runs, each behind its own guard."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import Refused
from sagaflow.core.log.formats import RunTooNew
from sagaflow.core.log.log import Log
from sagaflow.core.views.advice import Move, target_letter
from sagaflow.core.views.snapshot import DeadLetter
from sagaflow.operations.recovery import Request, apply
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import runs


class Retried(NamedTuple):
    run_id: str
    refusal: str | None


def retry_all(
    engine: Engine, letters: Iterable[DeadLetter], *, dry_run: bool = False, note: str | None = None
) -> Iterator[Retried]:
    """Lazily, one commit for each run, so that stopping halfway loses nothing."""
    request = Request(Move.RETRY, note=note)
    by_run: dict[str, set[tuple[str, str]]] = {}
    for letter in letters:
        by_run.setdefault(letter.run_id, set()).add((letter.action, letter.reason))
    for run_id, chosen in by_run.items():
        retry = partial(_retry, engine.catalog, request, chosen)
        try:
            if dry_run:
                loaded = runs.load(engine.database, run_id)
                retry(loaded.log, loaded.clock.earliest())
            else:
                engine.change(run_id, retry)
        except Refused as refusal:
            yield Retried(run_id, refusal.reason)
        except RunTooNew as error:
            yield Retried(run_id, str(error))
        else:
            yield Retried(run_id, None)


def _retry(
    catalog: Catalog, request: Request, chosen: set[tuple[str, str]], log: Log, now: float
) -> None:
    # The run may have several dead letters, or have parked elsewhere since it was listed.
    letter = target_letter(log)
    if letter and (letter.action, letter.reason) not in chosen:
        raise Refused(
            f"Refused: retry of run {log.id!r}. It would retry {letter.action} ({letter.reason}), "
            "which is not the dead letter that was chosen."
        )
    apply(log, catalog, now, request)
