"""Compares what each run says with what the ledger shows. Only a stale call excuses anything."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from typing import NamedTuple

from sagaflow import Run
from sagaflow.core.move import Move
from tests.chaos.contracts import ALWAYS, CONTRACTS, WITHIN, contract_of, name_of, undo_of
from tests.chaos.orders import (
    DEADLINE,
    HOOKS,
    NAP,
    PAYMENT_TIMEOUT,
    ROUND_DELAY,
    Order,
    choices,
    paths,
)
from tests.chaos.webhooks import KEPT, TAKEN, TOO_LATE

FINAL = ("completed", "compensated", "closed")
IN_DOUBT = ("indeterminate", "compensation_indeterminate")

HARMLESS = "runs that such a call did no harm"
REPORTED = "runs that it harmed, with a dead letter to say so"
DIED = "runs that it harmed, whose worker was killed before it could report"
UNREPORTED = "runs that it harmed, and nobody was told"
# What such a call can do. Only the checks in _ALWAYS still hold for a run that it has harmed.
_HARMS = (
    "applied twice",
    "untrue ending",
    "untrue step",
    "stray effect",
    "out of order",
    "two alternatives",
    "undone part stands",
)
_ALWAYS = ("applied twice", "unfinished", "unrecovered", "alert")


class Violation(NamedTuple):
    kind: str
    subject: str
    detail: str


@dataclass
class Case:
    """All that is known about one accepted run."""

    order: Order
    run: Run | None
    definitions: dict  # Of the steps, by name.
    cancel_taken: bool | None  # None if there was none.
    signal_taken: bool | None
    effects: dict = field(default_factory=dict)  # By slot: the provider's and the journal's.
    refused: set = field(default_factory=set)
    alerts: list = field(default_factory=list)
    asks: Counter = field(default_factory=Counter)  # Counted verifies, by step and side.
    # Calls that use no attempt, by step and side: trials, and those answered `Unavailable`.
    free_calls: Counter = field(default_factory=Counter)
    # The steps that gave way, each with whether its provider had shut the run out.
    gave_way: dict = field(default_factory=dict)
    spans: dict = field(default_factory=dict)  # By slot: its first call, and its last landing.
    parkings: list = field(default_factory=list)  # The run, each time that the operator found it.
    began: dict = field(default_factory=dict)  # By step and side: when its first attempt did.
    pending: list = field(default_factory=list)  # Attempts that were: step, side, start and match.
    deliveries: list = field(default_factory=list)  # Of webhooks.
    signalled: set = field(default_factory=set)  # The waits that have a signal in the log.
    kept: set = field(default_factory=set)  # The keys and matches, of any run, that are still kept.
    tried: set = field(default_factory=set)  # The moves that someone asked for, with their actions.
    posts: dict = field(default_factory=dict)  # By slot: the depot's effects on hearing of it.
    stale: set = field(default_factory=set)  # Calls that came after settling: slot and attempt.
    unreported: set = field(default_factory=set)  # Calls that never had a report, likewise.
    killed: set = field(default_factory=set)  # Stale calls whose process ended soon after.

    @property
    def parts(self):
        return [part for choice in choices(self.order) for part in choice]

    @property
    def left_out(self):
        """The parts that did not come to their end, going by the ledger.

        A step that its compensation blocks may be applied, and still be given up unheard.
        """
        unheard = {failure.step for failure in self.run.failures if _is_blockable(failure.step)}
        return [part for part in self.parts if part[-1] not in self.effects.keys() - unheard]

    @property
    def paths(self):
        return paths(self.order, [part for part in self.parts if part not in self.left_out])

    @property
    def slots(self):
        return _slots_of(*self.paths, *self.parts)

    @property
    def hooks(self):
        return HOOKS.get(self.order.saga, ())

    @property
    def reported_late(self):
        return {letter.action for letter in self.run.dead_letters if letter.reason == "late_report"}

    def at(self, slot):
        return self.effects[slot][0].at if slot in self.effects else None

    def stands(self, slot):
        return slot in self.effects and undo_of(slot) not in self.effects

    def state(self, slot):
        steps = self.run.steps
        return steps[slot].state if slot in steps else "pending"  # Items that were never listed.

    def was_skipped(self, slot):
        return (Move.SKIP, slot) in self.tried and self.state(slot) == "skipped"

    def was_tried(self, *moves):
        return any(move in moves for move, _ in self.tried)


def _is_blockable(slot):
    return bool(undo := undo_of(slot)) and contract_of(undo).blocks_step


def _wait_after(offer):
    return offer.replace("offer", "accepted")


def _slots_of(*paths):
    return list(dict.fromkeys(slot for path in paths for slot in path))


def judge(cases):
    violations = []
    for case in cases:
        id = case.order.id
        if case.run is None:
            violations.append(Violation("lost", id, "was accepted, and is not in the database"))
            continue
        if case.stale and fate_of_stale_call(case) in (REPORTED, DIED):
            stale = {slot for slot, _ in case.stale}
            others = {slot: each for slot, each in case.effects.items() if slot not in stale}
            violations += _violations(replace(case, effects=others), _ALWAYS)
        else:
            violations += _violations(case, CHECKS)
    return violations + list(_locks([case for case in cases if not case.stale]))


def fate_of_stale_call(case):
    """No runtime can stop such a call. Rule 9 promises to report its harm, if its worker lives."""
    if not _violations(case, _HARMS):
        return HARMLESS
    if any(slot in case.reported_late for slot, _ in case.stale):
        return REPORTED
    return DIED if case.killed & case.unreported else UNREPORTED


def _violations(case, kinds):
    id = case.order.id
    return [Violation(kind, id, detail) for kind in kinds for detail in CHECKS[kind](case)]


def _twice(case):
    for slot, effects in case.effects.items():
        if len(effects) > 1:
            yield f"{slot} was applied {len(effects)} times"


def _unfinished(case):
    if case.run.state not in (*FINAL, "parked"):
        yield f"is {case.run.state}"


def _untrue_ending(case):
    state, due = case.run.state, _slots_of(*case.paths)
    for slot in case.slots:
        if contract_of(slot).harmless or case.was_skipped(slot):
            continue
        if state == "completed" and slot in due and not case.stands(slot):
            yield f"is completed, but {slot} does not stand"
        if state == "compensated" and case.stands(slot):
            yield f"is compensated, but {slot} stands"
    for hook in case.hooks:
        if state == "completed" and hook in case.effects:
            yield f"is completed, but {hook} ran"
        given_up = (Move.SKIP, hook) in case.tried or case.was_tried(Move.CLOSE)
        if state == "compensated" and not (hook in case.effects or given_up):
            yield f"is compensated, but {hook} never ran"
    if state == "closed":
        said, stand = case.run.standing, set(filter(case.stands, case.slots))
        if not case.was_tried(Move.SKIP, Move.COMPENSATE, Move.CLOSE):
            yield "is closed, though nobody gave anything up"
        if not set(said.applied) <= stand <= {*said.applied, *said.in_doubt}:
            yield f"is closed with {said} left, but the ledger has {sorted(stand)}"


def _untrue_steps(case):
    for slot in (*case.slots, *case.hooks):
        state, applied = case.state(slot), slot in case.effects
        undo = undo_of(slot)
        may_be_absent = undo is not None and _may_be_absent(contract_of(undo))
        match state:
            case "completed":
                true = case.stands(slot)
            case "pending" | "skipped" | "failed" | "in_progress":
                true = not applied
            case "indeterminate":
                true = undo not in case.effects
            case "compensation_complete":
                # An operator who closes a late report says only that nothing of it stands.
                closed = any(
                    (letter.reason, letter.action) == ("late_report", slot) and letter.resolved_at
                    for letter in case.run.dead_letters
                )
                true = not case.stands(slot) and (applied or may_be_absent or closed)
            case "compensation_indeterminate":
                true = applied or may_be_absent
            case _:
                true = undo not in case.effects and (applied or may_be_absent)
        if not true:
            yield f"says {slot} is {state}, but the ledger has {sorted(case.effects)}"
        if state in IN_DOUBT and case.run.state in ("completed", "compensated"):
            reported = any(
                letter.reason in ("late_report", "hook_failed") and letter.action in (slot, undo)
                for letter in case.run.dead_letters
            )
            if not (reported or contract_of(slot).harmless):
                yield f"has ended with {slot} {state}, and no dead letter"


def _may_be_absent(undo):
    """A command is cancelled whether or not the depot has applied it."""
    return undo.safe_if_absent or undo.remote


def _untrue_results(case):
    for slot in case.slots:
        if case.state(slot) == "completed" and slot in case.effects and slot == name_of(slot):
            result = case.run.result(case.definitions[slot])
            if result != case.effects[slot][0].receipt:
                yield f"has {result!r} for {slot}, which is not its receipt"


def _stray(case):
    undos = {undo_of(slot): slot for slot in case.slots}
    for slot, effects in case.effects.items():
        if slot in undos:
            receipts = [effect.receipt for effect in case.effects.get(undos[slot], ())]
            if effects[0].undoes not in receipts:
                yield f"{slot} undid something that was never applied"
        elif slot not in (*case.slots, *case.hooks):
            yield f"{slot} is no part of this order"
    if case.order.overdrawn and "book" in case.effects:
        yield "book was rejected, but its write was committed"


def _disorder(case):
    at = case.at
    begun = [["reserve", *part] for part in case.left_out]
    for first, second in {pair for path in (*case.paths, *begun) for pair in combinations(path, 2)}:
        if not at(second):
            continue
        if not at(first) or at(first) > at(second):
            yield f"{second} did not wait for {first}"
        is_left = contract_of(second).harmless or (
            case.run.state == "closed" and case.stands(second)
        )
        if (undone := at(undo_of(first))) and not is_left:
            second_undone = at(undo_of(second))
            if not second_undone or second_undone > undone:
                yield f"{first} was undone while {second} stood"
    if case.order.saga == "subscription" and at("transfer"):
        if at("authorize") and at("transfer") - at("authorize") < NAP:
            yield "its sleep was cut short"
        if not case.signal_taken:
            yield "it went on without its signal"
        elif case.run.result(case.definitions["paid"]) != f"payment for {case.order.id}":
            yield "it has another run's signal"
    rounds = [span for slot, span in sorted(case.spans.items()) if name_of(slot) == "collect"]
    if any(later[0] - earlier[0] < ROUND_DELAY for earlier, later in pairwise(rounds)):
        yield "the delay between its rounds was cut short"
    if at("archive") and any((at(undo_of(slot)) or 0) > at("archive") for slot in case.slots):
        yield "on_compensated ran before the last compensation"


def _two_alternatives(case):
    for choice in choices(case.order):
        if len(standing := [part for part in choice if any(map(case.stands, part))]) > 1:
            yield f"{standing} all stand"


def _undone_part_stands(case):
    absorbed = {failure.step for failure in case.run.failures}
    for part in case.parts:
        if absorbed & set(part) or (case.run.state == "completed" and part in case.left_out):
            yield from (f"{slot} stands, but its part failed" for slot in filter(case.stands, part))


def _gone_past(case):
    """Each part that the run went on without, with a step that it called afterwards."""
    for choice in choices(case.order):
        for number, part in enumerate(choice):
            later = _slots_of(*choice[number + 1 :])
            later += [case.paths[0][-1]] * (part in case.left_out)
            if called := [slot for slot in later if slot in case.spans]:
                yield part, min(called, key=case.spans.get)
            if part not in case.left_out:
                break


def _guess(case):
    """Rule 12. It goes by calls, so a second gateway that declined does not hide it."""
    for part, later in _gone_past(case):
        called_at = case.spans[later][0]
        for slot in part:
            undo = undo_of(slot)
            if slot in case.effects and (case.at(undo) or math.inf) > called_at:
                yield f"{later} was called before {slot} was undone"
            elif any(
                case.spans[each][1] > called_at for each in (slot, undo) if each in case.spans
            ):
                yield f"{later} was called while a call of {slot} or {undo} could still land"


def _needless_part_failure(case):
    """Or else an engine that left out every part would pass."""
    absorbed = {failure.step for failure in case.run.failures}
    for part, later in _gone_past(case):
        if name_of(part[0]) == "offer" and _wait_after(part[0]) in absorbed:
            if case.spans.get(undo_of(part[0]), (math.inf,))[0] < case.at(part[0]) + WITHIN:
                yield f"the wait after {part[0]} was cut short"
        elif not any(_was_given_up(case, slot, "step") for slot in absorbed & set(part)):
            yield f"went on to {later}, though nothing of {part} is known to have failed"


def _needless_rollback(case):
    """Or else an engine that gave up on every run would pass."""
    run, failure = case.run, case.run.failure
    if case.cancel_taken and run.state == "completed":
        yield "took a cancel, and completed"
    if run.state != "compensated":
        return
    age = (run.updated_at - run.created_at).total_seconds()
    match failure.cause:
        case "cancelled":
            fair = case.cancel_taken
        case "deadline":
            fair = case.order.saga == "rush" and age >= DEADLINE
        case "timed_out":
            fair = not case.signal_taken and age >= NAP + PAYMENT_TIMEOUT
        case _ if name_of(failure.step) == "dunning.collect.until":
            fair = all(s in run.steps and _was_given_up(case, s, "step") for [s] in case.parts)
            fair = fair and case.left_out == case.parts
        case _ if name_of(failure.step) not in CONTRACTS:
            fair = False
        case _ if failure.step == "book":
            fair = case.order.overdrawn
        case "indeterminate":
            fair = _nothing_left_to_try(case, failure.step, "step")
        case _:
            fair = _was_given_up(case, failure.step, "step")
    if not fair:
        yield f"rolled back for no good reason: {failure}"


def _unrecovered(case):
    if case.run.state == "parked":
        yield f"is still parked, after {len(case.parkings)} parkings"


def _needless_parking(case):
    for run in (*case.parkings, case.run):
        if run.state == "parked":
            yield from _needless_letters(replace(case, run=run))


def _needless_letters(case):
    letters = [
        letter
        for letter in case.run.dead_letters
        if not letter.resolved_at
        and letter.reason not in ("late_report", "hook_failed", "unused_signal")
    ]
    late = any(d.reason == "late_report" and not d.resolved_at for d in case.run.dead_letters)
    least = 0 if late and choices(case.order) else 1  # A late effect in a part parks it (rule 12).
    if not least <= len(letters) <= max(len(choices(case.order)), 1):
        yield f"is parked with {len(letters)} dead letters to say why"
        return
    for letter in letters:
        if not _is_fair(case, letter):
            yield f"parked for no good reason: {letter.detail}"


def _is_fair(case, letter):
    step = {undo_of(slot): slot for slot in case.slots}.get(letter.action, letter.action)
    match letter.reason:
        case "indeterminate" | "compensation_indeterminate":
            side = "step" if letter.reason == "indeterminate" else "compensation"
            fair = case.state(step) == letter.reason and (
                _was_silent(case, step, side, letter.opened_at)
                or _nothing_left_to_try(case, step, side)
            )
        case "compensation_failed":
            fair = case.state(step) == letter.reason and _was_given_up(case, step, "compensation")
        case "irreversible":
            fair = "ship" in case.effects or case.state("ship") == "indeterminate"
        case _:
            fair = False
    return fair


def _was_given_up(case, step, side):
    status = case.run.steps[step]
    action = step if side == "step" else undo_of(step)
    made = status.attempts if side == "step" else status.compensation_attempts
    if side == "step" and case.gave_way.get(step):
        return True
    undone_at = side == "step" and _is_blockable(step) and case.began.get((step, "compensation"))
    if undone_at and _was_silent(case, step, side, undone_at):
        return True
    used = made - case.free_calls[step, side]
    return action in case.refused or used >= contract_of(action).attempts


def _was_silent(case, step, side, until):
    """Whether it had been pending for as long as it allows, and no webhook came in that time."""
    for *action, since, match in case.pending:
        due = since.timestamp() + WITHIN
        heard = any(each.receipt == match and each.at < due for each in case.deliveries)
        if action == [step, side] and until.timestamp() >= due and not heard:
            return True
    return False


def _nothing_left_to_try(case, step, side):
    contract = contract_of(step if side == "step" else undo_of(step))
    if contract.verify:
        return case.asks[step, side] >= contract.attempts
    return contract.memory != ALWAYS or _was_given_up(case, step, side)


def _mishandled_webhooks(case):
    for each in case.deliveries:
        if each.fate not in (TAKEN, KEPT, TOO_LATE):
            yield f"the webhook of {each.slot} met {each.fate}"
    for letter in case.run.dead_letters:  # The provider never changes its word or reuses an id.
        if letter.reason in ("contradiction", "match_taken"):
            yield f"has a false alarm: {letter.detail}"


def _untrue_signals(case):
    """The sender refunds a signal that is too late, and trusts the run with any other."""
    absorbed = {failure.step for failure in case.run.failures}
    for offer, label in case.parts if case.order.saga == "tender" else ():
        wait, sent = _wait_after(offer), [each for each in case.deliveries if each.slot == offer]
        refused = any(each.fate == TOO_LATE for each in sent)
        taken = any(each.fate != TOO_LATE and each.receipt not in case.kept for each in sent)
        if refused and any(each.fate != TOO_LATE for each in sent):
            yield f"{wait} was both accepted and refused"
        elif taken and (wait in absorbed or wait not in case.signalled):
            yield f"{wait} was accepted, and then lost"
        elif refused and wait not in absorbed and not case.run.failure:
            yield f"{wait} was refused, though the run still wanted it"
        if label in case.spans and (refused or not sent):
            yield f"{label} was called without {wait}"


def _left_kept(case):
    """Only a match that never reached the log may be: the reply was lost, or the run cancelled."""
    known = {match for *_, match in case.pending}
    for status in case.run.steps.values() if case.deliveries else ():
        known |= {status.match, status.key, status.compensation_key}
    yield from (f"{value} is still kept, though its log has it" for value in known & case.kept)


def _unannounced(case):
    delivered = defaultdict(set)
    for alert in case.alerts:
        data = alert["data"]
        delivered[alert["type"], data["action"], data["reason"]].add(data["dead_letter"])
    due = Counter()
    for letter in case.run.dead_letters:
        due["dead_letter.opened", letter.action, letter.reason] += 1
        due["dead_letter.resolved", letter.action, letter.reason] += bool(letter.resolved_at)
    for (type, action, reason), count in due.items():
        if (got := len(delivered[type, action, reason])) != count:
            yield f"{got} of {count} {type} alerts for {action} ({reason}) were delivered"


def _locks(cases):
    spans = defaultdict(list)
    for case in cases:  # In starting order.
        times = [effect.at for effects in case.effects.values() for effect in effects]
        if case.order.saga == "account" and times:
            spans[case.order.account].append((case.order.id, min(times), max(times)))
    for line in spans.values():
        for (ahead, _, ended), (id, began, _) in pairwise(line):
            if began < ended:
                yield Violation("lock", id, f"began before {ahead} had ended")


CHECKS = {
    "applied twice": _twice,
    "unfinished": _unfinished,
    "untrue ending": _untrue_ending,
    "untrue step": _untrue_steps,
    "untrue result": _untrue_results,
    "stray effect": _stray,
    "out of order": _disorder,
    "two alternatives": _two_alternatives,
    "undone part stands": _undone_part_stands,
    "went on by a guess": _guess,
    "part failure": _needless_part_failure,
    "unrecovered": _unrecovered,
    "rollback": _needless_rollback,
    "parking": _needless_parking,
    "webhook": _mishandled_webhooks,
    "signal": _untrue_signals,
    "left kept": _left_kept,
    "alert": _unannounced,
}
