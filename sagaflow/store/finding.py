"""The statements that list and search runs.

Every list is newest first. One index gives its candidates, a batch at a time: that of states and
sagas, of a tag, of a correlation, of keys or of ids. One statement then tests every filter on them.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypedDict, Unpack

from sagaflow.core.errors import RunNotFound
from sagaflow.core.log.states import FINAL, RunState
from sagaflow.core.text.printing import literal
from sagaflow.core.text.search import Search, fold, read_search
from sagaflow.core.text.tags import tags_to_match
from sagaflow.store import id_index
from sagaflow.store.db.database import Executor

_PRUNED = "pruned"
_FEW = 2000  # So many runs can all be read in a few milliseconds.
_MOST_CANDIDATES = 20_000

_BOUNDS = """
SELECT CAST(json_build_array(
    coalesce(sagaflow.now() - CAST(%(newer_than)s AS interval), '-infinity'),
    coalesce(sagaflow.now() - CAST(%(older_than)s AS interval), 'infinity'),
    (SELECT created_at FROM sagaflow.run WHERE id = %(after)s)
) AS text)
"""
_SINCE, _UNTIL, _AT = (f"CAST(%({name})s AS timestamptz)" for name in ("since", "until", "at"))
_LIMIT = "CAST(%(limit)s AS integer)"
_IN_TIME = f"created_at BETWEEN {_SINCE} AND least({_UNTIL}, {_AT})"
_BELOW = f"{_IN_TIME} AND (created_at, id) < ({_AT}, %(after)s)"
_NEWEST = f'ORDER BY created_at DESC, id COLLATE "C" DESC LIMIT {_LIMIT}'


def _runs_among(ids: str) -> str:
    """OFFSET 0 keeps each a look-up by primary key, whatever the statistics say."""
    return f"""(SELECT DISTINCT unnest({ids})) given (wanted), LATERAL (
        SELECT id, saga, state, ended_as, created_at, updated_at FROM sagaflow.run
        WHERE id = wanted COLLATE "C" OFFSET 0
    ) run"""


_PASSING = f"""
SELECT CAST(json_agg(json_build_array(
    id, saga, coalesce(ended_as, state), created_at, updated_at, state = '{_PRUNED}'
)) AS text) FROM {_runs_among("CAST(%(ids)s AS text[])")}
WHERE {_BELOW} AND state = ANY (CAST(%(states)s AS text[])) AND saga = coalesce(%(saga)s, saga)
AND coalesce(ended_as, state) = coalesce(%(state)s, ended_as, state)
AND (CAST(%(correlation)s AS text) IS NULL OR %(correlation)s IN (
    id, (SELECT correlation FROM sagaflow.received WHERE run_id = id)
))
AND (CAST(%(tags)s AS jsonb) = '{{}}' OR CAST(%(tags)s AS jsonb) <@ (
    SELECT jsonb_object_agg(name, value) FROM sagaflow.tag WHERE run_id = id
))
"""

# The indexes. Each gives `created_at` and `id` of at least its newest runs below the cursor.

# State by state and saga by saga, so that one index serves the list under every filter.
_PAIRS = """
unnest(CAST(%(states)s AS text[])) wanted (state), LATERAL (
    SELECT * FROM sagaflow.sagas_in(wanted.state) saga WHERE saga = coalesce(%(saga)s, saga)
) present
"""
_OF_PAIR = "sagaflow.run WHERE state = wanted.state AND saga = present.saga"
_BY_STATE = f"{_PAIRS}, LATERAL (SELECT created_at, id FROM {_OF_PAIR} AND {_BELOW} {_NEWEST}) run"
# This one only counts, and so reads the index alone.
_IN_STATE = f"{_PAIRS}, LATERAL (SELECT FROM {_OF_PAIR} AND {_IN_TIME} LIMIT {_LIMIT}) run"
_RANGE = f"{_SINCE}, {_UNTIL}, {_AT}, %(after)s, {_LIMIT}"
_BY_TAG = f"sagaflow.ids_tagged(%(name)s, %(value)s, {_RANGE})"
_BY_PART = f"""sagaflow.ids_with(
    %(part)s, CAST(%(bits)s AS integer[]), CAST(%(matched)s AS text[]), %(saga)s, %(state)s,
    CAST(%(states)s AS text[]), {_RANGE}
)"""
# The run that began a correlation has it as its id.
_CORRELATED = """CAST(%(correlation)s AS text) || ARRAY(
    SELECT run_id FROM sagaflow.received WHERE correlation = %(correlation)s
)"""
_BY_CORRELATION = f"{_runs_among(_CORRELATED)} WHERE {_BELOW}"
# A running attempt is not in the index of keys yet. One statement sees it in one or the other.
_CALLED = """ARRAY(
    SELECT run_id FROM sagaflow.attempt
    WHERE key = ANY (CAST(%(keys)s AS uuid[])) AND kind = 'call' AND outcome IS NOT NULL
    UNION ALL
    SELECT run_id FROM (SELECT run_id, key FROM sagaflow.attempt WHERE outcome IS NULL OFFSET 0) r
    WHERE key = ANY (CAST(%(keys)s AS uuid[]))
)"""
_BY_KEY = f"{_runs_among(_CALLED)} WHERE {_BELOW}"

# One index entry for each name.
_TAG_NAMES = """
WITH RECURSIVE names (name) AS (
    SELECT min(name) FROM sagaflow.tag
    UNION ALL
    SELECT (SELECT min(name) FROM sagaflow.tag WHERE name > names.name) FROM names
    WHERE name IS NOT NULL
)
SELECT CAST(json_agg(name) AS text) FROM names WHERE name IS NOT NULL
"""
_NAMED = re.compile(r"%\((\w+)\)s")


@dataclass(frozen=True)
class RunSummary:
    """A run as a list shows it."""

    id: str
    saga: str
    state: RunState  # Of a pruned run, the one that it ended in.
    created_at: datetime
    updated_at: datetime
    pruned: bool = False


class RunFilters(TypedDict, total=False):
    """Which runs to list. A run must pass them all."""

    saga: str | None
    state: RunState | None
    older_than: timedelta | None
    newer_than: timedelta | None
    correlation: str | None
    tags: Mapping[str, str] | None  # It has each of them, exactly.
    search: str | None  # A part of its id, a key or `name=value`. This and `tags` find pruned runs.
    after: str | None  # The last id of the page before.


def list_runs(
    executor: Executor, limit: int = 50, **filters: Unpack[RunFilters]
) -> list[RunSummary]:
    """Newest first, except that a run whose whole id is searched for comes before the rest."""
    search = read_search(filters.get("search") or "")
    query = _Query.of(executor, filters, with_pruned=bool(search or filters.get("tags")))
    return _search(query, search, limit) if search else _filtered(query, limit)


def saga_names(executor: Executor) -> set[str]:
    """Of every saga that has a run, if only a pruned one."""
    sql = f"SELECT CAST(json_agg(saga) AS text) FROM {_PAIRS}"
    given = {"states": [*map(str, RunState), _PRUNED], "saga": None}
    return set(_ask(executor, sql, given) or ())


def tag_names(executor: Executor) -> list[str]:
    """Those that some run has."""
    return _ask(executor, _TAG_NAMES, {}) or []


def tags_of(executor: Executor, run_id: str) -> dict[str, str]:
    sql = """
    SELECT CAST(json_object_agg(name, value ORDER BY name) AS text) FROM sagaflow.tag
    WHERE run_id = %(id)s
    """
    return _ask(executor, sql, {"id": run_id}) or {}


class _Place(NamedTuple):
    """Where a run is in a list. The time is as PostgreSQL writes it."""

    created_at: str
    id: str


_TOP = _Place("infinity", "")


@dataclass(frozen=True)
class _Query:
    """The filters as the statements name them, and the index to read."""

    executor: Executor
    given: Mapping[str, Any]
    index: str = _BY_STATE

    @classmethod
    def of(cls, executor: Executor, filters: RunFilters, *, with_pruned: bool) -> "_Query":
        given: dict[str, Any] = {name: filters.get(name) for name in RunFilters.__annotations__}
        since, until, at = _ask(executor, _BOUNDS, given)
        if given["after"] and not at:
            raise RunNotFound(f"There is no run {literal(given['after'])} to list after.")
        state = given["state"] and RunState(given["state"])
        states = [each.value for each in RunState if state in (None, each)]
        if with_pruned and (state is None or state in FINAL):
            states.append(_PRUNED)
        given |= {"since": since, "until": until, "states": states, "state": state and state.value}
        given["tags"] = tags_to_match({} if given["tags"] is None else given["tags"])
        given["correlation"] = given["correlation"] or None
        return cls(executor, given).below(_Place(at, given["after"]) if at else _TOP)

    def but(self, index: str | None = None, /, **changes: object) -> "_Query":
        return _Query(self.executor, {**self.given, **changes}, index or self.index)

    def below(self, place: _Place) -> "_Query":
        return self.but(at=place.created_at, after=place.id)

    def by_part(self, part: str) -> "_Query":
        return self.but(_BY_PART, **id_index.looking_for(self.executor, part))

    def runs(self, limit: int, part: str = "") -> list[RunSummary]:
        """`part` is one that their ids must have, and that this index knows nothing of."""
        query, found, seen = self, list[RunSummary](), 0
        batch = _FEW if part else limit
        while len(found) < limit:
            places = query.candidates(batch)
            found += query.passing([place.id for place in places if part in fold(place.id)])
            if len(places) < batch:
                break
            query, seen = query.below(places[-1]), seen + batch
            # A fifth more than would fill the list at the rate so far.
            likely = int(1.2 * (limit - len(found)) * seen / (len(found) + 1))
            batch = min(max(likely, limit), 8 * seen, _MOST_CANDIDATES)
        return _newest_first(found)[:limit]

    def candidates(self, limit: int | None) -> list[_Place]:
        sql = f"""
        SELECT CAST(json_agg(
            json_build_array(created_at, id) ORDER BY created_at DESC, id COLLATE "C" DESC
        ) AS text) FROM (SELECT created_at, id FROM {self.index} {_NEWEST}) newest
        """
        rows = _ask(self.executor, sql, {**self.given, "limit": limit})
        return [_Place(*row) for row in rows or ()]

    def passing(self, ids: list[str]) -> list[RunSummary]:
        rows = ids and _ask(self.executor, _PASSING, {**self.given, "ids": ids})
        return [
            RunSummary(id, saga, RunState(state), _moment(created), _moment(updated), pruned)
            for id, saga, state, created, updated, pruned in rows or ()
        ]

    def count_to_few(self) -> int:
        rows = _IN_STATE if self.index == _BY_STATE else self.index
        sql = f"SELECT CAST(count(*) AS text) FROM (SELECT FROM {rows} LIMIT {_LIMIT}) counted"
        return int(_ask(self.executor, sql, {**self.given, "limit": _FEW}))


def _indexes(query: _Query) -> list[_Query]:
    """The query by the index of each of its filters."""
    given = query.given
    return [
        *([query.but(_BY_CORRELATION)] if given["correlation"] else []),
        *(query.but(_BY_TAG, name=name, value=value) for name, value in given["tags"].items()),
        *([query.but(_BY_STATE)] if given["state"] or given["saga"] else []),
    ]


def _filtered(query: _Query, limit: int) -> list[RunSummary]:
    indexes = _indexes(query) or [query]
    narrowest = min(indexes, key=_Query.count_to_few) if len(indexes) > 1 else indexes[0]
    return narrowest.runs(limit)


def _search(query: _Query, search: Search, limit: int) -> list[RunSummary]:
    whole, after = _whole_ids(query, search), query.given["after"]
    ahead = [] if after else whole
    if after in whole:
        ahead, query = whole[whole.index(after) + 1 :], query.below(_TOP)
    first = sorted(query.passing(ahead), key=lambda run: ahead.index(run.id))

    enough, tags = limit + len(whole), query.given["tags"]
    if narrow := next((each for each in _indexes(query) if each.count_to_few() < _FEW), None):
        found = narrow.runs(enough, search.part)
    else:
        found = query.by_part(search.part).runs(enough)
    if search.keys:
        found += query.but(_BY_KEY, keys=search.keys).runs(enough)
    if search.tag and all(tags.get(name, value) == value for name, value in search.tag.items()):
        found += _filtered(query.but(tags=search.tag | tags), enough)
    rest = {run.id: run for run in found if run.id not in whole}
    return [*first, *_newest_first(list(rest.values()))][:limit]


def _whole_ids(query: _Query, search: Search) -> list[str]:
    """The text in any case, its own first. No filter counts, so each page gets the same ones."""
    unfiltered = query.below(_TOP).but(saga=None, state=None, since="-infinity", until="infinity")
    places = unfiltered.by_part(id_index.whole(search.part)).candidates(None)
    return sorted(dict.fromkeys(place.id for place in places), key=lambda id: id != search.text)


def _newest_first(runs: list[RunSummary]) -> list[RunSummary]:
    """Python orders text by code point, as the C collation does in UTF-8."""
    return sorted(runs, key=lambda run: (run.created_at, run.id), reverse=True)


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _ask(executor: Executor, sql: str, given: Mapping[str, Any]) -> Any:
    """A caller's transaction takes parameters by position, and gives back one value."""
    values = (given[name] for name in _NAMED.findall(sql))
    parameters = [json.dumps(v, ensure_ascii=False) if isinstance(v, dict) else v for v in values]
    return json.loads(executor.scalar(_NAMED.sub("%s", sql), parameters) or "null")
