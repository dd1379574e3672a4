"""Runs one claimed attempt: checks, calls, reports."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sagaflow.core.changes.dead_letters import open_letter
from sagaflow.core.changes.reports import Report
from sagaflow.core.errors import SagaflowError
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import NO_ANSWER, WRITE_CONFLICT, Kind, Outcome, Reason
from sagaflow.core.rules.decision import Block
from sagaflow.core.text.printing import ErrorInfo, describe, printable
from sagaflow.core.views.context import Context
from sagaflow.runtime.calls.call import call, timed_out
from sagaflow.runtime.calls.error_summaries import frames_of, summary_of
from sagaflow.runtime.calls.timeouts import TimeLimit
from sagaflow.runtime.engine import open_action
from sagaflow.runtime.events.publishing import AttemptPublisher
from sagaflow.runtime.tracing import in_attempt_span
from sagaflow.runtime.worker.turn import Claim, Turn
from sagaflow.store import leases, write_conflicts
from sagaflow.store.db.faults import is_write_conflict
from sagaflow.store.db.transactions import AtomicTransaction

logger = logging.getLogger("sagaflow")

_STOPS = (SystemExit, KeyboardInterrupt)
_RETURNED = (Outcome.APPLIED, Outcome.NOT_APPLIED)
_TOO_LATE = Report(
    Outcome.NOT_STARTED,
    error=ErrorInfo("LeaseLapsed", "the worker was held up between its claim and its call"),
)
_WRITE_CONFLICT = Report(
    Outcome.TRY_AGAIN,
    error=ErrorInfo(WRITE_CONFLICT, "another transaction came first at its commit"),
)


def run_attempt(turn: Turn) -> Report:
    """On return the attempt is recorded, and `turn.claimed` is the next one or None."""
    claim = turn.claimed
    assert claim is not None
    stop: BaseException | None = None

    def run() -> tuple[Report, str]:
        nonlocal stop
        report, error = _call_and_report(turn, claim)
        words = words_for(turn, report)
        if report.outcome in NO_ANSWER or (error and report.outcome is Outcome.NOT_STARTED):
            _log_failure(turn.run_id, claim, report, words + frames_of(error))
        stop = error if isinstance(error, _STOPS) else None
        return report, words

    report, _ = in_attempt_span(turn.loaded.log, claim.attempt, run)
    if stop and turn.eager:
        raise stop
    if stop:
        raise _without_text(stop) from None
    return report


def _without_text(stop: BaseException) -> BaseException:
    """The pool logs what ends its child, and `sys.exit` may have been given a message."""
    stop.args = ()
    if isinstance(stop, SystemExit) and not isinstance(stop.code, int | None):
        stop.code = 1
    return stop


def words_for(turn: Turn, report: Report) -> str:
    """What logs, task events and spans say of the report's error."""
    if report.error is None:
        return ""
    summary = report.error_summary or report.error.type
    adds_text = turn.engine.settings.error_text and report.error.text not in summary
    return f"{summary}: {report.error.text}" if adds_text else summary


def _call_and_report(turn: Turn, claim: Claim) -> tuple[Report, BaseException | None]:
    attempt, keeper = claim.attempt, turn.engine.leases.get()
    lease = keeper.hold(turn.run_id, attempt.seq, attempt.deadline - turn.loaded.clock.latest())
    try:
        report, error = _call_in_context(turn, claim)
        lease.calling = False
        last = isinstance(error, _STOPS) or report is _TOO_LATE
        if report.error:
            report = replace(report, error_summary=summary_of(report, error))
        if turn.claimed is claim:
            turn.report(report, last=last)
    finally:
        keeper.release(lease)
    if report.outcome in NO_ANSWER:
        recorded = turn.loaded.log.find(attempt)
        if recorded and recorded.outcome is Outcome.APPLIED:  # Only the commit's reply was lost.
            report = Report(Outcome.APPLIED, recorded.result)
    return report, error


def _call_in_context(turn: Turn, claim: Claim) -> tuple[Report, BaseException | None]:
    """Inside the framework's context and the run's carried values."""
    engine, carried, atomic = turn.engine, turn.loaded.log.carried, claim.attempt.contract.atomic
    entered, called = False, None
    try:
        with engine.surround(), engine.catalog.carriers.restored(carried):
            entered = True
            called = (_call_atomically if atomic else _call)(turn, claim)
    except Exception as error:
        if not (atomic and called):
            # Their teardown may hold part of the effect, so an error there leaves doubt.
            outcome = Outcome.ERROR if entered else Outcome.NOT_STARTED
            return Report(outcome, error=describe(error)), error
    if called is None:  # One of them has swallowed an error of its own.
        return Report(Outcome.ERROR, error=ErrorInfo("NoOutcome", "its context hid an error")), None
    return called


def _call(
    turn: Turn, claim: Claim, transaction: AtomicTransaction | None = None
) -> tuple[Report, BaseException | None]:
    attempt, clock = claim.attempt, turn.loaded.clock
    session = transaction.session if transaction else None
    engine, log = turn.engine, turn.loaded.log
    publish = AttemptPublisher(engine, transaction, log, attempt) if transaction else None
    context = Context(
        log, attempt, engine.catalog, claim.input_codec, clock.latest, session, publish
    )
    # An atomic attempt is fenced at its commit, so only its deadline matters here.
    limit = attempt.deadline if transaction else min(attempt.lease_until, attempt.deadline)
    if attempt.outcome is not None or clock.latest() >= limit:
        return _TOO_LATE, None
    # In eager mode the signals and the threads are the caller's.
    time_limit = TimeLimit(context.time_left, interrupt=not turn.eager)
    report, error = call(claim.action, attempt.kind, context, log, time_limit)
    if engine.after_return and not transaction and report.outcome in _RETURNED:
        try:
            with time_limit:
                time_limit.call(engine.after_return)
        except BaseException as raised:
            failed = Report(Outcome.ERROR, error=describe(raised))
            return timed_out(claim.action) if time_limit.expired else failed, raised
    return report, error


def _call_atomically(turn: Turn, claim: Claim) -> tuple[Report, BaseException | None]:
    """After an error here the log alone knows whether the commit went through; `report` asks."""
    deadline, clock = claim.attempt.deadline, turn.loaded.clock
    outcome: tuple[Report, BaseException | None] | None = None
    try:
        with _transaction(turn, claim) as transaction:
            with open_action.running(turn.engine, transaction) as wake_ups:
                outcome = _call(turn, claim, transaction)
                if outcome[0].outcome is not Outcome.APPLIED:
                    return outcome
                if clock.earliest() > deadline:
                    return timed_out(claim.action), None
                transaction.end_action()
            turn.commit(outcome[0], transaction)
    except Exception as error:
        if outcome and outcome[0].outcome is not Outcome.APPLIED:
            return outcome  # Only the tidying up failed.
        if turn.claimed is claim:
            if outcome and is_write_conflict(error):
                return _WRITE_CONFLICT, None
            rejected = outcome is not None and isinstance(error, claim.action.rejected_on)
            ending = Outcome.REJECTED if rejected else Outcome.ERROR
            return Report(ending, error=describe(error)), error
    assert outcome is not None
    for callback in (*transaction.after_commit, *wake_ups):
        try:
            callback()
        except Exception as error:  # The action has committed, so this is not its failure.
            _note_failed_callback(turn, claim, error)
    return outcome


@contextmanager
def _transaction(turn: Turn, claim: Claim) -> Iterator[AtomicTransaction]:
    """Once an attempt has been outraced, the run's other writers wait for this one."""
    clock, deadline = turn.loaded.clock, claim.attempt.deadline
    while True:
        with turn.engine.atomic(max(deadline - clock.latest(), 0)) as transaction:
            try:
                if turn.loaded.log.contended:
                    write_conflicts.keep_writable(transaction, turn.run_id)
            except Exception as error:
                if is_write_conflict(error) and clock.latest() < deadline:
                    continue
                raise
            leases.hold_while_open(transaction, claim.attempt.id)
            yield transaction
            return


def _note_failed_callback(turn: Turn, claim: Claim, error: Exception) -> None:
    """Nothing tries it again, so a person must hear of it."""
    engine, attempt, info = turn.engine, claim.attempt, describe(error)
    summary = summary_of(Report(Outcome.ERROR, error=info), error)
    what = f"{attempt.action} was applied, but a callback after its commit raised"
    logger.error("Run %s: %s %s%s", printable(turn.run_id), what, summary, frames_of(error))
    reason = Reason.CALLBACK_FAILED
    block = Block(attempt.ref, attempt.action, reason, f"{what} {summary}", f"{what} {info}")

    def note(log: Log, now: float) -> None:
        if not any((each.ref, each.detail) == (block.ref, block.detail) for each in log.letters):
            open_letter(log, engine.catalog, block, now, parks=False)

    try:
        engine.change(turn.run_id, note)
    except SagaflowError as fault:
        about = {"run_id": turn.run_id, "saga": turn.loaded.log.saga, "action": attempt.action}
        engine.alarm.get().sound(fault, f"{block.summary}, which cannot be recorded", **about)


def _log_failure(run_id: str, claim: Claim, report: Report, words: str) -> None:
    attempt = claim.attempt
    if report.outcome is Outcome.NOT_STARTED:
        meaning = "was not called"
    elif attempt.kind is Kind.VERIFY:
        meaning = "could not be verified"
    else:
        meaning = "may have been applied" if attempt.contract.leaves_doubt else "failed"
    logger.warning(
        "Run %s: %s, attempt %d, %s: %s",
        *(printable(run_id), attempt.action, attempt.number, meaning, words),
    )
