"""What a person may do with a run, and why not. The guards, `show` and the runbook all ask here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Letter, Log, Ref
from sagaflow.core.log.plan import name_of
from sagaflow.core.log.states import FINAL, EntryType, Reason, Role, RunState
from sagaflow.core.rules.decision import lacks_result
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, judge
from sagaflow.core.text.shell import command
from sagaflow.core.text.times import span
from sagaflow.core.views.standing import Standing, condensed, standing


class Move(StrEnum):
    VERIFY = "verify"
    RETRY = "retry"
    APPLIED = "resolve --applied"
    NOT_APPLIED = "resolve --not-applied"
    SKIP = "skip"
    COMPENSATE = "compensate"
    CLOSE = "close"


# These rest on what a person found out or decided, which holds for one dead letter only.
_JUDGEMENTS = frozenset(Move) - {Move.VERIFY, Move.RETRY}


@dataclass(frozen=True)
class Advice:
    move: Move
    safe: bool
    reason: str  # What it does, or what it would cause.
    command: str


def target_letter(log: Log) -> Letter | None:
    """The dead letter that a move answers."""
    hooks = (letter for letter in log.open_letters() if letter.reason is Reason.HOOK_FAILED)
    return log.parking_letter() or next(hooks, None)


def target(log: Log) -> Ref | None:
    """The action that a move is about."""
    letter = target_letter(log)
    return letter.ref if letter else None


def stopped_alike(log: Log, catalog: Catalog, now: float, ref: Ref) -> list[Ref]:
    """The other items on which this action has run out of attempts, where a retry is safe."""
    name = name_of(ref.step)
    others = (
        Evidence(log, other, catalog.action(other), now)
        for other in log.attempts
        if other != ref and other.role is ref.role and name_of(other.step) == name
    )
    rolling_back = log.first(EntryType.ROLLBACK)  # Which has no more use for a step that failed.
    stopped = (Verdict.IN_DOUBT,) if rolling_back else (Verdict.IN_DOUBT, Verdict.FAILED)
    return [
        each.ref
        for each in others
        if not each.given_up() and judge(each) in stopped and _Guard(each, catalog).retry()[0]
    ]


def letters_version(log: Log) -> int | None:
    """Rises whenever a dead letter is opened or resolved. None while none is open."""
    still_open = len(log.open_letters())
    return 2 * len(log.letters) - still_open if still_open else None


def unsettled(action: Evidence) -> str | None:
    """Until when the provider's "nothing" proves nothing, if that time is yet to come."""
    settles_at = action.settles_at()
    if action.success() or not action.doubts() or action.now >= settles_at:
        return None
    until = datetime.fromtimestamp(math.ceil(settles_at), UTC)
    return (
        f"A slow call could still be applied until {until:%Y-%m-%d %H:%M:%S} UTC "
        f"({span(settles_at - action.now)} from now), so finding nothing counts only after that."
    )


def advise(
    log: Log, catalog: Catalog, now: float, rollbacks: Mapping[Move, str] | None = None
) -> list[Advice]:
    """Every move, in the order that a person should consider them.

    `rollbacks` gives the cause for each move after which the run would turn back.
    """
    ref = target(log)
    if ref is None:
        why = f"The run is {log.state}, not parked."
        verdicts = {**dict.fromkeys(Move, (False, why)), Move.CLOSE: _close(log, now, why)}
        needs_result = False
    else:
        guard = _Guard(Evidence(log, ref, catalog.action(ref), now), catalog, rollbacks)
        verdicts = {
            Move.VERIFY: guard.verify(),
            Move.RETRY: guard.retry(),
            Move.APPLIED: guard.applied(),
            Move.NOT_APPLIED: guard.not_applied(),
            Move.SKIP: guard.skip(),
            Move.COMPENSATE: guard.compensate(),
            Move.CLOSE: _close(log, now, ""),
        }
        needs_result = guard.needs_result()
    words = {move: str(move) for move in Move}
    if needs_result:
        words[Move.APPLIED] += " --result JSON"
    if seen := letters_version(log):
        # Pasted from an old alert, the command must not act on the run's next parking.
        words |= {move: f"{words[move]} --seen {seen}" for move in _JUDGEMENTS}
    return [
        Advice(move, safe, reason, command(words[move], log.id))
        for move, (safe, reason) in verdicts.items()
    ]


def safe_commands(log: Log, catalog: Catalog, now: float) -> list[str]:
    safe = [advice.command for advice in advise(log, catalog, now) if advice.safe]
    return [command("show", log.id), *safe]


def waits_for_code(log: Log) -> bool:
    """No worker can take the run's next action, and nothing has happened since."""
    attempts = [attempt for attempts in log.attempts.values() for attempt in attempts]
    alerted = [event.seq for event in log.events if event.type is EntryType.NO_WORKER]
    return (
        log.state not in FINAL
        and bool(alerted)
        and all(a.outcome is not None and a.seq < alerted[-1] for a in attempts)
    )


_Verdict = tuple[bool, str]


def side_letters(log: Log) -> list[Letter]:
    """The open ones that do not park the run. `close` takes these first, as it cannot be undone."""
    return [letter for letter in log.open_letters() if not letter.parks]


def _close(log: Log, now: float, why_not: str) -> _Verdict:
    if letters := side_letters(log):
        about = ", ".join(dict.fromkeys(letter.action for letter in letters))
        return True, (
            f"Once you have dealt with it: resolves the dead letter about {about}. "
            f"The run stays {log.state}."
        )
    if log.state is not RunState.PARKED and not waits_for_code(log):
        return False, why_not
    return True, (
        "Once you have settled it by hand: ends the run and does nothing more. "
        f"Left standing: {standing(log, now)}."
    )


def _obstacle_to_rollback(step: Evidence) -> str | None:
    contract = step.contract
    if contract.safe_if_absent:
        return None
    if step.doubts() and not step.success() and not contract.harmless:
        return (
            f"{step.name} may have been applied. A rollback now could leave it standing "
            "with everything else undone."
        )
    if lacks_result(step) and contract.compensation:
        return f"{contract.compensation} would have no result of {step.name} to work from."
    return None


class _Guard:
    def __init__(
        self, evidence: Evidence, catalog: Catalog, rollbacks: Mapping[Move, str] | None = None
    ) -> None:
        self.rollbacks = rollbacks or {}
        self.evidence = evidence
        self.catalog = catalog
        self.name = evidence.name
        self.is_step = evidence.ref.role is not Role.COMPENSATION
        # A wait, a `when` or an `over`: there is nothing at a provider to state facts about.
        self.has_effect = bool(evidence.calls) and not evidence.contract.read_only
        self.parked = evidence.log.state is RunState.PARKED
        self.rolling_back = evidence.log.first(EntryType.ROLLBACK) is not None
        self.in_doubt = bool(evidence.doubts())
        self.success = evidence.success()

    def needs_result(self) -> bool:
        step = self.catalog.step(self.evidence.ref.step)
        return (
            self.is_step and self.has_effect and step is not None and not step.codec.accepts(None)
        )

    def verify(self) -> _Verdict:
        if self.success or not self.in_doubt:
            return False, f"{self.name} is not in doubt: {self._known()}."
        if self.evidence.action is None or self.evidence.action.verifier is None:
            return False, f"{self.name} has no verify. Look up key {self._key()} at the provider."
        return True, f"Asks the provider whether {self.name} was applied, and goes on from there."

    def retry(self) -> _Verdict:
        evidence = self.evidence
        if self.success:
            return False, f"{self.name} was applied, so a retry would apply it twice."
        if not self.in_doubt and Move.RETRY in self.rollbacks:
            return True, f"Does not try {self.name} again: {self._then(Move.RETRY)}."
        if not evidence.calls:
            return True, f"Waits for signal {self.name} again, with a new timeout."
        if not self.in_doubt:
            return True, f"Gives {self.name} fresh attempts. None so far was applied."
        until = evidence.repeat_until()
        if evidence.now <= until:
            left = until - evidence.now
            bound = f" This is allowed for another {span(left)}." if left < float("inf") else ""
            then = f" Then {self._then(Move.RETRY)}." if Move.RETRY in self.rollbacks else ""
            return True, (
                f"Repeats {self.name} with the same key, which the provider drops.{then}{bound}"
            )
        if window := evidence.window():
            age = span(evidence.now - evidence.first_use())
            why = (
                f"its key was first used {age} ago, and a repeat might end outside the "
                f"{span(window)} for which the provider remembers it"
            )
        else:
            why = "it is not idempotent"
        return False, f"{self.name} may have been applied and {why}. A retry could apply it twice."

    def applied(self) -> _Verdict:
        if not self.has_effect:
            return self._no_effect()
        if self.success and self.success.result is not None:
            return False, f"{self.name} is already known to be applied."
        then = self._then(Move.APPLIED)
        if self.success:
            return True, f"Supplies the result of {self.name}, and {then}."
        seen = (
            f"the provider shows key {self._key()} applied"
            if self.in_doubt
            else "you did it by hand"
        )
        return True, f"If {seen}: counts {self.name} as applied, and {then}."

    def not_applied(self) -> _Verdict:
        if not self.has_effect:
            return self._no_effect()
        if self.success:
            return False, f"{self.name} was applied: the log holds its answer."
        if wait := unsettled(self.evidence):
            return False, f"{self.name} has not settled. {wait}"
        then = (
            "the rollback goes on"
            if self.rolling_back and self.is_step and self.parked
            else self._then(Move.NOT_APPLIED, "it is tried again")
        )
        return True, (
            f"If the provider has nothing for key {self._key()}: counts {self.name} as not "
            f"applied, and {then}."
        )

    def skip(self) -> _Verdict:
        if not self.is_step:
            stands = "may stand" if self.in_doubt else "stands"
            return True, (
                f"Gives up {self.name} and undoes the rest. {self.evidence.ref.step} {stands}, "
                "so the run ends closed."
            )
        if self.success:
            return False, f"{self.name} was applied, so it cannot be left out."
        if self.in_doubt and self.parked and not self.evidence.contract.harmless:
            return False, f"{self.name} may have been applied. Skipping would leave that unknown."
        if Move.SKIP in self.rollbacks:
            return True, f"Leaves {self.name} out, and {self._then(Move.SKIP)}."
        return True, f"Goes on without {self.name}. Later steps will find no result for it."

    def compensate(self) -> _Verdict:
        evidence = self.evidence
        if not self.parked:
            return False, f"The run is {evidence.log.state}, not parked."
        if not self.is_step:
            return False, f"The run is already rolling back, and {self.name} holds it up."
        if self.has_effect and (obstacle := _obstacle_to_rollback(evidence)):
            return False, obstacle
        return True, self._rollback_outlook()

    def _rollback_outlook(self) -> str:
        log, now = self.evidence.log, self.evidence.now
        before = standing(log, now)
        steps = {
            name: Evidence(log, Ref(name), self.catalog.action(Ref(name)), now)
            for name in (*before.applied, *before.in_doubt)
        }

        def stays(name: str) -> bool:
            return not steps[name].contract.compensation

        left = Standing(tuple(filter(stays, before.applied)), tuple(filter(stays, before.in_doubt)))
        others = ", ".join(condensed(name for name in steps if _obstacle_to_rollback(steps[name])))
        first = f" Before that, the run may park again over {others}." if others else ""
        return f"Rolls back what can be.{first} Left standing: {left}."

    def _then(self, move: Move, otherwise: str = "the run goes on") -> str:
        cause = self.rollbacks.get(move)
        return f"the run rolls back, since {cause}" if cause else otherwise

    def _no_effect(self) -> _Verdict:
        hint = "" if self.evidence.calls else " Sending the signal would resume the run."
        return False, f"{self.name} has no effect of its own.{hint}"

    def _known(self) -> str:
        return "it was applied" if self.success else "it was not applied"

    def _key(self) -> str:
        return self.evidence.calls[-1].key
