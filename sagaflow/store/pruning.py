"""Cuts old, ended runs down to stubs that still guard their ids."""

from sagaflow.core import plain
from sagaflow.store.database import Database

_MAX_INPUT_BYTES = 8 << 20

# Whatever could make a run unfit afterwards raises its version, which sagaflow.prune checks.
_FIT = """
SELECT id, version, input FROM sagaflow.run r
WHERE state = t.state AND saga = t.saga
AND created_at < (SELECT sagaflow.now() - make_interval(secs => %(age)s))
AND updated_at < (SELECT sagaflow.now() - make_interval(secs => %(age)s))
AND NOT EXISTS (
    SELECT FROM sagaflow.dead_letter WHERE run_id = r.id AND resolved_at IS NULL OFFSET 0
)
AND NOT EXISTS (SELECT FROM sagaflow.wake WHERE run_id = r.id OFFSET 0)
AND NOT EXISTS (
    SELECT FROM sagaflow.attempt
    WHERE run_id = r.id AND end_seq IS NULL AND lease_until > (SELECT sagaflow.now()) OFFSET 0
)
AND NOT EXISTS (
    SELECT FROM sagaflow.alert a
    JOIN sagaflow.delivery d ON d.alert_id = a.id JOIN sagaflow.sink s ON s.name = d.sink
    WHERE a.run_id = r.id AND s.seen_at IS NOT NULL OFFSET 0
)
"""

_CHOOSE = f"""
SELECT id, version, input FROM (
    SELECT *, sum(octet_length(input)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
        SELECT fit.* FROM sagaflow.run_tally t, LATERAL (
            {_FIT} AND id NOT IN (SELECT run_id FROM sagaflow.untallied)
            ORDER BY created_at LIMIT %(limit)s
        ) fit
        LIMIT %(limit)s
    ) batch
) sized
WHERE bytes - octet_length(input) < {_MAX_INPUT_BYTES}
"""

_COUNT = f"""
SELECT count(*) FROM (
    SELECT state, saga FROM unnest('{{completed,compensated,closed}}'::text[]) state,
    sagaflow.sagas_in(state) saga
) t, LATERAL ({_FIT}) fit
"""


def prune_batch(database: Database, age: float, limit: int) -> int:
    """One commit. Leaves runs that are not in the tallies yet, since those count from the log."""
    chosen = database.rows(_CHOOSE, {"age": age, "limit": limit})
    if not chosen:
        return 0
    ids, versions, inputs = zip(*chosen, strict=True)
    return int(
        database.scalar(
            "SELECT sagaflow.prune(%s::text[], %s::integer[], %s::text[])",
            (list(ids), list(versions), [plain.digest(input) for input in inputs]),
        )
    )


def count_prunable(database: Database, age: float) -> int:
    return int(database.rows(_COUNT, {"age": age})[0][0])
