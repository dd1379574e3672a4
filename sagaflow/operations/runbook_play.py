"""Plays one run of a saga in memory, through the engine's own decisions. No user code runs."""

import json
from dataclasses import dataclass, replace
from enum import Enum, auto

from sagaflow.core.changes.advance import advance, cancel, claim
from sagaflow.core.changes.reports import Report, record
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.plan import name_of
from sagaflow.core.log.states import EntryType, Kind, Outcome, Role, RunState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Work
from sagaflow.core.text.printing import ErrorInfo
from sagaflow.core.views.advice import Move
from sagaflow.core.views.standing import Standing, standing
from sagaflow.operations.recovery import Request, apply

ITEMS = 2  # Enough to show some items applied and others not.


class Fate(Enum):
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
    """Every action succeeds, but for `ref`, and then `aftermath`."""

    ref: Ref
    fate: Fate
    cancelled: bool = False  # While `ref` is under way.
    rolled_back_by_hand: bool = False
    aftermath: tuple[Ref, Fate] | None = None
    others_ahead: bool = False  # Other branches get as far as they can first, or else stay behind.
    lean: bool = False  # Where `ref` allows, each `when` is false and each `over` is empty.


class Play:
    """Raises `CannotCancel` or `Refused` if the guards forbid the script."""

    def __init__(self, catalog: Catalog, saga: SagaDefinition, script: Script) -> None:
        self.catalog = catalog
        self.script = script
        self.log = Log("RUN", saga.name, saga.plan, "null", "secret", "queue", 0)
        self.now = 0.0
        # Each compensation and hook that was called, with what stood at the time.
        self.rollback: dict[Ref, Standing] = {}
        self._name = name_of(script.ref.step)
        self._order = {name: index for index, name in enumerate(saga.plan.steps)}
        for name in reversed(saga.plan.steps):
            self._order |= dict.fromkeys(saga.plan.scopes[name], self._order[name])
        self._go_on()
        if script.rolled_back_by_hand:
            apply(self.log, catalog, self.now, Request(Move.COMPENSATE, by="runbook"))
            self._go_on()

    @property
    def parked(self) -> bool:
        return self.log.state is RunState.PARKED

    def evidence(self, ref: Ref) -> Evidence:
        return Evidence(self.log, ref, self.catalog.action(ref), self.now)

    def _go_on(self) -> None:
        while waiting := advance(self.log, self.catalog, self.now).work:
            work = min(waiting, key=self._rank)
            if work.kind is None and name_of(work.ref.step) in self.log.plan.pauses:
                self._end_pause(work.ref)
                continue
            # Asks from before settling would not count, so they are left out.
            settled = self.evidence(work.ref).settles_at() if work.kind is Kind.VERIFY else 0
            if (at := max(work.at, settled)) > self.now:
                self.now = at
            else:
                self._attempt(work)

    def _rank(self, work: Work) -> tuple[bool, int]:
        """What leads to the script's action is the nearest before it in the order written."""
        distance = self._order[self._name] - self._order.get(name_of(work.ref.step), 0)
        if self.script.others_ahead:
            return work.ref == self.script.ref, 0
        return distance < 0, abs(distance)

    def _fate(self, ref: Ref) -> Fate:
        script = self.script
        if script.aftermath and script.aftermath[0] == ref:
            return script.aftermath[1]
        return script.fate if ref == script.ref else Fate.APPLIED

    def _cancel_during(self, ref: Ref) -> None:
        if self.script.cancelled and ref == self.script.ref:
            cancel(self.log, self.catalog, self.now)

    def _end_pause(self, ref: Ref) -> None:
        """At once, so that a long sleep does not age the keys of other branches."""
        self._cancel_during(ref)
        if self._fate(ref) is Fate.FAILED:
            event = Event(EntryType.TIMED_OUT, ref)
        elif self.log.plan.pauses[name_of(ref.step)].for_signal:
            event = Event(EntryType.SIGNAL, ref, {"result": "null"})
        else:
            event = Event(EntryType.WOKE, ref)
        self.log.add_event(event, self.now)

    def _attempt(self, work: Work) -> None:
        log, ref = self.log, work.ref
        action = self.catalog.action(ref)
        assert action is not None
        if ref.role is Role.COMPENSATION or ref.step in log.plan.hooks:
            self.rollback.setdefault(ref, standing(log, self.now))
        token = str(log.version)
        attempt = claim(log, work, action, self.now, token=token, lease=1, queue="", worker="")
        # Every attempt would end the same way, so one stands for them all.
        attempt.contract = replace(attempt.contract, attempts=1)
        self._cancel_during(ref)
        report = _REPORTS.get(self._fate(ref)) or Report(Outcome.APPLIED, self._result(ref))
        record(log, self.catalog, attempt, report, self.now)

    def _result(self, ref: Ref) -> str:
        name = name_of(ref.step)
        wanted = not self.script.lean or name in (self._name, *self.log.plan.scopes[self._name])
        if ref.role is Role.ITEMS:
            return json.dumps([[None, None]] * ITEMS if wanted else [])
        return json.dumps(wanted) if ref.role is Role.CONDITION else "null"
