"""Published events, and their way to the transport."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sagaflow.core.values.envelope import Envelope
from sagaflow.core.values.sameness import Digested
from sagaflow.store.db.database import Database, Executor

_PUBLISH = "SELECT sagaflow.publish(%s, %s, %s, %s, %s, %s, %s, %s)"
_DIGESTS = "SELECT digest FROM sagaflow.outbox WHERE id = %s"

# A replay that races with pruning can leave a row with no envelope, which would fail its batch.
_TAKE = """
WITH due AS MATERIALIZED (
    SELECT id, published_at, event, envelope FROM (
        SELECT id FROM sagaflow.unrelayed WHERE due_at <= (SELECT sagaflow.now())
        ORDER BY due_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
    ) chosen JOIN sagaflow.outbox USING (id)
), pruned AS (
    DELETE FROM sagaflow.unrelayed
    WHERE id = ANY (ARRAY(SELECT id FROM due WHERE envelope IS NULL))
), taken AS (
    UPDATE sagaflow.unrelayed
    SET due_at = sagaflow.now() + make_interval(secs => %(lease)s), attempts = attempts + 1
    WHERE id = ANY (ARRAY(SELECT id FROM due WHERE envelope IS NOT NULL))
    RETURNING id, attempts
)
SELECT id, attempts, event, envelope FROM taken JOIN due USING (id) ORDER BY published_at
"""

# The jitter breaks a batch up, so that an event on which the broker hangs up holds no other.
_POSTPONE = """
UPDATE sagaflow.unrelayed u SET error = failed.error, due_at = sagaflow.now()
    + make_interval(secs => least(0.25 * 2 ^ least(attempts, 10), 15) * (1 - random() / 2))
FROM unnest(%s::text[], %s::text[]) failed (id, error) WHERE u.id = failed.id
"""

_PAGE = """
SELECT published_at, id, event FROM sagaflow.outbox
WHERE envelope IS NOT NULL AND (published_at, id) > (%s, %s) AND published_at <= %s
AND event = coalesce(%s, event)
ORDER BY published_at, id LIMIT %s
"""

_REPLAY = """
SELECT sagaflow.fan_out(id, event, envelope, %s, coalesce(%s::json->>event, '{}'))
FROM sagaflow.outbox WHERE id = ANY (%s) AND envelope IS NOT NULL FOR SHARE
"""

_PRUNE = """
UPDATE sagaflow.outbox SET envelope = NULL WHERE id = ANY (ARRAY(
    SELECT id FROM sagaflow.outbox o
    WHERE envelope IS NOT NULL AND published_at < (SELECT sagaflow.now() - %s)
    AND NOT EXISTS (SELECT FROM sagaflow.unrelayed WHERE id = o.id)
    ORDER BY published_at LIMIT %s FOR UPDATE SKIP LOCKED
))
RETURNING 1
"""


class Outgoing(NamedTuple):
    """An event that the relay has taken, to send it to the transport."""

    id: str
    attempt: int
    event: str
    envelope: str


class Position(NamedTuple):
    """An event's place in the outbox, from which the next page goes on."""

    published_at: datetime
    id: str = ""
    event: str = ""


def insert(
    executor: Executor,
    event: Envelope,
    text: str,
    sent: Digested | None = None,
    *,
    relay: bool,
    known: Mapping[str, str],
    carried: str | None = None,
) -> str:
    """Says "new", "repeat" or "conflict". `known` has each subscriber's queue."""
    digests = sent.digests if sent else event.digest
    answer: str = executor.scalar(
        _PUBLISH,
        (event.id, event.type, digests, text, relay, json.dumps(known), event.source, carried),
    )
    # Their digests are not all the same, but one may be.
    if answer == "conflict" and sent and sent.repeats(executor.scalar(_DIGESTS, (event.id,))):
        return "repeat"
    return answer


def carried_by(executor: Executor, event: Envelope) -> str | None:
    """None for an event that was published in another database."""
    carried: str | None = executor.scalar(
        "SELECT carried FROM sagaflow.outbox WHERE id = %s AND source = %s",
        (event.id, event.source),
    )
    return carried


def note_transport(database: Database, source: str) -> None:
    database.rows(
        "INSERT INTO sagaflow.transport VALUES (true, %s) "
        "ON CONFLICT (in_use) DO UPDATE SET source = excluded.source",
        (source,),
    )


def noted_source(executor: Executor) -> str | None:
    source: str | None = executor.scalar("SELECT max(source) FROM sagaflow.transport")
    return source


def forget_transport(database: Database) -> int:
    """Returns how many events will now not be relayed."""
    return int(
        database.scalar(
            "WITH off AS (DELETE FROM sagaflow.transport), "
            "gone AS (DELETE FROM sagaflow.unrelayed RETURNING 1) SELECT count(*) FROM gone"
        )
    )


def take(database: Database, lease: float, limit: int) -> list[Outgoing]:
    """They are due again after `lease`, unless `confirm` or `postpone` comes first."""
    return [Outgoing(*row) for row in database.rows(_TAKE, {"lease": lease, "limit": limit})]


def confirm(database: Database, sent: Sequence[Outgoing]) -> None:
    database.rows(
        "DELETE FROM sagaflow.unrelayed "
        "WHERE (id, attempts) IN (SELECT * FROM unnest(%s::text[], %s::integer[]))",
        ([each.id for each in sent], [each.attempt for each in sent]),
    )


def postpone(database: Database, errors: Mapping[str, str]) -> None:
    database.rows(_POSTPONE, (list(errors), list(errors.values())))


def backlog(database: Database) -> tuple[int, float, str | None]:
    """How many events wait for the transport, the longest wait, and one of their errors."""
    return database.rows(
        "SELECT count(*), coalesce(date_part('epoch', sagaflow.now() - min(since)), 0), max(error) "
        "FROM sagaflow.unrelayed"
    )[0]


def now(database: Database) -> datetime:
    moment: datetime = database.scalar("SELECT sagaflow.now()")
    return moment


def page(
    database: Database, after: Position, until: datetime, event: str | None, limit: int
) -> list[Position]:
    rows = database.rows(_PAGE, (after.published_at, after.id, until, event, limit))
    return [Position(*row) for row in rows]


def replay(
    database: Database, ids: list[str], *, relay: bool, known: Mapping[str, Mapping[str, str]]
) -> None:
    database.rows(_REPLAY, (relay, json.dumps(known), ids))


def prune_batch(database: Database, age: timedelta, limit: int) -> int:
    return len(database.rows(_PRUNE, (age, limit)))
