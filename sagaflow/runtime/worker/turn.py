"""A worker's turn at a run: from one message until there is nothing left for it to claim."""

import logging
import time
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

from sagaflow.core.changes.advance import advance, claim
from sagaflow.core.changes.reports import Report, record, restore
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import (
    DatabaseRefused,
    DatabaseUnavailable,
    InvalidValue,
    RunNotFound,
    SchemaError,
)
from sagaflow.core.log.formats import RunTooNew
from sagaflow.core.log.log import Alert, Attempt, Log, Ref
from sagaflow.core.log.plan import indexes_of, name_of
from sagaflow.core.log.states import NO_ANSWER, Role, RunState
from sagaflow.core.rules.decide import ABOUT_THE_LOCK, lock_due_at
from sagaflow.core.rules.verdict import Work
from sagaflow.core.text.printing import printable
from sagaflow.core.values.codec import Codec
from sagaflow.core.views.readability import Lack, unreadable
from sagaflow.core.views.results import item_of
from sagaflow.runtime.engine.engine import Engine, log_alerts
from sagaflow.runtime.wakeups import missing
from sagaflow.runtime.wakeups.publisher import COORDINATE, Message
from sagaflow.runtime.wakeups.routes import Route
from sagaflow.runtime.wakeups.schedule import schedule
from sagaflow.store import locks, runs, write_conflicts
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import AtomicTransaction
from sagaflow.store.runs import Loaded

logger = logging.getLogger("sagaflow")

# After this long the run goes to the back of the queue, which keeps things fair and a warm
# shutdown short.
TURN_SECONDS = 1


class Claim(NamedTuple):
    attempt: Attempt
    action: Action[Any, Any]
    input_codec: Codec


class LeaseLost(Exception):
    """An atomic attempt must not commit: the run has gone on without it."""


class Turn:
    def __init__(
        self, engine: Engine, message: Message, worker: str, *, eager: bool = False
    ) -> None:
        self.engine = engine
        self.run_id = str(message.subject)
        self.eager = eager
        self.claimed: Claim | None = None
        self.loaded: Loaded
        self._message = message
        self._worker = worker
        self._ends_at = time.monotonic() + TURN_SECONDS
        self._first = True  # Nothing has been saved yet.
        self._readable: Codec | None = None
        self._stale = False  # `loaded` holds changes that may not have been saved.
        self._unlogged: list[Alert] = []
        # The next claim's id outlives a failed save, so that a lost reply can be looked up.
        self._token = str(uuid4())

    def begin(self, loaded: Loaded | None = None) -> None:
        database, recent = self.engine.database, self.engine.recent_logs.take(self.run_id)
        self.loaded = loaded or (
            runs.reload(database, recent) if recent else runs.load(database, self.run_id)
        )
        log, now = self.loaded.log, self.loaded.clock.earliest()
        if log.state is RunState.PARKED and all(wake.due_at > now for wake in log.wakes.values()):
            return  # A stray message must not move a run that a person may be looking at.
        if self._lock_is_due():
            self._pass_lock()
        self._write_patiently(None)

    def report(self, report: Report, *, last: bool = False) -> None:
        """Records the claimed attempt and claims the next, in one commit."""
        if last:
            self._ends_at = 0
        # Settling counts from the recorded end, so take it from the server, after the call.
        self._stale |= report.outcome in NO_ANSWER
        assert self.claimed is not None
        attempt = self.claimed.attempt
        try:
            self._write_patiently(report)
        except (DatabaseRefused, SchemaError, RunNotFound) as error:
            if self.eager:
                raise
            what = f"the report of {attempt.action} ({report.outcome}) cannot be recorded"
            about = {"run_id": self.run_id, "saga": self.loaded.log.saga, "action": attempt.action}
            self.engine.alarm.get().sound(error, what, **about)
            if not isinstance(error, RunNotFound):
                later = copy(self)
                later._ends_at = 0
                self.engine.kept_reports.get().keep(partial(later._write_patiently, report))
            self.claimed = None

    def commit(self, report: Report, transaction: AtomicTransaction) -> None:
        """As `report`, inside an atomic action's transaction. If it raises, call `report`."""
        self._write(transaction, report, transaction)

    def end(self) -> None:
        """Hands on the lock of a run that has ended. If this fails, its wake is still there."""
        if not self._stale and self._lock_is_due():
            with suppress(DatabaseUnavailable, DatabaseRefused, RunTooNew):
                self._ends_at = 0
                self._pass_lock()
                self._write(self.engine.database, None)

    def leave(self) -> None:
        """Once nothing reads this turn's log any more."""
        if not self._stale:
            self.engine.recent_logs.keep(self.loaded)

    def _lock_is_due(self) -> bool:
        due_at = lock_due_at(self.loaded.log, self.loaded.log.state)
        return due_at is not None and due_at <= self.loaded.clock.earliest()

    def _pass_lock(self) -> None:
        engine, key = self.engine, self.loaded.log.lock
        assert key is not None
        self._stale = True
        if holder := locks.pass_on(engine.database, self.run_id, key):
            engine.send([Message(COORDINATE, *holder)])

    def _write_patiently(self, report: Report | None) -> None:
        """Giving up would turn a known outcome, or a call never made, into doubt."""
        pause = 0.05
        while True:
            try:
                self._write(self.engine.database, report)
                return
            except DatabaseUnavailable as error:
                logger.warning(
                    "Run %s: its log could not be written; trying again. %s",
                    printable(self.run_id),
                    error,
                )
                time.sleep(pause)
                pause = min(pause * 2, 2)

    def _write(
        self, executor: Executor, report: Report | None, atomic: AtomicTransaction | None = None
    ) -> None:
        try:
            try:
                claimed, messages = self._save(executor, report, fenced=bool(atomic))
                readable = True
            except RunTooNew:
                if not (report and self.claimed):
                    raise
                runs.hand_over(executor, self.run_id, self.claimed.attempt, report)
                claimed, messages, readable, self._unlogged = None, [], False, []
            if atomic:
                atomic.commit()
        except BaseException:
            self.loaded.log.saved_version = 0  # What seemed saved may be gone: read it all again.
            raise
        self._stale, self._first = not readable, False
        self.claimed, self._token = claimed, str(uuid4())
        alerts, self._unlogged = self._unlogged, []
        log_alerts(alerts)
        self.engine.send(messages)

    def _save(
        self, executor: Executor, report: Report | None, *, fenced: bool
    ) -> tuple[Claim | None, list[Message]]:
        """Load, decide, save, until no other writer has come first."""
        lost = 0
        while True:
            with write_conflicts.writer(executor, self.run_id, lost) as writer:
                if self._stale:
                    self.loaded = runs.reload(writer, self.loaded)
                self._stale = True
                log, now = self.loaded.log, self.loaded.clock.earliest()
                if report and self.claimed:
                    self._record(log, self.claimed.attempt, report, now, fenced=fenced)
                planned = self._plan_next(log, now)
                self._unlogged = self._saved_unawares(log) + self.engine.alerts_of(log)
                if not log.changed or runs.save(writer, self.loaded):
                    return planned
            lost += 1

    def _saved_unawares(self, log: Log) -> list[Alert]:
        """The alerts of an earlier save that was committed though its reply was lost."""
        return [
            alert
            for alert in self._unlogged
            if alert.letter not in log.changes.letters
            and any(letter.seq == alert.letter for letter in log.letters)
        ]

    def _record(self, log: Log, mine: Attempt, report: Report, now: float, *, fenced: bool) -> None:
        attempt = log.find(mine)
        if log.pruned_at is not None:
            raise RunNotFound(f"Run {self.run_id!r} was pruned before this report came.")
        if attempt is None or attempt.lost_at is not None:
            self._ends_at = 0
            if fenced:
                raise LeaseLost("the attempt's lease lapsed before it could commit")
        if attempt is None:
            restore(log, self.engine.catalog, mine, report, now)
        elif attempt.end_seq is None:
            record(log, self.engine.catalog, attempt, report, now)

    def _plan_next(self, log: Log, now: float) -> tuple[Claim | None, list[Message]]:
        if not log.changed and (mine := self._already_claimed(log)):
            # A primary shows commits that its standby never got. Only a save that returns tells.
            log.next_seq()
            return mine, []
        engine, first = self.engine, self._first
        decision = advance(log, engine.catalog, now)
        no_news = first and not log.changed
        claimed, rest = None, []
        for work in decision.work:
            at, routes = work.at, [engine.routes.of_work(log, work)]
            if work.kind is not None and at <= now and claimed is None:
                if no_news and engine.catalog.action(work.ref) is None:
                    at, routes = missing.offer(log, work.ref, routes[0], self._message.queue)
                    rest += missing.others_wakes(log, self._message.queue)
                if self._may_take(routes[0], first=first):
                    taken = self._claim(log, work, now)
                    if isinstance(taken, Claim):
                        claimed = taken
                        continue
                    patience = engine.settings.missing_step_after
                    at = missing.postpone(log, work.ref, taken, now, patience)
            rest += [(at, route) for route in routes]
        consumed = self._message.queue if first else None
        publish = engine.publisher.get().available and not self.eager
        messages = schedule(log, rest, now, consumed=consumed, publish=publish)
        only_the_lock = [work.ref for work in decision.work] == [ABOUT_THE_LOCK.ref]
        return claimed, [] if only_the_lock else messages

    def _may_take(self, route: Route, *, first: bool) -> bool:
        message = self._message
        if self.eager:
            return self._ends_at > 0
        if message.task != COORDINATE:
            return first and route.task == message.task
        in_time = first or time.monotonic() < self._ends_at
        return in_time and route.task == COORDINATE and route.queue == message.queue

    def _claim(self, log: Log, work: Work, now: float) -> Claim | Lack:
        """The claim, or why this worker cannot make it."""
        able = self._means_for(log, work.ref)
        if isinstance(able, Lack):
            return able
        action, codec = able
        if lack := self.engine.try_reading(log, partial(self._unreadable, log, work.ref, codec)):
            return lack
        attempt = claim(
            log,
            work,
            action,
            now,
            token=self._token,
            lease=self.engine.settings.lease,
            queue=self._message.queue,
            worker=self._worker,
        )
        return Claim(attempt, action, codec)

    def _means_for(self, log: Log, ref: Ref) -> tuple[Action[Any, Any], Codec] | Lack:
        catalog = self.engine.catalog
        action = catalog.action(ref)
        if action is None:
            what = "step" if ref.role is Role.STEP else f"{ref.role} for"
            return Lack(f"this code has no {what} {name_of(ref.step)!r}")
        if self.engine.on_greenlets and action.is_async:  # They would share one event loop.
            return Lack(f"{action.name!r} is async, which its gevent or eventlet pool cannot run")
        codec = catalog.input_codec(log.saga, ref)
        if codec is None:
            return Lack(f"this code has no saga {log.saga!r}")
        return action, codec

    def _unreadable(self, log: Log, ref: Ref, codec: Codec) -> Lack | None:
        """Here it costs no attempt. Inside the action it would leave doubt."""
        try:
            if codec is not self._readable:
                codec.decode(log.input)
                self._readable = codec
            if indexes_of(ref.step):
                item_of(log, self.engine.catalog, ref.step)
        except InvalidValue as error:
            return Lack("this code cannot read the run's input or item", str(error))
        return unreadable(log, self.engine.catalog)

    def _already_claimed(self, log: Log) -> Claim | None:
        """Our own claim, from a save that was committed though its reply was lost."""
        for attempt in log.unreported():
            if attempt.id == self._token:
                means = self._means_for(log, attempt.ref)
                assert not isinstance(means, Lack)
                return Claim(attempt, *means)
        return None
