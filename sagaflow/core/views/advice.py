"""The move rules put into words, and into commands to paste."""

import math
from collections.abc import Mapping

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow, Log
from sagaflow.core.log.plan import PauseQueryNode, RepeatNode
from sagaflow.core.log.states import FINAL, EntryType, Reason, Role, RunState
from sagaflow.core.move import NEW_KEY, RECOVERY, Advice, Move
from sagaflow.core.rules import moves as rules
from sagaflow.core.rules import parts
from sagaflow.core.rules.backward import obstacle_to_rollback
from sagaflow.core.rules.decision import Situation
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.moves import Objection, objection_to
from sagaflow.core.text.printing import command, literal, quote
from sagaflow.core.text.times import clock_time, span
from sagaflow.core.values.json_input import PLACEHOLDER
from sagaflow.core.views.snapshot import Standing, condensed, standing


def advise(
    move: Move, run: Situation, letter: DeadLetterRow | None, then: str | None = None
) -> Advice:
    """`then` says how the run or the part would turn back after the move, if it would."""
    objection = objection_to(move, run, letter)
    if objection is Objection.NOT_PARKED:
        reason = f"The run is {run.log.state}, not parked."
        if run.log.state is RunState.PARKED and letter is None:
            reason = "A late report holds the run up. Put that right by hand, then close it."
    elif move is Move.CANCEL:
        reason = _about_cancel(run, objection)
    elif move is Move.CLOSE or letter is None:
        reason = _about_close(run)
    elif objection:
        reason = _why_not(move, objection, run.evidence(letter.address))
    elif move is Move.COMPENSATE:
        reason = _about_compensate(run, letter.address)
    else:
        reason = _what_it_does(move, run.evidence(letter.address), then)
    words = _command(move, run, letter)
    return Advice(move, objection is None, reason, words, *_ties(move, run.log, letter))


def safe_commands(run: Situation, opened: DeadLetterRow) -> list[str]:
    """For the alert of a dead letter, which must not suggest that the others be closed with it."""
    log = run.log
    letter = opened if opened.parks else rules.first_answerable(log)
    moves = list(RECOVERY)
    if log.plan.has_parts and opened.parks and len(log.open_letters()) > 1:
        moves.remove(Move.CLOSE)
    if letter and _needs_new_key(run.evidence(letter.address)):
        moves.remove(Move.RETRY)
    safe = [_command(move, run, letter) for move in moves if not objection_to(move, run, letter)]
    return [command("show", log.id), *safe]


def until_settled(action: Evidence) -> str:
    """Until when the provider's "nothing" proves nothing."""
    at = action.settles_at()
    return (
        f"A slow call could still be applied until {clock_time(math.ceil(at))} "
        f"({span(at - action.now)} from now), so finding nothing counts only after that."
    )


def _needs_new_key(action: Evidence) -> bool:
    """A provider that rejects a key conclusively has stored that answer, as the guard does."""
    if not action.has_effect or action.success() or action.contract.atomic:
        return False
    call = action.calls[-1]
    return call.conclusive and call.key == action.key() and not action.has_spent_its_key()


def _ties(move: Move, log: Log, letter: DeadLetterRow | None) -> tuple[str | None, int]:
    """Its `--action` and `--seen`. Where a run can have several dead letters, it names its own."""
    named = log.plan.has_parts or letter != rules.first_answerable(log)
    if letter and named and move not in (Move.CLOSE, Move.CANCEL):
        return letter.action, rules.own_version(log, letter)
    return None, rules.letters_version(log)


def _command(move: Move, run: Situation, letter: DeadLetterRow | None) -> str:
    words, (action, seen) = str(move), _ties(move, run.log, letter)
    if move is Move.APPLIED and letter and letter.address.role is Role.STEP:
        step = run.catalog.step(letter.address.name)
        if step and run.evidence(letter.address).has_effect and not step.codec.accepts(None):
            words += f" --result {PLACEHOLDER}"
    if move is Move.NOT_APPLIED and letter and _needs_new_key(run.evidence(letter.address)):
        words += f" {NEW_KEY}"
    if action:
        words += f" --action {quote(action)}"
    # What a person found out or decided holds for one dead letter only. Pasted from an old
    # alert, the command must not act on the run's next parking.
    if move is Move.CANCEL or (run.log.open_letters() and move not in (Move.VERIFY, Move.RETRY)):
        words += f" --seen {seen}"
    return command(words, run.log.id)


def _why_not(move: Move, objection: Objection, action: Evidence) -> str:
    name = action.name
    match objection:
        case Objection.APPLIED:
            return name + _ALREADY_APPLIED[move]
        case Objection.NOT_IN_DOUBT:
            return f"{name} is not in doubt: it was not applied."
        case Objection.NO_VERIFIER:
            return f"{name} has no verify. Look up key {action.calls[-1].key} at the provider."
        case Objection.NO_CONTRACT:
            why = "it is not idempotent"
            if window := action.window():
                why = (
                    f"its key was first used {span(action.now - action.first_use())} ago, and a "
                    f"repeat might end outside the {span(window)} for which the provider "
                    "remembers it"
                )
            return f"{name} may have been applied and {why}. A retry could apply it twice."
        case Objection.NO_EFFECT:
            resumes = name in action.log.plan.pauses and not parts.is_cut_off(
                action.log, action.address
            )
            hint = " Sending the signal would resume the run." if resumes else ""
            return f"{name} has no effect of its own.{hint}"
        case Objection.UNSETTLED:
            return f"{name} has not settled. {until_settled(action)}"
        case Objection.IN_DOUBT if move is Move.SKIP:
            return f"{name} may have been applied. Skipping would leave that unknown."
        case Objection.IN_DOUBT:
            return (
                f"{name} may have been applied. A rollback now could leave it standing "
                "with everything else undone."
            )
        case Objection.NO_RESULT:
            return f"{action.contract.compensation} would have no result of {name} to work from."
        case Objection.UNDONE:
            return f"The part around {name} has been rolled back, so it cannot go on from there."
    what = "Its part" if parts.part_at_stake(action.log, action.address) else "The run"
    return f"{what} is already rolling back, and {name} holds it up."


_ALREADY_APPLIED: Mapping[Move, str] = {
    Move.VERIFY: " is not in doubt: it was applied.",
    Move.RETRY: " was applied, so a retry would apply it twice.",
    Move.APPLIED: " is already known to be applied.",
    Move.NOT_APPLIED: " was applied: the log holds its answer.",
    Move.SKIP: " was applied, so it cannot be left out.",
}


def _what_it_does(move: Move, action: Evidence, then: str | None) -> str:
    name, log, in_doubt = action.name, action.log, action.doubts()
    is_step = action.address.role is not Role.COMPENSATION
    undoing = parts.is_rolling_back(log, action.address) and action.address.name in log.plan.nodes
    whose = "the" if log.first(EntryType.ROLLBACK) else "its part's"
    goes_on = f"{whose} rollback goes on" if undoing else "the run goes on"
    # What becomes of a step that turns out to be applied, where the run is going back.
    turns_back = is_step and action.has_effect and (undoing or then)
    fate = f" {_fate_in_rollback(action)}" if turns_back else ""
    match move:
        case Move.VERIFY:
            return f"Asks the provider whether {name} was applied, and goes on from there."
        case Move.RETRY if accepted := action.accepted():
            return (
                f"Waits another {span(accepted.retry_after or 0)} for the answer about {name}, "
                "which is not repeated."
            ) + " Only an answer by its key finds it." * action.match_is_taken()
        case Move.RETRY if action.match_is_taken() and not then:
            return (
                f"Asks {name} for its match again. That helps once it gives another, or the run "
                "that has this one is pruned."
            )
        case Move.RETRY if in_doubt:
            left = action.repeat_until() - action.now
            more = f" Then {then}." if then else ""
            more += f" This is allowed for another {span(left)}." if left < math.inf else ""
            return f"Repeats {name} with the same key, which the provider drops.{more}"
        case Move.RETRY if then:
            return f"Does not try {name} again: {then}."
        case Move.RETRY if action.ran_out_of_rounds:
            return "Goes on at once with the next round, and allows as many again."
        case Move.RETRY if rules.renews_key(move, action):
            return (
                f"Tries {name} again{_afresh(move, action)}. Its provider has rejected the old one."
            )
        case Move.RETRY if _needs_new_key(action):
            return (
                f"Repeats {name} with the key that was rejected, so expect the same answer. "
                "To try again, resolve it as not applied, with a new key."
            )
        case Move.RETRY if action.calls:
            return f"Gives {name} fresh attempts. None so far was applied."
        case Move.RETRY:
            return f"Waits for signal {name} again, with a new timeout."
        case Move.APPLIED if action.success():
            return f"Supplies the result of {name}, and {then or goes_on}.{fate}"
        case Move.APPLIED:
            key = action.calls[-1].key
            seen = f"the provider shows key {key} applied" if in_doubt else "you did it by hand"
            return f"If {seen}: counts {name} as applied, and {then or goes_on}.{fate}"
        case Move.NOT_APPLIED:
            if is_step and undoing:
                then = goes_on
            if not then and _needs_new_key(action):
                return f"With a new key: tries {name} again. Its provider has rejected the old one."
            shows = "has refused or cancelled" if action.accepted() else "has nothing for"
            again = f"it is tried again{_afresh(move, action)}"
            return (
                f"If the provider {shows} key {action.calls[-1].key}: counts {name} as not "
                f"applied, and {then or again}."
            )
        case Move.SKIP if not is_step:
            part = parts.part_at_stake(log, action.address)
            after = f" {_after(log, part, left_standing=True)}" if part else ""
            return (
                f"Gives up {name} and undoes the rest{' of its part' * bool(part)}. "
                f"{action.address} {'may stand' if in_doubt else 'stands'}, so the run ends "
                f"closed.{after}"
            )
        case Move.SKIP if then:
            return f"Leaves {name} out, and {then}."
        case Move.SKIP if action.address.role is Role.UNTIL:
            return "Ends the repeat, and goes on as if until were true."
        case Move.SKIP if parts.undone_around(log, action.address):
            return "Goes on without any alternative. Later steps will find no result for them."
        case Move.SKIP if isinstance(
            node := log.plan.nodes.get(action.address.name), PauseQueryNode
        ):
            name = action.address.label(node.pause)
    return f"Goes on without {name}. Later steps will find no result for it."


def _fate_in_rollback(step: Evidence) -> str:
    if undo := step.contract.compensation:
        return f"{step.name} will be undone by {step.address.label(undo)}."
    if step.contract.irreversible:
        return f"{step.name} cannot be undone, so it will stand."
    return f"{step.name} has no compensation, so it will stand."


def _afresh(move: Move, action: Evidence) -> str:
    if not rules.renews_key(move, action):
        return ""
    return f", with {'its writes and ' * action.contract.atomic}a new key"


def _about_compensate(run: Situation, address: Address) -> str:
    part = parts.part_at_stake(run.log, address)
    before = standing(run.log, run.now, run.log.plan.scope_of(part))
    steps = {
        name: run.evidence(Address.parse(name)) for name in (*before.applied, *before.in_doubt)
    }

    def stays(name: str) -> bool:
        return not steps[name].contract.compensation

    left = Standing(tuple(filter(stays, before.applied)), tuple(filter(stays, before.in_doubt)))
    others = ", ".join(condensed(name for name in steps if obstacle_to_rollback(steps[name])))
    first = f" Before that, the run may park again over {others}." if others else ""
    if part is None:
        return f"Rolls back what can be.{first} Left standing: {left}."
    matters = any(steps[name].contract.irreversible for name in (*left.applied, *left.in_doubt))
    after = _after(run.log, part, left_standing=matters)
    after += " It can only end closed." if matters else ""
    return f"Rolls back its part alone.{first} Left standing of it: {left}. {after}"


def _after(log: Log, part: Address, *, left_standing: bool) -> str:
    """What follows a part's rollback."""
    names = log.plan.alternatives_with(part.name)
    if not names:
        repeats = any(isinstance(loop, RepeatNode) for loop in log.plan.loops_around[part.name])
        return f"Then the run goes on{', to another round if until is false' * repeats}."
    if left_standing or part.name == names[-1]:
        return "Then its first_of fails, and no other alternative is tried."
    return "Then the next alternative is tried."


def _about_close(run: Situation) -> str:
    if letters := rules.letters_aside(run.log):
        about = ", ".join(dict.fromkeys(letter.action for letter in letters))
        if run.log.state not in FINAL and (late := parts.late_effects(run.log)):
            return (
                f"Once you have undone {', '.join(map(str, late))} by hand, if it stands: counts "
                f"it as undone, and resolves the dead letter about {about}. Whatever takes its "
                "place, such as the next alternative or round, may then go ahead."
            )
        done = "dealt with it"
        if all(letter.reason is Reason.CONTRADICTION for letter in letters):
            done = "asked the provider what is true, and put right any difference from the log"
        return (
            f"Once you have {done}: resolves the dead letter about {about}. "
            f"The run stays {run.log.state}."
        )
    return (
        "Once you have settled it by hand: ends the run and does nothing more. "
        f"Left standing: {standing(run.log, run.now)}."
    )


def _about_cancel(run: Situation, objection: Objection | None) -> str:
    subject, state = f"Run {literal(run.log.id)}", run.log.state
    match objection:
        case Objection.ENDED:
            return f"{subject} is already {state}, so it cannot be cancelled."
        case Objection.IRREVERSIBLE:
            return (
                f"{subject} cannot be cancelled: step {run.point_of_no_return()!r} is "
                "irreversible, and has been or may have been applied."
            )
        case Objection.ROLLING_BACK:
            done = state is RunState.COMPENSATED
            return f"{subject} is already {state if done else 'rolling back'}."
    in_doubt = any(run.evidence(each.address).doubts() for each in run.log.parking_letters())
    words = "Compensates what has been applied, newest first."
    return words + " What is in doubt must still be resolved before that." * in_doubt
