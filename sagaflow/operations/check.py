"""The checks of whether this code, on these servers, can see every run through."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import kombu

from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, MissingKey, SchemaError
from sagaflow.core.log.address import Address
from sagaflow.core.log.plan import PartNode, PauseNode, PauseQueryNode
from sagaflow.core.log.states import Role
from sagaflow.core.text.printing import command, literal, quote
from sagaflow.core.text.times import span
from sagaflow.core.views.readability import is_another_question
from sagaflow.operations.providers import statuses
from sagaflow.operations.readability import unreadable_runs, unreadable_signals
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.runtime.broker import broker_internals, brokers, celery_internals
from sagaflow.runtime.broker.connection_errors import explain, refusal
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.relay import open_transport
from sagaflow.runtime.events.repair import troubles
from sagaflow.runtime.events.subscriptions import queues_of
from sagaflow.runtime.wakeups.routes import task_name
from sagaflow.store import deliveries, feeds, health, inbox, matches, outbox
from sagaflow.store.db import schema

CHECKS = (
    "schema",
    "broker",
    "sweeper",
    "backlog",
    "steps",
    "alerts",
    "events",
    "providers",
    "kept",
)
SWEEPER_SILENCE = 15
ALERT_PATIENCE = RELAY_PATIENCE = 60

_Verdict = tuple[bool, str]


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    name: str
    ok: bool
    detail: str


def check(engine: Engine, names: Collection[str], max_wait: timedelta) -> list[Finding]:
    """Makes the checks that are named, in the order of `CHECKS`. It changes nothing."""
    inspector = _Inspector(engine, max_wait.total_seconds())
    findings, unreadable = [], False
    for name in (each for each in CHECKS if each in names):
        try:
            if unreadable and name != "broker":
                verdict = False, "Not checked: the database cannot be read."
            else:
                verdict = getattr(inspector, name)()
        except (DatabaseRefused, MissingKey) as error:  # The other checks may read other tables.
            verdict = False, str(error)
        except (DatabaseUnavailable, SchemaError) as error:
            verdict, unreadable = (False, str(error)), True
        findings.append(Finding(name, *verdict))
    return findings


@dataclass(frozen=True)
class _Inspector:
    """The checks, as a method for each name in `CHECKS`."""

    engine: Engine
    max_wait: float

    def schema(self) -> _Verdict:
        schema.require_schema(self.engine.database)
        revision = schema.current_revision(self.engine.database)
        newer = "" if revision == schema.REVISION else f", newer than this code's {schema.REVISION}"
        return True, f"Version {revision}{newer}."

    def broker(self) -> _Verdict:
        """A failover list's server may be away or a replica. One that refuses may have workers."""
        servers = brokers.Brokers.of(self.engine.celery, confirm_publish=True)
        rehearse = partial(_rehearse, self.engine)
        failures = {}
        for index in range(len(servers.urls)):
            try:
                servers.on(index, rehearse)
            except Exception as error:
                failures[index] = error
            servers.close()
        if not failures:
            return True, "It takes wake-ups."
        causes = servers.describe(failures)
        if len(failures) == len(servers.urls) or any(map(refusal, failures.values())):
            return False, f"It would not take a wake-up: {causes}. Check it, and broker_url."
        return True, f"It takes wake-ups, though not on every URL. {causes}."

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
        detail = f"Run {literal(id)} has been due for {span(waited)} on queue {queue!r}."
        if waited > self.max_wait:
            return False, f"{detail} Start or add workers for that queue."
        return True, detail

    def steps(self) -> _Verdict:
        faults = []
        if gaps := _listed(self._gaps()):
            faults.append(
                f"Runs in flight need what this code lacks: {gaps}. "
                "Keep it declared until they have ended, and give a reshaped saga a new name."
            )
        found = list(unreadable_runs(self.engine))
        if keyless := _listed(each[1:] for each in found if each[0]):
            faults.append(f"This process cannot decrypt runs in flight: {keyless}.")
        if unreadable := _listed(each[1:] for each in found if not each[0]):
            faults.append(
                f"Runs in flight would wait for other code: {unreadable}. "
                "Keep reading what they stored until they have ended: give a new field a default."
            )
        for name, count, match in unreadable_signals(self.engine):
            faults.append(
                f"This code cannot read {count:,} kept {name} signal(s), such as match "
                f"{literal(match)}, so a run that takes one would wait for other code. Keep "
                f"reading them, or see `sagaflow kept list --signal={quote(name)} --payloads`."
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
        if not (faults or backlogs):
            return True, "No sink is configured, so alerts are only logged."
        return not faults, " ".join(faults) or f"Delivering to {', '.join(backlogs)}."

    def events(self) -> _Verdict:
        faults = list(_event_faults(self.engine, self.max_wait))
        return not faults, " ".join(faults) or "No event is held up."

    def providers(self) -> _Verdict:
        """An outage or a pause is no fault of this system, and must not stop a fix's deploy."""
        faults, remarks = [], []
        for each in statuses(self.engine):
            said = f"{each.detail}. It holds {each.held:,} run(s)"
            if each.state == "paused" and each.held and not each.known:
                faults.append(
                    f"{said}, but this code has no such provider. "
                    f"If it was renamed or removed, run `{command('resume', each.name)}`."
                )
            elif each.detail:
                remarks.append(f"{said}.")
        return not faults, " ".join(faults + remarks) or "None is down or paused."

    def kept(self) -> _Verdict:
        """Like a dead letter, it has its alert, and must not stop the deploy that fixes it."""
        old = [each for each in matches.kept_counts(self.engine.database) if each.overdue]
        if not old:
            return True, "No signal or answer has been kept for a day."
        count, age = sum(each.overdue for each in old), max(each.oldest_age for each in old)
        return True, (
            f"No run has taken {count:,} signal(s) or answer(s) in a day, the oldest in "
            f"{span(age)}. Each may be money with no order: `sagaflow kept list --older-than 1d`."
        )

    def _gaps(self) -> Iterator[tuple[str, int, str]]:
        catalog, database = self.engine.catalog, self.engine.database
        lacking: dict[tuple[str, Address], list[str]] = defaultdict(list)
        without_undo = set()
        for saga, stored, plan in health.live_plans(database):
            for name in (*plan.nodes, *plan.hooks):
                if isinstance(plan.nodes.get(name), PauseNode | PartNode):
                    continue
                # A flow's function answers to any role but a step's.
                is_step = name in (*plan.steps, *plan.hooks)
                address = Address(name, role=Role.STEP if is_step else Role.CONDITION)
                if isinstance(plan.nodes.get(name), PauseQueryNode):
                    address = Address(name, role=Role.PAUSE)
                if (
                    catalog.action(address) is None
                    or catalog.input_codec(saga, address) is None
                    or is_another_question(catalog, saga, plan, address)
                ):
                    lacking[saga, address].append(stored)
                elif (step := catalog.step(name)) and step.undo is None:
                    without_undo.add(name)
        for (saga, (name, _, role)), plans in lacking.items():
            runs, id = health.needing_step(database, saga, plans, name, role)
            if runs and role is Role.PAUSE:
                yield f"function {name!r}, of the same sleep or wait as before", runs, id
            elif runs and role is not Role.STEP:
                yield f"function {name!r}, with its flow around the same steps as before", runs, id
            elif runs and catalog.step(name):
                yield f"saga {saga!r}, for the input of step {name!r}", runs, id
            elif runs:
                yield f"step {name!r} of saga {saga!r}", runs, id
        for name, runs, id in health.needing_compensation(database, without_undo):
            yield f"the compensation of step {name!r}", runs, id


def _listed(causes: Iterator[tuple[str, int, str]]) -> str:
    return "; ".join(f"{what} ({runs} run(s), such as {literal(id)})" for what, runs, id in causes)


def _rehearse(engine: Engine, connection: kombu.Connection) -> None:
    celery = engine.celery
    owners = [action.runs_with for action in engine.catalog.actions.values()]
    names = {
        celery_internals.queue_of(celery, task_name(each.role, each.name), each.queue)
        for each in owners
    }
    known = celery.amqp.Queues(list(celery.amqp.queues.values()))  # Looking one up adds it.
    queues = [known[name] for name in sorted(names or {celery.conf.task_default_queue})]
    broker_internals.rehearse(connection, queues, brokers.TIMEOUT)


def _event_faults(engine: Engine, max_wait: float) -> Iterator[str]:
    """What keeps events from moving."""
    configured = engine.settings.event_url is not None
    count, waited, error = outbox.backlog(engine.database)
    if error or waited > RELAY_PATIENCE:
        why = error or "no worker has event_url, or they are falling behind"
        hint = "" if configured else " If it was removed on purpose, run `sagaflow events detach`."
        yield (
            f"{count} event(s) wait for the transport, the oldest for {span(waited)}: {why}.{hint}"
        )
    declared = queues_of(engine)
    for subscription, queue, oldest, error in inbox.statuses(engine.database):
        saga, event = subscription
        if error and configured:
            yield f"Saga {saga!r} cannot receive {event}: {error}."
        if oldest is not None and oldest > max_wait:
            fix = (
                f"Start workers that have it on queue {queue!r}."
                if subscription in declared
                else "This code lacks that subscription. If it was removed on purpose, run "
                f"`sagaflow events unsubscribe {quote(saga)} {event}`."
            )
            yield f"{event} has waited {span(oldest)} for saga {saga!r}. {fix}"
    for feed in feeds.every(engine.database):
        yield from (trouble.detail for trouble in troubles(feed, max_wait))
    if configured:
        with closing(open_transport(engine.settings)) as transport:
            try:
                transport.ping()
            except Exception as failure:
                yield f"The transport does not answer: {explain(failure)}. Check it, and event_url."
                return
        if error := outbox.repair_error(engine.database):
            yield (
                f"Lost events cannot be found or repaired: {error}. Every service must be able to "
                f"read and write {engine.settings.event_exchange}-repair on the transport."
            )
