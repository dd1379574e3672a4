"""Turns the events in the inbox into runs, or into dead letters.

A dead letter is a parked run of a one-step saga, `NAME.event`, whose step tries the event again.
So it is listed, alerted, retried and closed like any other.
"""

import json
from collections.abc import Callable
from time import monotonic
from typing import Any

from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Step
from sagaflow.core.declare.outcomes import Rejected
from sagaflow.core.errors import InvalidValue
from sagaflow.core.values import envelope
from sagaflow.core.values.envelope import Envelope, Subscription
from sagaflow.runtime.engine import starting
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import inbox, outbox
from sagaflow.store.runs import NewRun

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
        body = inbox.bad_body(engine.database, ctx.run_id)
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
    """Works for about a second, and returns how many events it dealt with.

    Code that lacks the subscription touches nothing, and the sweeper asks again.
    """
    if name not in engine.catalog.subscriptions:
        return 0
    saga, database = engine.catalog.sagas[name], engine.database
    subscription = Subscription(name, engine.catalog.subscriptions[name])
    count, ends_at = 0, monotonic() + _SECONDS
    while batch := inbox.take(database, subscription, BATCH, engine.settings.lease):
        for each in batch:
            _deliver_one(engine, saga, each)
        inbox.remove(database, subscription, batch)
        count += len(batch)
        if monotonic() > ends_at:
            break
    return count


def _deliver_one(engine: Engine, saga: SagaDefinition, incoming: inbox.Incoming) -> None:
    letter = None
    try:
        event = envelope.parse(incoming.body)
        letter = envelope.dead_letter_id(saga.name, event)
        if incoming.takes <= _MAX_TAKES and _accept(engine, saga, event, unless=letter):
            return
    except InvalidValue:
        letter = letter or envelope.dead_letter_id(saga.name, incoming.body)
    inbox.keep_bad(engine.database, letter, incoming.body)
    starting.start(engine, engine.catalog.sagas[_holder(saga)], NewRun(letter, "null", None), None)


def _accept(engine: Engine, saga: SagaDefinition, event: Envelope, unless: str | None) -> bool:
    """Starts the event's run unless it exists. False if the event has the dead letter `unless`."""
    id = envelope.run_id(saga.name, event.source, event.id)
    subject = f"event {event.id!r} from {event.source!r}"
    # Asked first: a replay must do nothing, even if today's code would refuse the payload.
    digest = inbox.digest_of_run(engine.database, id)
    if digest is None:
        new = _new_run(engine, saga, event, id, subject)
        digest = inbox.receive(engine.database, id, event, unless)
        if digest is None:
            return False
        if digest == event.digest:
            # The event's trace context thus passes through a service that does not trace.
            new.trace = json.dumps(event.trace_headers) if event.trace_headers else None
            starting.insert_and_wake(engine, saga, new, None)
    if digest != event.digest:
        raise InvalidValue(f"{subject} came before with another payload, and started run {id}")
    return True


def _new_run(
    engine: Engine, saga: SagaDefinition, event: Envelope, id: str, subject: str
) -> NewRun:
    if event.type != (wanted := engine.catalog.subscriptions[saga.name]):
        raise InvalidValue(f"{subject} came as {wanted}, but has another type")
    carriers = engine.catalog.carriers
    carried = carriers.known(outbox.carried_by(engine.database, event)) if carriers else None
    try:
        with engine.host.surround(), carriers.restored(carried):  # For validators and `lock=`.
            stored = saga.codec.encode(event.data)
            return NewRun(id, stored, saga.lock_key(stored), carried=carried)
    except InvalidValue as error:
        why = str(error)
    except Exception as error:
        why = f"the saga's lock= or a restore= raised {type(error).__name__}"
    raise InvalidValue(f"{subject}: {why}")


def _holder(saga: SagaDefinition) -> str:
    return f"{saga.name}.event"
