"""The statements for what `check` and the metrics ask about the system as a whole."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, cast

from sagaflow.core.errors import UNKNOWN_FORMAT
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import Role
from sagaflow.store.counts import LIVE
from sagaflow.store.db.database import Database

_OLDEST_DUE = """
SELECT run_id, queue, date_part('epoch', sagaflow.now() - due_at) FROM (
    (SELECT * FROM sagaflow.wake WHERE sent_at IS NULL ORDER BY due_at LIMIT 1)
    UNION ALL
    (SELECT * FROM sagaflow.wake WHERE sent_at IS NOT NULL ORDER BY due_at LIMIT 1)
) oldest
WHERE due_at <= sagaflow.now() ORDER BY due_at LIMIT 1
"""

# A run is done with a `when` that has answered, and an applied step that has no compensation.
_NEEDING_STEP = f"""
SELECT count(*), min(id) FROM sagaflow.run r
WHERE {LIVE} AND saga = %s AND plan = ANY (%s) AND NOT EXISTS (
    SELECT FROM sagaflow.attempt a
    WHERE run_id = r.id AND step = %s AND side = %s AND terms::json->>'compensation' IS NULL
    AND (outcome = 'applied' OR outcome = 'pending' AND EXISTS (
        SELECT FROM sagaflow.event e WHERE e.run_id = r.id AND e.step = a.step AND e.side = a.side
        AND e.type = 'answer' AND e.data->>'result' IS NOT NULL AND e.data->>'untyped' IS NULL
    )) OFFSET 0
)
"""

_NEEDING_COMPENSATION = f"""
SELECT a.step, count(*), min(r.id) FROM sagaflow.run r, LATERAL (
    SELECT DISTINCT name AS step FROM sagaflow.attempt, split_part(step, '[', 1) name
    WHERE run_id = r.id AND name = ANY (%s) AND terms::json->>'compensation' IS NOT NULL
) a
WHERE {LIVE} GROUP BY a.step ORDER BY a.step
"""


def beat(database: Database) -> None:
    database.rows("UPDATE sagaflow.heartbeat SET seen_at = sagaflow.now()")


def since_last_sweep(database: Database) -> float | None:
    """None if no sweeper has ever run."""
    sql = "SELECT date_part('epoch', sagaflow.now() - seen_at) FROM sagaflow.heartbeat"
    return cast(float | None, database.scalar(sql))


def oldest_due(database: Database) -> tuple[str, str, float] | None:
    """The run that has waited longest for a worker: its id, its queue and the seconds."""
    return next(iter(database.rows(_OLDEST_DUE)), None)


def live_plans(database: Database) -> Iterator[tuple[str, str, Plan]]:
    """Each saga and plan, stored and parsed, that a run which has not ended follows."""
    rows = database.rows(f"SELECT DISTINCT saga, plan FROM sagaflow.run WHERE {LIVE} ORDER BY 1, 2")
    for saga, stored in rows:
        with suppress(*UNKNOWN_FORMAT):  # A newer release's, which loading finds.
            yield saga, stored, Plan.parse(stored)


def live_runs(database: Database) -> list[str]:
    return [id for (id,) in database.rows(f"SELECT id FROM sagaflow.run WHERE {LIVE} ORDER BY 1")]


def stored_values(database: Database, ids: list[str]) -> Iterator[list[tuple[Any, ...]]]:
    """The rows of the runs, their attempts and their log entries. A load costs far more."""
    for columns, table, key in (
        ("id, saga, format, plan, input, carried", "run", "id"),
        (
            "run_id, seq, step, side, terms, CASE outcome WHEN 'applied' THEN result END",
            "attempt",
            "run_id",
        ),
        ("run_id, seq, step, side, type, data->>'result'", "event", "run_id"),
    ):
        yield database.rows(f"SELECT {columns} FROM sagaflow.{table} WHERE {key} = ANY (%s)", [ids])


def needing_step(
    database: Database, saga: str, plans: list[str], step: str, role: Role
) -> tuple[int, str]:
    """How many live runs with these plans may yet run or undo the step, and one of them."""
    return database.rows(_NEEDING_STEP, (saga, plans, step, role.value))[0]


def needing_compensation(database: Database, steps: Collection[str]) -> list[tuple[str, int, str]]:
    """Those of the steps that live runs began with a compensation: how many, and one of them."""
    return database.rows(_NEEDING_COMPENSATION, (list(steps),))
