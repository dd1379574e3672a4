"""Plays one run of a saga in memory, through the engine's own decisions. No user code runs."""

import json
from dataclasses import dataclass, replace
from enum import Enum, auto

from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.simulation import Simulation
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.log.address import Address
from sagaflow.core.log.rows import Entry, Report
from sagaflow.core.log.states import EntryType, Kind, Outcome, Role, RunState
from sagaflow.core.move import Move
from sagaflow.core.rules.decision import Decision
from sagaflow.core.rules.verdict import Work
from sagaflow.core.text.printing import ErrorInfo
from sagaflow.core.views.standing import Standing, standing

ITEMS = 2  # Enough to show some items applied and others not.


class Fate(Enum):
    """How every attempt of an action ends."""

    APPLIED = auto()
    FAILED = auto()
    INDETERMINATE = auto()
    UNSTORABLE = auto()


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


@dataclass(frozen=True)
class _Happened:
    """News that puts an entry in the log, whatever the time."""

    entry: Entry

    def record(self, draft: Draft) -> None:
        draft.add(self.entry)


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
            self._order |= dict.fromkeys(saga.plan.eaches_around[name], self._order[name])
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
        ending = (
            EntryType.SIGNAL if self.log.plan.pauses[address.name].for_signal else EntryType.WOKE
        )
        ending = EntryType.TIMED_OUT if self._fate(address) is Fate.FAILED else ending
        return self.tell(_Happened(Entry(ending, address, {"result": "null"})))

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
        around = self.log.plan.eaches_around[self._name]
        wanted = not self.script.lean or address.name in (self._name, *around)
        if address.role is Role.ITEMS:
            return json.dumps([[None, None]] * ITEMS if wanted else [])
        return json.dumps(wanted) if address.role is Role.CONDITION else "null"
