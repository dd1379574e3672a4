"""How long a run has gone without progress, which is what `run.stuck` is raised on."""

from sagaflow.core.changes.draft import Draft
from sagaflow.core.log.states import MOVING, EntryType, Kind, Outcome
from sagaflow.core.rules.evidence import Evidence

# Every other entry is a turning point or an operator's move.
_NO_PROGRESS = (
    EntryType.STEP_MISSING,
    EntryType.NO_WORKER,
    EntryType.DEADLINE_MISSED,
    EntryType.SIGNAL,
    EntryType.LEFT_IN_DOUBT,
)


def idleness(draft: Draft, *, waiting: bool) -> tuple[float | None, bool]:
    """Since when, and whether it is the same stall as before the draft.

    The time is in the future while a wait with a known end lasts.
    """
    if waiting or draft.log.state not in MOVING:
        return None, False
    changes, now = draft.changes, draft.now
    report, since = changes.report, draft.log.idle_since
    if (
        since is None
        or (report and report.outcome is Outcome.APPLIED)
        or any(entry.type not in _NO_PROGRESS for entry in changes.entries)
    ):
        return now if changes.claim else max(now, _settled(draft)), False
    if report and report.retry_after:
        # Only the wait itself is excused, so that it cannot hide the failures around it. Waits
        # of parallel branches overlap, so together they never reach past the end of the last.
        since = max(since, min(since, now) + report.retry_after)
    if report and report.kind is Kind.VERIFY:
        since = max(since, _settled(draft))
    return since, True


def _settled(draft: Draft) -> float:
    """`settle` is a declared wait too. The time that a call hangs past its deadline is not."""
    actions = (Evidence(draft.log, each, None, 0) for each in draft.log.attempts.unanswered())
    calls = (call for action in actions for call in action.unanswered())
    return max(((c.ended_at or c.deadline) + c.contract.settle for c in calls), default=0)
