"""Records how an attempt ended, and notices when that news comes too late (rule 9)."""

from collections.abc import Sequence
from typing import NamedTuple

from sagaflow.core.changes.answers import note_contradiction, resolve_failed_hook
from sagaflow.core.changes.draft import Draft, open_letter
from sagaflow.core.changes.matches import Found, take_kept, with_clash
from sagaflow.core.errors import RunNotFound
from sagaflow.core.log import states
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Log, Report
from sagaflow.core.log.plan import Plan, RepeatNode
from sagaflow.core.log.states import EntryType, Kind, Outcome, Reason, Role, RunState
from sagaflow.core.rules.decision import NewDeadLetter
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.holding import failure_of, is_answer
from sagaflow.core.rules.parts import failed_around, has_ended, is_cut_off


class LeaseLost(Exception):
    """An atomic attempt must not commit: the run has gone on without it."""


class Reported(NamedTuple):
    """News that an attempt has ended."""

    attempt: Attempt
    report: Report
    uncommitted: bool = False  # Its effect commits with this news, and so can still be stopped.
    found: Sequence[Found] = ()  # What the store has under the matches that the report gives.

    def is_late(self, log: Log) -> bool:
        attempt = log.attempts.find(self.attempt)
        return attempt is None or attempt.lost_at is not None

    def record(self, draft: Draft) -> None:
        log, attempt = draft.log, draft.log.attempts.find(self.attempt)
        if log.pruned_at is not None:
            raise RunNotFound(f"Run {log.id!r} was pruned or erased before this report came.")
        if self.uncommitted and self.is_late(log):
            raise LeaseLost("the attempt's lease lapsed before it could commit")
        if attempt and attempt.end_seq is not None:
            return
        report = self.report
        if self.found:
            report = with_clash(report, log, self.attempt, self.found)
        if attempt is None:
            _restore(draft, self.attempt, report)
        elif attempt.outcome is Outcome.LOST and not attempt.contract.read_only:
            _record_late(draft, attempt, report)
        else:
            _write(draft, attempt, report)
        if log.first(EntryType.ANSWER):
            note_contradiction(draft, self.attempt, report)
        for found in self.found:
            if found.is_held_by(log, self.attempt):
                take_kept(draft, found)


def _write(draft: Draft, attempt: Attempt, report: Report) -> Attempt:
    draft.changes.report = ended = attempt.ended(report, draft.next_seq(), draft.now)
    draft.log.attempts.put(ended)
    if is_answer(ended):
        draft.changes.answered = ended.provider
    elif ended.error:
        draft.changes.failure = failure_of(draft.evidence(ended.address), ended)
    return ended


def _restore(draft: Draft, mine: Attempt, report: Report) -> None:
    """Puts back an attempt whose claim a failover has lost, since its worker knows the outcome."""
    log = draft.log
    went_on = log.attempts.of(mine.address) or log.state in states.FINAL
    went_on = went_on or is_cut_off(log, mine.address)
    draft.changes.claim = _write(draft, mine._replace(seq=draft.next_seq()), report)
    had_effect = report.outcome in states.TAKEN or report.outcome in states.NO_ANSWER
    if had_effect and mine.contract.leaves_doubt and went_on:
        detail = f"{mine.action} was called, but the database lost that and went on without it"
        open_letter(draft, NewDeadLetter(mine.address, mine.action, Reason.LATE_REPORT, detail))


def _record_late(draft: Draft, lost: Attempt, report: Report) -> None:
    log, as_judged = draft.log, lost
    # A process that thaws may say that it still runs before it reports. That brings the doubt
    # back, but cannot take back what the run or a person has done meanwhile.
    held_it_up = lost.overdue and not _has_gone_on(log, lost)
    by_hand = draft.evidence(lost.address).last(EntryType.RESOLVE_APPLIED, EntryType.SKIP)
    if lost.overdue and (by_hand or not held_it_up):
        log.attempts.put(as_judged := lost._replace(overdue=False))
    before = draft.evidence(lost.address)
    was_applied, doubts = before.success() is not None, before.doubts()
    ruled_out = as_judged in before.unanswered() and as_judged not in doubts
    was_done = was_applied and not held_it_up and 0 < before.quiet_at() <= draft.now
    attempt = _write(draft, lost, report)
    evidence = draft.evidence(lost.address)

    if report.outcome is Outcome.APPLIED:
        how = "succeeded"
        resolve_failed_hook(draft, attempt.address)
    elif report.outcome is Outcome.PENDING and evidence.accepted():
        how = "was accepted"
    elif attempt in evidence.doubts() and not evidence.contract.harmless:
        how = "was still running, and may have succeeded"  # It may have called as it thawed.
    else:
        return
    trouble = _harm_of_late_report(evidence, attempt, how, was_applied, doubts, ruled_out)
    if was_done and attempt.kind is Kind.CALL and not trouble:
        trouble = f"{how} after it had settled, so it may have landed on top of what followed"
    if trouble:
        detail = f"{evidence.name} (attempt {attempt.number}) {trouble}"
        open_letter(draft, NewDeadLetter(lost.address, evidence.name, Reason.LATE_REPORT, detail))


def _has_gone_on(log: Log, lost: Attempt) -> bool:
    """Whether it has ended, or has since begun an action that must not overlap with this one."""
    firsts = (log.attempts.of(address)[0] for address in log.attempts.addresses())
    return has_ended(log, lost.address) or any(
        first.seq > lost.seq
        and not first.contract.read_only
        and _take_turns(log.plan, first.address, lost.address)
        for first in firsts
    )


def _take_turns(plan: Plan, one: Address, other: Address) -> bool:
    """Rounds do, and so do the steps of a chain and their compensations. Items and branches not."""
    if one.name in plan.hooks or other.name in plan.hooks:
        return one.name in plan.hooks and other.name in plan.hooks
    turns = zip(plan.turns_around(one), plan.turns_around(other), strict=False)
    for (loop, mine), (same, theirs) in turns:
        if loop is same and mine != theirs:
            return isinstance(loop, RepeatNode)
    return plan.comes_after(one.name, other.name) or plan.comes_after(other.name, one.name)


def _harm_of_late_report(
    evidence: Evidence,
    attempt: Attempt,
    how: str,
    was_applied: bool,
    doubts: list[Attempt],
    ruled_out: bool,
) -> str | None:
    """`how` says how a call ended, and begins the sentence."""
    log, address = evidence.log, attempt.address
    if attempt.kind is Kind.VERIFY:
        # It changed nothing itself, but may contradict what the run has acted on.
        if (
            attempt.outcome is Outcome.PENDING
            and evidence.is_being_undone()
            and not evidence.contract.blocks_step
        ):
            return "was found accepted after its compensation had begun, so it may yet be applied"
        in_doubt = [each for each in evidence.doubts() if each is not attempt]
        if has_ended(log, address) and not (was_applied or in_doubt):
            over = "ended" if log.state in states.FINAL else "gone on"
            return f"was found applied after the run had {over} without it"
        return None
    if evidence.is_being_undone():
        if evidence.contract.blocks_step and attempt.key == evidence.calls[-1].key:
            return None  # Then the receiver took the step first.
        return f"{how} after its compensation had begun, so its effect may stand"
    others = [
        call
        for call in evidence.calls
        if call is not attempt and (call.outcome in (None, *states.TAKEN) or call in doubts)
    ]
    if not _covers(evidence, attempt, others):
        return f"{how} late, and no contract covers its repeat: it may have applied twice"
    if ruled_out and evidence.last(EntryType.RESOLVE_APPLIED):
        return f"{how} after it was ruled not applied and done by hand: it may have applied twice"
    undoing = log.first(EntryType.ROLLBACK) or failed_around(log, address)
    gave_up = has_ended(log, address) or (
        address.role is Role.STEP and (undoing or evidence.last(EntryType.SKIP))
    )
    if ruled_out and gave_up and not was_applied:
        return f"{how} after it was ruled not applied and the run had moved on"
    if log.state is RunState.CLOSED and not was_applied:
        return f"{how} after the run was closed"
    return None


def _covers(evidence: Evidence, late: Attempt, repeats: list[Attempt]) -> bool:
    """Whether the provider will have taken `late` and each of the repeats for one."""
    first_use = next(call.started_at for call in evidence.calls if call.key == late.key)
    landed_by = late.over_at + (late.contract.settle if late.outcome in states.NO_ANSWER else 0)
    return all(
        call.key == late.key
        and max(landed_by, call.over_at) <= first_use + call.contract.stricter(late.contract).window
        for call in repeats
    )
