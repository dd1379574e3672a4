"""How long a run has gone without progress, which is what `run.stuck` is raised on."""

from typing import NamedTuple

from sagaflow.core.log.log import Log
from sagaflow.core.log.states import EntryType, Kind, Outcome, RunState
from sagaflow.core.rules.evidence import Evidence

_MOVING = (RunState.RUNNING, RunState.COMPENSATING)
# Every other event is a turning point or an operator's move.
_NO_PROGRESS = (
    EntryType.STEP_MISSING,
    EntryType.NO_WORKER,
    EntryType.DEADLINE_MISSED,
    EntryType.SIGNAL,
    EntryType.LEFT_IN_DOUBT,
)


class Idleness(NamedTuple):
    since: float | None  # In the future while a wait with a known end lasts.
    same_stall: bool


def idleness(log: Log, now: float) -> Idleness:
    """As it will be once the log's changes are saved."""
    if log.waiting or log.state not in _MOVING:
        return Idleness(None, same_stall=False)
    report, events = log.changes.report, log.changes.events
    since = log.idle_since
    if (
        since is None
        or (report and report.outcome is Outcome.APPLIED)
        or any(event.type not in _NO_PROGRESS for event in events)
    ):
        since = now if log.changes.claim else max(now, _settled(log, now))
        return Idleness(since, same_stall=False)
    if report and report.retry_after:
        # Only the wait itself is excused, so that it cannot hide the failures around it. Waits
        # of parallel branches overlap, so together they never reach past the end of the last.
        since = max(since, min(since, now) + report.retry_after)
    if report and report.kind is Kind.VERIFY:
        since = max(since, _settled(log, now))
    return Idleness(since, same_stall=True)


def _settled(log: Log, now: float) -> float:
    """`settle` is a declared wait too. The time that a call hangs past its deadline is not."""
    calls = (call for ref in log.troubled for call in Evidence(log, ref, None, now).unanswered())
    return max(
        ((call.ended_at or call.deadline) + call.contract.settle for call in calls), default=0
    )
