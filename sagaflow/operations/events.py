"""What an operator does with events."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sagaflow.core.errors import Refused, SagaflowError
from sagaflow.core.text.printing import quote
from sagaflow.core.text.times import span
from sagaflow.core.values.envelope import Subscription
from sagaflow.runtime.broker.connection_errors import explain
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.relay import open_transport
from sagaflow.runtime.events.subscriptions import queues_of, subscribers
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import inbox, outbox

RELAY_PATIENCE = 60


def replay(
    engine: Engine, since: datetime | timedelta, event: str | None = None, *, dry_run: bool = False
) -> int:
    """Queues them for every subscriber, a batch a commit. Returns how many."""
    engine.store.require_schema()
    database, relay = engine.database, engine.settings.event_url is not None
    until, count = outbox.now(database), 0
    after = outbox.Position(until - since if isinstance(since, timedelta) else since)
    while page := outbox.page(database, after, until, event, BATCH):
        if not dry_run:
            ids = [each.id for each in page]
            outbox.replay(database, ids, relay=relay, known=subscribers(engine))
        after, count = page[-1], count + len(page)
    return count


def prune(engine: Engine, older_than: timedelta) -> int:
    count = 0
    while pruned := outbox.prune_batch(engine.database, older_than, BATCH):
        count += pruned
    inbox.prune_bad(engine.database)
    return count


def unsubscribe(engine: Engine, subscription: Subscription) -> int:
    """Returns how many events that waited in the database were dropped."""
    saga, event = subscription
    if subscription in queues_of(engine):
        raise Refused(f"Saga {saga!r} still has on={event!r}. Deploy its removal first.")
    dropped = inbox.unsubscribe(engine.database, subscription)
    if dropped is None:
        known = [" ".join(each.subscription) for each in inbox.statuses(engine.database)]
        raise Refused(
            f"Saga {saga!r} is not subscribed to {event!r}. There are: "
            f"{', '.join(known) or 'none'}."
        )
    if engine.settings.event_url is not None:
        transport = open_transport(engine.settings)
        try:
            transport.remove(subscription)
        except Exception as error:
            raise SagaflowError(
                f"Unsubscribed, but the transport's queue is still there ({explain(error)}). "
                f"Delete {transport.name_of(subscription)!r} on the broker."
            ) from None
        finally:
            transport.close()
    return dropped


def faults(engine: Engine, max_wait: float) -> Iterator[str]:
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
    if configured:
        transport = open_transport(engine.settings)
        try:
            transport.ping()
        except Exception as failure:
            yield f"The transport does not answer: {explain(failure)}. Check it, and event_url."
        finally:
            transport.close()
