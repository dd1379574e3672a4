"""The operator's interface, through which the command line, the console and the admin work."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Unpack

from sagaflow.app import bulk, pausing
from sagaflow.app.finding import tag_hints
from sagaflow.app.run import Run, local_user, signed
from sagaflow.app.saga import Saga
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.changes.matches import BY_KEY, BY_MATCH
from sagaflow.core.changes.moves import Request
from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.declare.outcomes import Applied, Rejected
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import RunState
from sagaflow.core.move import Move
from sagaflow.core.text.names import listed, require_among
from sagaflow.core.text.printing import brief
from sagaflow.core.views.dead_letters import DeadLetterCause, ListedDeadLetter, Selection
from sagaflow.operations import check, kept
from sagaflow.operations.data import Data
from sagaflow.operations.events import Events
from sagaflow.operations.kept import KeptItem, Receipt
from sagaflow.operations.providers import ProviderStatus, statuses
from sagaflow.operations.runbook import Runbook, runbook_of
from sagaflow.operations.watch import Health, Watch
from sagaflow.runtime.alerts import sinks
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.subscriptions import queues_of
from sagaflow.runtime.sweeper.sweeper import Sweeper
from sagaflow.store import console, counts, deliveries, finding, matches, queries
from sagaflow.store.db.clock import database_time
from sagaflow.store.db.per_process import PerProcess

Row = TypeVar("Row")
_NAMING_FILTERS = ("saga", "action", "reason", "error", "provider")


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
        self._watch = PerProcess(Watch)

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

    def runs(self, limit: int, **filters: Unpack[finding.RunFilters]) -> Page[finding.RunSummary]:
        self._require_known(filters.get("saga"))
        found = finding.list_runs(self._engine.database, limit + 1, **filters)
        return Page(found[:limit], len(found) > limit)

    def tag_hints(
        self, search: str | None = None, tags: Mapping[str, str] | None = None
    ) -> list[str]:
        """For a search that found nothing."""
        return tag_hints(self._engine, search, tags)

    def dead_letters(
        self,
        limit: int,
        *,
        after: str | None = None,
        **filters: Unpack[queries.DeadLetterFilters],
    ) -> Page[ListedDeadLetter]:
        """The open ones, oldest first. `after` is the last `cursor` of the page before."""
        self._require_known(filters.get("saga"), filters.get("action"))
        database = self._engine.database
        found = queries.open_dead_letters(
            database, self._engine.keys, limit + 1, after=after, **filters
        )
        return Page(found[:limit], len(found) > limit)

    def dead_letter_causes(
        self, **filters: Unpack[queries.DeadLetterFilters]
    ) -> list[DeadLetterCause]:
        self._require_known(filters.get("saga"), filters.get("action"))
        return queries.dead_letter_causes(self._engine.database, **filters)

    def select_dead_letters(self, **filters: Unpack[queries.DeadLetterFilters]) -> Selection:
        """For a person to confirm, and then for `move_all`."""
        self._require_known(filters.get("saga"), filters.get("action"))
        return queries.select_dead_letters(self._engine.database, **filters)

    def unmatched(self, **filters: Unpack[queries.DeadLetterFilters]) -> list[str]:
        """For each name among the filters that no open dead letter has, which they do have."""
        database, hints = self._engine.database, []
        given = {what: filters.get(what) for what in _NAMING_FILTERS if filters.get(what)}
        causes = queries.dead_letter_causes(database) if given else []
        for what, value in given.items() if causes else ():
            alone: Any = {what: value}
            if not queries.open_dead_letters(database, self._engine.keys, 1, **alone):
                others = listed({getattr(cause, what) for cause in causes} - {None})
                hints.append(
                    f"None has the {what} {brief(str(value), 100)!r}. They have: {others}."
                )
        return hints

    def run_counts(self) -> dict[tuple[str, RunState], int]:
        return counts.counts_by_saga_and_state(self._engine.database)

    def now(self) -> float:
        """On the database's clock."""
        self._engine.store.require_schema()
        return database_time(self._engine.database)

    def move(self, run_id: str, request: Request) -> Run:
        """Raises `Refused` if the move rules forbid it, or the run has moved on since `seen`."""
        run = self.sagas.get(run_id)
        # A program's second cancel does nothing. A person is told, since their note is not kept.
        may_pass_unseen = request.seen is None and (request.move is Move.CANCEL or request.action)
        if may_pass_unseen and (repeat := request.as_repeat(run._situation())):
            raise repeat
        if request.move is Move.CLOSE and request.seen is None:
            # Nobody has seen this snapshot, so it cannot vouch for closing several dead letters.
            request.letter(run._log)
        return run._move(request)

    def first_within(
        self, letters: Sequence[ListedDeadLetter], versions: int
    ) -> tuple[Sequence[ListedDeadLetter], int]:
        """As many as can be judged by reading so much of their runs' logs, and how much it is."""
        return bulk.first_within(self._engine, letters, versions)

    def move_all(
        self, selection: Selection, request: Request, *, dry_run: bool = False
    ) -> Iterator[bulk.Outcome]:
        """Yields each run's outcome once it is committed, so stopping halfway loses nothing."""
        return bulk.move_all(self._engine, selection, signed(request), dry_run=dry_run)

    def signal(self, name: str, payload: object, match: str) -> Receipt:
        return kept.send_signal(self._engine, name, payload, match)

    def answer(
        self, outcome: Applied[object] | Rejected, key: str | None, match: str | None
    ) -> Receipt:
        return kept.send_answer(self._engine, outcome, key, match, local_user())

    def kept(self, limit: int | None, **filters: Any) -> list[KeptItem]:
        """The signals and answers that no run has taken, oldest first."""
        found = kept.listed(self._engine, limit, **filters)
        if not found and (signal := filters.get("signal")):
            waits = {wait.name for wait in self.sagas._catalog.matched_waits()}
            stored = {each.name for each in matches.kept_counts(self._engine.database)}
            require_among(signal, "signal", waits | stored - {BY_KEY, BY_MATCH})
        return found

    def discard_kept(self, items: Sequence[KeptItem]) -> int:
        return kept.discard(self._engine, items)

    def providers(self) -> list[ProviderStatus]:
        self._engine.store.require_schema()
        return statuses(self._engine)

    def move_provider(
        self, name: str, move: Literal["pause", "resume"], note: str | None, by: str | None = None
    ) -> tuple[bool, ProviderStatus]:
        """Whether that changed anything, and how the provider stands afterwards."""
        name, changed = pausing.move(self._engine, name, move, by, note)
        found = statuses(self._engine, name)
        return changed, next(each for each in found if each.name == name)

    def check(self, names: Collection[str], max_wait: timedelta) -> list[check.Finding]:
        return check.check(self._engine, names, max_wait)

    def health(self) -> Health:
        """The faults that the latest checks found. It waits for no server."""
        return self._watch.get().look(self._engine)

    def sign_out(self, session: str, remember_for: timedelta) -> None:
        console.sign_out(self._engine.database, session, remember_for)

    def is_signed_out(self, session: str) -> bool:
        self._engine.store.require_schema()
        return console.is_signed_out(self._engine.database, session)

    def sweep(self) -> None:
        """Runs a sweeper in this thread, until it is interrupted."""
        engine = self._engine
        begin_async = engine.routes.beginning_async()
        Sweeper(engine.celery, engine.settings, queues_of(engine), begin_async).run(
            threading.Event()
        )

    def test_alerts(self) -> dict[str, str | None]:
        return sinks.send_test(self._engine.celery, self._engine.settings)

    def discard_alerts(self, sink: str) -> int:
        return deliveries.discard(self._engine.database, sink)

    @property
    def events(self) -> Events:
        return Events(self._engine)

    @property
    def data(self) -> Data:
        return Data(self._engine, local_user())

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
            require_among(saga, "saga", {*catalog.sagas, *finding.saga_names(database)})
        if action is not None:
            pauses = (name for each in catalog.sagas.values() for name in each.plan.pauses)
            known = {*catalog.actions, *pauses}
            if (name := action.partition("[")[0]) not in known:
                require_among(name, "action", known | queries.actions_with_dead_letters(database))
