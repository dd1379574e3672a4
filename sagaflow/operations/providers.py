"""Providers as people are told of them: each one's state, and why it holds a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import Stake
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.times import clock_time, moment
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import providers
from sagaflow.store.providers import Line, ProviderRow

Why = Literal["paused", "down", "concurrency", "rate", "in_line"]


@dataclass(frozen=True)
class Held:
    """An action that waits for its provider, as `run.held` gives it."""

    action: str
    provider: str
    reason: Why
    since: datetime
    detail: str

    def __str__(self) -> str:
        return self.detail


@dataclass(frozen=True)
class ProviderStatus:
    """One provider, as `sagaflow providers` gives it."""

    name: str
    state: Literal["paused", "down", "failing", "up"]
    down: bool  # Also while it is paused.
    since: datetime | None
    next_try: datetime | None  # A time that has passed means with the next call.
    error: str | None
    rate: str | None
    concurrency: int | None
    calls: int | None  # Under way. They are counted only under a `concurrency`.
    held: int  # Runs.
    paused_by: str | None
    note: str | None
    known: bool  # Whether this code has it.
    detail: str | None  # Why it holds calls, if it is paused or down.


def held_in(log: Log, engine: Engine, now: float) -> Iterator[Held]:
    catalog, rows = engine.catalog, providers.states(engine.database, engine.keys)
    for address, hold in log.waiting_holds().items():
        row = rows.get(hold.provider, ProviderRow(hold.provider))
        reason, detail = _why(row, hold.stake is Stake.RISKY, now)
        action = Evidence(log, address, catalog.action(address), now).name
        yield Held(action, hold.provider, reason, moment(hold.since), detail)


def statuses(engine: Engine, *also: str) -> list[ProviderStatus]:
    """Each declared provider, and any other that holds a run, is paused or is failing."""
    catalog, (now, lines) = engine.catalog, providers.lines(engine.database)
    rows = {name: ProviderRow(name) for name in (*catalog.providers, *lines, *also)}
    for name, row in providers.states(engine.database, engine.keys).items():
        if name in rows or row.paused or row.down or row.error:
            rows[name] = row
    known = catalog.provider_names()
    return [
        _status(catalog, rows[name], lines.get(name, Line()), name in known, now)
        for name in sorted(rows)
    ]


def _status(
    catalog: Catalog, row: ProviderRow, line: Line, known: bool, now: float
) -> ProviderStatus:
    declared, pause = catalog.providers.get(row.name), row.last_move if row.paused else None
    since = pause.at if pause else row.outage_since if row.down else row.failing_since
    next_try = None if row.paused else row.risky_trial_at if line.all_risky else row.trial_at
    return ProviderStatus(
        name=row.name,
        state="paused" if row.paused else "down" if row.down else "failing" if row.error else "up",
        down=row.down,
        since=None if since is None else moment(since),
        next_try=None if next_try is None else moment(next_try),
        error=row.error,
        rate=declared.rate_text if declared else None,
        concurrency=(concurrency := declared.concurrency if declared else row.concurrency),
        calls=row.calls if concurrency else None,
        held=line.runs,
        paused_by=pause.by if pause else None,
        note=pause.note if pause else None,
        known=known,
        detail=_why(row, line.all_risky, now)[1] if row.paused or row.down else None,
    )


def _why(row: ProviderRow, risky: bool, now: float) -> tuple[Why, str]:
    """Why a call would be held now, and the sentence that says so."""

    def at(seconds: float) -> str:
        text = clock_time(seconds)
        return text.partition(" ")[2] if moment(seconds).date() == moment(now).date() else text

    name, trial_at = row.name, row.risky_trial_at if risky else row.trial_at
    if row.paused and (pause := row.last_move):
        note = f" ({pause.note})" if pause.note else ""
        return "paused", f"{name} was paused by {pause.by} at {at(pause.at)}{note}"
    if row.outage_since and trial_at:
        next_try = f"next try at {at(trial_at)}" if trial_at > now else "a try is due"
        return "down", f"{name} is down since {at(row.outage_since)}, {next_try}"
    if row.concurrency and row.calls >= row.concurrency:
        return "concurrency", f"{name} is at its concurrency of {row.concurrency:,}"
    if row.spacing:
        return "rate", f"{name} is at its rate"
    return "in_line", f"{name} is taking its held calls in turn"
