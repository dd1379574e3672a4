"""Whether this code, on these servers, can see every run through."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, SchemaError
from sagaflow.core.log.address import Address
from sagaflow.core.text.times import span
from sagaflow.operations import broker, events
from sagaflow.operations.readability import unreadable_runs
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import deliveries, health
from sagaflow.store.db import schema

SWEEPER_SILENCE = 15
ALERT_PATIENCE = 60

_Verdict = tuple[bool, str]


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


def check(engine: Engine, names: tuple[str, ...], max_wait: timedelta) -> list[Finding]:
    """Makes the checks that are named, in the order of `CHECKS`. It changes nothing."""
    inspector = _Inspector(engine, max_wait.total_seconds())
    findings, unreadable = [], False
    for name, inspect in CHECKS.items():
        if name not in names:
            continue
        try:
            if unreadable and name != "broker":
                verdict = False, "Not checked: the database cannot be read."
            else:
                verdict = inspect(inspector)
        except DatabaseRefused as error:  # The other checks may read other tables.
            verdict = False, str(error)
        except (DatabaseUnavailable, SchemaError) as error:
            verdict, unreadable = (False, str(error)), True
        findings.append(Finding(name, *verdict))
    return findings


@dataclass(frozen=True)
class _Inspector:
    engine: Engine
    max_wait: float

    def schema(self) -> _Verdict:
        schema.require_schema(self.engine.database)
        revision = schema.current_revision(self.engine.database)
        newer = "" if revision == schema.REVISION else f", newer than this code's {schema.REVISION}"
        return True, f"Version {revision}{newer}."

    def broker(self) -> _Verdict:
        return broker.verdict(self.engine)

    def sweeper(self) -> _Verdict:
        silence = health.since_last_sweep(self.engine.database)
        seen = "None has ever run." if silence is None else f"Last seen {span(silence)} ago."
        if silence is None or silence > SWEEPER_SILENCE:
            return False, f"{seen} Start a worker, or `sagaflow sweeper`."
        return True, seen

    def backlog(self) -> _Verdict:
        oldest = health.oldest_due(self.engine.database)
        if oldest is None:
            return True, "No run is waiting for a worker."
        id, queue, waited = oldest
        detail = f"Run {id!r} has been due for {span(waited)} on queue {queue!r}."
        if waited > self.max_wait:
            return False, f"{detail} Start or add workers for that queue."
        return True, detail

    def steps(self) -> _Verdict:
        faults = []
        if gaps := _listed(self._gaps()):
            faults.append(
                f"Runs in flight need what this code lacks: {gaps}. "
                "Keep it declared until they have ended."
            )
        if unreadable := _listed(unreadable_runs(self.engine)):
            faults.append(
                f"Runs in flight would wait for other code: {unreadable}. "
                "Keep reading what they stored until they have ended: give a new field a default."
            )
        fine = "This code has every step that runs in flight need, and can read their values."
        return not faults, " ".join(faults) or fine

    def alerts(self) -> _Verdict:
        engine = self.engine
        backlogs = {each.sink: each for each in deliveries.backlogs(engine.database)}
        faults = [
            f"{name} is configured here, but no sweeper has it. Restart the workers with it."
            for name in configured_sinks(engine.celery, engine.settings)
            if name not in backlogs
        ]
        # A courier says nothing while it waits for an answer.
        patience = ALERT_PATIENCE + engine.settings.alert_timeout
        for name, each in backlogs.items():
            owed = f"{name} has {each.undelivered} undelivered"
            if each.unattended_for > patience:
                faults.append(
                    f"{owed}, and no sweeper has had it for {span(each.unattended_for)}. "
                    f"If it was removed on purpose, run `sagaflow alerts discard {name}`."
                )
            elif each.failing or each.oldest_age > ALERT_PATIENCE:
                why = each.error or "it is falling behind"
                faults.append(f"{owed}, the oldest for {span(each.oldest_age)}: {why}.")
        if faults:
            return False, " ".join(faults)
        if not backlogs:
            return True, "No sink is configured, so alerts are only logged."
        return True, f"Delivering to {', '.join(backlogs)}."

    def events(self) -> _Verdict:
        faults = list(events.faults(self.engine, self.max_wait))
        return not faults, " ".join(faults) or "No event is held up."

    def _gaps(self) -> Iterator[tuple[str, int, str]]:
        catalog, database = self.engine.catalog, self.engine.database
        lacking: dict[tuple[str, str], list[str]] = defaultdict(list)
        without_undo = set()
        for saga, stored, plan in health.live_plans(database):
            for name in (*plan.eaches_around, *plan.hooks):
                if name in plan.pauses:
                    continue
                if name not in catalog.actions or catalog.input_codec(saga, Address(name)) is None:
                    lacking[saga, name].append(stored)
                elif (step := catalog.step(name)) and step.undo is None:
                    without_undo.add(name)
        for (saga, name), plans in lacking.items():
            runs, id = health.needing_step(database, saga, plans, name)
            if runs and name in catalog.actions:
                yield f"saga {saga!r}, for the input of step {name!r}", runs, id
            elif runs:
                yield f"step {name!r} of saga {saga!r}", runs, id
        for name, runs, id in health.needing_compensation(database, without_undo):
            yield f"the compensation of step {name!r}", runs, id


def _listed(causes: Iterator[tuple[str, int, str]]) -> str:
    return "; ".join(f"{what} ({runs} run(s), such as {id!r})" for what, runs, id in causes)


CHECKS: dict[str, Callable[[_Inspector], _Verdict]] = {
    "schema": _Inspector.schema,
    "broker": _Inspector.broker,
    "sweeper": _Inspector.sweeper,
    "backlog": _Inspector.backlog,
    "steps": _Inspector.steps,
    "alerts": _Inspector.alerts,
    "events": _Inspector.events,
}
