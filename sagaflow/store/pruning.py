"""Cuts old, ended runs down to stubs that still guard their ids, and empties a test's database."""

from sagaflow.core.declare.carrying import digests_of
from sagaflow.core.values import tagged
from sagaflow.core.values.encryption import Keys
from sagaflow.store.db.database import Database, Executor

_MAX_INPUT_BYTES = 8 << 20

_CHOOSE = f"""
SELECT sized.id, sized.version, input, carried FROM (
    SELECT *, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
    FROM sagaflow.prunable(%s, %s, true)
) sized, LATERAL (
    SELECT input, carried FROM sagaflow.run WHERE id = sized.id COLLATE "C" OFFSET 0
) stored
WHERE bytes_before < {_MAX_INPUT_BYTES}
"""
_PRUNE = "SELECT sagaflow.prune(%s::text[], %s::integer[], %s::text[], %s::text[])"

_FORGET_TAGS = """
SELECT max(run_id), sagaflow.forget_tags(array_agg(run_id) FILTER (
    WHERE (SELECT state = 'pruned' FROM sagaflow.run WHERE id = run_id)
))
FROM (SELECT DISTINCT run_id FROM sagaflow.tag WHERE run_id > %s ORDER BY run_id LIMIT %s) page
"""

# These alerts belong to no run. An outage's two go together, once every sink in use has taken them.
_PRUNE_OUTAGES = """
WITH over AS (
    SELECT id, letter FROM sagaflow.alert last
    WHERE run_id = '' AND (type = 'provider.up' OR letter IS NULL)
    AND created_at < (SELECT sagaflow.now() - make_interval(secs => %s))
    AND NOT EXISTS (
        SELECT FROM sagaflow.delivery JOIN sagaflow.sink ON name = sink
        WHERE alert_id = last.id AND seen_at IS NOT NULL OFFSET 0
    )
), gone AS (
    DELETE FROM sagaflow.alert WHERE run_id = '' AND (
        id = ANY (ARRAY(SELECT id FROM over)) OR letter = ANY (ARRAY(SELECT letter FROM over))
    )
    RETURNING id
)
DELETE FROM sagaflow.delivery WHERE alert_id = ANY (ARRAY(SELECT id FROM gone))
"""


def prune_batch(database: Database, keys: Keys, age: float, limit: int) -> int:
    """One commit. Leaves runs that are not in the tallies yet, since those count from the log.

    When no run is left to prune, it deletes the alerts of outages that ended that long ago.
    """
    chosen = database.rows(_CHOOSE, (age, limit))
    if not chosen:
        database.rows(_PRUNE_OUTAGES, (age,))
        return 0
    stubs = [(id, version, *_digests(keys, id, *values)) for id, version, *values in chosen]
    return int(database.scalar(_PRUNE, [list(column) for column in zip(*stubs, strict=True)]))


def _digests(keys: Keys, id: str, input: str, carried: str | None) -> tuple[str, str | None]:
    digest = tagged.digest(keys.decrypt(input, "input", id))
    carried = digests_of(keys.decrypt(carried, "carried", id), pruned=False)
    return keys.encrypt(digest, "input", id), keys.encrypt(carried, "carried", id)


def forget_tags(database: Database, limit: int) -> None:
    """Of the pruned runs that had kept them for the sake of events which are now pruned too."""
    after: str | None = ""
    while after is not None:
        [(after, _)] = database.rows(_FORGET_TAGS, (after, limit))


def count_prunable(database: Database, age: float) -> int:
    return int(database.scalar("SELECT count(*) FROM sagaflow.prunable(%s, NULL, false)", (age,)))


# The others hold rows that the migrations put there.
_TABLES = """
SELECT string_agg('sagaflow.' || quote_ident(tablename), ', ') FROM pg_tables
WHERE schemaname = 'sagaflow' AND tablename NOT IN ('version', 'sink', 'heartbeat')
"""


def empty_tables(executor: Executor) -> None:
    if tables := executor.scalar(_TABLES):
        executor.scalar(f"TRUNCATE {tables}")
