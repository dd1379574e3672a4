"""Who holds each match, and the signals and answers that are kept until someone does."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sagaflow.core.changes.matches import BY_KEY, Found, Holder, Match
from sagaflow.core.errors import MissingKey
from sagaflow.core.log.address import Address
from sagaflow.core.values.encryption import Keys
from sagaflow.store.db.database import Database, Executor

UNTAKEN_AFTER = 86400

_FIND = "SELECT sagaflow.match_row(m) FROM sagaflow.match m WHERE name = %s AND value = %s"
# One statement, so that it sees an attempt in one index or the other.
_FIND_KEY = """
SELECT CAST(json_build_array(run_id, step, side, key, '[]'::json) AS text) FROM (
    SELECT run_id, step, side, key FROM sagaflow.attempt
    WHERE key = CAST(%s AS uuid) AND kind = 'call' AND outcome IS NOT NULL
    UNION ALL
    SELECT * FROM (
        SELECT run_id, step, side, key FROM sagaflow.attempt WHERE outcome IS NULL OFFSET 0
    ) running WHERE key = CAST(%s AS uuid)
) called LIMIT 1
"""
_KEPT_FOR = """
SELECT name, value, sagaflow.match_row(m) FROM sagaflow.match m
WHERE run_id = %s AND kept_at IS NOT NULL ORDER BY kept_at
"""
_FORGET = """
WITH taken AS (
    UPDATE sagaflow.match SET kept = '{}', kept_at = NULL, alerted_at = NULL
    WHERE name = %s AND value = %s
)
SELECT 1
"""
_KEPT = """
SELECT name, value, kept, kept_at FROM sagaflow.match
WHERE kept_at <= (SELECT sagaflow.now() - make_interval(secs => %(age)s))
AND (%(names)s::text[] IS NULL OR name = ANY (%(names)s)) AND value = coalesce(%(value)s, value)
ORDER BY kept_at, name, value LIMIT %(limit)s
"""
_COUNTS = """
SELECT name, count(*),
       count(*) FILTER (WHERE kept_at <= (SELECT sagaflow.now() - make_interval(secs => %s))),
       date_part('epoch', sagaflow.now() - min(kept_at))
FROM sagaflow.match WHERE kept_at IS NOT NULL GROUP BY name ORDER BY name
"""
# One that a run has come to hold stays its own.
_DISCARD = """
WITH chosen AS (
    SELECT name, value, run_id FROM sagaflow.match WHERE (name, value, cardinality(kept)) IN (
        SELECT * FROM unnest(%s::text[], %s::text[], %s::integer[])
    ) FOR UPDATE
), emptied AS (
    UPDATE sagaflow.match SET kept = '{}', kept_at = NULL, alerted_at = NULL
    WHERE (name, value) IN (SELECT name, value FROM chosen WHERE run_id IS NOT NULL)
), deleted AS (
    DELETE FROM sagaflow.match
    WHERE (name, value) IN (SELECT name, value FROM chosen WHERE run_id IS NULL)
)
SELECT count(*) FROM chosen
"""


class KeptCount(NamedTuple):
    """How many are kept under one name."""

    name: str
    kept: int
    overdue: int  # For longer than `UNTAKEN_AFTER`.
    oldest_age: float


class Kept(NamedTuple):
    """A signal, or the answers for one key or match, that no run has taken."""

    match: Match
    stored: list[str] | None  # None if this process lacks their key.
    count_kept: int
    since: datetime


def find(executor: Executor, keys: Keys, match: Match) -> Found:
    return _decrypted(keys, _stored(executor, match))


def holder_of(executor: Executor, match: Match) -> Holder | None:
    return _stored(executor, match).holder


def keep(executor: Executor, keys: Keys, match: Match, text: str) -> Found:
    """Unless someone has come to hold the match. Of signals, only the first is kept."""
    # A repeat is known by its stored text, which may be under another key than ours.
    earlier = _stored(executor, match).kept if keys and not match.is_for_signal else ()
    same = (each for each in earlier if keys.decrypt(each, "kept", *match) == text)
    arguments = (
        *match,
        next(same, None) or keys.encrypt(text, "kept", *match),
        match.is_for_signal,
    )
    row = executor.scalar("SELECT sagaflow.keep(%s, %s, %s, %s)", arguments)
    return _decrypted(keys, _found(match, row))


def hold(executor: Executor, keys: Keys, wanted: Iterable[tuple[Match, Holder]]) -> list[Found]:
    """Each, unless another holds it. They are held even if this raises `MissingKey`."""
    sql, found = "SELECT sagaflow.hold_match(%s, %s, %s, %s, %s, %s)", []
    for match, (run_id, address, key) in wanted:
        arguments = (*match, run_id, str(address), address.role.value, key)
        found.append(_found(match, executor.scalar(sql, arguments)))
    return [_decrypted(keys, each) for each in found]


def kept_for(database: Database, keys: Keys, run_id: str) -> list[Found]:
    """What the run has yet to take, under the matches that it holds."""
    rows = database.rows(_KEPT_FOR, (run_id,))
    return [_decrypted(keys, _found(Match(name, value), row)) for name, value, row in rows]


def forget_taken(executor: Executor, found: Iterable[Found]) -> None:
    """Once the holder's log has what was kept. Until then, each sender offers it again."""
    for each in found:
        if each.kept:
            executor.scalar(_FORGET, each.match)


def is_in_use(executor: Executor, name: str) -> bool:
    sql = "SELECT EXISTS (SELECT FROM sagaflow.match WHERE name = %s AND run_id IS NOT NULL)"
    return bool(executor.scalar(sql, (name,)))


def kept(
    database: Database,
    keys: Keys,
    limit: int | None,
    names: list[str] | None = None,
    value: str | None = None,
    age: float = 0,
) -> list[Kept]:
    """The oldest first."""
    rows = database.rows(_KEPT, {"limit": limit, "names": names, "value": value, "age": age})
    found = []
    for name, value, stored, since in rows:
        try:
            texts = [keys.decrypt(each, "kept", name, value) for each in stored]
        except MissingKey:
            texts = None
        found.append(Kept(Match(name, value), texts, len(stored), since))
    return found


def kept_counts(database: Database) -> list[KeptCount]:
    return [KeptCount(*row) for row in database.rows(_COUNTS, (UNTAKEN_AFTER,))]


def discard(database: Database, seen: Mapping[Match, int]) -> int:
    """Those under which as many are kept as were seen."""
    columns = [each.name for each in seen], [each.value for each in seen], list(seen.values())
    return int(database.rows(_DISCARD, columns)[0][0])


def alert_untaken(database: Database) -> list[dict[str, Any]]:
    """Gives the data of each alert that it has written: one for all that share a name."""
    return [
        data for (data,) in database.rows("SELECT sagaflow.alert_untaken(%s)", (UNTAKEN_AFTER,))
    ]


def _stored(executor: Executor, match: Match) -> Found:
    if match.name == BY_KEY:
        return _found(match, executor.scalar(_FIND_KEY, (match.value, match.value)))
    return _found(match, executor.scalar(_FIND, match))


def _decrypted(keys: Keys, found: Found) -> Found:
    return found._replace(kept=[keys.decrypt(each, "kept", *found.match) for each in found.kept])


def _found(match: Match, row: str | None) -> Found:
    if row is None:
        return Found(match, None)
    run_id, step, role, key, kept = json.loads(row)
    return Found(match, run_id and Holder(run_id, Address.parse(step, role), key), kept)
