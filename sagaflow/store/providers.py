"""The statements about providers, but for the check of a claim, which is a part of each save."""

import json
from typing import Any, Literal, NamedTuple

from sagaflow.core.log.log import Attempt
from sagaflow.core.log.states import COST_OF_NEW
from sagaflow.core.rules.holding import CallFailure
from sagaflow.core.values.encryption import Keys
from sagaflow.store.db.database import Database, Executor

# A resume has the next trial call made at once, since it often follows a fix.
_MOVE = """
WITH moved AS (
    INSERT INTO sagaflow.provider AS p (name, paused) VALUES (%(name)s, %(move)s = 'pause')
    ON CONFLICT (name) DO UPDATE SET paused = excluded.paused, let_go = 0,
        opened_at = CASE WHEN p.paused THEN sagaflow.now() ELSE p.opened_at END,
        failed_at = p.failed_at - interval '5 min', risked_at = p.risked_at - interval '5 min'
    WHERE p.paused <> excluded.paused OR p.down AND NOT p.paused
    RETURNING name, paused
)
INSERT INTO sagaflow.provider_move (provider, move, at, by, note)
SELECT name, %(move)s, sagaflow.now(), %(by)s, %(note)s FROM moved
WHERE paused OR EXISTS (SELECT FROM sagaflow.provider WHERE name = %(name)s)
RETURNING 1
"""
# With nothing held, no trial call may ever come.
_END_OUTAGE = """
SELECT sagaflow.bring_up(name, false) FROM sagaflow.provider
WHERE name = %s AND down AND NOT sagaflow.holds_any(name, NULL)
"""
_AWAIT_CLAIMS = "SELECT pg_advisory_xact_lock(hashtext('sagaflow.provider'), hashtext(%s))"

_STATES = """
SELECT CAST(json_agg(json_build_array(
    name, paused, down, date_part('epoch', outage_since),
    CASE WHEN down THEN date_part('epoch', sagaflow.trial_at(p, false)) END,
    CASE WHEN down THEN date_part('epoch', sagaflow.trial_at(p, true)) END,
    CASE WHEN failures > 0 THEN error END, cardinality(sagaflow.under_way(calls)),
    date_part('epoch', failing_since), date_part('epoch', spacing), concurrency,
    (SELECT json_build_array(move, date_part('epoch', at), by, note) FROM sagaflow.provider_move
     WHERE provider = p.name ORDER BY id DESC LIMIT 1)
) ORDER BY name) AS text)
FROM sagaflow.provider p
"""
# A run that has been released waits for a worker, and no longer for its provider.
_LINES = """
SELECT date_part('epoch', sagaflow.now()), CAST((
    SELECT json_object_agg(provider, json_build_array(runs, all_risky)) FROM (
        SELECT provider, count(DISTINCT run_id) AS runs, bool_and(stake = 'risky') AS all_risky
        FROM sagaflow.hold WHERE released_at IS NULL GROUP BY provider
    ) lines
) AS text)
"""


class ProviderMove(NamedTuple):
    """A pause or a resume."""

    move: str
    at: float
    by: str | None
    note: str | None


class ProviderRow(NamedTuple):
    """What is stored of a provider. One that has no row is healthy."""

    name: str
    paused: bool = False
    down: bool = False
    outage_since: float | None = None  # Until a few seconds after it has come up.
    trial_at: float | None = None
    risky_trial_at: float | None = None  # For a call that is not safe to repeat.
    error: str | None = None  # Of its latest failure, if it has not answered since.
    calls: int = 0  # Under way. They are counted only if it has a `concurrency`.
    failing_since: float | None = None
    spacing: float | None = None  # Its limits, as the latest claim declared them.
    concurrency: int | None = None
    last_move: ProviderMove | None = None


class Line(NamedTuple):
    """The runs that one provider holds."""

    runs: int = 0
    all_risky: bool = False  # None has a call that is safe to repeat, so trials are rare.


class Release(NamedTuple):
    """What one pass over the providers has done, and when the next is needed."""

    released: int
    next_in: float | None
    busy: bool  # A limit is in use, so there may be more to do at any moment.
    alerts: list[tuple[str, dict[str, Any]]]


def move(
    database: Database,
    keys: Keys,
    name: str,
    move: Literal["pause", "resume"],
    by: str,
    note: str | None,
) -> bool:
    """False if it was so already. Once a pause has returned, no claim is still on its way."""
    note = keys.encrypt(note, "note", name)
    changed = bool(database.rows(_MOVE, {"name": name, "move": move, "by": by, "note": note}))
    database.rows(_AWAIT_CLAIMS if move == "pause" else _END_OUTAGE, (name,))
    return changed


def states(executor: Executor, keys: Keys) -> dict[str, ProviderRow]:
    found = {}
    for name, *row, moved in json.loads(executor.scalar(_STATES) or "[]"):
        move = moved and ProviderMove._make((*moved[:-1], keys.shown(moved[-1], "note", name)))
        found[name] = ProviderRow._make((name, *row, move))
    return found


def lines(database: Database) -> tuple[float, dict[str, Line]]:
    """The time, and the line of each provider that has one."""
    [(now, found)] = database.rows(_LINES)
    return now, {name: Line(*line) for name, line in json.loads(found or "{}").items()}


def release_held(database: Database, batch: int, lead: float) -> Release:
    """Wakes the runs whose turn has come, or will within `lead` seconds."""
    sql = "SELECT sagaflow.release_held(make_interval(secs => %s), %s, %s)"
    return Release(*json.loads(database.scalar(sql, (lead, batch, COST_OF_NEW))))


def note_answer(database: Database, run_id: str, attempt: Attempt) -> None:
    sql = "SELECT sagaflow.note_answer(%s, ROW(%s, %s))"
    database.rows(sql, (attempt.provider, run_id, attempt.seq))


def note_failure(database: Database, run_id: str, seq: int, failure: CallFailure) -> None:
    database.rows(
        "SELECT sagaflow.note_failure(%s, ROW(%s, %s), CAST(%s AS jsonb))",
        (failure.provider, run_id, seq, json.dumps(failure)),
    )
