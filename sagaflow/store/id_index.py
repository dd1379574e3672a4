"""The index that finds a run by any part of its id.

A start only appends its id to `unindexed`. The sweeper packs those ids into blocks of a few
hundred, each with a signature: one bit for each piece of up to four characters in its ids. A search
reads all of `unindexed`, and then, newest first, the blocks whose signatures have its own pieces.
So it is complete with no sweeper, and only slower.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

import psycopg
import sqlalchemy

from sagaflow.core.text.search import fold
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.faults import translate
from sagaflow.store.db.transactions import OnConnection

BATCH = 2000
_BLOCK_CHARACTERS = 10_000
# These three are a storage format.
_EDGE = "X"  # Around each id in a block. Folded text has no capitals.
_LONGEST_PIECE = 4
_SIGNATURE_BYTES = 3900  # Two blocks to a page.

# The timeout frees the lock if this process freezes.
_TAKE_TURN = """
SELECT pg_try_advisory_xact_lock(CAST(CAST('sagaflow.id_block' AS regclass) AS integer), 0)
FROM set_config('idle_in_transaction_session_timeout', '10s', true)
"""
_TAKE = "SELECT sagaflow.take_unindexed(%s)"
_PUT = """
INSERT INTO sagaflow.id_block (saga, state, has_room, oldest, newest, signature, folded, ids, times)
SELECT saga, state, has_room,
    (SELECT min(at) FROM unnest(times) at), (SELECT max(at) FROM unnest(times) at),
    decode(signature, 'hex'), folded, ids, times
FROM json_to_recordset(CAST(%s AS json)) block (
    saga text, state text, has_room boolean, signature text, folded text, ids text[],
    times timestamptz[]
)
RETURNING 1
"""
_CANDIDATES = """
SELECT CAST(coalesce(json_agg(json_build_array(at, id) ORDER BY at DESC, id COLLATE "C" DESC), '[]')
    AS text)
FROM sagaflow.ids_with(
    %s, CAST(%s AS integer[]), CAST(%s AS text[]), %s, %s,
    CAST(%s AS timestamptz), CAST(%s AS timestamptz), CAST(%s AS timestamptz),
    %s, CAST(%s AS integer)
)
"""
_UNFOLDED = """
SELECT CAST(coalesce(json_agg(run_id), '[]') AS text) FROM sagaflow.unindexed WHERE NOT is_ascii
"""


class Place(NamedTuple):
    """Where a run is in a list. The time is as PostgreSQL writes it."""

    created_at: str
    id: str


TOP = Place("infinity", "")


def pack(database: Database, limit: int = BATCH) -> int:
    """Moves ids from `unindexed` into blocks, in one commit. Returns how many."""
    if not database.scalar("SELECT EXISTS (SELECT FROM sagaflow.unindexed)"):
        return 0
    try:
        with database.connect() as connection:
            # Above this level, reading the table would conflict with the starts that add to it.
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            transaction = OnConnection(connection)
            if not transaction.scalar(_TAKE_TURN):
                return 0
            count, taken = json.loads(transaction.scalar(_TAKE, (limit,)))
            transaction.scalar(_PUT, (json.dumps(list(_blocks(taken)), ensure_ascii=False),))
            connection.commit()
            return int(count)
    except (psycopg.Error, sqlalchemy.exc.SQLAlchemyError) as error:
        raise translate(error) from None


def ids_like(executor: Executor, folded: str) -> list[str]:
    """Those that are this one in some letter case."""
    return [place.id for place in candidates(executor, f"{_EDGE}{folded}{_EDGE}")]


def candidates(
    executor: Executor,
    part: str,
    limit: int | None = None,
    *,
    saga: str | None = None,
    state: str | None = None,
    since: str = "-infinity",
    until: str = "infinity",
    below: Place = TOP,
) -> list[Place]:
    """The runs whose folded ids have this part, newest first. Some may be in another state."""
    # What PostgreSQL makes of other letters than ASCII's depends on its locale.
    unfolded = json.loads(executor.scalar(_UNFOLDED))
    matched = [id for id in unfolded if part in _joined([id])]
    given = (part, _bits_to_test(part), matched, saga, state, since, until, *below, limit)
    return [Place(*each) for each in json.loads(executor.scalar(_CANDIDATES, given))]


def _blocks(taken: Iterable[tuple[str, str | None, str, str]]) -> Iterator[dict[str, object]]:
    """A block has one saga and one state, so that a search with those filters can skip it."""
    groups: dict[tuple[str, str | None], list[Place]] = defaultdict(list)
    for saga, state, created_at, id in taken:
        groups[saga, state].append(Place(created_at, id))
    for (saga, state), places in groups.items():
        for chunk, has_room in _chunks(places):
            times, ids = zip(*chunk, strict=True)
            folded = _joined(ids)
            yield {
                "saga": saga,
                "state": state,
                "has_room": has_room,
                "folded": folded,
                "signature": _signature(folded).hex(),
                "ids": ids,
                "times": times,
            }


def _chunks(places: Iterable[Place]) -> Iterator[tuple[list[Place], bool]]:
    """Each with whether it has room for more."""
    chunk, size = [], 0
    for place in places:
        chunk.append(place)
        size += len(place.id) + len(_EDGE)
        if size >= _BLOCK_CHARACTERS:
            yield chunk, False
            chunk, size = [], 0
    if chunk:
        yield chunk, True


def _joined(ids: Iterable[str]) -> str:
    return _EDGE.join(["", *map(fold, ids), ""])


def _signature(folded: str) -> bytearray:
    signature = bytearray(_SIGNATURE_BYTES)
    pieces = {folded[start : start + _LONGEST_PIECE] for start in range(len(folded))}
    for length in range(_LONGEST_PIECE - 1, -1, -1):
        for bit in map(_bit, pieces):
            signature[bit >> 3] |= 1 << (bit & 7)  # As get_bit numbers them.
        pieces = {piece[:length] for piece in pieces}
    return signature


def _bits_to_test(part: str) -> list[int]:
    """Those of its longest pieces first, since they rule out the most."""
    lengths = range(_LONGEST_PIECE, 0, -1)
    pieces = (part[start : start + n] for n in lengths for start in range(len(part) - n, -1, -1))
    return list(dict.fromkeys(map(_bit, pieces)))


def _bit(piece: str) -> int:
    return crc32(piece.encode()) % (_SIGNATURE_BYTES * 8)
