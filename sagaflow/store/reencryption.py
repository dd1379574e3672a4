"""Moves every stored value to the first key, beside whoever else is writing.

It locks a row only for the one statement that writes it, and waits for no lock. It writes only
where the values are still those that it read, and leaves a run's version as it is.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from time import sleep
from typing import Any, NamedTuple

from sagaflow.core.errors import ConfigurationError, MissingKey
from sagaflow.core.values.encryption import MAKE_KEY, Keys
from sagaflow.store import encrypted, runs
from sagaflow.store.db.database import Database
from sagaflow.store.db.schema import require_schema
from sagaflow.store.runs import to_json

_ROWS = 250
_BYTES = 8 << 20
_PAUSES = (0.05, 0.2, 0.5, 1)  # Before each new try at the rows of a page that were in use.

Row = Mapping[str, Any]


class _Column(NamedTuple):
    """A column with values, and how to get it as text and back."""

    name: str
    convert: Callable[[Keys, str, Row], str]
    read: str = "{}"
    write: str = "{}"
    size: str = "octet_length({})"


class _Table(NamedTuple):
    """A table with values."""

    name: str
    key: Mapping[str, str]  # The type of each column of its primary key.
    columns: tuple[_Column, ...]
    is_free: str = "true"


class Progress(NamedTuple):
    """How many rows were converted, and how many had to be left."""

    converted: int = 0
    busy: int = 0
    unreadable: Mapping[str, int] = {}  # By why.


def _moved(keys: Keys, stored: str, *place: object) -> str:
    return stored if keys.is_current(stored) else keys.encrypt(keys.decrypt(stored, *place), *place)


def _text(name: str, *bound_to: str) -> _Column:
    return _Column(name, lambda keys, text, row: _moved(keys, text, name, *map(row.get, bound_to)))


def _body(place: str, *bound_to: str) -> _Column:
    def convert(keys: Keys, text: str, row: Row) -> str:
        if keys.is_current(stored := bytes.fromhex(text)):
            return text
        at = place, *map(row.get, bound_to)
        return keys.encrypt_bytes(keys.decrypt_bytes(stored, *at), *at).hex()

    return _Column("body", convert, "encode({}, 'hex')", "decode({}, 'hex')")


def _json(name: str, change: Callable[[Keys, Any, Row], object], *sql: str) -> _Column:
    def convert(keys: Keys, text: str, row: Row) -> str:
        changed = change(keys, stored := json.loads(text), row)
        return text if changed == stored else to_json(changed)

    read, write = sql or ("CAST({} AS text)", "CAST({} AS json)")
    return _Column(name, convert, read, write, "pg_column_size({})")


def _entry(keys: Keys, data: dict[str, Any], row: Row) -> object:
    return encrypted.entry_data(lambda *each: _moved(keys, *each), data, row["run_id"], row["seq"])


def _alert(keys: Keys, data: dict[str, Any], _: Row) -> object:
    if not data["run_id"] or keys.is_current(data["detail"]):
        return data
    # One that has no summary may be from a release that put an error's text in its detail.
    summary = data.get("summary", "see the run for what happened")
    clear = data | {"detail": encrypted.alert_detail(keys, data), "summary": summary}
    return encrypted.alert_to_store(keys, clear)


def _kept(keys: Keys, kept: list[str], row: Row) -> object:
    return [_moved(keys, each, "kept", row["name"], row["value"]) for each in kept]


def _guarded(name: str) -> _Column:
    def convert(keys: Keys, text: str, row: Row) -> str:
        place = encrypted.guard_place(row["operation"], row["caller"], row["key"])
        return _moved(keys, text, name, *place)

    return _Column(name, convert)


_IN_LOG = {"run_id": "text", "seq": "integer"}
_OF_SUBSCRIBER = {"event": "text", "saga": "text"}
_ARRAY = "CAST(to_json({}) AS text)", "ARRAY(SELECT json_array_elements_text(CAST({} AS json)))"

# An event's body is copied as it is, from each of the first tables to the later ones.
TABLES = (
    _Table(
        "outbox",
        {"id": "text"},
        (
            _Column("envelope", lambda keys, text, _: _moved(keys, text, encrypted.EVENT)),
            _text("digest", "id"),
            _text("carried", "id"),
        ),
    ),
    _Table(
        "early",
        {**_OF_SUBSCRIBER, "source": "text", "number": "bigint", "lost": "integer"},
        (_body(encrypted.EVENT),),
        # Whoever holds the subscription takes it that these rows stay where they are.
        is_free="EXISTS (SELECT FROM sagaflow.subscription WHERE (event, saga) = (t.event, t.saga) "
        "FOR NO KEY UPDATE SKIP LOCKED)",
    ),
    _Table(
        "inbox", {"sha256": "bytea", "saga": "text", "event": "text"}, (_body(encrypted.EVENT),)
    ),
    _Table("bad_event", {"run_id": "text"}, (_body("body", "run_id"),)),
    _Table("received", {"run_id": "text"}, (_text("digest", "run_id"),)),
    _Table("match", {"name": "text", "value": "text"}, (_json("kept", _kept, *_ARRAY),)),
    _Table("run", {"id": "text"}, tuple(_text(c, "id") for c in ("input", "carried", "trace"))),
    _Table("attempt", _IN_LOG, (_text("result", *_IN_LOG), _text("error_text", *_IN_LOG))),
    _Table("event", _IN_LOG, (_json("data", _entry),)),
    _Table("dead_letter", _IN_LOG, (_text("detail", *_IN_LOG),)),
    _Table("alert", {"id": "bigint"}, (_json("data", _alert),)),
    _Table("provider_move", {"provider": "text", "id": "bigint"}, (_text("note", "provider"),)),
    _Table(
        "guard_key",
        {"operation": "text", "caller": "text", "key": "text"},
        (_guarded("fingerprint"), _guarded("outcome")),
    ),
)


def reencrypt(database: Database, keys: Keys) -> Iterator[Progress]:
    """Yields each page once it is committed. What is under the first key already is only read."""
    if not keys:
        raise ConfigurationError(f"There is no key. Set SAGAFLOW_ENCRYPTION_KEYS. {MAKE_KEY}")
    require_schema(database)
    for table in TABLES:
        after: Row | None = None
        while page := _read(database, table, after):
            yield _convert_page(database, keys, table, page)
            after = page[-1]
    runs.confirm(database)  # The old key may be thrown away next.


def _convert_page(database: Database, keys: Keys, table: _Table, page: list[Row]) -> Progress:
    converted, unreadable = 0, dict[str, int]()
    for pause in (*_PAUSES, None):
        changed = {}
        for row in page:
            try:
                if (new := _converted(keys, table, row)) != row:
                    changed[_key_of(table, row)] = new
            except MissingKey as error:
                unreadable[str(error)] = unreadable.get(str(error), 0) + 1
        written = _write(database, table, list(changed.values())) if changed else []
        converted += len(written)
        left = [row for key, row in changed.items() if key not in written]
        if not left or pause is None:
            break
        sleep(pause)
        page = [found for row in left for found in _read(database, table, row, same=True)]
    return Progress(converted, len(left), unreadable)


def _converted(keys: Keys, table: _Table, row: Row) -> Row:
    filled = (column for column in table.columns if row[column.name])
    return {**row, **{each.name: each.convert(keys, row[each.name], row) for each in filled}}


def _key_of(table: _Table, row: Row) -> tuple[str, ...]:
    return tuple(row[name] for name in table.key)


def _checksum(table: _Table) -> str:
    values = ", ".join(f"t.{column.name}" for column in table.columns)
    return f"encode(sha256(convert_to(CAST(ROW({values}) AS text), 'UTF8')), 'hex')"


def _read(database: Database, table: _Table, start: Row | None, *, same: bool = False) -> list[Row]:
    """The page after a row, or with `same` that row again. All of it is text."""
    key = ", ".join(table.key)
    given = ", ".join(f"CAST(%s AS {type})" for type in table.key.values())
    where = f"({key}) {'=' if same else '>'} ({given})" if start else "true"
    size = " + ".join(f"coalesce({c.size.format(c.name)}, 0)" for c in table.columns)
    read = [f"CAST({name} AS text) AS text_{name}" for name in table.key]
    read += [
        column.read.format(column.name) + f" AS text_{column.name}" for column in table.columns
    ]
    page = f"SELECT * FROM sagaflow.{table.name} WHERE {where} ORDER BY {key} LIMIT {_ROWS}"
    before = f"sum({size}) OVER (ORDER BY {key} ROWS UNBOUNDED PRECEDING) - ({size})"
    sql = f"""
        SELECT {", ".join(read)}, {_checksum(table)}
        FROM (SELECT *, {before} AS before FROM ({page}) page) t
        WHERE before < {_BYTES} ORDER BY {key}
    """
    names = [*table.key, *(column.name for column in table.columns), "checksum"]
    rows = database.rows(sql, _key_of(table, start) if start else ())
    return [dict(zip(names, row, strict=True)) for row in rows]


def _write(database: Database, table: _Table, rows: list[Row]) -> set[tuple[str, ...]]:
    """Gives the keys of those that were free and unchanged."""
    names = list(rows[0])
    is_same = " AND ".join(
        f"t.{name} = CAST(new.{name} AS {type})" for name, type in table.key.items()
    )
    values = ", ".join(f"{c.name} = {c.write.format('new.' + c.name)}" for c in table.columns)
    sql = f"""
        WITH free AS MATERIALIZED (
            SELECT new.* FROM unnest({", ".join(["CAST(%s AS text[])"] * len(names))})
            new ({", ".join(names)}), LATERAL (
                SELECT FROM sagaflow.{table.name} t
                WHERE {is_same} AND {_checksum(table)} = new.checksum AND {table.is_free}
                FOR NO KEY UPDATE SKIP LOCKED
            ) locked
        )
        UPDATE sagaflow.{table.name} t SET {values} FROM free new WHERE {is_same}
        RETURNING {", ".join(f"new.{name}" for name in table.key)}
    """
    return set(database.rows(sql, [[row[name] for row in rows] for name in names]))
