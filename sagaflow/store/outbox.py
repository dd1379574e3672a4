"""Published events, and their way to the transport."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sagaflow.core.declare.carrying import digests_of
from sagaflow.core.values.encryption import Keys
from sagaflow.core.values.envelope import Envelope, Link, with_link
from sagaflow.core.values.sameness import Digested
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.encrypted import EVENT

_PUBLISH = "SELECT sagaflow.publish(%s, %s, %s, %s, %s, %s, %s, %s, %s)"
_DIGESTS = "SELECT digest FROM sagaflow.outbox WHERE id = %s"

# Events that are sent again have a share of their own, so that neither kind holds up the other.
# A replay that races with pruning can leave a row with no envelope, which would fail its batch.
_TAKE = """
WITH live AS (
    SELECT id FROM sagaflow.unrelayed
    WHERE due_at <= (SELECT sagaflow.now()) AND number IS NOT NULL AND NOT again
    ORDER BY due_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
), asked_for AS (
    SELECT id FROM sagaflow.unrelayed WHERE due_at <= (SELECT sagaflow.now()) AND again
    ORDER BY due_at LIMIT (%(limit)s + 1) / 2 FOR UPDATE SKIP LOCKED
), due AS MATERIALIZED (
    SELECT id, event, envelope
    FROM (TABLE live UNION ALL TABLE asked_for) chosen JOIN sagaflow.outbox USING (id)
), pruned AS (
    DELETE FROM sagaflow.unrelayed
    WHERE id = ANY (ARRAY(SELECT id FROM due WHERE envelope IS NULL))
), taken AS (
    UPDATE sagaflow.unrelayed
    SET due_at = sagaflow.now() + make_interval(secs => %(lease)s), attempts = attempts + 1
    WHERE id = ANY (ARRAY(SELECT id FROM due WHERE envelope IS NOT NULL))
    RETURNING id, attempts, previous, number, again
)
SELECT id, attempts, event, envelope, previous, number, again FROM taken JOIN due USING (id)
ORDER BY number
"""

# At one index entry for each name.
_NEWEST = """
WITH RECURSIVE newest AS (
    (SELECT event, number FROM sagaflow.numbered ORDER BY event DESC, number DESC LIMIT 1)
    UNION ALL
    SELECT next.* FROM newest, LATERAL (
        SELECT event, number FROM sagaflow.numbered
        WHERE event < newest.event ORDER BY event DESC, number DESC LIMIT 1
    ) next
)
SELECT event, number FROM newest
"""

# The oldest go first. One that is still to be relayed is left to that, though with no more backoff.
_RELAY_AGAIN = """
WITH gap AS (
    SELECT * FROM unnest(%(after)s::bigint[], %(last)s::bigint[]) gap (after, last)
), wanted AS MATERIALIZED (
    SELECT n.*, after,
           (SELECT envelope IS NOT NULL FROM sagaflow.outbox WHERE id = n.id) IS TRUE AS kept
    FROM gap, LATERAL (
        SELECT id, previous, number FROM sagaflow.numbered
        WHERE event = %(event)s AND number > after AND number <= last
        ORDER BY number LIMIT %(limit)s
    ) n LIMIT %(limit)s
), queued AS (
    INSERT INTO sagaflow.unrelayed (id, since, due_at, previous, number, again)
    SELECT id, sagaflow.now(), least(to_timestamp(number / 1e6), sagaflow.now()),
           previous, number, true
    FROM wanted WHERE kept ORDER BY number ON CONFLICT DO NOTHING RETURNING 1
), hurried AS (
    UPDATE sagaflow.unrelayed SET due_at = least(due_at, sagaflow.now()) WHERE id = ANY (ARRAY(
        SELECT id FROM sagaflow.unrelayed
        WHERE id = ANY (ARRAY(SELECT id FROM wanted)) AND error IS NOT NULL FOR UPDATE SKIP LOCKED
    ))
)
SELECT (SELECT count(*) FROM queued), ARRAY(
    SELECT ARRAY[greatest(previous, after), number] FROM wanted WHERE NOT kept
), ARRAY(
    SELECT ARRAY[known, last] FROM gap, greatest(after, (
        SELECT max(number) FROM sagaflow.numbered WHERE event = %(event)s AND number <= last
    )) known WHERE known < last
)
"""
_RELAYED_AGAIN_AT_ONCE = 5000

_HOLD_REPAIRS = """
INSERT INTO sagaflow.repairer AS r
VALUES (true, %s, sagaflow.now() + make_interval(secs => %s), %s)
ON CONFLICT (in_use) DO UPDATE
SET holder = excluded.holder, held_until = excluded.held_until, error = excluded.error
WHERE r.holder = excluded.holder OR r.held_until < sagaflow.now()
RETURNING 1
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
SELECT sagaflow.fan_out(id, event, envelope, %s, coalesce(%s::json->>event, '{}')) FROM (
    SELECT * FROM sagaflow.outbox WHERE id = ANY (%s) AND envelope IS NOT NULL
    ORDER BY published_at, id FOR SHARE
) in_order
"""

_PRUNABLE = """
envelope IS NOT NULL AND NOT EXISTS (SELECT FROM sagaflow.unrelayed WHERE id = outbox.id)
"""
_OLD = f"""
SELECT id, carried FROM sagaflow.outbox
WHERE {_PRUNABLE} AND published_at < (SELECT sagaflow.now() - %s) ORDER BY published_at LIMIT %s
"""
_PRUNE = f"""
UPDATE sagaflow.outbox SET envelope = NULL, carried = stub.digests
FROM unnest(%(ids)s::text[], %(digests)s::text[]) stub (event_id, digests)
WHERE id = stub.event_id AND id = ANY (ARRAY(
    SELECT id FROM sagaflow.outbox WHERE id = ANY (%(ids)s) AND {_PRUNABLE} FOR UPDATE SKIP LOCKED
))
RETURNING 1
"""
_CARRIED = """
SELECT CAST(json_build_array(carried, envelope IS NULL) AS text) FROM sagaflow.outbox
WHERE id = %s AND source = %s
"""


class Outgoing(NamedTuple):
    """An event that the relay has taken, to send it to the transport."""

    id: str
    attempt: int
    event: str
    envelope: str
    previous: int = 0
    number: int = 0
    again: bool = False

    def sent_by(self, source: str, keys: Keys) -> "Outgoing":
        """Decrypted, and with its link in its envelope."""
        link = Link(source, self.event, self.previous, self.number, self.again)
        return self._replace(envelope=with_link(keys.decrypt(self.envelope, EVENT), link))


class Origin(NamedTuple):
    """What an event was published from."""

    run_id: str | None = None
    carried: str | None = None


class Position(NamedTuple):
    """An event's place in the outbox, from which the next page goes on."""

    published_at: datetime
    id: str = ""
    event: str = ""


def insert(
    executor: Executor,
    keys: Keys,
    event: Envelope,
    text: str,
    sent: Digested,
    *,
    relay: bool,
    known: Mapping[str, str],
    origin: Origin,
) -> str:
    """Says "new", "repeat" or "conflict". `known` has each subscriber's queue."""
    digests, body = keys.encrypt(sent.digests, "digest", event.id), keys.encrypt(text, EVENT)
    about = event.source, keys.encrypt(origin.carried, "carried", event.id), origin.run_id
    answer: str = executor.scalar(
        _PUBLISH, (event.id, event.type, digests, body, relay, json.dumps(known), *about)
    )
    if answer != "conflict":
        return answer
    # Their digests are not all the same, or are under another key, but one may be.
    earlier = keys.decrypt(executor.scalar(_DIGESTS, (event.id,)), "digest", event.id)
    return "repeat" if sent.repeats(earlier) else answer


def carried_by(executor: Executor, keys: Keys, event: Envelope) -> tuple[str | None, bool]:
    """None if it was published elsewhere. And whether it is pruned, so that these are digests."""
    stored, pruned = json.loads(executor.scalar(_CARRIED, (event.id, event.source)) or "[null, 0]")
    return keys.decrypt(stored, "carried", event.id), bool(pruned)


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
            "idle AS (DELETE FROM sagaflow.repairer), feeds AS (DELETE FROM sagaflow.feed), "
            "owed AS (UPDATE sagaflow.subscription SET since = NULL), "
            "gone AS (DELETE FROM sagaflow.unrelayed RETURNING 1) SELECT count(*) FROM gone"
        )
    )


def take(database: Database, lease: float, limit: int) -> list[Outgoing]:
    """They are due again after `lease`, unless `confirm` or `postpone` comes first."""
    database.rows("SELECT sagaflow.number_events(%s)", (limit,))
    return [Outgoing(*row) for row in database.rows(_TAKE, {"lease": lease, "limit": limit})]


def confirm(database: Database, sent: Sequence[Outgoing]) -> None:
    database.rows(
        "DELETE FROM sagaflow.unrelayed "
        "WHERE (id, attempts) IN (SELECT * FROM unnest(%s::text[], %s::integer[]))",
        ([each.id for each in sent], [each.attempt for each in sent]),
    )


def postpone(database: Database, errors: Mapping[str, str]) -> None:
    database.rows(_POSTPONE, (list(errors), list(errors.values())))


def newest_numbers(database: Database) -> list[tuple[str, int]]:
    return database.rows(_NEWEST)


def relay_again(
    database: Database, event: str, gaps: Sequence[tuple[int, int]], *, first_only: bool = False
) -> tuple[int, list[tuple[int, int, int]]]:
    """How many it has queued, and the stretches that are gone, each with how many at least.

    Those were pruned, or have a number that this database lost when it was restored. No stretch
    spans two gaps, since the subscriber takes one gap at a time.
    """
    bounds = {"after": [gap[0] for gap in gaps], "last": [gap[1] for gap in gaps]}
    given = {**bounds, "event": event, "limit": 1 if first_only else _RELAYED_AGAIN_AT_ONCE}
    [(queued, pruned, unknown)] = database.rows(_RELAY_AGAIN, given)
    gone: list[tuple[int, int, int]] = []
    starts = set(bounds["after"])
    for previous, number in sorted(pruned + unknown):
        if gone and gone[-1][1] == previous and previous not in starts:
            gone[-1] = gone[-1][0], number, gone[-1][2] + 1
        else:
            gone.append((previous, number, 1))
    return queued, gone


def hold_repairs(database: Database, holder: str, lease: float, error: str | None) -> bool:
    """Whether this sweeper is the one that exchanges notes, for `lease` from now."""
    return bool(database.rows(_HOLD_REPAIRS, (holder, lease, error)))


def repair_error(database: Database) -> str | None:
    error: str | None = database.scalar("SELECT error FROM sagaflow.repairer")
    return error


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


def prune_batch(database: Database, keys: Keys, age: timedelta, limit: int) -> int:
    stubs = {}
    for id, stored in database.rows(_OLD, (age, limit)):
        digests = digests_of(keys.decrypt(stored, "carried", id), pruned=False)
        stubs[id] = keys.encrypt(digests, "carried", id)
    return len(database.rows(_PRUNE, {"ids": list(stubs), "digests": list(stubs.values())}))
