"""Makes one claimed attempt: sets up its context and its transaction, and calls its function."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from sagaflow.core.changes.draft import Noticed
from sagaflow.core.errors import SagaflowError
from sagaflow.core.log.log import WRITE_CONFLICT, Attempt, Report
from sagaflow.core.log.states import RETURNED, TAKEN, Outcome, Reason
from sagaflow.core.rules.decision import NewDeadLetter
from sagaflow.core.text.printing import ErrorInfo, describe, printable
from sagaflow.core.values.codec import Codec
from sagaflow.core.views.results import AttemptContext
from sagaflow.runtime.broker.celery_internals import CurrentTask
from sagaflow.runtime.calls.call import timed_out
from sagaflow.runtime.calls.error_summaries import frames_of, summary_of
from sagaflow.runtime.calls.timeouts import Sharing, TimeLimit
from sagaflow.runtime.engine import open_action
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.publishing import publisher_for
from sagaflow.runtime.worker.in_flight import InFlight
from sagaflow.store import inbox, leases
from sagaflow.store.db import fibers
from sagaflow.store.db.faults import is_write_conflict
from sagaflow.store.db.transactions import AtomicTransaction
from sagaflow.store.runs import Loaded
from sagaflow.store.store import keep_writable

logger = logging.getLogger("sagaflow")

Commit = Callable[[Report, AtomicTransaction], None]

TOO_LATE = Report(
    Outcome.NOT_STARTED,
    error=ErrorInfo("LeaseLapsed", "the worker was held up between its claim and its call"),
)
_CONFLICT = Report(
    Outcome.TRY_AGAIN,
    error=ErrorInfo(WRITE_CONFLICT, "another transaction came first at its commit"),
)


class Ending(NamedTuple):
    """What an attempt came to."""

    report: Report
    error: BaseException | None = None
    committed: bool = False  # An atomic action's report is, together with its writes.


class Caller:
    """The caller of one attempt."""

    def __init__(
        self, engine: Engine, run: Loaded, attempt: Attempt, in_flight: InFlight | None
    ) -> None:
        action = engine.catalog.action(attempt.address)
        assert action is not None
        self._engine, self._run, self._attempt, self._action = engine, run, attempt, action
        self._in_flight = in_flight

    def call(self, commit: Commit) -> Ending:
        """Inside the framework's context and the run's carried values.

        `commit` is for an atomic action that has returned, while its transaction is open.
        """
        if self._run.log.carried and fibers.current():
            # To restore them may block, or set something for the whole thread.
            return fibers.off_loop(partial(self._call_as, CurrentTask(), commit))
        engine, atomic = self._engine, self._attempt.contract.atomic
        entered, ending = False, None
        try:
            with engine.host.surround(), engine.catalog.carriers.restored(self._run.log.carried):
                entered = True
                ending = self._call_atomically(commit) if atomic else self._call()
        except Exception as error:
            if not (atomic and ending):
                # Their teardown may hold part of the effect, so an error there leaves doubt.
                return _failed(Outcome.ERROR if entered else Outcome.NOT_STARTED, error)
        if ending is None:  # One of them has swallowed an error of its own.
            hidden = ErrorInfo("NoOutcome", "its context hid an error")
            return Ending(Report(Outcome.ERROR, error=hidden))
        return ending

    def _call_as(self, task: CurrentTask, commit: Commit) -> Ending:
        with task:
            return self.call(commit)

    def _call(self, transaction: AtomicTransaction | None = None) -> Ending:
        engine, log, clock, attempt = self._engine, self._run.log, self._run.clock, self._attempt
        codec = engine.catalog.input_codec(log.saga, attempt.address)
        assert codec is not None
        session = transaction.session if transaction else None
        publish = publisher_for(engine, transaction, log, attempt) if transaction else None
        decode = self._run.copies.decode if attempt.address.indexes else Codec.decode
        ctx = AttemptContext(
            *(log, attempt, codec, clock, session, publish, engine.catalog),
            _load_whole=lambda: engine.load(log.id).log,
            _decode=decode,
            _read_event=lambda: inbox.event_of(transaction or engine.database, log.id),
        )
        # An atomic attempt is fenced at its commit, so only its deadline matters here.
        until = attempt.deadline if transaction else min(attempt.lease_until, attempt.deadline)
        if attempt.outcome is not None or clock.latest() >= until:
            return Ending(TOO_LATE)
        sharing = None if transaction else self._sharing(until - clock.latest())
        limit = TimeLimit(ctx.time_left, interrupt=not engine.host.in_process, sharing=sharing)
        report, error = engine.runner.call(self._action, attempt.kind, ctx, log, limit)
        if limit.too_late:
            return Ending(TOO_LATE)
        if engine.host.after_return and not transaction and report.outcome in RETURNED:
            try:
                with limit:
                    limit.call(engine.host.after_return)
            except BaseException as raised:
                if limit.expired:
                    return Ending(timed_out(self._action), raised)
                return _failed(Outcome.ERROR, raised)
        return Ending(report, error)

    def _sharing(self, begin_within: float) -> Sharing | None:
        if self._in_flight is None:
            return None
        carriers, carried = self._engine.catalog.carriers, self._run.log.carried
        return Sharing(
            self._in_flight.loop,
            self._action.name,
            begin_within if self._action.can_share_a_loop(self._attempt.kind) else math.inf,
            partial(carriers.are_restored, carried) if carried else None,
        )

    def _call_atomically(self, commit: Commit) -> Ending:
        """After an error here the log alone knows whether the commit went through."""
        clock, ending = self._run.clock, None
        try:
            with self._transaction() as transaction:
                with open_action.running(self._engine.settings, transaction) as wake_ups:
                    ending = self._call(transaction)
                    if ending.report.outcome not in TAKEN:
                        return ending
                    if clock.earliest() > self._attempt.deadline:
                        return Ending(timed_out(self._action))
                    transaction.end_action()
                commit(ending.report, transaction)
                ending = ending._replace(committed=True)
        except Exception as error:
            if ending and ending.report.outcome not in TAKEN:
                return ending  # Only the tidying up failed.
            if not (ending and ending.committed):
                if ending and is_write_conflict(error):
                    return Ending(_CONFLICT)
                rejected = ending is not None and isinstance(error, self._action.rejected_on)
                return _failed(Outcome.REJECTED if rejected else Outcome.ERROR, error)
        assert ending is not None
        for callback in (*transaction.after_commit, *wake_ups):
            try:
                callback()
            except Exception as error:  # The action has committed, so this is not its failure.
                self._note_failed_callback(error)
        return ending

    @contextmanager
    def _transaction(self) -> Iterator[AtomicTransaction]:
        """Once an attempt has met a write conflict, the run's other writers wait for this one."""
        log, clock, deadline = self._run.log, self._run.clock, self._attempt.deadline
        while True:
            with self._engine.host.atomic(max(deadline - clock.latest(), 0)) as transaction:
                try:
                    if log.attempts.met_write_conflict:
                        keep_writable(transaction, log.id)
                except Exception as error:
                    if is_write_conflict(error) and clock.latest() < deadline:
                        continue
                    raise
                leases.hold_while_open(transaction, self._attempt.id)
                yield transaction
                return

    def _note_failed_callback(self, error: Exception) -> None:
        """Nothing tries it again, so a person must hear of it."""
        log, attempt, info = self._run.log, self._attempt, describe(error)
        what = f"{attempt.action} was applied, but a callback after its commit raised"
        summary = f"{what} {summary_of(Report(Outcome.ERROR, error=info), error)}"
        logger.error("Run %s: %s%s", printable(log.id), summary, frames_of(error))
        reason = Reason.CALLBACK_FAILED
        letter = NewDeadLetter(attempt.address, attempt.action, reason, summary, f"{what} {info}")
        try:
            self._engine.change(log.id, Noticed(letter))
        except SagaflowError as fault:
            what = f"{summary}, which cannot be recorded"
            self._engine.alarm.get().sound(fault, what, log.id, log.saga, attempt.action)


def _failed(outcome: Outcome, error: BaseException) -> Ending:
    return Ending(Report(outcome, error=describe(error)), error)
