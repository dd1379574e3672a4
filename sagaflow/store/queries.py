"""The statements with which an operator lists dead letters."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypedDict, Unpack

from sagaflow.core.errors import InvalidValue, MissingKey
from sagaflow.core.log.states import Reason, listed_reason
from sagaflow.core.text.ids import check_id
from sagaflow.core.values.encryption import Keys
from sagaflow.core.views.dead_letters import DeadLetterCause, ListedDeadLetter, Selection
from sagaflow.store.db.clock import database_time
from sagaflow.store.db.database import Database

_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)

# The error, provider, key and match are those of the action's last call that failed or was only
# accepted, before the dead letter. A verify that finds it accepted counts too.
_MATCHING = """
SELECT d.*, r.saga, last_call.error, last_call.provider, CAST(last_call.key AS text),
       last_call.match, last_call.seq AS call_seq
FROM sagaflow.dead_letter d JOIN sagaflow.run r ON r.id = d.run_id LEFT JOIN LATERAL (
    SELECT coalesce(error_type, CASE
        WHEN outcome <> 'pending' THEN 'WorkerLost'
        WHEN EXISTS (
            SELECT FROM sagaflow.event WHERE run_id = d.run_id AND seq BETWEEN a.seq AND d.seq
            AND step = d.step AND side = d.side
            AND type = 'answer' AND data->>'rejected' IS NOT NULL
            UNION ALL
            SELECT FROM sagaflow.attempt WHERE run_id = d.run_id AND seq BETWEEN a.seq AND d.seq
            AND step = d.step AND side = d.side AND conclusive
        ) THEN 'Rejected' ELSE 'Pending'
    END) AS error, coalesce(terms::json->>'provider', action) AS provider, key,
    CASE WHEN outcome = 'pending' THEN result END AS match, seq
    FROM sagaflow.attempt a
    WHERE run_id = d.run_id AND seq < d.seq AND step = d.step AND side = d.side
    AND (outcome = 'pending' OR kind = 'call' AND (error_type IS NOT NULL OR outcome = 'lost'))
    ORDER BY seq DESC LIMIT 1
) last_call ON true
WHERE d.resolved_at IS NULL
AND (%(run_id)s::text IS NULL OR d.run_id = %(run_id)s)
AND (%(saga)s::text IS NULL OR r.saga = %(saga)s)
AND (%(action)s::text IS NULL OR %(action)s IN (d.action, split_part(d.action, '[', 1)))
AND (%(reason)s::text IS NULL OR d.reason = %(reason)s)
AND (%(provider)s::text IS NULL OR lower(coalesce(last_call.provider, '')) = lower(%(provider)s))
AND (%(error)s::text IS NULL OR lower(coalesce(last_call.error, '')) IN (
    lower(%(error)s), lower(regexp_replace(%(error)s, '^.*[.]', ''))
))
AND d.opened_at <= (
    SELECT least(sagaflow.now() - %(older_than)s::interval, %(opened_until)s, 'infinity')
)
AND d.opened_at >= (
    SELECT greatest(sagaflow.now() - %(newer_than)s::interval, %(opened_since)s, '-infinity')
)
"""

_OPEN_DEAD_LETTERS = f"""
SELECT run_id, saga, action, reason, detail, opened_at, error, provider, key, match, seq, call_seq
FROM ({_MATCHING}) d
WHERE opened_at >= coalesce(%(at)s::timestamptz, '-infinity')
AND (%(at)s IS NULL OR (opened_at, run_id, seq) > (%(at)s, %(id)s::text, %(seq)s::integer))
ORDER BY opened_at, run_id, seq LIMIT %(limit)s
"""

_CAUSES = f"""
SELECT saga, split_part(action, '[', 1), reason, error, provider, count(*), min(opened_at)
FROM ({_MATCHING}) d GROUP BY 1, 2, 3, 4, 5 ORDER BY 6 DESC, 7
"""

_SELECTION = f"""
SELECT run_id, array_agg(seq), min(opened_at), max(opened_at) FROM ({_MATCHING}) d
GROUP BY run_id ORDER BY min(opened_at), run_id
"""

_DEAD_LETTER_GROUPS = """
SELECT (SELECT saga FROM sagaflow.run WHERE id = d.run_id), action, reason, count(*), min(opened_at)
FROM sagaflow.dead_letter d WHERE resolved_at IS NULL GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5
"""


class DeadLetterGroup(NamedTuple):
    """The open dead letters that share a saga, an action and a reason."""

    saga: str
    action: str
    reason: Reason | str
    dead_letters: int
    oldest: datetime


class DeadLetterFilters(TypedDict, total=False):
    """Which open dead letters to list, or to make a move on."""

    run_id: str | None
    saga: str | None
    action: str | None
    reason: Reason | None
    error: str | None  # An exception's name in any case. Its module is not stored, so is ignored.
    provider: str | None  # Here and in `error`, an empty text selects those that have none.
    older_than: timedelta | None
    newer_than: timedelta | None
    opened_since: datetime | None
    opened_until: datetime | None


_UNFILTERED = dict.fromkeys(DeadLetterFilters.__annotations__)


def open_dead_letters(
    database: Database,
    keys: Keys,
    limit: int | None = None,
    *,
    after: str | None = None,
    **filters: Unpack[DeadLetterFilters],
) -> list[ListedDeadLetter]:
    """Oldest first. `after` is the `cursor` of the last one on the page before."""
    given = defaultdict(lambda: None, filters, limit=limit)
    if after is not None:
        if not (place := re.fullmatch(r"(\d{1,17})-(\d{1,9})-(.+)", after, re.DOTALL)):
            raise InvalidValue(
                f"{after!r} is no place in the list. Take it from the end of the page before."
            )
        given.update(at=_EPOCH + int(place[1]) * _TICK, seq=int(place[2]), id=check_id(place[3]))
    return [_listed(keys, row) for row in database.rows(_OPEN_DEAD_LETTERS, given)]


def _listed(keys: Keys, row: tuple[Any, ...]) -> ListedDeadLetter:
    id, saga, action, reason, detail, opened, error, provider, key, result, seq, call = row
    match = None
    with suppress(MissingKey):
        match = json.loads(keys.decrypt(result, "result", id, call) or "null")
    about = id, saga, action, listed_reason(reason), keys.shown(detail, "detail", id, seq)
    cursor = f"{(opened - _EPOCH) // _TICK}-{seq}-{id}"
    return ListedDeadLetter(
        *about, opened.astimezone(UTC), None, error, provider, key, match, cursor
    )


def dead_letter_causes(
    database: Database, **filters: Unpack[DeadLetterFilters]
) -> list[DeadLetterCause]:
    """The commonest first."""
    rows = database.rows(_CAUSES, {**_UNFILTERED, **filters})
    return [
        DeadLetterCause(saga, action, listed_reason(reason), error, provider, n, at.astimezone(UTC))
        for saga, action, reason, error, provider, n, at in rows
    ]


def select_dead_letters(database: Database, **filters: Unpack[DeadLetterFilters]) -> Selection:
    """One statement, so one snapshot."""
    at = database_time(database)
    rows = database.rows(_SELECTION, {**_UNFILTERED, **filters})
    if not rows:
        return Selection({}, at, None, None)
    oldest, newest = rows[0][2].astimezone(UTC), max(row[3] for row in rows).astimezone(UTC)
    return Selection({id: seqs for id, seqs, _, _ in rows}, at, oldest, newest)


def dead_letter_groups(database: Database) -> list[DeadLetterGroup]:
    """The open dead letters, the largest group first."""
    return [
        DeadLetterGroup(saga, action, listed_reason(reason), count, oldest.astimezone(UTC))
        for saga, action, reason, count, oldest in database.rows(_DEAD_LETTER_GROUPS)
    ]


def actions_with_dead_letters(database: Database) -> set[str]:
    """Resolved ones too: a name stays good for a filter once its dead letters are dealt with."""
    sql = "SELECT DISTINCT split_part(action, '[', 1) FROM sagaflow.dead_letter"
    return {action for (action,) in database.rows(sql)}
