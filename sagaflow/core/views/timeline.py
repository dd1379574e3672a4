"""A run's attempts laid out in time. Places are percentages of the drawing's width."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.log.states import FINAL, NO_ANSWER, EntryType, Kind, Outcome, Role
from sagaflow.core.rules import parts
from sagaflow.core.text.times import span
from sagaflow.core.views.tree import Branch

_SUCCESSES = {Role.STEP: "applied", Role.COMPENSATION: "undone"}
_THINNEST = 0.8
_BETWEEN_TICKS = 18
_PAINTING_ORDER = ("waiting", "asked", "applied", "undone", "running", "failed", "indeterminate")


class Bar(NamedTuple):
    """An attempt, a wait, a parking or a tick of the scale, as it is drawn."""

    x: float
    width: float
    meaning: str = ""
    title: str = ""


class Row(NamedTuple):
    """A row of the tree, with its bars."""

    branch: Branch
    bars: list[Bar]


class Timeline(NamedTuple):
    """The whole drawing."""

    rows: list[Row]
    parkings: list[Bar]
    ticks: list[Bar]


class _Scale:
    """A scale on which each gap between two moments is as wide as its logarithm.

    On an even scale, an hour parked would squeeze every attempt into one pixel.
    """

    def __init__(self, moments: Iterable[float]) -> None:
        ordered = sorted(set(moments))
        gaps = (math.log1p((later - earlier) / 0.01) for earlier, later in pairwise(ordered))
        places = list(accumulate(gaps, initial=0.0))
        whole = places[-1] or 1
        self._places = {at: 100 * place / whole for at, place in zip(ordered, places, strict=True)}

    def bar(self, start: float, end: float, meaning: str = "", title: str = "") -> Bar:
        x = min(self._places[start], 100 - _THINNEST)
        return Bar(round(x, 2), round(max(self._places[end] - x, _THINNEST), 2), meaning, title)

    def ticks(self) -> list[Bar]:
        first, last = min(self._places), max(self._places)
        ticks = [Bar(0, 0, title="start")]
        for at, x in self._places.items():
            has_room = ticks[-1].x + _BETWEEN_TICKS <= x <= 100 - 1.5 * _BETWEEN_TICKS
            if has_room or first < at == last:
                ticks.append(Bar(round(x, 2), 0, title=f"+{span(at - first)}"))
        return ticks


class _Stretch(NamedTuple):
    """A bar before it is scaled."""

    start: float
    end: float
    meaning: str
    title: str


def timeline_of(log: Log, tree: Iterable[Branch], now: float) -> Timeline:
    end = log.updated_at if log.state in FINAL else now
    stretches = [*_attempts(log, now), *_pauses(log, end), *_holds(log, end)]
    stretches += _pendings(log, end)
    parkings = [(d.opened_at, d.resolved_at or end) for d in log.dead_letters.values() if d.parks]
    periods = [*parkings, *(stretch[:2] for _, stretch in stretches)]
    scale = _Scale([log.created_at, end, *(at for period in periods for at in period)])
    bars = defaultdict(list)
    for address, stretch in stretches:
        # A flow's function is drawn in the row of its first step, and an item in its step's too.
        step, node = address, log.plan.nodes.get(address.name)
        if node:
            step = Address(log.plan.steps_below(node.id)[0], address.indexes)
        for depth in range(len(step.indexes) + 1):
            name = str(Address(step.name, step.indexes[:depth]))
            bars[name, address.role is Role.COMPENSATION].append(scale.bar(*stretch))
    rows = [Row(each, _merged(bars[each.step, each.kind == "compensation"])) for each in tree]
    # Merged, since each row draws them all, and a run may have thousands of both.
    bands = _merged([scale.bar(*each, "waiting") for each in parkings])
    return Timeline(rows, bands, scale.ticks())


def _merged(bars: list[Bar]) -> list[Bar]:
    """Joins bars that would be drawn over each other, and puts trouble on top."""
    merged: list[Bar] = []
    for bar in sorted(bars, key=lambda bar: (_PAINTING_ORDER.index(bar.meaning), bar.x)):
        last = merged[-1] if merged else None
        if last and last.meaning == bar.meaning and bar.x + 0.1 < last.x + last.width:
            width = round(max(last.width, bar.x + bar.width - last.x), 2)
            merged[-1] = last._replace(width=width, title="several")
        else:
            merged.append(bar)
    return merged


def _attempts(log: Log, now: float) -> Iterator[tuple[Address, _Stretch]]:
    for attempt in log.attempts:
        start, end = attempt.started_at, attempt.ended_at or attempt.lost_at or now
        verb = "attempt" if attempt.kind is Kind.CALL else "verify"
        verb = f"trial {verb}" if attempt.trial else verb
        outcome = (attempt.outcome or "running").replace("_", " ")
        title = f"{attempt.action}, {verb} {attempt.number}: {outcome}, {span(max(end - start, 0))}"
        yield attempt.address, _Stretch(start, end, _meaning(attempt), title)


def _pauses(log: Log, end: float) -> Iterator[tuple[Address, _Stretch]]:
    rollback = log.first(EntryType.ROLLBACK)
    for entry in log.entries:
        if entry.type is EntryType.WAITING and entry.address:
            later = (other for other in log.entries.of(entry.address) if other.seq > entry.seq)
            failed = parts.failed_around(log, entry.address)
            ending = next(later, parts.failure_entry(log, failed[-1]) if failed else rollback)
            until = ending.at if ending else end
            title = f"waited {span(max(until - entry.at, 0))}"
            yield entry.address, _Stretch(entry.at, until, "waiting", title)


def _pendings(log: Log, end: float) -> Iterator[tuple[Address, _Stretch]]:
    for call in log.attempts:
        if call.outcome is Outcome.PENDING and call.kind is Kind.CALL:
            later = [e.at for e in log.entries.of(call.address) if e.seq > call.seq]
            asks = (a for a in log.attempts.of(call.address) if a.seq > call.seq)
            later += [a.over_at for a in asks if a.conclusive or a.outcome is Outcome.APPLIED]
            later += [
                undo.started_at
                for undo in log.attempts.of(call.address.undo)
                if undo.seq > call.seq
            ]
            until = max(min(later, default=end), call.over_at)
            title = f"pending for {span(until - call.over_at)}"
            yield call.address, _Stretch(call.over_at, until, "waiting", title)


def _holds(log: Log, end: float) -> Iterator[tuple[Address, _Stretch]]:
    """The log keeps no past hold, so those are gaps."""
    for whole, hold in log.waiting_holds().items():
        title = f"held by {hold.provider} for {span(max(end - hold.since, 0))}"
        yield whole, _Stretch(hold.since, end, "waiting", title)


def _meaning(attempt: Attempt) -> str:
    if attempt.outcome is None:
        return "running"
    if attempt.outcome is Outcome.APPLIED:
        return _SUCCESSES.get(attempt.address.role, "asked")
    if attempt.kind is Kind.VERIFY:
        return "asked"
    if attempt.outcome is Outcome.PENDING:
        return "running"
    in_doubt = attempt.outcome in NO_ANSWER and attempt.contract.leaves_doubt
    return "indeterminate" if in_doubt else "failed"
