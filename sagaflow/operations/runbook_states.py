"""Finds the states that a saga can stop in, by simulating it with each fault in turn."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sagaflow.core.changes.moves import explain
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.errors import Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow
from sagaflow.core.log.states import EntryType, Reason, Role, RunState
from sagaflow.core.move import Advice, Move
from sagaflow.core.rules import parts
from sagaflow.core.rules.decision import Situation
from sagaflow.core.rules.moves import answerable
from sagaflow.core.text.times import span
from sagaflow.core.views.snapshot import Standing, standing
from sagaflow.operations.runbook_play import Play
from sagaflow.operations.runbook_scripts import (
    Fate,
    Script,
    fates,
    leading_past,
    scripts,
    shortened,
)

# How many of the places in a rollback are played for a compensation that is inside a loop.
PLACES_IN_A_LOOP = 6


@dataclass(frozen=True)
class Ending:
    """Where one fault leads, if nothing else goes wrong and nobody steps in."""

    fault: str
    state: RunState
    rollback: tuple[str, ...]
    standing: Standing
    consequence: str


@dataclass(frozen=True)
class Option:
    """A move at a dead end, and when it is safe or refused."""

    move: Move
    safe: bool
    reason: str
    command: str
    condition: str = ""


@dataclass(frozen=True)
class Case:
    """One way of coming to a dead end."""

    story: str
    standing: Standing


@dataclass(frozen=True)
class DeadEnd:
    """A dead letter, with the same moves in each of its cases."""

    action: str
    reason: Reason
    in_doubt: bool
    during_rollback: bool
    in_part: bool  # It holds up a part alone. Any rollback is then that part's.
    moves: tuple[Option, ...]
    cases: list[Case] = field(default_factory=list, compare=False)


class Explorer:
    """Every ending and dead end of one saga."""

    def __init__(self, catalog: Catalog, saga: SagaDefinition) -> None:
        self._catalog = catalog
        self._saga = saga
        self._endings: dict[object, list[Ending]] = {}
        self._dead_ends: dict[DeadEnd, DeadEnd] = {}
        self._addresses: dict[str, Address] = {}  # Of the dead ends' actions.
        self._called: set[str] = set()  # The compensations and hooks that the endings name.
        self._broken: dict[object, set[tuple[Address, Standing]]] = defaultdict(set)
        self._steps = list(filter(None, map(catalog.step, saga.plan.steps)))
        self._failing: dict[str, Script] = {}  # For each part, the last fault that fails it.
        for script in scripts(catalog, shortened(saga.plan)):
            self._explore(script)
        self._undo_the_rest()
        self.endings = [ending for endings in self._endings.values() for ending in endings]
        # As the saga is written, with each step's compensation after it.
        names = [*saga.plan.nodes, *saga.plan.hooks]
        self.dead_ends = sorted(
            self._dead_ends,
            key=lambda each: (
                names.index(self._addresses[each.action].name),
                self._addresses[each.action].role is Role.COMPENSATION,
                each.during_rollback,
                not each.in_part,
            ),
        )

    def _explore(self, script: Script) -> None:
        try:
            play = Play(self._catalog, self._saga, script)
        except Refused:
            return
        stopped = any(d.reason is Reason.IRREVERSIBLE for d in play.log.dead_letters.values())
        if not play.reached or (script.past and not stopped):
            return
        if script.failing_part:  # What follows that rollback, the other branch's own faults show.
            if parts.state_of(play.log, script.failing_part) is EntryType.PART_FAILED:
                self._note_dead_ends(play)
            return
        self._note_ending(play)
        self._note_dead_ends(play)
        self._break_rollback(play)
        if play.parked:
            self._explore(replace(script, compensates=script.compensates + 1))
        if script.past or script.cancelled or script.compensates:
            return
        failed = parts.failed_around(play.log, script.address)
        if not script.other_way:
            self._failing |= {part.name: script for part in failed}
        if failed or play.log.first(EntryType.ROLLBACK):
            for step in (step for step in self._steps if step.contract.irreversible):
                for later in leading_past(step.name, script):
                    self._explore(later)

    def _undo_the_rest(self) -> None:
        """Rolls each part back once more for each of its steps that no play has undone in it."""
        plan = self._saga.plan
        for part, script in self._failing.items():
            inside = plan.names_below(plan.nodes[part].id)
            for step in (step for step in self._steps if step.undo and step.name in inside):
                if not self._broken[step.name, Role.COMPENSATION, part]:
                    later = next(leading_past(step.name, script))
                    self._break_rollback(Play(self._catalog, self._saga, later))

    def _break_rollback(self, play: Play) -> None:
        """From one place in a rollback the same follows, whatever set it off."""
        for address, (part, stood) in play.rollback.items():
            places = self._broken[address.name, address.role, part and part.name]
            if (address, stood) in places or (address.indexes and len(places) >= PLACES_IN_A_LOOP):
                continue
            places.add((address, stood))
            for fate in fates(self._catalog, play.log.plan, address):
                broken = replace(play.script, aftermath=(address, fate))
                self._note_dead_ends(Play(self._catalog, self._saga, broken))

    def _note_ending(self, play: Play) -> None:
        script = play.script
        if script.compensates or (script.cancelled and script.fate is not Fate.APPLIED):
            return
        called = tuple(play.evidence(r).name for r in play.rollback if r.role is not Role.CONDITION)
        stands = standing(play.log, play.now)
        ending = Ending(play.story(), play.log.state, called, stands, play.consequence())
        known = self._endings.setdefault(
            (script.address.name, script.address.role, script.fate), []
        )
        alike = [e for e in known if (e.state, e.consequence) == (ending.state, ending.consequence)]
        # A run that goes another way is worth a row only if it ends otherwise, or calls more.
        names = {Address.parse(action).name for action in called}
        if (script.other_way or script.past) and alike and names <= self._called:
            return
        self._called |= names
        outcome = set(called), _unordered(stands)
        if all((set(each.rollback), _unordered(each.standing)) != outcome for each in alike):
            known.append(ending)

    def _note_dead_ends(self, play: Play) -> None:
        log = play.log
        for letter in answerable(log):
            action, stands = play.evidence(letter.address), standing(log, play.now)
            found = DeadEnd(
                _any_item(action.name),
                letter.reason,
                in_doubt=bool(action.doubts()),
                during_rollback=parts.is_rolling_back(log, letter.address),
                in_part=parts.part_at_stake(log, letter.address) is not None,
                moves=tuple(_options(play, letter, stands)),
            )
            self._addresses[found.action] = letter.address
            cases = self._dead_ends.setdefault(found, found).cases
            if all(_unordered(case.standing) != _unordered(stands) for case in cases):
                cases.append(Case(play.story(), stands))


def _options(play: Play, letter: DeadLetterRow, stands: Standing) -> Iterator[Option]:
    """Asks the rules as the run stops, and again once it has settled and any window has closed."""
    action = play.evidence(letter.address)
    closes = action.repeat_until() if action.doubts() else play.now
    later = max(play.now, action.settles_at(), closes + 0.001 if closes < float("inf") else 0)

    def option(advice: Advice, condition: str = "") -> Option:
        reason = advice.reason
        if advice.move is Move.CLOSE:
            reason = reason.removesuffix(f" Left standing: {stands}.")
        for call in action.calls:
            reason = reason.replace(call.key, "KEY")
        # True only at the moment of this play.
        reason = re.sub(r" This is allowed for another .*", "", reason)
        reason = re.sub(r"its key was first used .*? ago, and ", "", reason)
        command = re.sub(r" --seen \d+$", "", advice.command)
        return Option(advice.move, advice.safe, _any_item(reason), _any_item(command), condition)

    at_first, in_the_end = (
        explain(Situation(play.log, play.catalog, at), letter) for at in (play.now, later)
    )
    for first, last in zip(at_first, in_the_end, strict=True):
        if last.move is Move.NOT_APPLIED and last.safe and action.doubts():
            yield option(last, "once it has settled")
            early = replace(last, safe=False, reason="A slow call could still be applied.")
            yield option(early, "until it has settled, at the time that the alert gives")
        elif last.move is Move.CLOSE and parts.part_at_stake(play.log, letter.address):
            yield option(last, "once the run is parked")
        elif first.safe == last.safe:
            yield option(last)
        else:
            window = action.window()
            margin = span(action.first_use() + window - closes)
            yield option(first, f"until {margin} before the key is {span(window)} old")
            yield option(last, f"from {margin} before the key is {span(window)} old")


def _any_item(text: str) -> str:
    """`hold[0][1]` becomes `hold[i][j]`."""

    def letters(indexes: re.Match[str]) -> str:
        return "".join(f"[{chr(ord('i') + depth)}]" for depth in range(indexes[0].count("[")))

    return re.sub(r"(\[\d+\])+", letters, text)


def _unordered(stands: Standing) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(stands.applied), frozenset(stands.in_doubt)
