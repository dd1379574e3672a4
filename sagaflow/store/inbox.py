"""Subscriptions, the events that wait for them, and those that have become runs."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sagaflow.core.values.envelope import MAX_BYTES, Envelope, Subscription
from sagaflow.store.db.database import Database, Executor

MAX_KEPT_BYTES = 16 << 20

# In one order, so that two receivers with events in common cannot deadlock.
_ADD = """
INSERT INTO sagaflow.inbox (sha256, saga, event, queue, arrived_at, body)
SELECT sha256(body), %s, %s, %s, sagaflow.now(), body FROM unnest(%b::bytea[]) body ORDER BY 1
ON CONFLICT DO NOTHING
"""

# Wake-ups slow down for a subscriber that no worker serves, so that they do not pile up.
_TAKE_WAKES = """
WITH due AS MATERIALIZED (
    SELECT saga, event, queue FROM sagaflow.inbox_head
    LEFT JOIN sagaflow.inbox_wake USING (saga, event)
    WHERE coalesce(sent_at, '-infinity') < sagaflow.now() - least(
        (sagaflow.now() - arrived_at) / 4, interval '5 s'
    )
), sent AS (
    INSERT INTO sagaflow.inbox_wake AS w SELECT saga, event, sagaflow.now() FROM due ORDER BY 1, 2
    ON CONFLICT (saga, event) DO UPDATE SET sent_at = excluded.sent_at
    WHERE w.sent_at < excluded.sent_at - interval '0.1 s'
    RETURNING saga, event
)
SELECT DISTINCT saga, queue FROM due JOIN sent USING (saga, event)
"""

_TAKE = """
WITH chosen AS MATERIALIZED (
    SELECT sha256, saga, event FROM sagaflow.inbox
    WHERE saga = %s AND event = %s AND held_until < (SELECT sagaflow.now())
    ORDER BY arrived_at LIMIT %s FOR UPDATE SKIP LOCKED
), taken AS (
    UPDATE sagaflow.inbox
    SET held_until = sagaflow.now() + make_interval(secs => %s), takes = takes + 1
    WHERE (sha256, saga, event) IN (SELECT * FROM chosen)
    RETURNING sha256, takes, body, arrived_at
)
SELECT sha256, takes, body FROM taken ORDER BY arrived_at
"""

_UNSUBSCRIBE = """
WITH subscription AS (
    DELETE FROM sagaflow.subscription WHERE saga = %(saga)s AND event = %(event)s RETURNING 1
), waiting AS (
    DELETE FROM sagaflow.inbox WHERE saga = %(saga)s AND event = %(event)s RETURNING 1
)
SELECT (SELECT count(*) FROM subscription), (SELECT count(*) FROM waiting)
"""

_STATUSES = """
SELECT saga, event, coalesce(head.queue, s.queue),
       date_part('epoch', sagaflow.now() - arrived_at), error
FROM sagaflow.subscription s FULL JOIN sagaflow.inbox_head head USING (saga, event)
ORDER BY saga, event
"""


class Incoming(NamedTuple):
    """An event that a worker has taken from the inbox."""

    sha256: bytes
    takes: int
    body: bytes


class Status(NamedTuple):
    """A subscription, with its queue and how its events are getting through."""

    subscription: Subscription
    queue: str
    waited: float | None  # By its oldest event, if any is waiting.
    error: str | None


def subscribe(database: Database, queues: Mapping[Subscription, str]) -> None:
    for (saga, event), queue in queues.items():
        database.rows(
            "INSERT INTO sagaflow.subscription (saga, event, queue) VALUES (%s, %s, %s) "
            "ON CONFLICT (event, saga) DO UPDATE SET queue = excluded.queue",
            (saga, event, queue),
        )


def unsubscribe(database: Database, subscription: Subscription) -> int | None:
    """How many waiting events went with it, or None if there is no such subscription."""
    [(found, dropped)] = database.rows(_UNSUBSCRIBE, subscription._asdict())
    return int(dropped) if found or dropped else None


def subscriptions(database: Database) -> list[Status]:
    """The recorded ones, without `waited`."""
    rows = database.rows("SELECT saga, event, queue, error FROM sagaflow.subscription")
    return [Status(Subscription(saga, event), q, None, error) for saga, event, q, error in rows]


def statuses(database: Database) -> list[Status]:
    rows = database.rows(_STATUSES)
    return [Status(Subscription(saga, event), *rest) for saga, event, *rest in rows]


def note_error(database: Database, subscription: Subscription, error: str | None) -> None:
    database.rows(
        "UPDATE sagaflow.subscription SET error = %s WHERE saga = %s AND event = %s",
        (error, *subscription),
    )


def add(
    database: Database, subscription: Subscription, queue: str, bodies: Sequence[bytes]
) -> None:
    """Oversized ones go singly: together they could pass the 1 GB that a statement may have."""
    usual = [body for body in bodies if len(body) <= MAX_BYTES]
    oversized = ([body[:MAX_KEPT_BYTES]] for body in bodies if len(body) > MAX_BYTES)
    for group in chain([usual], oversized):
        database.rows(_ADD, (*subscription, queue, group))


def in_use(database: Database) -> bool:
    """Whether anything subscribes, or any event waits."""
    return bool(
        database.scalar(
            "SELECT EXISTS (SELECT FROM sagaflow.subscription) "
            "OR EXISTS (SELECT FROM sagaflow.inbox)"
        )
    )


def take_wakes(database: Database) -> list[tuple[str, str]]:
    """The sagas whose workers should be told of waiting events, each with its queue."""
    return database.rows(_TAKE_WAKES)


def take(
    database: Database, subscription: Subscription, limit: int, lease: float
) -> list[Incoming]:
    """The lease only saves work: two workers with one event start one run."""
    return [Incoming(*row) for row in database.rows(_TAKE, (*subscription, limit, lease))]


def remove(database: Database, subscription: Subscription, done: Sequence[Incoming]) -> None:
    database.rows(
        "DELETE FROM sagaflow.inbox WHERE saga = %s AND event = %s AND sha256 = ANY (%s)",
        (*subscription, [each.sha256 for each in done]),
    )


def receive(database: Database, run_id: str, event: Envelope, unless: str | None) -> str | None:
    """The digest that the run is bound to, or None if the event has the dead letter `unless`."""
    digest: str | None = database.scalar(
        "SELECT sagaflow.receive(%s, %s, %s, %s)", (run_id, event.digest, event.correlation, unless)
    )
    return digest


def digest_of_run(database: Database, run_id: str) -> str | None:
    """None unless the run exists."""
    digest: str | None = database.scalar(
        "SELECT digest FROM sagaflow.received JOIN sagaflow.run ON id = run_id WHERE id = %s",
        (run_id,),
    )
    return digest


def correlation_of(executor: Executor, run_id: str) -> str:
    """A run that no event started begins a correlation of its own."""
    found = executor.scalar(
        "SELECT max(correlation) FROM sagaflow.received WHERE run_id = %s", (run_id,)
    )
    return str(found or run_id)


def keep_bad(database: Database, run_id: str, body: bytes) -> None:
    database.rows(
        "INSERT INTO sagaflow.bad_event VALUES (%s, %b) ON CONFLICT DO NOTHING", (run_id, body)
    )


def bad_body(database: Database, run_id: str) -> bytes | None:
    body: bytes | None = database.scalar(
        "SELECT body FROM sagaflow.bad_event WHERE run_id = %s", (run_id,)
    )
    return body


def prune_bad(database: Database) -> None:
    database.rows(
        "UPDATE sagaflow.bad_event SET body = NULL FROM sagaflow.run "
        "WHERE id = run_id AND state = 'pruned' AND body IS NOT NULL"
    )
