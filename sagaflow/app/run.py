"""A snapshot of one run."""

import asyncio
import getpass
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from sagaflow.app.awaiting import AnySession, awaited
from sagaflow.core.changes.coordinate import News
from sagaflow.core.changes.moves import Request, explain
from sagaflow.core.changes.signals import Signalled
from sagaflow.core.declare.context import Failure, HasResult, Judged, PartFailure
from sagaflow.core.errors import DatabaseUnavailable, InvalidValue, SagaflowError
from sagaflow.core.log.states import MOVING, EntryType, RunState
from sagaflow.core.move import Advice, Move
from sagaflow.core.rules.decision import Situation
from sagaflow.core.text.times import moment
from sagaflow.core.values import tagged
from sagaflow.core.values.envelope import Event
from sagaflow.core.views import snapshot
from sagaflow.core.views.history import HistoryLine, history_of
from sagaflow.core.views.items import part_failures
from sagaflow.core.views.results import Reader
from sagaflow.core.views.snapshot import DeadLetter, Standing, standing
from sagaflow.core.views.statuses import StepStatus, statuses
from sagaflow.operations.providers import Held, held_in
from sagaflow.runtime.engine import erasure
from sagaflow.runtime.engine.engine import Engines
from sagaflow.store import finding, inbox, locks, runs
from sagaflow.store.db.transactions import CallerTransaction, SessionLike
from sagaflow.store.runs import Loaded

Result = TypeVar("Result")


class Run:
    """A run as it stood when it was read. `wait`, `cancel` and `sagas.get` return a newer one."""

    def __init__(
        self, engines: Engines, loaded: Loaded, written_in: CallerTransaction | None = None
    ) -> None:
        self._engines = engines
        self._log = loaded.log
        self._now = loaded.clock.reading
        self._written_in = written_in

    @property
    def id(self) -> str:
        return self._log.id

    @property
    def saga(self) -> str:
        return self._log.saga

    @property
    def state(self) -> RunState:
        return self._log.state

    @property
    def created_at(self) -> datetime:
        return moment(self._log.created_at)

    @property
    def updated_at(self) -> datetime:
        return moment(self._log.updated_at)

    @property
    def pruned_at(self) -> datetime | None:
        """If set, only the run's id, saga, final state and times are left."""
        return None if self._log.pruned_at is None else moment(self._log.pruned_at)

    @property
    def erased_at(self) -> datetime | None:
        """If set, it is also pruned."""
        erased = self._log.first(EntryType.ERASE)
        return moment(erased.at) if erased else None

    @property
    def erased_by(self) -> str | None:
        erased = self._log.first(EntryType.ERASE)
        return erased.data["by"] if erased else None

    @cached_property
    def tags(self) -> Mapping[str, str]:
        """What the saga's `tags=` gave, as text. Read when first asked for."""
        engine, joined = self._engines.current(), self._written_in
        joined = joined if joined and joined.is_open() else engine.host.connection()
        return finding.tags_of(joined or engine.database, self.id)

    @property
    def input(self) -> Any:
        if self.pruned_at:
            how = "erased" if self.erased_at else "pruned"
            raise SagaflowError(f"Run {self.id!r} was {how}, so its input is gone.")
        saga = self._engines.catalog.sagas.get(self.saga)
        return saga.codec.decode(self._log.input) if saga else tagged.load(self._log.input)

    @cached_property
    def event(self) -> Event | None:
        """The event that started it, if one did. Read when first asked for."""
        return inbox.event_of(self._engines.current().database, self.id)

    @property
    def failure(self) -> Failure | None:
        return snapshot.failure_of(self._log, self._now)

    @cached_property
    def failures(self) -> tuple[PartFailure, ...]:
        """The failures that parts have absorbed, oldest first."""
        return part_failures(self._log, self._engines.catalog)

    @cached_property
    def steps(self) -> Mapping[str, StepStatus]:
        return statuses(self._log, self._now)

    @cached_property
    def history(self) -> tuple[HistoryLine, ...]:
        return history_of(self._log)

    @property
    def dead_letters(self) -> tuple[DeadLetter, ...]:
        """All of them, oldest first. An open one has no `resolved_at`."""
        log = self._log
        return tuple(snapshot.dead_letter_of(log, row) for row in log.dead_letters.values())

    @property
    def lock(self) -> str | None:
        """The key of the saga's `lock=` for this run."""
        return self._log.lock

    @property
    def waits_for(self) -> str | None:
        """The id of the run that holds the lock that this one needs."""
        holder = self._log.lock_holder or locks.awaited(self.lock)
        return holder if holder != self.id and self.state is RunState.RUNNING else None

    @cached_property
    def holds_up(self) -> tuple[str, ...]:
        """The ids of the first runs that wait for this one's lock. Read when first asked for."""
        if self.lock is None or self._log.lock_holder != self.id:
            return ()
        return tuple(locks.waiting_for(self._engines.current().database, self.lock))

    @cached_property
    def held(self) -> tuple[Held, ...]:
        """The actions that wait for their providers. Why they do is read when first asked for."""
        if not self._log.waiting_holds():
            return ()
        return tuple(held_in(self._log, self._engines.current(), self._now))

    @property
    def standing(self) -> Standing:
        """The steps whose effects stand, or may."""
        return standing(self._log, self._now)

    @cached_property
    def moves(self) -> tuple[Advice, ...]:
        """Each recovery move, whether it is safe now, and why: for the first ten dead letters."""
        return tuple(explain(self._situation()))

    def result(self, step: HasResult[Result]) -> Result:
        """What the step returned. Raises `NoResult` if it has not been applied."""
        return cast(Result, Reader(self._log, self._now).result(step))

    def wait(
        self, timeout: float | timedelta | None = None, *, until: Judged | None = None
    ) -> "Run":
        """Returns the run once it has ended or parked, or raises `TimeoutError`.

        With `until`, it returns as soon as that step, wait or flow is done or can no longer be.
        """
        looks = self._looks(timeout, until)
        while not isinstance(found := next(looks), Run):
            time.sleep(found)
        return found

    async def async_wait(
        self, timeout: float | timedelta | None = None, *, until: Judged | None = None
    ) -> "Run":
        """`wait` for a coroutine. It holds no thread between its looks, and can be cancelled."""
        host, looks = self._engines.current().host, self._looks(timeout, until)
        while not isinstance(found := await host.awaited(looks.__next__), Run):
            await asyncio.sleep(found)
        return found

    def _looks(
        self, timeout: float | timedelta | None, until: Judged | None
    ) -> Iterator["Run | float"]:
        """Each look at the database gives the run that was waited for, or seconds to sleep."""
        engine = self._engines.current()
        engine.host.before_wait(self.id)
        if self._written_in and self._written_in.is_open():
            raise SagaflowError(
                f"Run {self.id!r} was written in a transaction that is still open, so no worker "
                "can see it. Commit, then wait."
            )
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        began, seen = time.monotonic(), f"still {self.state}"
        loaded: Loaded | None = None

        def is_over() -> bool:
            nonlocal loaded, seen
            state, version = runs.standing_of(engine.database, self.id)
            seen = f"still {state}"
            if state in MOVING and until is None:
                return False
            if loaded is None or loaded.log.version != version:
                loaded = engine.load(self.id)
            reader = Reader(loaded.log, loaded.clock.reading)
            return loaded.log.state not in MOVING or (until is not None and reader.is_past(until))

        if until is not None:
            Reader(self._log, self._now).is_past(until)  # Refuses what the run does not have.
        while True:
            try:
                engine.waker.hurry(self.id, is_over)
                if is_over() and loaded:
                    yield Run(self._engines, loaded)
            except DatabaseUnavailable as error:
                seen = f"out of reach ({error})"
            waited = time.monotonic() - began
            pause = min(max(waited / 10, 0.002), 0.25)
            if seconds is not None and waited >= seconds:
                raise TimeoutError(
                    f"Run {self.id!r} is {seen} after {seconds:g} s. It has not been cancelled. "
                    "If it has not begun, check that a worker is running, and that it is not held."
                )
            yield pause if seconds is None else min(pause, seconds - waited)

    def signal(
        self, name: str, payload: object = None, *, session: SessionLike | None = None
    ) -> "Run":
        """Answers the run's `wait_for(name)`, now or when it gets there. A repeat is harmless."""
        return self._tell(Signalled(name, payload), session)

    async def asignal(
        self, name: str, payload: object = None, *, session: "AnySession | None" = None
    ) -> "Run":
        """`signal` for a coroutine. `session` may be an `AsyncSession` or `AsyncConnection`."""
        return await awaited(self._engines, partial(self.signal, name, payload), session)

    def cancel(
        self, *, session: SessionLike | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Rolls the run back. Raises `CannotCancel` if it has completed or cannot be undone."""
        return self._move(Request(Move.CANCEL, by, note), session)

    def retry(
        self, *, action: str | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Gives the parked action fresh attempts. Like every move, it may raise `Refused`.

        `action` says which dead letter a move answers, if the run has several.
        """
        return self._move(Request(Move.RETRY, by, note, action=action))

    def verify(
        self, *, action: str | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Has a worker run the parked action's `verify` again."""
        return self._move(Request(Move.VERIFY, by, note, action=action))

    def resolve(
        self,
        *,
        applied: bool,
        result: object = None,
        new_key: bool = False,
        action: str | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> "Run":
        """States what the provider shows. "Not applied" is refused until it has settled."""
        if not isinstance(applied, bool):
            raise InvalidValue(f"applied must be True or False, not {applied!r}.")
        move = Move.APPLIED if applied else Move.NOT_APPLIED
        return self._move(Request(move, by, note, result, new_key, action=action))

    def skip(
        self, *, action: str | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Goes on without the parked action."""
        return self._move(Request(Move.SKIP, by, note, action=action))

    def compensate(
        self, *, action: str | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Rolls back what can be of the action's part, or else of the run, irreversible or not."""
        return self._move(Request(Move.COMPENSATE, by, note, action=action))

    def close(
        self, *, action: str | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Ends a parked run that was settled by hand, or resolves another run's dead letters."""
        return self._move(Request(Move.CLOSE, by, note, action=action))

    def erase(self, *, session: SessionLike | None = None, by: str | None = None) -> "Run":
        """Removes its values, texts and tags for good. Its id stays taken.

        Raises `Refused` if it has not ended, or has an open dead letter.
        """
        engine = self._engines.current()
        joined = engine.host.transaction(session) or engine.host.connection()
        erasure.erase(engine, self.id, by or local_user(), joined)
        return Run(self._engines, engine.load(self.id, joined), joined)

    def _situation(self) -> Situation:
        return Situation(self._log, self._engines.catalog, self._now)

    def _move(self, request: Request, session: SessionLike | None = None) -> "Run":
        # A cancel is not tied to this snapshot: a program cancels whatever has become of the run.
        if request.seen is None and request.move is not Move.CANCEL:
            request = request.tied_to(self._log)
        return self._tell(signed(request), session)

    def _tell(self, news: News, session: SessionLike | None = None) -> "Run":
        # Outside a framework's open transaction, it might wait for a lock that its caller holds.
        engine = self._engines.current()
        joined = engine.host.transaction(session)
        return Run(self._engines, engine.change(self.id, news, joined), joined)

    def __repr__(self) -> str:
        return f"<Run {self.id!r} of {self.saga!r}: {self.state}>"


def signed(request: Request) -> Request:
    """A move that does not say who makes it is the local user's."""
    return request if request.by else replace(request, by=local_user())


def local_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
