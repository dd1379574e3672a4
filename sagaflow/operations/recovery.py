"""Makes people's moves: signs one with its maker, and retries many parked runs at once."""

import getpass
import socket
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request
from sagaflow.core.errors import Refused, SagaflowError
from sagaflow.core.log.formats import RunTooNew
from sagaflow.core.move import Move
from sagaflow.core.views.snapshot import DeadLetter
from sagaflow.runtime.engine.engine import Engine

_RUNS_PER_COMMIT = 50


class Retried(NamedTuple):
    """What became of one run in a bulk retry."""

    run_id: str
    refusal: str | None


def signed(request: Request) -> Request:
    """A move that does not say who makes it is the local user's."""
    if request.by:
        return request
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = "unknown"
    return replace(request, by=f"{user}@{socket.gethostname()}")


def retry_all(
    engine: Engine, letters: Iterable[DeadLetter], *, dry_run: bool = False, note: str | None = None
) -> Iterator[Retried]:
    """Each run under its own move rules. Stopping halfway loses nothing."""
    request = signed(Request(Move.RETRY, note=note))
    chosen: dict[str, set[tuple[str, str]]] = {}
    for letter in letters:
        chosen.setdefault(letter.run_id, set()).add((letter.action, letter.reason))
    ids = list(chosen)
    for page in (ids[n : n + _RUNS_PER_COMMIT] for n in range(0, len(ids), _RUNS_PER_COMMIT)):
        outcomes: dict[str, object] = dict.fromkeys(page)
        batch = []
        for id in page:
            try:
                run, retry = engine.load(id), replace(request, chosen=chosen[id])
                if dry_run:
                    retry.record(Draft(run.log, engine.catalog, run.clock.earliest()))
                else:
                    batch.append((run, retry))
            except (Refused, RunTooNew) as error:
                outcomes[id] = error
        written = engine.writer.write_many(batch, engine.host.connection())
        outcomes |= zip((run.log.id for run, _ in batch), written, strict=True)
        # Those that were retried are told of even if another has met a fault.
        for id, outcome in sorted(outcomes.items(), key=lambda each: _is_fault(each[1])):
            if isinstance(outcome, SagaflowError) and _is_fault(outcome):
                raise outcome
            yield Retried(id, str(outcome) if isinstance(outcome, SagaflowError) else None)


def _is_fault(outcome: object) -> bool:
    return isinstance(outcome, SagaflowError) and not isinstance(outcome, Refused | RunTooNew)
