"""The statements that list and search runs.

Every list is newest first, and is read from one index: that of a correlation, of a tag, of states
and sagas, or of ids. The other filters are tested on the runs that it gives.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict, Unpack

from sagaflow.core.errors import RunNotFound
from sagaflow.core.log.states import FINAL, RunState
from sagaflow.core.text.search import Search, fold, read_search
from sagaflow.core.text.tags import tags_to_match
from sagaflow.store import id_index
from sagaflow.store.db.database import Executor
from sagaflow.store.id_index import Place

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
_IN_TIME = """
created_at >= CAST(%(since)s AS timestamptz)
AND created_at <= least(CAST(%(until)s AS timestamptz), CAST(%(at)s AS timestamptz))
"""
_PASSES = f"""
{_IN_TIME} AND (created_at, id) < (CAST(%(at)s AS timestamptz), %(after)s)
AND state = ANY (CAST(%(states)s AS text[])) AND saga = coalesce(%(saga)s, saga)
AND coalesce(ended_as, state) = coalesce(%(state)s, ended_as, state)
AND (CAST(%(correlation)s AS text) IS NULL OR %(correlation)s IN (
    id, (SELECT correlation FROM sagaflow.received WHERE run_id = id)
))
AND (CAST(%(tags)s AS jsonb) = '{{}}' OR CAST(%(tags)s AS jsonb) <@ (
    SELECT jsonb_object_agg(name, value) FROM sagaflow.tag WHERE run_id = id
))
"""
_COLUMNS = "id, saga, state, ended_as, created_at, updated_at"
_NEWEST = "ORDER BY created_at DESC, id DESC LIMIT CAST(%(limit)s AS integer)"

# State by state and saga by saga, so that one index serves the list under every filter.
_PAIRS = """
unnest(CAST(%(states)s AS text[])) wanted (state), LATERAL (
    SELECT * FROM sagaflow.sagas_in(wanted.state) saga WHERE saga = coalesce(%(saga)s, saga)
) present
"""
_OF_PAIR = "sagaflow.run WHERE state = wanted.state AND saga = present.saga"
_BY_STATE = f"""
SELECT newest.* FROM {_PAIRS}, LATERAL (SELECT {_COLUMNS} FROM {_OF_PAIR} AND {_PASSES} {_NEWEST})
newest {_NEWEST}
"""
_IN_STATE = f"SELECT FROM {_PAIRS}, LATERAL (SELECT FROM {_OF_PAIR} AND {_IN_TIME} OFFSET 0) found"

_TAGGED = f"""
SELECT created_at, run_id FROM sagaflow.tag
WHERE name = %(name)s AND value = %(value)s AND {_IN_TIME} ORDER BY created_at DESC
"""
_BY_TAG = f"""
SELECT id, saga, state, ended_as, tagged.created_at, updated_at FROM ({_TAGGED}) tagged, LATERAL (
    SELECT {_COLUMNS} FROM (SELECT * FROM sagaflow.run WHERE id = tagged.run_id OFFSET 0) run
    WHERE {_PASSES}
) passed {_NEWEST}
"""


def _among(ids: str) -> str:
    return f"""
    SELECT {_COLUMNS} FROM (SELECT DISTINCT unnest({ids})) given (wanted), LATERAL (
        SELECT {_COLUMNS} FROM sagaflow.run WHERE id = wanted COLLATE "C" OFFSET 0
    ) run WHERE {_PASSES} {_NEWEST}
    """


_BY_ID = _among("CAST(%(ids)s AS text[])")
# The run that began a correlation has it as its id.
_BY_CORRELATION = _among("""CAST(%(correlation)s AS text) || ARRAY(
    SELECT run_id FROM sagaflow.received WHERE correlation = %(correlation)s
)""")
# A running attempt is not in the index of keys yet. One statement sees it in one or the other.
_BY_KEY = _among("""ARRAY(
    SELECT run_id FROM sagaflow.attempt
    WHERE key = ANY (CAST(%(keys)s AS uuid[])) AND kind = 'call' AND outcome IS NOT NULL
    UNION ALL
    SELECT run_id FROM (SELECT run_id, key FROM sagaflow.attempt WHERE outcome IS NULL OFFSET 0) r
    WHERE key = ANY (CAST(%(keys)s AS uuid[]))
)""")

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
    search: str | None  # A part of its id, a key or `name=value`. Only this finds pruned runs.
    prefix: str | None
    after: str | None  # The last id of the page before.


def list_runs(
    executor: Executor, limit: int = 50, **filters: Unpack[RunFilters]
) -> list[RunSummary]:
    """Newest first, except that a run whose whole id is searched for comes before the rest."""
    search = read_search(filters.get("search") or filters.get("prefix") or "")
    query = _Query.of(executor, filters, with_pruned=search is not None).but(limit=limit)
    if search:
        return _search(query, search)
    return (_narrowest(query) or _widest(query)).runs()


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


@dataclass(frozen=True)
class _Query:
    """The filters as the statements name them, and the statement that reads one index."""

    executor: Executor
    given: Mapping[str, Any]
    sql: str = _BY_STATE

    @classmethod
    def of(cls, executor: Executor, filters: RunFilters, *, with_pruned: bool) -> "_Query":
        given: dict[str, Any] = {name: filters.get(name) for name in RunFilters.__annotations__}
        since, until, at = _ask(executor, _BOUNDS, given)
        if given["after"] and not at:
            raise RunNotFound(f"There is no run {given['after']!r} to list after.")
        state = given["state"] and RunState(given["state"])
        states = [each.value for each in RunState if state in (None, each)]
        if with_pruned and (state is None or state in FINAL):
            states.append(_PRUNED)
        given |= {"since": since, "until": until, "states": states, "state": state and state.value}
        given["tags"] = tags_to_match({} if given["tags"] is None else given["tags"])
        given["correlation"] = given["correlation"] or None
        return cls(executor, given).below(Place(at, given["after"]) if at else id_index.TOP)

    def but(self, sql: str | None = None, **changes: object) -> "_Query":
        return _Query(self.executor, {**self.given, **changes}, sql or self.sql)

    def below(self, place: Place) -> "_Query":
        return self.but(at=place.created_at, after=place.id)

    def runs(self) -> list[RunSummary]:
        row = "id, saga, coalesce(ended_as, state), created_at, updated_at, ended_as IS NOT NULL"
        return _newest_first(
            [
                RunSummary(id, saga, RunState(state), _moment(created), _moment(updated), pruned)
                for id, saga, state, created, updated, pruned in self._all(
                    f"json_build_array({row})"
                )
            ]
        )

    def ids(self) -> list[str]:
        return self._all("id")

    def count_to_few(self, rows: str) -> int:
        sql = f"SELECT CAST(count(*) AS text) FROM ({rows} LIMIT {_FEW}) counted"
        return int(_ask(self.executor, sql, self.given))

    def _all(self, column: str) -> list[Any]:
        sql = f"SELECT CAST(json_agg({column}) AS text) FROM ({self.sql}) listed"
        return _ask(self.executor, sql, self.given) or []


def _narrowest(query: _Query) -> _Query | None:
    """By the index of a filter that few runs pass, if there is one."""
    given = query.given
    if given["correlation"]:
        return query.but(_BY_CORRELATION)
    counted = [(each.count_to_few(_TAGGED), each) for each in _by_each_tag(query)]
    if given["state"] or given["saga"]:
        counted.append((query.count_to_few(_IN_STATE), query.but(_BY_STATE)))
    count, narrowest = min(counted, key=lambda pair: pair[0], default=(_FEW, None))
    return narrowest if count < _FEW else None


def _widest(query: _Query) -> _Query:
    return next(_by_each_tag(query), query.but(_BY_STATE))


def _by_each_tag(query: _Query) -> Iterator[_Query]:
    for name, value in query.given["tags"].items():
        yield query.but(_BY_TAG, name=name, value=value)


def _search(query: _Query, search: Search) -> list[RunSummary]:
    limit, after = query.given["limit"], query.given["after"]
    # Their order depends on nothing that can change, so it holds from page to page.
    whole = sorted(id_index.ids_like(query.executor, search.part), key=lambda id: id != search.text)
    ahead = [] if after else whole
    if after in whole:
        ahead, query = whole[whole.index(after) + 1 :], query.below(id_index.TOP)
    first = query.but(_BY_ID, ids=ahead, limit=None).runs() if ahead else []
    first.sort(key=lambda run: ahead.index(run.id))

    query = query.but(limit=limit + len(whole))
    found = _with_part(query, search.part)
    if search.keys:
        found += query.but(_BY_KEY, keys=search.keys).runs()
    if search.tag and query.given["tags"].items() <= (query.given["tags"] | search.tag).items():
        tagged = query.but(tags=search.tag | query.given["tags"])
        found += (_narrowest(tagged) or _widest(tagged)).runs()
    rest = {run.id: run for run in found if run.id not in whole}
    return [*first, *_newest_first(list(rest.values()))][:limit]


def _with_part(query: _Query, part: str) -> list[RunSummary]:
    """At least the newest that the limit asks for."""
    if narrow := _narrowest(query):
        ids = [id for id in narrow.but(limit=None).ids() if part in fold(id)]
        return query.but(_BY_ID, ids=ids).runs()
    given, found = query.given, list[RunSummary]()
    scope = {name: given[name] for name in ("saga", "state", "since")}
    below, wanted = Place(given["at"], given["after"]), given["limit"]
    while len(found) < given["limit"]:
        places = id_index.candidates(
            query.executor, part, wanted, until=given["until"], below=below, **scope
        )
        found += query.but(_BY_ID, ids=[place.id for place in places]).runs()
        if not places or len(places) < wanted:
            break
        below, wanted = places[-1], min(wanted * 4, _MOST_CANDIDATES)
    return found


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
