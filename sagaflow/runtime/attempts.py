"""Runs one claimed attempt: checks, calls, reports."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from sagaflow.core.context import Context
from sagaflow.core.log import Log
from sagaflow.core.redaction import public_error
from sagaflow.core.reports import Report
from sagaflow.core.states import NO_ANSWER, OUTRACED, Kind, Outcome
from sagaflow.core.text import ErrorInfo, describe, printable
from sagaflow.runtime import open_action
from sagaflow.runtime.calls import call, timed_out
from sagaflow.runtime.events.publishing import AttemptPublisher
from sagaflow.runtime.timeouts import TimeLimit
from sagaflow.runtime.tracing import in_attempt_span
from sagaflow.runtime.turn import Claim, Turn
from sagaflow.store import contention
from sagaflow.store.database import lost_a_race
from sagaflow.store.transactions import AtomicTransaction

logger = logging.getLogger("sagaflow")

_STOPS = (SystemExit, KeyboardInterrupt)
_TOO_LATE = Report(
    Outcome.NOT_STARTED,
    error=ErrorInfo("LeaseLapsed", "the worker was held up between its claim and its call"),
)
_OUTRACED = Report(
    Outcome.TRY_AGAIN, error=ErrorInfo(OUTRACED, "another transaction came first at its commit")
)


def run_attempt(turn: Turn) -> Report:
    """On return the attempt is recorded, and `turn.claimed` is the next one or None."""
    claim = turn.claimed
    assert claim is not None
    stop: BaseException | None = None

    def run() -> Report:
        nonlocal stop
        report, error = _call_and_report(turn, claim)
        if report.outcome in NO_ANSWER:
            _log_failure(turn.loaded.log, claim, report, error)
        stop = error if isinstance(error, _STOPS) else None
        return report

    report = in_attempt_span(turn.loaded.log, claim.attempt, run)
    if stop:
        raise stop
    return report


def _call_and_report(turn: Turn, claim: Claim) -> tuple[Report, BaseException | None]:
    attempt, keeper = claim.attempt, turn.engine.leases.get()
    lease = keeper.hold(turn.run_id, attempt.seq, attempt.deadline - turn.loaded.clock.latest())
    try:
        report, error = (_call_atomically if attempt.terms.atomic else _call_outside)(turn, claim)
        lease.calling = False
        if turn.claimed is claim:
            turn.report(report, last=isinstance(error, _STOPS) or report is _TOO_LATE)
    finally:
        keeper.release(lease)
    if report.outcome in NO_ANSWER:
        recorded = turn.loaded.log.find(attempt)
        if recorded and recorded.outcome is Outcome.APPLIED:  # Only the commit's reply was lost.
            report = Report(Outcome.APPLIED, recorded.result)
    return report, error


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
    if turn.eager:  # The signals, threads and connections are the caller's.
        time_limit = TimeLimit(context.time_left, interrupt=False)
    else:
        time_limit = TimeLimit(context.time_left, interrupt=True, before_async=engine.before_async)
    return call(claim.action, attempt.kind, context, log, time_limit)


def _call_outside(turn: Turn, claim: Claim) -> tuple[Report, BaseException | None]:
    """An error of the framework's leaves doubt: its teardown may hold part of the effect."""
    try:
        with turn.engine.surround():
            return _call(turn, claim)
    except Exception as error:
        return Report(Outcome.ERROR, error=describe(error)), error


def _call_atomically(turn: Turn, claim: Claim) -> tuple[Report, BaseException | None]:
    """After an error here the log alone knows whether the commit went through; `report` asks."""
    deadline, clock = claim.attempt.deadline, turn.loaded.clock
    outcome: tuple[Report, BaseException | None] | None = None
    try:
        with turn.engine.surround():
            with _transaction(turn, deadline) as transaction:
                with open_action.running(turn.engine, transaction.session) as after_commit:
                    outcome = _call(turn, claim, transaction)
                if outcome[0].outcome is Outcome.APPLIED:
                    if clock.earliest() > deadline:
                        return timed_out(claim.action), None
                    transaction.end_action()
                    turn.commit(outcome[0], transaction)
            for callback in transaction.after_commit:
                try:
                    callback()
                except Exception as error:  # The action has committed: this is not its failure.
                    logger.error("A callback after a commit raised %s.", type(error).__name__)
        if outcome[0].outcome is Outcome.APPLIED:
            for callback in after_commit:
                callback()
        return outcome
    except Exception as error:
        if outcome and (outcome[0].outcome is not Outcome.APPLIED or turn.claimed is not claim):
            return outcome  # Only the tidying up failed.
        if outcome and lost_a_race(error):
            return _OUTRACED, None
        rejected = outcome is not None and isinstance(error, claim.action.rejected_on)
        return Report(Outcome.REJECTED if rejected else Outcome.ERROR, error=describe(error)), error


@contextmanager
def _transaction(turn: Turn, deadline: float) -> Iterator[AtomicTransaction]:
    """Once an attempt has been outraced, the run's other writers wait for this one."""
    clock = turn.loaded.clock
    while True:
        with turn.engine.atomic(max(deadline - clock.latest(), 0)) as transaction:
            try:
                if turn.loaded.log.contended:
                    contention.keep_writable(transaction, turn.run_id)
            except Exception as error:
                if lost_a_race(error) and clock.latest() < deadline:
                    continue
                raise
            yield transaction
            return


def _log_failure(log: Log, claim: Claim, report: Report, error: BaseException | None) -> None:
    attempt = claim.attempt
    if attempt.kind is Kind.VERIFY:
        meaning = "could not be verified"
    else:
        meaning = "may have been applied" if attempt.terms.leaves_doubt else "failed"
    frames = traceback.format_tb(error.__traceback__) if error else []
    logger.warning(
        "Run %s: %s, attempt %d, %s: %s%s",
        printable(log.id),
        attempt.action,
        attempt.number,
        meaning,
        report.error and public_error(report.error, log),
        "".join(["\n", *frames]).rstrip(),
    )
