"""The index that finds a run by any part of its id.

A start only appends its id to `unindexed`. The sweeper packs those ids into blocks of a few
hundred, each with a signature: a bit for each piece of up to four characters in its ids. A search
reads all of `unindexed`, and then, newest first, the blocks whose signatures have its own pieces.
So it is complete with no sweeper, and only slower.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

from sagaflow.core.text.search import fold
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.transactions import read_committed

BATCH = 10_000
# Each pass writes the blocks with room again, so it waits for this many ids, or for this long.
_ENOUGH, _LONGEST_WAIT = 2000, 300
_BLOCK_CHARACTERS = 10_000
# These, and `_bits`, are a storage format.
_EDGE = "X"  # Around each id in a block. Folded text has no capitals.
_LONGEST_PIECE, _MIDDLE_PIECE = 4, 3
_SHARED_BITS = 25_000
_SIGNATURE_BITS = 31_200  # Two blocks to a page.

_IS_DUE = """
SELECT count(*) >= %s OR min(created_at) < sagaflow.now() - make_interval(secs => %s)
FROM (SELECT created_at FROM sagaflow.unindexed LIMIT %s) waiting
"""
# The timeout frees the lock if this process freezes.
_TAKE_TURN = """
SELECT pg_try_advisory_xact_lock(CAST(CAST('sagaflow.id_block' AS regclass) AS integer), 0)
FROM set_config('idle_in_transaction_session_timeout', '20s', true)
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
_UNFOLDED = """
SELECT CAST(coalesce(json_agg(run_id), '[]') AS text) FROM sagaflow.unindexed WHERE NOT is_ascii
"""


class _Entry(NamedTuple):
    """A run in a block. The time is as PostgreSQL writes it."""

    created_at: str
    id: str


def pack(database: Database, limit: int = BATCH, *, enough: int = _ENOUGH) -> int:
    """Moves ids from `unindexed` into blocks, in one commit. Returns how many."""
    if not database.scalar(_IS_DUE, (enough, _LONGEST_WAIT, enough)):
        return 0
    # Above this level, reading the table would conflict with the starts that add to it.
    with read_committed(database) as transaction:
        if not transaction.scalar(_TAKE_TURN):
            return 0
        count, taken = json.loads(transaction.scalar(_TAKE, (limit,)))
        transaction.scalar(_PUT, (json.dumps(list(_blocks(taken)), ensure_ascii=False),))
        return int(count)


def whole(folded: str) -> str:
    """The part that only this whole id has."""
    return f"{_EDGE}{folded}{_EDGE}"


def looking_for(executor: Executor, part: str) -> dict[str, object]:
    """What `sagaflow.ids_with` needs to know about a folded part."""
    # What PostgreSQL makes of other letters than ASCII's depends on its locale.
    unfolded = json.loads(executor.scalar(_UNFOLDED))
    matched = [id for id in unfolded if part in whole(fold(id))]
    return {"part": part, "bits": _bits_to_test(part), "matched": matched}


def _blocks(taken: Iterable[tuple[str, str | None, str, str]]) -> Iterator[dict[str, object]]:
    """A block has one saga and one state, so that a search with those filters can skip it."""
    groups: dict[tuple[str, str | None], list[_Entry]] = defaultdict(list)
    for saga, state, created_at, id in taken:
        groups[saga, state].append(_Entry(created_at, id))
    for (saga, state), entries in groups.items():
        for chunk, has_room in _chunks(entries):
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


def _chunks(entries: Iterable[_Entry]) -> Iterator[tuple[list[_Entry], bool]]:
    """Each with whether it has room for more."""
    chunk, size = [], 0
    for entry in entries:
        chunk.append(entry)
        size += len(entry.id) + len(_EDGE)
        if size >= _BLOCK_CHARACTERS:
            yield chunk, False
            chunk, size = [], 0
    if chunk:
        yield chunk, True


def _joined(ids: Iterable[str]) -> str:
    return _EDGE.join(["", *map(fold, ids), ""])


def _signature(folded: str) -> bytearray:
    signature = bytearray(_SIGNATURE_BITS // 8)
    pieces = {folded[start : start + _LONGEST_PIECE] for start in range(len(folded))}
    for length in range(_LONGEST_PIECE - 1, -1, -1):
        for bit in _bits(pieces):
            signature[bit >> 3] |= 1 << (bit & 7)  # As get_bit numbers them.
        pieces = {piece[:length] for piece in pieces}
    return signature


def _bits_to_test(part: str) -> list[int]:
    """Those of its longest pieces first, since they rule out the most."""
    lengths = range(_LONGEST_PIECE, 0, -1)
    pieces = (part[start : start + n] for n in lengths for start in range(len(part) - n, -1, -1))
    return list(dict.fromkeys(_bits(pieces)))


def _bits(pieces: Iterable[str]) -> Iterator[int]:
    """Pieces of three have bits of their own. Most blocks have the same ones, so a longer piece
    that shared a bit with one would rule out no block."""
    for piece in pieces:
        number = crc32(piece.encode())
        if len(piece) == _MIDDLE_PIECE:
            yield _SHARED_BITS + number % (_SIGNATURE_BITS - _SHARED_BITS)
        else:
            yield number % _SHARED_BITS
        if len(piece) < _MIDDLE_PIECE:  # A search for it has few other bits to test.
            yield crc32(piece.encode(), 1) % _SHARED_BITS
