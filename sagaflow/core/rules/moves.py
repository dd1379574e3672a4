"""The move rules: what a person may do with a run. Their wording is in `views/advice.py`."""

from enum import Enum, auto

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow, Entry, Log
from sagaflow.core.log.states import FINAL, Cause, EntryType, Reason, Role, RunState
from sagaflow.core.move import Move
from sagaflow.core.rules import parts
from sagaflow.core.rules.backward import obstacle_to_rollback
from sagaflow.core.rules.decision import Situation
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.forward import Forward
from sagaflow.core.rules.verdict import Verdict, judge

# The log entries that a move leaves. A cancel leaves a rollback.
ENTRIES = {
    Move.VERIFY: (EntryType.VERIFY,),
    Move.RETRY: (EntryType.RETRY,),
    Move.APPLIED: (EntryType.RESOLVE_APPLIED,),
    Move.NOT_APPLIED: (EntryType.RESOLVE_NOT_APPLIED,),
    Move.SKIP: (EntryType.SKIP,),
    Move.COMPENSATE: (EntryType.COMPENSATE, EntryType.COMPENSATE_PART),
    Move.CLOSE: (EntryType.CLOSE,),
}
_ROUNDING = 2e-6  # The store keeps a time to the microsecond.


class Objection(Enum):
    """Why a move is refused."""

    NOT_PARKED = auto()
    APPLIED = auto()
    NOT_IN_DOUBT = auto()
    IN_DOUBT = auto()
    UNSETTLED = auto()
    NO_VERIFIER = auto()
    NO_CONTRACT = auto()  # That would cover a repeat.
    NO_EFFECT = auto()  # A wait, a `when` or an `over` has nothing to state facts about.
    NO_RESULT = auto()
    ROLLING_BACK = auto()
    ENDED = auto()
    IRREVERSIBLE = auto()
    UNDONE = auto()  # Its part has been compensated, and so cannot go on.


def objection_to(move: Move, run: Situation, letter: DeadLetterRow | None) -> Objection | None:
    """None if the move is safe, as the answer to that dead letter."""
    log = run.log
    if move is Move.CANCEL:
        return _to_cancel(run)
    if move is Move.CLOSE:
        closable = log.state is RunState.PARKED or letters_aside(log) or _waits_for_code(log)
        return None if closable else Objection.NOT_PARKED
    if letter is None or (move is Move.COMPENSATE and not letter.parks):
        return Objection.NOT_PARKED
    # A `first_of` has failed where that cannot be rolled back. Nothing of it is in doubt.
    if letter.reason is Reason.IRREVERSIBLE and (
        undone := parts.undone_around(log, letter.address)
    ):
        if move in (Move.SKIP, Move.COMPENSATE) and not parts.is_rolling_back(log, letter.address):
            return None
        if move is not Move.COMPENSATE and not _is_intact(log, undone[0]):
            return Objection.UNDONE
    return _RULES[move](run.evidence(letter.address))


def _is_intact(log: Log, part: Address) -> bool:
    """Whether its rollback had nothing to do, so that it can be taken up where it failed."""
    undone = parts.state_of(log, part) is EntryType.PART_UNDONE
    return undone and parts.can_be_taken_up(log, part)


def _to_cancel(run: Situation) -> Objection | None:
    """Rule 11."""
    if run.log.state is RunState.COMPENSATED:
        return Objection.ROLLING_BACK
    if run.log.state in FINAL:
        return Objection.ENDED
    if run.point_of_no_return():
        return Objection.IRREVERSIBLE
    return Objection.ROLLING_BACK if run.log.first(EntryType.ROLLBACK) else None


def _was_applied(action: Evidence) -> bool:
    """An `until` that has answered is not over while that answer is what failed."""
    return action.success() is not None and not action.ran_out_of_rounds


def _to_verify(action: Evidence) -> Objection | None:
    if _was_applied(action):
        return Objection.APPLIED
    if not action.doubts():
        return Objection.NOT_IN_DOUBT
    return None if action.action and action.action.verifier else Objection.NO_VERIFIER


def _to_retry(action: Evidence) -> Objection | None:
    """Rule 3 binds operators too."""
    if action.address.role is Role.PART:
        return Objection.NO_EFFECT
    if _was_applied(action):
        return Objection.APPLIED
    if action.accepted():  # It only waits again.
        return None
    return Objection.NO_CONTRACT if action.doubts() and action.now > action.repeat_until() else None


def _to_applied(action: Evidence) -> Objection | None:
    if not action.has_effect:
        return Objection.NO_EFFECT
    return Objection.APPLIED if action.success() and not action.lacks_result() else None


def _to_not_applied(action: Evidence) -> Objection | None:
    """Rule 4."""
    if not action.has_effect:
        return Objection.NO_EFFECT
    if action.success():
        return Objection.APPLIED
    return Objection.UNSETTLED if action.is_unsettled() else None


def _to_skip(action: Evidence) -> Objection | None:
    if action.address.role is Role.COMPENSATION:
        return None
    if _was_applied(action):
        return Objection.APPLIED
    matters = action.address.name not in action.log.plan.hooks and action.doubts()
    return Objection.IN_DOUBT if matters and not action.contract.harmless else None


def _to_compensate(action: Evidence) -> Objection | None:
    if action.address.role is Role.COMPENSATION:
        return Objection.ROLLING_BACK
    if action.has_effect and (reason := obstacle_to_rollback(action)):
        return Objection.IN_DOUBT if reason is Reason.INDETERMINATE else Objection.NO_RESULT
    return None


_RULES = {
    Move.VERIFY: _to_verify,
    Move.RETRY: _to_retry,
    Move.APPLIED: _to_applied,
    Move.NOT_APPLIED: _to_not_applied,
    Move.SKIP: _to_skip,
    Move.COMPENSATE: _to_compensate,
}


def renews_key(move: Move, action: Evidence) -> bool:
    """A key stands for one accepted request, so that a late answer cannot settle the next."""
    calls_again = move is Move.NOT_APPLIED or (move is Move.RETRY and not action.doubts())
    return calls_again and action.has_spent_its_key()


def answerable(log: Log) -> list[DeadLetterRow]:
    """The dead letters that the moves answer. One that names no action answers the first."""
    hooks = [letter for letter in log.open_letters() if letter.reason is Reason.HOOK_FAILED]
    return log.parking_letters() + hooks


def first_answerable(log: Log) -> DeadLetterRow | None:
    return next(iter(answerable(log)), None)


def letters_aside(log: Log) -> list[DeadLetterRow]:
    """The open ones that do not park the run. `close` takes these first, as it cannot be undone."""
    return [letter for letter in log.open_letters() if not letter.parks]


def letters_version(log: Log) -> int:
    """Rises whenever a dead letter is opened or resolved. A stale page has an older one."""
    return 2 * len(log.dead_letters) - len(log.open_letters())


def own_version(log: Log, letter: DeadLetterRow) -> int:
    """The same for one dead letter, whatever becomes of the others."""
    return 2 * sum(seq <= letter.seq for seq in log.dead_letters) - 1


def made_already(log: Log, move: Move, action: str | None, seen: int | None) -> Entry | None:
    """The entry of this same move, if it is what answered the dead letter that a person saw."""
    if move is Move.CANCEL:
        entry = log.first(EntryType.ROLLBACK)
        return entry if entry and entry.data["cause"] == Cause.CANCELLED else None
    letters = [d for d in log.dead_letters.values() if action is None or d.action == action.strip()]
    about = {d.address for d in letters}
    if move is Move.COMPENSATE:
        about |= {part for each in about for part in log.plan.parts_around(each)[-1:]}
    made = [
        e for e in log.entries if e.type in ENTRIES[move] and (not action or e.address in about)
    ]
    before = [letter for letter in letters if made and letter.seq < made[-1].seq]
    if not before:
        return None
    entry = made[-1]
    is_last_word = letters == before and all(d.resolved_at is not None for d in letters)
    if is_last_word and (seen is None or (not action and seen == letters_version(log))):
        return entry
    if action:
        return entry if seen == own_version(log, before[-1]) else None
    resolved = sum((d.resolved_at or entry.at) < entry.at - _ROUNDING for d in before)
    return entry if seen == len(before) + resolved else None


def stopped_alike(run: Situation, letter: DeadLetterRow) -> list[Address]:
    """The other items on which this action has run out of attempts, where a retry is safe.

    That leaves out those that have a dead letter of their own, or were absorbed.
    """
    log, address = run.log, letter.address
    part = parts.part_at_stake(log, address)
    if part and part.indexes == address.indexes:
        return []
    rolling_back = parts.is_rolling_back(log, address)  # Which has no use for a step that failed.
    of_a_flow = parts.undone_around(log, address) or run.evidence(address).ran_out_of_rounds
    if of_a_flow and not rolling_back:  # Only the walk can tell whose failure was not absorbed.
        failed = (action.address for action in Forward(run).failures(part))
        alike = (other for other in failed if other != address and other.name == address.name)
        return [a for a in alike if not objection_to(Move.RETRY, run, letter._replace(address=a))]
    lettered = {letter.address for letter in log.parking_letters()}
    others = (
        run.evidence(other)
        for other in log.attempts.addresses()
        if (other.name, other.role) == (address.name, address.role)
        and other not in lettered
        and other != address
        and parts.part_at_stake(log, other) == part
        and not parts.undone_around(log, other)
    )
    stopped = (Verdict.IN_DOUBT,) if rolling_back else (Verdict.IN_DOUBT, Verdict.FAILED)
    return [
        each.address
        for each in others
        if not each.given_up() and judge(each) in stopped and not _to_retry(each)
    ]


def _waits_for_code(log: Log) -> bool:
    """No worker can take the run's next action, and nothing has happened since."""
    if log.state in FINAL or not log.first(EntryType.NO_WORKER):
        return False
    alerted = max(entry.seq for entry in log.entries if entry.type is EntryType.NO_WORKER)
    return all(a.outcome is not None and a.seq < alerted for a in log.attempts)
