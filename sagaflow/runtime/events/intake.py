"""Turns the events in the inbox into runs, or into dead letters.

A dead letter is a parked run of a one-step saga, `NAME.event`, whose step tries the event again.
So it is listed, alerted, retried and closed like any other.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from time import monotonic
from typing import Any

from sagaflow.core.changes.wakeups import Message
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Step
from sagaflow.core.declare.outcomes import Rejected
from sagaflow.core.errors import InvalidValue, Unreadable
from sagaflow.core.log.address import Address
from sagaflow.core.values import envelope
from sagaflow.core.values.envelope import Envelope, Subscription
from sagaflow.runtime.engine import starting
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import inbox, outbox
from sagaflow.store.erasing import COPY_OF
from sagaflow.store.starts import NewRun

BATCH = 25
_SECONDS = 1
# An event taken this often may be what kills its workers. A step's attempts are bounded.
_MAX_TAKES = 3


def subscribe(
    catalog: Catalog, saga: SagaDefinition, event: str, current: Callable[[], Engine]
) -> None:
    """`current` gives the engine, which a framework may bind later."""

    def receive(ctx: Context[Any]) -> None:
        engine = current()
        body = inbox.bad_body(engine.database, engine.keys, ctx.run_id)
        if body is None:
            raise Rejected("this run holds no event")
        try:
            _accept(engine, saga, envelope.parse(body), unless=None)
        except InvalidValue as error:
            raise Rejected(f"the event is unusable: {error}") from None

    options = {
        "name": f"{saga.name}.receive",
        "idempotent": True,
        "harmless": True,
        "if_fails": "park",
        "attempts": 3,
        "queue": saga.plan.queues.get(saga.plan.first_step),
    }
    step: Step[Any, None] = Step(receive, options, catalog.add_action)
    step.runs_with = catalog.step(saga.plan.first_step) or step
    catalog.add_saga(_holder(saga), step)
    catalog.subscriptions[saga.name] = event


def deliver(engine: Engine, name: str) -> int:
    """Starts runs in the inbox's order for about a second, and returns how many events it took.

    Code that lacks the subscription touches nothing, and the sweeper asks again.
    """
    if name not in engine.catalog.subscriptions:
        return 0
    saga, database = engine.catalog.sagas[name], engine.database
    subscription = Subscription(name, engine.catalog.subscriptions[name])
    count, ends_at = 0, monotonic() + _SECONDS
    while batch := inbox.take(database, subscription, BATCH, engine.settings.lease):
        try:
            _deliver_batch(engine, saga, [each.decrypted(engine.keys) for each in batch])
        except Unreadable:
            inbox.give_back(database, subscription, batch)
            raise
        inbox.remove(database, subscription, batch)
        count += len(batch)
        if monotonic() > ends_at:
            break
    return count


def _deliver_batch(engine: Engine, saga: SagaDefinition, batch: list[inbox.Incoming]) -> None:
    """Good events that follow one another share a commit. Any other gets a closer look, alone."""
    prepared = [(each, _prepare(engine, saga, each)) for each in batch]
    for _, group in groupby(prepared, key=lambda pair: pair[1] is None):
        pairs = list(group)
        starts = [start for _, start in pairs if start]
        digests = _start(engine, saga, starts) if starts else [None] * len(pairs)
        for (incoming, start), digest in zip(pairs, digests, strict=True):
            if not start or digest != start.event.digest:
                _deliver_one(engine, saga, incoming)


def _prepare(engine: Engine, saga: SagaDefinition, incoming: inbox.Incoming) -> inbox.Start | None:
    with suppress(InvalidValue):
        if incoming.takes <= _MAX_TAKES:
            event = envelope.parse(incoming.body)
            letter = envelope.dead_letter_id(saga.name, event)
            return inbox.Start(event, _new_run(engine, saga, event), letter)
    return None


def _start(engine: Engine, saga: SagaDefinition, starts: list[inbox.Start]) -> list[str | None]:
    """The digest that each run is bound to, or None where a dead letter stands in its way."""
    route = engine.routes.of(saga.plan, Address(saga.plan.first_step))
    backlog = engine.waker.backlog if engine.waker.will_send(None) else 0
    answers = inbox.start_runs(engine.database, engine.keys, saga, starts, route.queue, backlog)
    woken = (start.run.id for start, (_, send) in zip(starts, answers, strict=True) if send)
    engine.waker.send([Message(route.task, id, route.queue) for id in woken])
    return [digest for digest, _ in answers]


def _deliver_one(engine: Engine, saga: SagaDefinition, incoming: inbox.Incoming) -> None:
    holder = NewRun(envelope.dead_letter_id(saga.name, incoming.body), "null")
    with suppress(InvalidValue):
        if incoming.takes <= _MAX_TAKES + 1:  # After that, even reading it may be what kills.
            event = envelope.parse(incoming.body)
            holder.id = envelope.dead_letter_id(saga.name, event)
            holder.tags = {COPY_OF: envelope.run_id(saga.name, event.source, event.id)}
            if incoming.takes <= _MAX_TAKES and _accept(engine, saga, event, unless=holder.id):
                return
    inbox.keep_bad(engine.database, engine.keys, holder.id, incoming)
    starting.start(engine, engine.catalog.sagas[_holder(saga)], holder, None)


def _accept(engine: Engine, saga: SagaDefinition, event: Envelope, unless: str | None) -> bool:
    """Starts the event's run unless it exists. False if the event has the dead letter `unless`."""
    id = envelope.run_id(saga.name, event.source, event.id)
    # Asked first: a replay must do nothing, even if today's code would refuse the payload.
    digest = inbox.digest_of_run(engine.database, engine.keys, id)
    if digest is None:
        [digest] = _start(engine, saga, [inbox.Start(event, _new_run(engine, saga, event), unless)])
    if digest is not None and not event.digest.startswith(digest):
        raise InvalidValue(
            f"{_subject(event)} came before with another payload, and started run {id}"
        )
    return digest is not None


def _new_run(engine: Engine, saga: SagaDefinition, event: Envelope) -> NewRun:
    id, subject = envelope.run_id(saga.name, event.source, event.id), _subject(event)
    if event.type != (wanted := engine.catalog.subscriptions[saga.name]):
        raise InvalidValue(f"{subject} came as {wanted}, but has another type")
    carriers = engine.catalog.carriers
    stored, gone = outbox.carried_by(engine.database, engine.keys, event) if carriers else (None, 0)
    if stored and gone:
        raise InvalidValue(f"{subject} has been pruned or erased, with the values that it carried")
    carried = carriers.known(stored)
    try:
        # For validators, `lock=` and `tags=`.
        with engine.host.surround(), carriers.restored(carried):
            input = saga.codec.encode(event.data)
            new = NewRun(id, input, *saga.lock_and_tags(input), carried=carried)
        # The event's trace context thus passes through a service that does not trace.
        new.trace = json.dumps(event.trace_headers) if event.trace_headers else None
        return new
    except InvalidValue as error:
        why = str(error)
    except Exception as error:
        why = f"the saga's lock=, its tags= or a restore= raised {type(error).__name__}"
    raise InvalidValue(f"{subject}: {why}")


def _subject(event: Envelope) -> str:
    return f"event {event.id!r} from {event.source!r}"


def _holder(saga: SagaDefinition) -> str:
    return f"{saga.name}.event"
