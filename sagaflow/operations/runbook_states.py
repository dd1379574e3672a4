"""Finds the states that a saga can stop in, by simulating it with each fault in turn."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import product

from sagaflow.core.changes.moves import Request, explain
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.simulation import Simulation
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.errors import Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry, Report
from sagaflow.core.log.plan import EachNode, ParallelNode, Plan
from sagaflow.core.log.states import EntryType, Kind, Outcome, Reason, Role, RunState
from sagaflow.core.move import Advice, Move
from sagaflow.core.rules.decision import Decision, Situation
from sagaflow.core.rules.moves import first_answerable
from sagaflow.core.rules.verdict import Work
from sagaflow.core.text.printing import ErrorInfo
from sagaflow.core.text.times import span
from sagaflow.core.views.snapshot import Standing, standing

ITEMS = 2  # Enough to show some items applied and others not.


class Fate(Enum):
    """How every attempt of an action ends, in the runbook's words."""

    APPLIED = ""
    FAILED = "fails"
    INDETERMINATE = "stays indeterminate"
    UNSTORABLE = "returns a result that cannot be stored"


_REPORTS = {
    Fate.FAILED: Report(Outcome.REJECTED),
    Fate.INDETERMINATE: Report(Outcome.ERROR),
    Fate.UNSTORABLE: Report(Outcome.APPLIED, error=ErrorInfo("InvalidValue", "")),
}


@dataclass(frozen=True)
class Script:
    """A run in which every action succeeds, but for `address`, and then `aftermath`."""

    address: Address
    fate: Fate
    cancelled: bool = False  # While `address` is under way.
    rolled_back_by_hand: bool = False
    aftermath: tuple[Address, Fate] | None = None
    others_ahead: bool = False  # Other branches get as far as they can first, or else stay behind.
    lean: bool = False  # Where `address` allows, each `when` is false and each `over` is empty.


class Play(Simulation):
    """A script played to its end. Raises `Refused` if the move rules forbid it."""

    def __init__(self, catalog: Catalog, saga: SagaDefinition, script: Script) -> None:
        super().__init__(catalog, saga)
        self.script = script
        # Each compensation and hook that was called, with what stood at the time.
        self.rollback: dict[Address, Standing] = {}
        self._name = script.address.name
        self._order = {name: index for index, name in enumerate(saga.plan.steps)}
        for name in reversed(saga.plan.steps):
            self._order |= {loop.name: self._order[name] for loop in saga.plan.loops_around[name]}
        self._go_on(self.tell())
        if script.rolled_back_by_hand:
            self._go_on(self.tell(Request(Move.COMPENSATE)))

    @property
    def parked(self) -> bool:
        return self.log.state is RunState.PARKED

    def _go_on(self, decision: Decision) -> None:
        while decision.work:
            work = min(decision.work, key=self._rank)
            # Asks from before settling would not count, so they are left out.
            settled = self.evidence(work.address).settles_at() if work.kind is Kind.VERIFY else 0
            if work.address.name in self.log.plan.pauses:
                decision = self._end_pause(work.address)
            elif (at := max(work.at, settled)) > self.now:
                self.now = at
                decision = self.tell()
            else:
                decision = self._attempt(work)

    def _rank(self, work: Work) -> tuple[bool, int]:
        """What leads to the script's action is the nearest before it in the order written."""
        distance = self._order[self._name] - self._order.get(work.address.name, 0)
        if self.script.others_ahead:
            return work.address == self.script.address, 0
        return distance < 0, abs(distance)

    def _fate(self, address: Address) -> Fate:
        script = self.script
        if script.aftermath and script.aftermath[0] == address:
            return script.aftermath[1]
        return script.fate if address == script.address else Fate.APPLIED

    def _cancel_during(self, address: Address) -> None:
        if self.script.cancelled and address == self.script.address:
            self.tell(Request(Move.CANCEL))

    def _end_pause(self, address: Address) -> Decision:
        """At once, so that a long sleep does not age the keys of other branches."""
        self._cancel_during(address)
        pause = self.log.plan.pauses[address.name]
        ending = EntryType.SIGNAL if pause.for_signal else EntryType.WOKE
        ending = EntryType.TIMED_OUT if self._fate(address) is Fate.FAILED else ending
        self.add(Entry(ending, address, {"result": "null"}))
        return self.tell()

    def _attempt(self, work: Work) -> Decision:
        address = work.address
        if address.role is Role.COMPENSATION or address.name in self.log.plan.hooks:
            self.rollback.setdefault(address, standing(self.log, self.now))
        attempt = self.claim(work)
        # Every attempt would end the same way, so one stands for them all.
        self.amend(attempt, contract=replace(attempt.contract, attempts=1))
        self._cancel_during(address)
        report = _REPORTS.get(self._fate(address)) or Report(Outcome.APPLIED, self._result(address))
        return self.tell(Reported(attempt, report))

    def _result(self, address: Address) -> str:
        around = [loop.name for loop in self.log.plan.loops_around[self._name]]
        wanted = not self.script.lean or address.name in (self._name, *around)
        if address.role is Role.ITEMS:
            return json.dumps([[None, None]] * ITEMS if wanted else [])
        return json.dumps(wanted) if address.role is Role.CONDITION else "null"


@dataclass(frozen=True)
class Ending:
    """Where one fault leads, if nothing else goes wrong and nobody steps in."""

    fault: str
    state: RunState
    rollback: tuple[str, ...]
    standing: Standing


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
    moves: tuple[Option, ...]
    cases: list[Case] = field(default_factory=list, compare=False)


class Explorer:
    """Every ending and dead end of one saga."""

    def __init__(self, catalog: Catalog, saga: SagaDefinition) -> None:
        self._catalog = catalog
        self._saga = saga
        self._endings: dict[tuple[object, ...], Ending] = {}
        self._dead_ends: dict[DeadEnd, DeadEnd] = {}
        self._broken: set[tuple[Address, Standing]] = set()
        optional = any(address.role is not Role.STEP for address in self._forward())
        # The items of an `each` may overlap like branches.
        branches = any(isinstance(n, EachNode | ParallelNode) for n in saga.plan.root.children)
        ways = product(self._faults(), sorted({False, branches}), sorted({False, optional}))
        for script, ahead, lean in ways:
            self._explore(replace(script, others_ahead=ahead, lean=lean))
        self.endings = list(self._endings.values())
        self.dead_ends = list(self._dead_ends)

    def _faults(self) -> Iterator[Script]:
        addresses = self._forward()
        for address in addresses:
            yield from (Script(address, fate) for fate in self._fates(address))
        for address in (address for address in addresses if address.role is Role.STEP):
            for fate in (Fate.APPLIED, *self._fates(address)):
                if fate is not Fate.FAILED:  # That rolls back the same with or without a cancel.
                    yield Script(address, fate, cancelled=True)

    def _forward(self) -> list[Address]:
        plan = self._saga.plan
        return list(
            dict.fromkeys(address for name in plan.steps for address in self._addresses(plan, name))
        )

    def _addresses(self, plan: Plan, name: str) -> Iterator[Address]:
        """The step's actions on the way forward, for the last item of each `each`."""
        address = Address(name)
        while loop := plan.loop_below(address):
            yield Address(loop.name, address.indexes, Role.ITEMS)
            address = Address(name, (*address.indexes, ITEMS - 1))
        if self._catalog.action(address.condition):
            yield address.condition
        yield address

    def _fates(self, address: Address) -> tuple[Fate, ...]:
        plan = self._saga.plan
        if pause := plan.pauses.get(address.name):
            return (Fate.FAILED,) if pause.for_signal else ()
        action = self._catalog.action(address)
        if not (action and action.contract.leaves_doubt):
            return (Fate.FAILED,)
        if address.role is Role.COMPENSATION or address.name in plan.hooks:
            return Fate.FAILED, Fate.INDETERMINATE
        return Fate.FAILED, Fate.INDETERMINATE, Fate.UNSTORABLE

    def _explore(self, script: Script) -> None:
        try:
            play = Play(self._catalog, self._saga, script)
        except Refused:
            return
        self._note_ending(play)
        self._note_dead_end(play)
        for address, stood in play.rollback.items():
            # From one place in a rollback the same follows, whatever set it off.
            if (address, stood) not in self._broken:
                self._broken.add((address, stood))
                for fate in self._fates(address):
                    broken = replace(script, aftermath=(address, fate))
                    self._note_dead_end(Play(self._catalog, self._saga, broken))
        if play.parked and not script.rolled_back_by_hand:
            self._explore(replace(script, rolled_back_by_hand=True))

    def _note_ending(self, play: Play) -> None:
        script = play.script
        if script.rolled_back_by_hand or (script.cancelled and script.fate is not Fate.APPLIED):
            return
        called = tuple(play.evidence(r).name for r in play.rollback if r.role is not Role.CONDITION)
        ending = Ending(_story(play), play.log.state, called, standing(play.log, play.now))
        outcome = ending.state, frozenset(called), _unordered(ending.standing)
        self._endings.setdefault((script.address, script.fate, *outcome), ending)

    def _note_dead_end(self, play: Play) -> None:
        if (letter := first_answerable(play.log)) is None:
            return
        log, address = play.log, letter.address
        action, stands = play.evidence(address), standing(log, play.now)
        found = DeadEnd(
            _any_item(action.name),
            letter.reason,
            in_doubt=bool(action.doubts()),
            during_rollback=log.first(EntryType.ROLLBACK) is not None,
            moves=tuple(_options(play, address, stands)),
        )
        cases = self._dead_ends.setdefault(found, found).cases
        if all(_unordered(case.standing) != _unordered(stands) for case in cases):
            cases.append(Case(_story(play), stands))


def _options(play: Play, address: Address, stands: Standing) -> Iterator[Option]:
    """Asks the rules as the run stops, and again once it has settled and any window has closed."""
    action = play.evidence(address)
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
        command = re.sub(r" --seen \d+", "", advice.command)
        return Option(advice.move, advice.safe, _any_item(reason), command, condition)

    at_first, in_the_end = (
        explain(Situation(play.log, play.catalog, at)) for at in (play.now, later)
    )
    for first, last in zip(at_first, in_the_end, strict=True):
        if last.move is Move.NOT_APPLIED and last.safe and action.doubts():
            yield option(last, "once it has settled")
            early = replace(last, safe=False, reason="A slow call could still be applied.")
            yield option(early, "until it has settled, at the time that the alert gives")
        elif first.safe == last.safe:
            yield option(last)
        else:
            window = action.window()
            margin = span(action.first_use() + window - closes)
            yield option(first, f"until {margin} before the key is {span(window)} old")
            yield option(last, f"from {margin} before the key is {span(window)} old")


def _story(play: Play) -> str:
    script = play.script
    action = play.evidence(script.address)
    if script.cancelled:
        story = f"The run is cancelled during {action.name}"
        story += script.fate.value and f", which {script.fate.value}"
    else:
        story = f"{action.name} {script.fate.value if action.calls else 'times out'}"
    if script.others_ahead:
        story += ", with other branches ahead"
    if script.lean:
        story += ", with optional steps left out"
    if script.rolled_back_by_hand:
        story += "; someone runs compensate"
    if script.aftermath:
        address, fate = script.aftermath
        story += f"; then {play.evidence(address).name} {fate.value}"
    return story


def _any_item(text: str) -> str:
    return re.sub(r"\[\d+\]", "[i]", text)


def _unordered(stands: Standing) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(stands.applied), frozenset(stands.in_doubt)
