"""The worker's loop: commit, call, commit.

One message sets a coordinator to work on one run. Each commit records the attempt before it and
claims the next, and a call begins only once its claim is committed. So a worker that dies anywhere
in here leaves a claim with no report, which the sweeper turns into doubt.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

from sagaflow.core import errors
from sagaflow.core.changes.claims import Claimant
from sagaflow.core.changes.coordinate import Answer, News
from sagaflow.core.changes.matches import StillKept
from sagaflow.core.changes.past_rounds import needs_past_rounds
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.wakeups import COORDINATE, Message
from sagaflow.core.declare.outcomes import TryAgain
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Log, Report
from sagaflow.core.log.states import NO_ANSWER, TAKEN, Kind, Outcome
from sagaflow.core.rules.decide import lock_due_at
from sagaflow.core.text.printing import ErrorInfo, literal, printable
from sagaflow.core.views.readability import Lack
from sagaflow.runtime.alerts.missing_key import alert_missing_key
from sagaflow.runtime.calls.error_summaries import frames_of, summary_of
from sagaflow.runtime.calls.pool_child import Retire
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.engine.writer import Write
from sagaflow.runtime.tracing import in_attempt_span
from sagaflow.runtime.worker.attempts import TOO_LATE, Caller
from sagaflow.runtime.worker.in_flight import SECONDS_IN_FLIGHT, InFlight
from sagaflow.store import locks, matches, runs, wakes
from sagaflow.store.db import fibers
from sagaflow.store.db.transactions import AtomicTransaction
from sagaflow.store.runs import Lag, Loaded

logger = logging.getLogger("sagaflow")

# A report, and what may be said of its error outside the database.
Told = tuple[Report, str]
Make = Callable[[], Told]
# Makes the attempt inside its Celery task. Gives an error if the task never came to that.
AsTask = Callable[[Attempt, Make], ErrorInfo | None]
TasksFor = Callable[[Log, Attempt | None], AsTask]  # Given a run's log and its first claim.

_STOPS = (SystemExit, KeyboardInterrupt)


class Coordinator:
    """One message's work on one run."""

    def __init__(
        self, engine: Engine, message: Message, worker: str, in_flight: InFlight | None
    ) -> None:
        self._engine = engine
        self._message = message
        self._id = str(message.subject)
        self._worker = worker
        self._in_flight = in_flight
        self._shares_a_loop: bool | None = None
        self._until = inf
        self._run: Loaded
        self._claimed: Attempt | None = None
        self._call_at = 0.0
        self.waited = 0.0

    def load(self, loaded: Loaded | None = None) -> bool:
        """False if the run cannot be worked on now. It keeps its wake, and so will come again."""
        return self._before_any_claim(partial(self._load, loaded))

    def is_for_the_shared_loop(self) -> bool:
        """Whether what it would claim first belongs there. All that it claims is of one sort."""
        if self._message.task != COORDINATE:  # The message is the attempt's own task.
            return False
        log, engine = self._run.log, self._engine
        if not log.version:  # For a new run that will do: a wrong guess costs one message.
            return engine.catalog.can_share_a_loop(Address(log.plan.first_step))
        claim = engine.writer.preview(self._write(None, just_woken=True)).claim
        return claim is not None and engine.catalog.can_share_a_loop(claim.address, claim.kind)

    def work(self, tasks_for: TasksFor) -> None:
        """Until there is nothing left that this worker can claim."""
        if not self._before_any_claim(self._claim_the_first):
            return
        as_task = tasks_for(self._run.log, self._claimed)
        while attempt := self._claimed:
            self._claimed = None
            if error := as_task(attempt, partial(self._attempt, attempt)):
                self._commit(attempt, Report(Outcome.NOT_STARTED, error=error))
        self._hand_on_the_lock()
        self._engine.recent_logs.keep(self._run)

    def _load(self, loaded: Loaded | None) -> None:
        engine = self._engine
        engine.store.require_schema()
        loaded = loaded or engine.recent_logs.take(self._id)
        run = loaded or runs.load(engine.database, engine.keys, self._id, abridged=True)
        if run.log.plan.has_rounds and needs_past_rounds(run.log, engine.catalog):
            run = runs.load(engine.database, engine.keys, self._id)
        self._run = run
        if run.lag is not Lag.NONE:
            runs.refresh(engine.database, run)
        self.waited = run.waited(self._message.queue)

    def _claim_the_first(self) -> None:
        if self._in_flight:
            self._shares_a_loop = fibers.current() is not None
        turn = SECONDS_IN_FLIGHT if self._shares_a_loop else self._engine.runner.seconds_per_message
        self._until = self._run.clock.earliest() + turn
        self._pass_the_lock()
        self._take(self._engine.writer.write_patiently(self._write(self._kept(), just_woken=True)))

    def _before_any_claim(self, prepare: Callable[[], None]) -> bool:
        try:
            prepare()
            return True
        except errors.RunNotFound:
            pass  # Its start was rolled back, or is not yet committed.
        except (errors.DatabaseRefused, errors.Unreadable) as error:
            self._leave_for_later(error)
        except (errors.DatabaseUnavailable, errors.SchemaError) as error:
            logger.error("Run %s will be woken again. %s", printable(self._id), error)
        return False

    def _kept(self) -> StillKept | None:
        if not self._run.log.attempts.gave_match:
            return None
        found = matches.kept_for(self._engine.database, self._engine.keys, self._id)
        return StillKept(found) if found else None

    def _attempt(self, attempt: Attempt) -> Told:
        stop: BaseException | None = None

        def call_and_commit() -> Told:
            nonlocal stop
            with self._engine.runner.holding(self._run, attempt) as lease:
                if self._call_at:
                    fibers.sleep(max(self._call_at - self._run.clock.earliest(), 0))
                caller = Caller(self._engine, self._run, attempt, self._in_flight)
                report, error, committed = caller.call(partial(self._commit_atomically, attempt))
                if isinstance(error, Retire) and self._in_flight:
                    self._in_flight.finish()  # Until the process ends, this attempt has not.
                lease.calling = False
                stop = error if isinstance(error, _STOPS) else None
                goes_on = stop is None and report is not TOO_LATE
                if report.error:
                    report = self._heed_missing_key(attempt, report, error)
                    report = report._replace(error_summary=summary_of(report, error))
                if not committed:
                    self._commit(attempt, report, goes_on=goes_on)
            return self._tell(attempt, report, error)

        told = in_attempt_span(self._run.log, attempt, call_and_commit)
        if stop and self._engine.host.in_process:
            raise stop
        if stop:
            raise _without_text(stop) from None
        return told

    def _heed_missing_key(self, attempt: Attempt, report: Report, error: object) -> Report:
        """For an action that could not read another run, as those of a command do."""
        unread = error.__cause__ if isinstance(error, TryAgain) else error
        if not isinstance(unread, errors.MissingKey):
            return report
        what = f"{attempt.action} of run {literal(self._id)} cannot read what it needs"
        alert_missing_key(self._engine.database, unread, what)
        did_nothing = unread is not error or not attempt.contract.leaves_doubt
        return report._replace(outcome=Outcome.NOT_STARTED) if did_nothing else report

    def _commit(self, attempt: Attempt, report: Report, *, goes_on: bool = True) -> None:
        """Records the attempt and claims the next."""
        engine, run, news = self._engine, self._run, Reported(attempt, report)
        try:
            self._take(engine.writer.write_patiently(self._write(news, goes_on=goes_on)))
        except (errors.DatabaseRefused, errors.SchemaError, errors.RunNotFound) as error:
            if engine.host.in_process:
                raise
            what = f"the report of {attempt.action} ({report.outcome}) cannot be recorded"
            engine.alarm.get().sound(error, what, self._id, run.log.saga, attempt.action)
            if not isinstance(error, errors.RunNotFound):
                later = self._write(news, goes_on=False)._replace(run=replace(run))
                engine.kept_reports.get().keep(partial(engine.writer.write_patiently, later))

    def _commit_atomically(
        self, attempt: Attempt, report: Report, transaction: AtomicTransaction
    ) -> None:
        """The same, with the action's own writes. If this raises, `_commit` follows."""
        write = self._write(Reported(attempt, report, uncommitted=True))
        self._take(self._engine.writer.write(write, transaction))

    def _take(self, answer: Answer) -> None:
        self._claimed, self._call_at = answer.claim, answer.call_at

    def _write(self, news: News | None, *, just_woken: bool = False, goes_on: bool = True) -> Write:
        goes_on = goes_on and not (self._in_flight and self._in_flight.is_closing)
        engine, until = self._engine, self._until if goes_on else None
        claimant = Claimant(
            *(self._worker, self._message, just_woken, until, engine.runner.new_id()),
            *(engine.settings.lease, self._lack, engine.settings.missing_step_after),
            self._shares_a_loop,
        )
        return Write(self._run, news, claimant)

    def _lack(self, log: Log, address: Address) -> Lack | None:
        engine = self._engine
        action = engine.catalog.action(address) if engine.runner.on_greenlets else None
        if action and action.is_async:  # They would share one event loop.
            return Lack(f"{action.name!r} is async, which its gevent or eventlet pool cannot run")
        read = partial(self._run.unread.lack_for, log, engine.catalog, address)
        return engine.try_reading(log, read)

    def _pass_the_lock(self) -> bool:
        """Asks for the run's lock, or gives it up, if it is time to."""
        run, due_at = self._run, lock_due_at(self._run.log)
        if run.log.lock is None or due_at is None or due_at > run.clock.earliest():
            return False
        run.lag = Lag.NEWS
        if holders := locks.pass_on(self._engine.database, self._id, run.log.lock):
            self._engine.waker.send([Message(COORDINATE, *each) for each in holders])
        return True

    def _hand_on_the_lock(self) -> None:
        """Of a run that has ended. If this fails, its wake is still there."""
        with suppress(errors.SagaflowError):
            if self._run.lag is Lag.NONE and self._pass_the_lock():
                self._engine.writer.write(self._write(None, goes_on=False))

    def _leave_for_later(self, error: errors.DatabaseRefused | errors.Unreadable) -> None:
        if self._engine.host.in_process:
            raise error
        if isinstance(error, errors.MissingKey):
            what = (
                f"worker {self._worker} leaves run {literal(self._id)}, and any like it, to others"
            )
            alert_missing_key(self._engine.database, error, what)
        elif isinstance(error, errors.Unreadable):
            logger.warning("%s It is left for another worker.", printable(str(error)))
        else:
            self._engine.alarm.get().sound(error, "it cannot go on", run_id=self._id)
        with suppress(errors.SagaflowError):  # Then a probe will find it.
            wakes.put_off(self._engine.database, self._id, self._message.queue)

    def _tell(self, attempt: Attempt, report: Report, error: BaseException | None) -> Told:
        """Logs an attempt that gave no answer, and words its error for task events and spans."""
        recorded = self._run.log.attempts.find(attempt) if report.error else None
        if report.outcome in NO_ANSWER and recorded and recorded.outcome in TAKEN:
            return Report(Outcome(recorded.outcome)), ""  # Only the reply to its commit was lost.
        if report.error is None:
            return report, ""
        words = report.error_summary or report.error.type
        if self._engine.settings.error_text and report.error.text not in words:
            words += f": {report.error.text}"
        if report.outcome in NO_ANSWER or (error and report.outcome is Outcome.NOT_STARTED):
            logger.warning(
                "Run %s: %s, attempt %d, %s: %s",
                *(printable(self._id), attempt.action, attempt.number),
                *(_meaning(attempt, report), words + frames_of(error)),
            )
        return report, words


def _meaning(attempt: Attempt, report: Report) -> str:
    if report.outcome is Outcome.NOT_STARTED:
        return "was not called"
    if attempt.kind is Kind.VERIFY:
        return "could not be verified"
    return "may have been applied" if attempt.contract.leaves_doubt else "failed"


def _without_text(stop: BaseException) -> BaseException:
    """The pool logs what ends its child, and `sys.exit` may have been given a message."""
    stop.args = ()
    if isinstance(stop, SystemExit) and not isinstance(stop.code, int | None):
        stop.code = 1
    return stop
