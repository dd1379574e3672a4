"""Lays a run's attempts out in time. Places are percentages of the drawing's width."""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from sagaflow.app.run import Run
from sagaflow.core.log import Attempt, Ref
from sagaflow.core.states import FINAL, NO_ANSWER, Kind, Outcome, Side
from sagaflow.core.text import span

_THINNEST = 0.8
_BETWEEN_TICKS = 18


class Bar(NamedTuple):
    x: float
    width: float
    meaning: str = ""
    title: str = ""


class Row(NamedTuple):
    kind: str
    name: str
    state: str | None
    key: str | None
    remark: str
    bars: list[Bar]


class Tick(NamedTuple):
    x: float
    label: str


class Timeline(NamedTuple):
    rows: list[Row]
    parkings: list[Bar]
    ticks: list[Tick]


class _Scale:
    """Each gap between two moments is as wide as its logarithm.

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

    def ticks(self) -> list[Tick]:
        first, last = min(self._places), max(self._places)
        ticks = [Tick(0, "start")]
        for at, x in self._places.items():
            if (
                ticks[-1].x + _BETWEEN_TICKS <= x <= 100 - 1.5 * _BETWEEN_TICKS
                or first < at == last
            ):
                ticks.append(Tick(round(x, 2), f"+{span(at - first)}"))
        return ticks


def timeline_of(run: Run) -> Timeline:
    log, now = run._log, run._now
    attempts = [attempt for attempts in log.attempts.values() for attempt in attempts]
    parkings = [(d.opened_at, d.resolved_at or now) for d in log.letters if d.parks]
    periods = [*parkings, *(_period(attempt, now) for attempt in attempts)]
    end = log.updated_at if log.state in FINAL else now
    scale = _Scale([log.created_at, end, *(at for period in periods for at in period)])
    return Timeline(list(_rows(run, scale)), [scale.bar(*each) for each in parkings], scale.ticks())


def _rows(run: Run, scale: _Scale) -> Iterator[Row]:
    def bars(ref: Ref) -> list[Bar]:
        return [_bar(attempt, scale, run._now) for attempt in run._log.attempts_of(ref)]

    for step in run.steps.values():
        ref = Ref(step.name)
        yield Row("step", step.name, step.state, step.key, _tries(step.attempts), bars(ref))
        if step.compensation and step.compensation_attempts:
            key, remark = step.compensation_key, _tries(step.compensation_attempts)
            yield Row("compensation", step.compensation, None, key, remark, bars(ref.undo))


def _tries(attempts: int) -> str:
    return f"{attempts} attempts" if attempts > 1 else ""


def _period(attempt: Attempt, now: float) -> tuple[float, float]:
    return attempt.started_at, attempt.ended_at or attempt.lost_at or now


def _bar(attempt: Attempt, scale: _Scale, now: float) -> Bar:
    start, end = _period(attempt, now)
    verb = "attempt" if attempt.kind is Kind.CALL else "verify"
    outcome = (attempt.outcome or "running").replace("_", " ")
    title = f"{verb} {attempt.number}: {outcome}, {span(max(end - start, 0))}"
    return scale.bar(start, end, _meaning(attempt), title)


def _meaning(attempt: Attempt) -> str:
    if attempt.outcome is None:
        return "running"
    if attempt.outcome is Outcome.APPLIED:
        return "undone" if attempt.ref.side is Side.COMPENSATION else "applied"
    if attempt.kind is Kind.VERIFY:
        return "asked"
    in_doubt = attempt.outcome in NO_ANSWER and not attempt.terms.atomic
    return "indeterminate" if in_doubt else "failed"
