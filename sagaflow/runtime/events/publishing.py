"""Writes an event in someone's transaction. Nothing here talks to a broker."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple
from uuid import UUID, uuid4, uuid5

from sagaflow.core.errors import EventConflict
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.text.ids import check_id
from sagaflow.core.values.envelope import Envelope, check_event_name
from sagaflow.core.values.payloads import dump_payload
from sagaflow.core.values.sameness import Digested
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.subscriptions import subscribers
from sagaflow.runtime.log_context import run_in_hand
from sagaflow.runtime.tracing import current_headers
from sagaflow.store import inbox, outbox
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction


def source_of(engine: Engine, executor: Executor) -> str:
    return engine.settings.event_source or outbox.noted_source(executor) or "local"


class Publication(NamedTuple):
    """An event as its publisher gives it."""

    name: str
    payload: object
    id: str | None
    correlation: str | None


def publish(engine: Engine, event: Publication, joined: CallerTransaction | None) -> str:
    engine.store.require_schema(joined)
    id, is_new = _write(engine, joined or engine.database, event, current_headers())
    if is_new and joined:
        joined.note_write()
    engine.waker.leave_to_sweeper(joined)
    return id


def publisher_for(
    engine: Engine, transaction: AtomicTransaction, log: Log, attempt: Attempt
) -> Callable[[str, object, str | None], str]:
    """`ctx.publish`, for one attempt of an atomic action."""
    numbers = count(1)

    def publish(name: str, payload: object, id: str | None) -> str:
        if transaction.session is not None:
            # Opens the session's savepoints, so that its rollback takes the event back too.
            transaction.session.connection()
        # From the key, in case a failover loses this commit after it has been relayed.
        derived = str(uuid5(UUID(attempt.key), str(next(numbers))))
        correlation = inbox.correlation_of(transaction, log.id)
        event = Publication(name, payload, derived if id is None else id, correlation)
        trace = current_headers() or json.loads(log.trace or "{}")
        return _write(engine, transaction, event, trace)[0]

    return publish


def _write(
    engine: Engine, executor: Executor, event: Publication, trace: dict[str, str]
) -> tuple[str, bool]:
    """Its id, and False for a repeat."""
    name, payload, id, correlation = event
    id = str(uuid4()) if id is None else check_id(id, "An event's id")
    envelope = Envelope(
        source=source_of(engine, executor),
        id=id,
        type=check_event_name(name),
        payload=dump_payload(payload),
        correlation=id if correlation is None else check_id(correlation, "A correlation id"),
        trace=trace,
    )
    carriers = engine.catalog.carriers
    carried = carriers.capture()
    answer = outbox.insert(
        executor,
        engine.keys,
        envelope,
        envelope.dump(datetime.now(UTC)),
        Digested(payload, "payload", envelope.seal),
        relay=engine.settings.event_url is not None,
        known=subscribers(engine).get(envelope.type, {}),
        origin=outbox.Origin(run_in_hand(), carried),
    )
    if answer == "conflict":
        raise EventConflict(
            f"Event {envelope.id!r} was published with another name or payload. An id is unique "
            "across all of a service's events: use another, such as one with a prefix."
        )
    if answer == "repeat" and carried:
        earlier, pruned = outbox.carried_by(executor, engine.keys, envelope)
        if other := carriers.conflict(earlier, carried, pruned=pruned):
            raise EventConflict(
                f"Event {envelope.id!r} was published for another {other}. An id is unique across "
                f"the whole database: put the {other} in this one."
            )
    return id, answer == "new"
