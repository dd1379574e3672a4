"""Records how an attempt ended, and notices when that news comes too late (rule 9)."""

from dataclasses import dataclass, replace

from sagaflow.core.changes.dead_letters import open_letter, resolve_letter
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.log.states import (
    FINAL,
    NO_ANSWER,
    EntryType,
    Kind,
    Outcome,
    Reason,
    Role,
    RunState,
)
from sagaflow.core.rules.decision import Block
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import ErrorInfo


@dataclass(frozen=True, slots=True)
class Report:
    outcome: Outcome
    result: str | None = None
    error: ErrorInfo | None = None
    retry_after: float | None = None
    conclusive: bool = False
    error_summary: str | None = None


def record(log: Log, catalog: Catalog, attempt: Attempt, report: Report, now: float) -> None:
    """`attempt` is the log's own, and has no report yet."""
    if attempt.outcome is not Outcome.LOST or attempt.contract.read_only:
        _write(log, attempt, report, now)
        return
    evidence = Evidence(log, attempt.ref, catalog.action(attempt.ref), now)
    was_applied = evidence.success() is not None
    was_in_doubt = evidence.doubts()
    ruled_out = attempt in evidence.unanswered() and attempt not in was_in_doubt
    was_done = was_applied and 0 < evidence.quiet_at() <= now
    _write(log, attempt, report, now)

    trouble = None
    if report.outcome is Outcome.APPLIED:
        trouble = _harm_of_late_success(evidence, attempt, was_applied, was_in_doubt, ruled_out)
        if was_done and attempt.kind is Kind.CALL and not trouble:
            trouble = (
                "succeeded after it had settled, so it may have landed on top of what followed"
            )
        for letter in log.open_letters():
            if (letter.ref, letter.reason) == (attempt.ref, Reason.HOOK_FAILED):
                resolve_letter(log, letter, now)
    elif (
        report.outcome in NO_ANSWER
        and log.state in FINAL
        and not (was_applied or was_in_doubt or evidence.contract.harmless)
        and evidence.doubts()
    ):
        trouble = "was still running when it was ruled not applied, and may have been applied since"
    if trouble:
        detail = f"{evidence.name} (attempt {attempt.number}) {trouble}"
        block = Block(attempt.ref, evidence.name, Reason.LATE_REPORT, detail)
        open_letter(log, catalog, block, now, parks=False)


def restore(log: Log, catalog: Catalog, mine: Attempt, report: Report, now: float) -> None:
    """Puts back an attempt whose claim a failover has lost, since its worker knows the outcome."""
    others = bool(log.attempts_of(mine.ref))
    attempt = replace(mine, seq=log.next_seq(), outcome=None, end_seq=None)
    log.index_attempt(attempt)
    log.changes.claim = attempt
    _write(log, attempt, report, now)
    had_effect = report.outcome is Outcome.APPLIED or report.outcome in NO_ANSWER
    if had_effect and attempt.contract.leaves_doubt and (others or log.state in FINAL):
        detail = f"{attempt.action} was called, but the database lost that and went on without it"
        block = Block(attempt.ref, attempt.action, Reason.LATE_REPORT, detail)
        open_letter(log, catalog, block, now, parks=False)


def _write(log: Log, attempt: Attempt, report: Report, now: float) -> None:
    attempt.outcome = report.outcome
    attempt.result = report.result
    attempt.error = report.error
    attempt.error_summary = report.error_summary
    attempt.retry_after = report.retry_after
    attempt.conclusive = report.conclusive
    attempt.ended_at = now
    attempt.end_seq = log.next_seq()
    log.changes.report = attempt
    log.note_news(attempt)


def _harm_of_late_success(
    evidence: Evidence, attempt: Attempt, was_applied: bool, doubts: list[Attempt], ruled_out: bool
) -> str | None:
    log, ref = evidence.log, attempt.ref
    if attempt.kind is Kind.VERIFY:
        # It changed nothing itself, but may contradict what the run has acted on.
        if log.state in FINAL and not (was_applied or evidence.doubts()):
            return "was found applied after the run had ended without it"
        return None
    if ref.role is Role.STEP and ref.undo in log.attempts:
        return "succeeded after its compensation had begun, so its effect may stand"
    others = [
        call
        for call in evidence.calls
        if call is not attempt and (call.outcome in (None, Outcome.APPLIED) or call in doubts)
    ]
    if not _covers(evidence, attempt, others):
        return "succeeded late, and no contract covers its repeat: it may have applied twice"
    if ruled_out and evidence.last(EntryType.RESOLVE_APPLIED):
        return (
            "succeeded after it was ruled not applied and done by hand: it may have applied twice"
        )
    gave_up = log.state in FINAL or (
        ref.role is Role.STEP and (log.first(EntryType.ROLLBACK) or evidence.last(EntryType.SKIP))
    )
    if ruled_out and gave_up and not was_applied:
        return "succeeded after it was ruled not applied and the run had moved on"
    if log.state is RunState.CLOSED and not was_applied:
        return "succeeded after the run was closed"
    return None


def _covers(evidence: Evidence, late: Attempt, repeats: list[Attempt]) -> bool:
    """Whether the provider will have taken `late` and each of the repeats for one."""
    first_use = next(call.started_at for call in evidence.calls if call.key == late.key)
    return all(
        call.key == late.key
        and max(late.over_at, call.over_at)
        <= first_use + call.contract.stricter(late.contract).window
        for call in repeats
    )
