"""Stands in for the workers and the sweeper, in the test's own thread."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from sagaflow.core.changes.reports import Report
from sagaflow.core.errors import SagaflowError
from sagaflow.core.log.log import Attempt
from sagaflow.core.log.plan import indexes_of, slot_of
from sagaflow.core.log.states import Kind, RunState
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events import intake
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.runtime.wakeups.publisher import COORDINATE
from sagaflow.runtime.worker.attempts import run_attempt
from sagaflow.runtime.worker.turn import Turn
from sagaflow.store import leases, runs, wakes
from sagaflow.store.db.database import Database
from sagaflow.testing.clock import MovableClock
from sagaflow.testing.frameworks import explain_breakdown

if TYPE_CHECKING:
    from sagaflow.testing.injecting import Injector

# There is no broker, so whatever was sent is lost and falls to the sweeper.
_NEXT = """
WITH lost AS (UPDATE sagaflow.wake SET sent_at = NULL WHERE sent_at IS NOT NULL)
SELECT date_part('epoch', sagaflow.now()),
       (SELECT date_part('epoch', min(due_at)) FROM sagaflow.wake),
       (SELECT date_part('epoch', min(lease_until)) FROM sagaflow.attempt WHERE outcome IS NULL)
"""
_MARGIN = 0.001  # Times are rounded to microseconds on their way to the database and back.
_MOST_ROUNDS = 10_000
_MOVING = (RunState.RUNNING, RunState.COMPENSATING)


class Crash(BaseException):
    """The worker dies: nothing on its way out records anything."""


def name_of_attempt(attempt: Attempt) -> str:
    name = slot_of(attempt.action, indexes_of(attempt.ref.step))
    return f"{name}.verify" if attempt.kind is Kind.VERIFY else name


class Worker:
    def __init__(self, database: Database, clock: MovableClock) -> None:
        self.engines: list[Engine] = []
        self.calls: list[str] = []
        self.injector: Injector | None = None
        self._database = database
        self._clock = clock
        self._busy = False
        self._broken: Exception | None = None

    def attempt(self, turn: Turn) -> Report:
        """Takes the place of `run_attempt` in each action's task."""
        assert turn.claimed
        name = name_of_attempt(turn.claimed.attempt)
        if not turn.claimed.attempt.contract.read_only:
            self.calls.append(name)
        try:
            return self.injector.attempt(turn) if self.injector else run_attempt(turn)
        except Exception as error:  # Not an action's, and Celery's tracer would only log it.
            self._broken = explain_breakdown(name, error)
            raise

    def run_due(self) -> float:
        """Does all that is due, and returns when there will be more."""
        for _ in range(_MOST_ROUNDS):
            for engine in self.engines:
                engine.deliver_eagerly()
            [(now, wake, lease)] = self._database.rows(_NEXT)
            if lease is not None and lease < now:
                leases.expire(self._database, BATCH)
            elif wake is not None and wake <= now:
                for run_id, queue in wakes.take_due(self._database, BATCH):
                    self._take_turn(run_id, queue)
            elif not self._deliver_events():
                return float(min(wake or math.inf, lease or math.inf)) + _MARGIN
        raise SagaflowError(
            f"Work is still due after {_MOST_ROUNDS:,} rounds. Does a saga keep starting others?"
        )

    def run_until(self, moment: float) -> None:
        while (due := self.run_due()) <= moment:
            self._clock.move_to(due)
        self._clock.move_to(moment)
        self.run_due()

    def finish(self, run_id: str, at_rest: Callable[[], bool] = lambda: False) -> None:
        """Moves the clock until the run has ended or parked. `at_rest` says if it did something."""
        for _ in range(_MOST_ROUNDS):
            due = self.run_due()
            if runs.state_of(self._database, run_id) not in _MOVING:
                return
            if not at_rest():
                if due == math.inf:
                    break
                self._clock.move_to(due)
        holder = runs.load(self._database, run_id).log.lock_holder
        why = f": run {holder!r} holds its lock" if holder not in (None, run_id) else ""
        raise TimeoutError(f"Run {run_id!r} does not end, however far the clock moves{why}.")

    def _deliver_events(self) -> int:
        return sum(
            intake.deliver(engine, saga)
            for engine in self.engines
            for saga in engine.catalog.subscriptions
        )

    def _take_turn(self, run_id: str, queue: str) -> None:
        if self._busy:
            raise SagaflowError("An action cannot wait for a run, or move the clock, in a test.")
        self._busy = True
        try:
            self._engine_of(run_id).celery.tasks[COORDINATE].apply((run_id, queue), throw=True)
        except Crash:
            assert self.injector
            self.injector.after_crash()
        finally:
            self._busy = False
        if broken := self._broken:
            self._broken = None
            raise broken

    def _engine_of(self, run_id: str) -> Engine:
        if len(self.engines) == 1:
            return self.engines[0]
        saga = runs.load(self._database, run_id).log.saga
        for engine in reversed(self.engines):
            if saga in engine.catalog.sagas:
                return engine
        raise SagaflowError(f"Run {run_id!r} was started before the kit was opened. Open it first.")
