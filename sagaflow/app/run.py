"""A snapshot of one run."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sagaflow.core.changes.advance import cancel
from sagaflow.core.changes.signals import signal
from sagaflow.core.declare.definitions import HasResult
from sagaflow.core.errors import DatabaseUnavailable, InvalidValue, SagaflowError, SignalRefused
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import RunState
from sagaflow.core.text.times import moment
from sagaflow.core.values import tagged
from sagaflow.core.views import snapshot
from sagaflow.core.views.advice import Advice, Move, letters_version
from sagaflow.core.views.history import Entry, history_of
from sagaflow.core.views.results import result_of
from sagaflow.core.views.snapshot import DeadLetter, Failure
from sagaflow.core.views.standing import Standing, standing
from sagaflow.core.views.statuses import StepStatus, statuses
from sagaflow.operations.recovery import Request, explain, recover, signature
from sagaflow.store import locks, runs
from sagaflow.store.db.transactions import CallerTransaction, SessionLike
from sagaflow.store.runs import Loaded

if TYPE_CHECKING:
    from sagaflow.app.sagaflow import Sagaflow

Result = TypeVar("Result")
_MOVING = (RunState.RUNNING, RunState.COMPENSATING)


class Run:
    """A run as it stood when it was read. `wait`, `cancel` and `sagas.get` return a newer one."""

    def __init__(
        self, app: "Sagaflow", loaded: Loaded, written_in: CallerTransaction | None = None
    ) -> None:
        self._app = app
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
    def input(self) -> Any:
        if self.pruned_at:
            raise SagaflowError(f"Run {self.id!r} was pruned, so its input is gone.")
        saga = self._app._catalog.sagas.get(self.saga)
        return saga.codec.decode(self._log.input) if saga else tagged.load(self._log.input)

    @property
    def failure(self) -> Failure | None:
        return snapshot.failure_of(self._log, self._now)

    @cached_property
    def steps(self) -> Mapping[str, StepStatus]:
        return statuses(self._log, self._now)

    @cached_property
    def history(self) -> tuple[Entry, ...]:
        return history_of(self._log)

    @property
    def dead_letters(self) -> tuple[DeadLetter, ...]:
        """All of them, oldest first. An open one has no `resolved_at`."""
        return tuple(snapshot.dead_letter_of(self._log, letter) for letter in self._log.letters)

    @property
    def lock(self) -> str | None:
        """The key of the saga's `lock=` for this run."""
        return self._log.lock

    @property
    def waits_for(self) -> str | None:
        """The id of the run that holds the lock that this one needs."""
        holder = self._log.lock_holder
        return holder if holder != self.id and self.state is RunState.RUNNING else None

    @cached_property
    def holds_up(self) -> tuple[str, ...]:
        """The ids of the first runs that wait for this one's lock. Read when first asked for."""
        if self.lock is None or self._log.lock_holder != self.id:
            return ()
        return tuple(locks.waiting_for(self._app._engine.database, self.lock))

    @property
    def standing(self) -> Standing:
        """The steps whose effects stand, or may."""
        return standing(self._log, self._now)

    @cached_property
    def moves(self) -> tuple[Advice, ...]:
        """Each recovery move, whether it is safe now, and why."""
        return tuple(explain(self._log, self._app._catalog, self._now))

    def result(self, step: HasResult[Result]) -> Result:
        """What the step returned. Raises `NoResult` if it has not been applied."""
        return cast(Result, result_of(self._log, step, self._now))

    def wait(self, timeout: float | timedelta | None = None) -> "Run":
        """Returns the run once it has ended or parked, or raises `TimeoutError`."""
        self._app._before_wait(self)
        if self._written_in and self._written_in.is_open():
            raise SagaflowError(
                f"Run {self.id!r} was written in a transaction that is still open, so no worker "
                "can see it. Commit, then wait."
            )
        engine = self._app._engine
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        began, seen = time.monotonic(), f"still {self.state}"
        while True:
            try:
                if engine.eager:
                    engine.drive(self.id, self._log.queue)
                state = runs.state_of(engine.database, self.id)
                if state not in _MOVING and (run := self._app.get(self.id)).state not in _MOVING:
                    return run
                seen = f"still {state}"
            except DatabaseUnavailable as error:
                seen = f"out of reach ({error})"
            waited = time.monotonic() - began
            pause = min(max(waited / 10, 0.002), 0.25)
            if seconds is not None and waited >= seconds:
                raise TimeoutError(
                    f"Run {self.id!r} is {seen} after {seconds:g} s. It has not been cancelled. "
                    "If it has not begun, check that a worker is running."
                )
            time.sleep(pause if seconds is None else min(pause, seconds - waited))

    def signal(
        self, name: str, payload: object = None, *, session: SessionLike | None = None
    ) -> "Run":
        """Answers the run's `wait_for(name)`, now or when it gets there. A repeat is harmless."""
        app, joined = self._app, self._app._transaction(session)
        too_late: SignalRefused | None = None

        def record(log: Log, now: float) -> None:
            nonlocal too_late
            too_late = signal(log, app._catalog, now, name, payload)

        loaded = app._engine.change(self.id, record, joined)
        if too_late:
            if joined:
                joined.may_go_uncommitted()
            raise too_late
        return Run(app, loaded, joined)

    def cancel(
        self, *, session: SessionLike | None = None, by: str | None = None, note: str | None = None
    ) -> "Run":
        """Rolls the run back. Raises `CannotCancel` if it has completed or cannot be undone."""
        app, joined, signed = self._app, self._app._transaction(session), signature(by, note)
        loaded = app._engine.change(
            self.id, lambda log, now: cancel(log, app._catalog, now, signed), joined
        )
        return Run(app, loaded, joined)

    def retry(self, *, by: str | None = None, note: str | None = None) -> "Run":
        """Gives the parked action fresh attempts. Like every move, it may raise `Refused`."""
        return self._move(Request(Move.RETRY, by, note))

    def verify(self, *, by: str | None = None, note: str | None = None) -> "Run":
        """Has a worker run the parked action's `verify` again."""
        return self._move(Request(Move.VERIFY, by, note))

    def resolve(
        self,
        *,
        applied: bool,
        result: object = None,
        new_key: bool = False,
        by: str | None = None,
        note: str | None = None,
    ) -> "Run":
        """States what the provider shows. "Not applied" is refused until it has settled."""
        if not isinstance(applied, bool):
            raise InvalidValue(f"applied must be True or False, not {applied!r}.")
        move = Move.APPLIED if applied else Move.NOT_APPLIED
        return self._move(Request(move, by, note, result, new_key))

    def skip(self, *, by: str | None = None, note: str | None = None) -> "Run":
        """Goes on without the parked action."""
        return self._move(Request(Move.SKIP, by, note))

    def compensate(self, *, by: str | None = None, note: str | None = None) -> "Run":
        """Rolls back what can be, even if an irreversible step stands."""
        return self._move(Request(Move.COMPENSATE, by, note))

    def close(self, *, by: str | None = None, note: str | None = None) -> "Run":
        """Ends a parked run that was settled by hand, or resolves another run's dead letters."""
        return self._move(Request(Move.CLOSE, by, note))

    def _move(self, request: Request) -> "Run":
        if request.seen is None:
            request = replace(request, seen=letters_version(self._log) or 0)
        # Outside a framework's open transaction, it might wait for a lock that its caller holds.
        app, joined = self._app, self._app._transaction(None)
        return Run(app, recover(app._engine, self.id, request, joined), joined)

    def __repr__(self) -> str:
        return f"<Run {self.id!r} of {self.saga!r}: {self.state}>"
