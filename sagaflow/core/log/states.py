"""The words for where a run, a step and an attempt stand. They are stored as written here."""

from enum import StrEnum


class _Word(StrEnum):
    """A word that is shown as the plain text that it equals."""

    def __repr__(self) -> str:
        return repr(self.value)


class RunState(_Word):
    """Where a run stands."""

    RUNNING = "running"
    COMPENSATING = "compensating"
    PARKED = "parked"
    COMPLETED = "completed"
    COMPENSATED = "compensated"
    CLOSED = "closed"


FINAL = frozenset({RunState.COMPLETED, RunState.COMPENSATED, RunState.CLOSED})
MOVING = frozenset({RunState.RUNNING, RunState.COMPENSATING})
# What each state may become. `Draft.set_state` enforces it, and the manual draws it.
TRANSITIONS: dict[RunState, frozenset[RunState]] = {
    RunState.RUNNING: FINAL | {RunState.COMPENSATING, RunState.PARKED},
    RunState.COMPENSATING: frozenset({RunState.PARKED, RunState.COMPENSATED, RunState.CLOSED}),
    RunState.PARKED: FINAL | MOVING,
    **dict.fromkeys(FINAL, frozenset()),
}


class StepState(_Word):
    """Where a step stands. It is worked out from the log, and never stored."""

    PENDING = "pending"
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    FAILED = "failed"
    INDETERMINATE = "indeterminate"
    SKIPPED = "skipped"
    COMPENSATION_IN_PROGRESS = "compensation_in_progress"
    COMPENSATION_INDETERMINATE = "compensation_indeterminate"
    COMPENSATION_FAILED = "compensation_failed"
    COMPENSATION_COMPLETE = "compensation_complete"


class Role(_Word):
    """Which of a step's functions an action is."""

    STEP = "step"
    COMPENSATION = "compensation"
    CONDITION = "condition"  # A `when`, of a step or of a flow.
    ITEMS = "items"  # The `over` of an `each`.
    UNTIL = "until"  # The `until` of a `repeat`, and with it the `delay`.
    PAUSE = "pause"  # The functions of a `sleep` or a `wait_for`: its time, and its `match`.
    PART = "part"  # No function: a part's own log entries have this role.


class Kind(_Word):
    """What an attempt runs: the action itself, or its `verify`."""

    CALL = "call"
    VERIFY = "verify"


class Outcome(_Word):
    """How an attempt ended."""

    APPLIED = "applied"
    PENDING = "pending"  # Accepted, and not yet applied (rule 21).
    REJECTED = "rejected"
    TRY_AGAIN = "try_again"
    UNAVAILABLE = "unavailable"  # Not applied, and the provider is not taking calls.
    NOT_APPLIED = "not_applied"  # Said by `verify`.
    NOT_STARTED = "not_started"  # The worker gave up before it called.
    ERROR = "error"
    TIMEOUT = "timeout"
    LOST = "lost"  # Written by the sweeper; the only outcome that a report may replace.


TAKEN = frozenset({Outcome.APPLIED, Outcome.PENDING})  # An atomic action commits with these.
RETURNED = TAKEN | {Outcome.NOT_APPLIED}
NO_ANSWER = frozenset({Outcome.ERROR, Outcome.TIMEOUT, Outcome.LOST})


class Stake(_Word):
    """What a call stands to lose, which decides when its provider lets it go."""

    SAFE = "safe"  # If it fails, it can be repeated, verified or done without.
    RISKY = "risky"  # If it fails, its run needs a person or gives the action up.
    URGENT = "urgent"  # It is a repeat whose window is about to close.
    FALLBACK = "fallback"  # Of a hold: it would sooner go to the next alternative than wait.


class Lane(_Word):
    """One of a saga's lines, for a worker or for a provider. They take turns (rule 20)."""

    NEW = "new"  # The run has not begun.
    NEXT = "next"  # Its next step.
    DUE = "due"  # A retry, a verify, a compensation or a timer.
    HELD = "held"  # For a worker alone: its provider has given it a turn.


COST_OF_NEW = 8  # The other lanes get so many turns for each one of a lane of new runs.


class Cause(_Word):
    """Why a run did not complete."""

    REJECTED = "rejected"
    FAILED = "failed"
    INDETERMINATE = "indeterminate"
    CANCELLED = "cancelled"
    DEADLINE = "deadline"
    UNSTORABLE_RESULT = "unstorable_result"  # Applied, all the same.
    TIMED_OUT = "timed_out"  # A `wait_for` got no signal.


class Reason(_Word):
    """Why a dead letter was opened."""

    INDETERMINATE = "indeterminate"
    FAILED = "failed"
    IRREVERSIBLE = "irreversible"
    UNSTORABLE_RESULT = "unstorable_result"
    COMPENSATION_FAILED = "compensation_failed"
    COMPENSATION_INDETERMINATE = "compensation_indeterminate"
    LATE_REPORT = "late_report"
    CONTRADICTION = "contradiction"  # Between an answer and the log.
    HOOK_FAILED = "hook_failed"
    UNUSED_SIGNAL = "unused_signal"
    MATCH_TAKEN = "match_taken"
    CALLBACK_FAILED = "callback_failed"  # After an atomic action had committed.


LATE_NEWS = (Reason.LATE_REPORT, Reason.CONTRADICTION)  # The run may have acted without it.


def listed_reason(stored: str) -> Reason | str:
    """A newer release's reason stays text, so that one such dead letter cannot hide the others."""
    return next((reason for reason in Reason if reason == stored), stored)


class EntryType(_Word):
    """What a log entry records."""

    ROLLBACK = "rollback"
    PASSED = "passed"  # A harmless step failed and the run went on.
    LEFT_IN_DOUBT = "left_in_doubt"  # For the workers that lack the action, and cannot tell.
    DEADLINE_MISSED = "deadline_missed"
    CANCEL_WANTED = "cancel_wanted"  # It came while an irreversible step was under way.
    STEP_MISSING = "step_missing"
    NO_WORKER = "no_worker"
    WAITING = "waiting"
    WOKE = "woke"
    SIGNAL = "signal"
    ANSWER = "answer"  # The provider's word on a key: a result, or a rejection.
    TYPE_CHECKED = "type_checked"  # A payload or an answer's result, whose sender lacked its type.
    TIMED_OUT = "timed_out"
    HOOK_FAILED = "hook_failed"
    # A part's turning points.
    PART_FAILED = "part_failed"  # Its rollback begins.
    GAVE_WAY = "gave_way"  # A step's provider was not taking calls, so its alternative failed.
    PART_UNDONE = "part_undone"
    PART_LEFT = "part_left"  # Undone, but for what an operator has left standing.
    PART_RESUMED = "part_resumed"  # It is taken up again, with nothing compensated.
    PART_CHOSEN = "part_chosen"  # The alternative that succeeded.
    PART_PASSED = "part_passed"  # An alternative that came to its end with nothing done.
    PAST_ROUNDS = "past_rounds"  # Which rows a worker still needs to load.
    # Written by the store, which alone sees the other runs.
    LOCK_WAIT = "lock_wait"
    LOCK_TAKEN = "lock_taken"
    LOCK_RELEASED = "lock_released"
    # An operator's moves.
    RETRY = "retry"
    VERIFY = "verify"
    RESOLVE_APPLIED = "resolve_applied"
    RESOLVE_NOT_APPLIED = "resolve_not_applied"
    SKIP = "skip"
    COMPENSATE = "compensate"
    COMPENSATE_PART = "compensate_part"
    CLOSE = "close"
    ERASE = "erase"  # The only entry that its run has left.
    UNDONE_BY_HAND = "undone_by_hand"  # What `close` says of a late effect in an undone part.
