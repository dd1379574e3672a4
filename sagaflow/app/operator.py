"""The operator's interface, through which the command line, the console and the admin work."""

import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar, Unpack

from sagaflow.app.run import Run, signed
from sagaflow.app.saga import Saga
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request
from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.errors import InvalidValue, Refused, RunTooNew, SagaflowError
from sagaflow.core.log.states import RunState
from sagaflow.core.move import Move
from sagaflow.core.text.printing import brief
from sagaflow.core.views.snapshot import DeadLetter
from sagaflow.operations import check
from sagaflow.operations.events import Events
from sagaflow.operations.runbook import Runbook, runbook_of
from sagaflow.runtime.alerts import sinks
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.engine.writer import Write
from sagaflow.runtime.events.subscriptions import queues_of
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.runtime.sweeper.sweeper import Sweeper
from sagaflow.store import counts, deliveries, pruning, queries

Row = TypeVar("Row")
_NAMES_SHOWN = 30
_RUNS_PER_COMMIT = 50


class Page(NamedTuple, Generic[Row]):
    """A part of a list, and whether another follows."""

    rows: list[Row]
    more: bool


class Operator:
    """What a person on call can ask of a Sagaflow, and do to its runs.

    It finds the engine at each use: Flask binds one late, and the test kit supplies its own.
    """

    CHECKS, SINKS = check.CHECKS, sinks.SINK_NAMES

    def __init__(self, sagas: Sagaflow) -> None:
        self.sagas = sagas

    @property
    def _engine(self) -> Engine:
        return self.sagas._engine

    def import_sagas(self) -> None:
        """They may be declared in modules that only a worker imports."""
        self._engine.celery.loader.import_default_modules()

    def saga_names(self) -> list[str]:
        return sorted(self.sagas._catalog.sagas)

    def saga(self, name: str) -> Saga[Any]:
        return Saga(lambda: self.sagas._engines, self._definition(name))

    def runbook(self, saga: str) -> Runbook:
        return runbook_of(self.sagas._catalog, self._definition(saga))

    def runs(self, limit: int, **filters: Unpack[queries.RunFilters]) -> Page[queries.RunSummary]:
        self._require_known(filters.get("saga"))
        found = queries.list_runs(self._engine.database, limit + 1, **filters)
        return Page(found[:limit], len(found) > limit)

    def dead_letters(
        self, limit: int | None = None, **filters: Unpack[queries.DeadLetterFilters]
    ) -> Page[DeadLetter]:
        """The open ones, oldest first."""
        self._require_known(filters.get("saga"), filters.get("action"))
        found = queries.open_dead_letters(self._engine.database, limit and limit + 1, **filters)
        return Page(found[:limit], limit is not None and len(found) > limit)

    def run_counts(self) -> dict[tuple[str, RunState], int]:
        return counts.counts_by_saga_and_state(self._engine.database)

    def dead_letter_groups(self) -> list[queries.DeadLetterGroup]:
        return queries.dead_letter_groups(self._engine.database)

    def move(self, run_id: str, request: Request) -> Run:
        """Raises `Refused` if the move rules forbid it, or the run has moved on since `seen`."""
        run = self.sagas.get(run_id)
        if request.move is Move.CLOSE and request.seen is None:
            # Nobody has seen this snapshot, so it cannot vouch for closing several dead letters.
            request.letter(run._log)
        return run._move(request)

    def retry_all(
        self, letters: Iterable[DeadLetter], *, dry_run: bool = False, note: str | None = None
    ) -> Iterator[tuple[str, str | None]]:
        """Yields each run's id, and why if its retry was refused. Stopping loses nothing.

        A run with several dead letters, of which only some are retried, is yielded both ways.
        """
        engine, request = self._engine, signed(Request(Move.RETRY, note=note))
        chosen: dict[str, set[tuple[str, str]]] = {}
        for letter in letters:
            chosen.setdefault(letter.run_id, set()).add((letter.action, letter.reason))
        ids = list(chosen)
        for start in range(0, len(ids), _RUNS_PER_COMMIT):
            writes = []
            for id in ids[start : start + _RUNS_PER_COMMIT]:
                try:
                    run, retry = engine.load(id), replace(request, chosen=chosen[id])
                    if dry_run:
                        left = retry.record(Draft(run.log, engine.catalog, run.clock.earliest()))
                        yield from _retried(id, left)
                    else:
                        writes.append(Write(run, retry, joined=engine.host.connection()))
                except (Refused, RunTooNew) as error:
                    yield id, str(error)
            for id, outcome in engine.writer.write_many(writes):
                if isinstance(outcome, Refused | RunTooNew):
                    yield id, str(outcome)
                elif isinstance(outcome, SagaflowError):
                    raise outcome
                else:
                    yield from _retried(id, outcome.refusal)

    def check(self, names: Collection[str], max_wait: timedelta) -> list[check.Finding]:
        return check.check(self._engine, names, max_wait)

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> Iterator[int]:
        """Yields the size of each batch once it is committed, so stopping halfway loses nothing."""
        database, age = self._engine.database, older_than.total_seconds()
        if dry_run:
            yield pruning.count_prunable(database, age)
            return
        while counts.tally(database, BATCH) == BATCH:
            pass
        while pruned := pruning.prune_batch(database, age, BATCH):
            yield pruned

    def sweep(self) -> None:
        """Runs a sweeper in this thread, until it is interrupted."""
        engine = self._engine
        Sweeper(engine.celery, engine.settings, queues_of(engine)).run(threading.Event())

    def test_alerts(self) -> dict[str, str | None]:
        return sinks.send_test(self._engine.celery, self._engine.settings)

    def discard_alerts(self, sink: str) -> int:
        return deliveries.discard(self._engine.database, sink)

    @property
    def events(self) -> Events:
        return Events(self._engine)

    def _definition(self, name: str) -> SagaDefinition:
        if definition := self.sagas._catalog.sagas.get(name.strip()):
            return definition
        known = ", ".join(self.saga_names()) or "none"
        raise InvalidValue(f"There is no saga {name!r}. This application has: {known}.")

    def _require_known(self, saga: str | None, action: str | None = None) -> None:
        """Refuses a filter that names nothing, since its empty list would read as "all is well".

        A name that only the database still has is known too.
        """
        catalog, database = self.sagas._catalog, self._engine.database
        if saga is not None and saga not in catalog.sagas:
            _require_among(saga, "saga", {*catalog.sagas, *queries.saga_names(database)})
        if action is not None:
            pauses = (name for each in catalog.sagas.values() for name in each.plan.pauses)
            known = {*catalog.actions, *pauses}
            if (name := action.partition("[")[0]) not in known:
                _require_among(name, "action", known | queries.actions_with_dead_letters(database))


def _retried(id: str, left: Refused | None) -> list[tuple[str, str | None]]:
    return [(id, None), *([(id, str(left))] if left else [])]


def _require_among(name: str, what: str, known: Collection[str]) -> None:
    if name in known:
        return
    alike = [each for each in known if each.casefold() == name.casefold()]
    names = sorted(alike or known)
    shown = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
    hint = f"Did you mean {shown}?" if alike else f"There are: {shown or 'none'}."
    raise InvalidValue(f"There is no {what} {brief(name, 100)!r}. {hint}")
