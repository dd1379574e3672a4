"""Plays one of a runbook's scripts through the engine's own decisions, and tells what happened."""

from dataclasses import replace

from sagaflow.core.changes.moves import Request
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.simulation import Simulation
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry, Report
from sagaflow.core.log.plan import RepeatNode
from sagaflow.core.log.states import EntryType, Kind, Outcome, Reason, Role, RunState
from sagaflow.core.move import Move
from sagaflow.core.rules import parts
from sagaflow.core.rules.decision import Decision, rollback_after
from sagaflow.core.rules.verdict import Work
from sagaflow.core.text.printing import ErrorInfo
from sagaflow.core.views.snapshot import Standing, standing
from sagaflow.operations.runbook_scripts import NEVER_TRUE, Fate, Script

_REPORTS = {
    Fate.FAILED: Report(Outcome.REJECTED),
    Fate.INDETERMINATE: Report(Outcome.ERROR),
    Fate.UNSTORABLE: Report(Outcome.APPLIED, error=ErrorInfo("InvalidValue", "")),
}


class Play(Simulation):
    """A script played to its end. Raises `Refused` if the move rules forbid it."""

    def __init__(self, catalog: Catalog, saga: SagaDefinition, script: Script) -> None:
        plan = script.plan
        super().__init__(catalog, replace(saga, plan=plan))
        self.script = script
        self.reached = False  # Whether the run came to the script's action.
        # Each compensation and hook that was called, with the part being undone and what stood.
        self.rollback: dict[Address, tuple[Address | None, Standing]] = {}
        self._declared = saga.plan
        self._failed_before: list[Address] = []  # To lead the run to the script's action.
        # The names come in the order written, but an `until` is asked after its flow.
        self._order: dict[str, float] = {name: index for index, name in enumerate(plan.nodes)}
        for name, node in plan.nodes.items():
            if isinstance(node, RepeatNode):
                self._order[name] += len(plan.names_below(node.id)) - 0.5
        self._go_on(self.tell())
        if script.fate is Fate.LEFT_OUT:  # No attempt shows that.
            passed = parts.state_of(self.log, script.address) is EntryType.PART_PASSED
            self.reached = passed and not parts.was_tried(self.log, script.address)
        for _ in range(script.compensates):
            self._go_on(self.tell(Request(Move.COMPENSATE)))

    @property
    def parked(self) -> bool:
        return self.log.state is RunState.PARKED

    def story(self) -> str:
        """What went wrong, and in which circumstances."""
        script, name = self.script, self.evidence(self.script.address).name
        if script.cancelled:
            story = f"The run is cancelled during {name}"
            story += script.fate.value and f", which {script.fate.value}"
        elif script.failing_part:
            story = f"Another branch fails the part during {name}, which {script.fate.value}"
        elif script.fate in NEVER_TRUE:
            loop = self._declared.nodes[script.address.name]
            assert isinstance(loop, RepeatNode)
            rounds = f"all {loop.at_most:,} rounds" if loop.at_most > 1 else "its one round"
            story = f"{name.rpartition('[')[0]} stays false in {rounds}"
            story += script.fate.value.removeprefix(Fate.STAYS_FALSE.value)
        else:
            waits = script.address.name in script.plan.pauses
            story = f"{name} {'times out' if waits else script.fate.value}"
        if failed := [self.evidence(address).name for address in self._failed_before]:
            story += f", after {' and '.join(failed)} failed"
        if script.past:
            story += f", with {script.past} applied"
        if script.others_ahead:
            story += ", with other branches ahead"
        if script.other_way:
            story += ", with each choice the other way"
        if script.compensates:
            story += "; someone runs compensate"
            story += f" {script.compensates} times" * (script.compensates > 1)
        if script.aftermath:
            address, fate = script.aftermath
            story += f"; then {self.evidence(address).name} {fate.value}"
        return story

    def consequence(self) -> str:
        """How far the fault reaches: to its part, to its `first_of` or to the whole run."""
        log, address = self.log, self.script.address
        undone = parts.undone_around(log, address)
        siblings = [log.plan.alternatives_with(part.name) for part in undone]
        exhausted = any(each[-1:] == [p.name] for p, each in zip(undone, siblings, strict=True))
        if log.first(EntryType.ROLLBACK):
            then = "the whole run rolls back"
        elif letters := log.parking_letters():
            alone = parts.part_at_stake(log, letters[0].address)
            then = f"{'its part' if alone else 'the run'} waits for a person"
        elif undone:
            then = "the next alternative is tried" if siblings[0] else "the run goes on"
            then = f"{'the part around them' if exhausted else 'its part'} is undone and {then}"
        else:
            then = "the run goes on"
        return f"every alternative has failed, so {then}" if exhausted else then

    def _go_on(self, decision: Decision) -> None:
        while True:
            # A step with `if_fails="park"` does not fail its part without a person.
            failed = (d for d in self.log.parking_letters() if d.reason is Reason.FAILED)
            if letter := next((d for d in failed if self.script.must_fail(d.address)), None):
                decision = self.tell(Request(Move.COMPENSATE, action=letter.action))
            elif decision.work:
                decision = self._do(min(decision.work, key=self._rank))
            else:
                return

    def _do(self, work: Work) -> Decision:
        if work.address.name in self.log.plan.pauses:
            return self._end_pause(work.address)
        # Asks from before settling would not count, so they are left out.
        settled = self.evidence(work.address).settles_at() if work.kind is Kind.VERIFY else 0
        if (at := max(work.at, settled)) <= self.now:
            return self._attempt(work)
        self.now = at
        return self.tell()

    def _rank(self, work: Work) -> tuple[bool, float]:
        """What leads to the script's action is the nearest before it in the order written."""
        if self.script.others_ahead:
            return work.address == self.script.address, 0
        distance = self._order[self.script.address.name] - self._order.get(work.address.name, 0)
        return distance < 0, abs(distance)

    def _begin(self, address: Address) -> Fate:
        """Lets happen what the script has happen during the action, and says how it is to end."""
        script = self.script
        if script.aftermath and script.aftermath[0] == address:
            return script.aftermath[1]
        if address == script.address:
            self.reached = True
            if script.cancelled:
                self.tell(Request(Move.CANCEL))
            elif (part := script.failing_part) and not self.point_of_no_return(
                self.log.plan.scope_of(part)
            ):
                self.add(rollback_after(self.evidence(address), part))
            return script.fate
        if not script.must_fail(address):
            return Fate.APPLIED
        if not (self.reached or script.other_way or script.fate is Fate.ROUNDS_FAIL):
            self._failed_before.append(address)
        return Fate.FAILED

    def _end_pause(self, address: Address) -> Decision:
        """At once, so that a long sleep does not age the keys of other branches."""
        if self.log.plan.pauses[address.name].for_signal:
            fails = self._begin(address) is Fate.FAILED
            ending = EntryType.TIMED_OUT if fails else EntryType.SIGNAL
        else:
            ending = EntryType.WOKE
            if address == self.script.address:
                self._begin(address)
        self.add(Entry(ending, address, {"result": "null"}))
        return self.tell()

    def _attempt(self, work: Work) -> Decision:
        log, address = self.log, work.address
        undoing = address.role is Role.COMPENSATION or address.name in log.plan.hooks
        if undoing and address not in self.rollback:
            self.rollback[address] = parts.part_at_stake(log, address), standing(log, self.now)
        attempt = self.claim(work)
        # Every attempt would end the same way, so one stands for them all.
        self.amend(attempt, contract=replace(attempt.contract, attempts=1))
        report = _REPORTS.get(self._begin(address))
        report = report or Report(Outcome.APPLIED, self.script.answer(address))
        return self.tell(Reported(attempt, report))
