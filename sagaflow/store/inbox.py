"""Subscriptions, the events that wait for them, and those that have become runs."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.log.log import FORMAT
from sagaflow.core.values.encryption import Keys
from sagaflow.core.values.envelope import (
    MAX_BYTES,
    Envelope,
    Event,
    Link,
    Subscription,
    could_be_run_id,
    without_link,
)
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.encrypted import EVENT
from sagaflow.store.starts import NewRun

MAX_KEPT_BYTES = 16 << 20

_ARRIVE = """
SELECT sagaflow.arrive(
    %s, %s, %s, %s::text[], %s::bigint[], %s::bigint[], %s::boolean[], %s::integer[], %b::bytea[]
)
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

# Always from the front, and nothing while another worker holds any of those. One that was taken
# before goes alone: it may be what killed its worker, and must not count against the others.
_TAKE = """
WITH front AS MATERIALIZED (
    SELECT sha256, place, takes, held_until FROM sagaflow.inbox
    WHERE saga = %(saga)s AND event = %(event)s ORDER BY place LIMIT %(limit)s
), chosen AS MATERIALIZED (
    SELECT sha256, held_until FROM sagaflow.inbox
    WHERE saga = %(saga)s AND event = %(event)s AND sha256 = ANY (ARRAY(
        SELECT sha256 FROM front WHERE (SELECT max(held_until) < sagaflow.now() FROM front)
        ORDER BY place LIMIT (SELECT CASE max(takes) WHEN 0 THEN %(limit)s ELSE 1 END FROM front)
    ))
    ORDER BY sha256 FOR UPDATE
), taken AS (
    UPDATE sagaflow.inbox
    SET held_until = sagaflow.now() + make_interval(secs => %(lease)s), takes = takes + 1
    WHERE saga = %(saga)s AND event = %(event)s AND sha256 = ANY (ARRAY(
        SELECT sha256 FROM chosen WHERE (SELECT max(held_until) < sagaflow.now() FROM chosen)
    ))
    RETURNING sha256, takes, body, event_id, place
)
SELECT sha256, takes, body, event_id FROM taken ORDER BY place
"""

_SUBSCRIBE = """
INSERT INTO sagaflow.subscription AS s (saga, event, queue, since)
VALUES (%s, %s, %s, CASE WHEN %s OR EXISTS (SELECT FROM sagaflow.transport) THEN sagaflow.now() END)
ON CONFLICT (event, saga) DO UPDATE
SET queue = excluded.queue, since = coalesce(s.since, excluded.since)
"""

_UNSUBSCRIBE = """
WITH subscription AS (
    DELETE FROM sagaflow.subscription WHERE saga = %(saga)s AND event = %(event)s RETURNING 1
), waiting AS (
    DELETE FROM sagaflow.inbox WHERE saga = %(saga)s AND event = %(event)s RETURNING 1
)
SELECT (SELECT count(*) FROM subscription), (SELECT count(*) FROM waiting) + (
    SELECT count(body) FROM sagaflow.early WHERE saga = %(saga)s AND event = %(event)s
)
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
    event_id: str | None  # If it was published in this database.

    def decrypted(self, keys: Keys) -> "Incoming":
        return self._replace(body=keys.decrypt_bytes(self.body, EVENT))


class Arrival(NamedTuple):
    """An event from the transport or, with no body, a source's word about its numbers."""

    body: bytes | None
    link: Link | None
    lost: int = 0


class Start(NamedTuple):
    """An event and its run, which is to start unless the event has the dead letter `unless`."""

    event: Envelope
    run: NewRun
    unless: str | None


class Status(NamedTuple):
    """A subscription, with its queue and how its events are getting through."""

    subscription: Subscription
    queue: str
    waited: float | None  # By its oldest event, if any is waiting.
    error: str | None


def subscribe(
    database: Database, queues: Mapping[Subscription, str], *, has_transport: bool = False
) -> None:
    """Other services owe a subscriber their events from when it first has a transport."""
    for subscription, queue in queues.items():
        database.rows(_SUBSCRIBE, (*subscription, queue, has_transport))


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
    database: Database,
    keys: Keys,
    subscription: Subscription,
    queue: str,
    bodies: Sequence[bytes],
    own_source: str | None = None,
) -> None:
    """Oversized ones go singly: together they could pass the 1 GB that a statement may have."""
    usual = []
    for body, link in map(without_link, bodies):
        # Our own events came to the inbox as they were published. These only repeat them.
        if link and (link.source == own_source or link.event != subscription.event):
            if link.again:
                continue
            link = None
        arrival = Arrival(keys.encrypt_bytes(body[:MAX_KEPT_BYTES], EVENT), link)
        if len(body) > MAX_BYTES:
            arrive(database, subscription, queue, [arrival])
        else:
            usual.append(arrival)
    arrive(database, subscription, queue, usual)


def arrive(
    database: Database, subscription: Subscription, queue: str, arrivals: Sequence[Arrival]
) -> None:
    """An event with a link goes on to the inbox once the one before it has."""
    rows = [
        (link.source, link.previous, link.number, link.again, lost, body)
        if link
        else (None, None, None, False, lost, body)
        for body, link, lost in arrivals
    ]
    if rows:
        database.rows(_ARRIVE, (*subscription, queue, *map(list, zip(*rows, strict=True))))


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
    """The lease only saves work: two workers with the same events start each run once, in order."""
    given = {**subscription._asdict(), "limit": limit, "lease": lease}
    return [Incoming(*row) for row in database.rows(_TAKE, given)]


def give_back(database: Database, subscription: Subscription, taken: Sequence[Incoming]) -> None:
    """For another worker to take at once, and with no take counted against them."""
    database.rows(
        "UPDATE sagaflow.inbox SET held_until = '-infinity', takes = greatest(takes - 1, 0) "
        "WHERE saga = %s AND event = %s AND sha256 = ANY (%s)",
        (*subscription, [each.sha256 for each in taken]),
    )


def remove(database: Database, subscription: Subscription, done: Sequence[Incoming]) -> None:
    database.rows(
        "DELETE FROM sagaflow.inbox WHERE saga = %s AND event = %s AND sha256 = ANY (%s)",
        (*subscription, [each.sha256 for each in done]),
    )


def start_runs(
    database: Database,
    keys: Keys,
    saga: SagaDefinition,
    starts: Sequence[Start],
    queue: str,
    backlog: int | None,
) -> list[tuple[str | None, bool | None]]:
    """For each, the digest that its run is bound to, and whether to send the run's wake-up.

    There is no digest if it has that dead letter. `backlog` is as for `starts.insert`.
    """
    now = datetime.now(UTC)
    rows = [
        {
            **{name: getattr(run, name) for name in ("id", "secret", "lock", "tags")},
            **dict(zip(("input", "carried", "trace"), run.encrypted(keys), strict=True)),
            "digest": keys.encrypt(event.digest, "digest", run.id),
            "correlation": event.correlation,
            "unless": unless,
            "event": json.dumps([event.id, event.source, event.type, str(event.time or now)]),
        }
        for event, run, unless in starts
    ]
    answers = database.rows(
        "SELECT * FROM sagaflow.start_events(%s, %s, %s, %s, %s, %s, %s::json)",
        (
            saga.name,
            saga.plan.stored,
            queue,
            saga.deadline,
            backlog,
            FORMAT,
            json.dumps(rows, ensure_ascii=False),
        ),
    )
    return [
        (keys.decrypt(digest, "digest", start.run.id), send)
        for start, (digest, send) in zip(starts, answers, strict=True)
    ]


def event_of(executor: Executor, run_id: str) -> Event | None:
    """For most runs that no event started, the id says so, and nothing is read."""
    facts = could_be_run_id(run_id) and executor.scalar(
        "SELECT max(event) FROM sagaflow.received WHERE run_id = %s", (run_id,)
    )
    if not facts:
        return None
    id, source, name, time = json.loads(facts)
    return Event(id, source, name, datetime.fromisoformat(time))


def digest_of_run(database: Database, keys: Keys, run_id: str) -> str | None:
    """None unless the run exists. Of an erased one, only its first digits are left."""
    digest: str | None = database.scalar(
        "SELECT digest FROM sagaflow.received JOIN sagaflow.run ON id = run_id WHERE id = %s",
        (run_id,),
    )
    return keys.decrypt(digest, "digest", run_id)


def correlation_of(executor: Executor, run_id: str) -> str:
    """A run that no event started begins a correlation of its own."""
    found = executor.scalar(
        "SELECT max(correlation) FROM sagaflow.received WHERE run_id = %s", (run_id,)
    )
    return str(found or run_id)


def keep_bad(database: Database, keys: Keys, run_id: str, event: Incoming) -> None:
    sql = "INSERT INTO sagaflow.bad_event VALUES (%s, %b, %s) ON CONFLICT DO NOTHING"
    database.rows(sql, (run_id, keys.encrypt_bytes(event.body, "body", run_id), event.event_id))


def bad_body(database: Database, keys: Keys, run_id: str) -> bytes | None:
    stored = database.scalar("SELECT body FROM sagaflow.bad_event WHERE run_id = %s", (run_id,))
    return None if stored is None else keys.decrypt_bytes(stored, "body", run_id)


def prune_bad(database: Database) -> None:
    database.rows(
        "UPDATE sagaflow.bad_event SET body = NULL FROM sagaflow.run "
        "WHERE id = run_id AND state = 'pruned' AND body IS NOT NULL"
    )
