"""Writes an event in someone's transaction. Nothing here talks to a broker."""

import json
from datetime import UTC, datetime
from uuid import UUID, uuid4, uuid5

from sagaflow.core.errors import EventConflict
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.text.ids import check_id
from sagaflow.core.values.envelope import Envelope, check_event_name
from sagaflow.core.values.payloads import dump_payload
from sagaflow.core.values.sameness import Digested
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.subscriptions import subscribers
from sagaflow.runtime.tracing import current_headers
from sagaflow.store import inbox, outbox
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction


def source_of(engine: Engine, executor: Executor) -> str:
    return engine.settings.event_source or outbox.noted_source(executor) or "local"


def publish(
    engine: Engine,
    event: str,
    payload: object,
    id: str | None,
    correlation: str | None,
    joined: CallerTransaction | None,
) -> str:
    id = str(uuid4()) if id is None else id
    engine.store.require_schema(joined)
    executor = joined or engine.database
    source = source_of(engine, executor)
    envelope = _envelope(source, event, payload, id, correlation, current_headers())
    if _write(engine, executor, envelope, payload) and joined:
        joined.note_write()
    engine.waker.leave_to_sweeper(joined)
    return envelope.id


class AttemptPublisher:
    """`ctx.publish`, for one attempt of an atomic action."""

    def __init__(
        self, engine: Engine, transaction: AtomicTransaction, log: Log, attempt: Attempt
    ) -> None:
        self._engine = engine
        self._transaction = transaction
        self._log = log
        self._attempt = attempt
        self._count = 0

    def __call__(self, event: str, payload: object, id: str | None) -> str:
        transaction, log = self._transaction, self._log
        if transaction.session is not None:
            # Opens the session's savepoints, so that its rollback takes the event back too.
            transaction.session.connection()
        self._count += 1
        if id is None:
            # From the key, in case a failover loses this commit after it has been relayed.
            id = str(uuid5(UUID(self._attempt.key), str(self._count)))
        trace = current_headers() or json.loads(log.trace or "{}")
        correlation = inbox.correlation_of(transaction, log.id)
        source = source_of(self._engine, transaction)
        envelope = _envelope(source, event, payload, id, correlation, trace)
        _write(self._engine, transaction, envelope, payload)
        return envelope.id


def _envelope(
    source: str,
    event: str,
    payload: object,
    id: str,
    correlation: str | None,
    trace: dict[str, str],
) -> Envelope:
    id = check_id(id, "An event's id")
    return Envelope(
        source=source,
        id=id,
        type=check_event_name(event),
        payload=dump_payload(payload),
        correlation=id if correlation is None else check_id(correlation, "A correlation id"),
        trace=trace,
    )


def _write(engine: Engine, executor: Executor, envelope: Envelope, payload: object) -> bool:
    """False for a repeat."""
    carriers = engine.catalog.carriers
    carried = carriers.capture()
    answer = outbox.insert(
        executor,
        envelope,
        envelope.dump(datetime.now(UTC)),
        Digested(payload, "payload", envelope.seal),
        relay=engine.settings.event_url is not None,
        known=subscribers(engine).get(envelope.type, {}),
        carried=carried,
    )
    if answer == "conflict":
        raise EventConflict(
            f"Event {envelope.id!r} was published with another name or payload. An id is unique "
            "across all of a service's events: use another, such as one with a prefix."
        )
    if carried and (name := carriers.conflict(outbox.carried_by(executor, envelope), carried)):
        raise EventConflict(
            f"Event {envelope.id!r} was published for another {name}. An id is unique across the "
            f"whole database: put the {name} in this one."
        )
    return answer == "new"
