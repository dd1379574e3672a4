"""The search for runs in flight, and kept signals, whose values this code cannot read."""

import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.queries import Over
from sagaflow.core.errors import UNKNOWN_FORMAT, InvalidValue, MissingKey, Unreadable
from sagaflow.core.log.address import Address
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.log import FORMAT
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import EntryType
from sagaflow.core.values.codec import Codec
from sagaflow.core.views.readability import Lack, read_result
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import health, matches, runs
from sagaflow.store.runs import Loaded

_PAGE = 200
_UNREAD = (*UNKNOWN_FORMAT, MissingKey)


class _Cause(NamedTuple):
    """Why a run cannot be read."""

    words: str
    lacks_key: bool = False


def unreadable_runs(engine: Engine) -> Iterator[tuple[bool, str, int, str]]:
    """For each cause: whether it is a key, its words, how many live runs have it, and one."""
    found: dict[_Cause, list[str]] = {}
    ids = health.live_runs(engine.database)
    for start in range(0, len(ids), _PAGE):
        for id, cause in _causes(engine, _suspects(engine, ids[start : start + _PAGE])):
            found.setdefault(cause, []).append(id)
    return ((cause.lacks_key, cause.words, len(ids), ids[0]) for cause, ids in found.items())


def unreadable_signals(engine: Engine) -> Iterator[tuple[str, int, str]]:
    """Each name, with how many are kept that no wait of that name can read, and one's match."""
    waits = engine.catalog.matched_waits()
    for name in sorted({wait.name for wait in waits}):
        codecs = [wait.codec for wait in waits if wait.name == name]
        unread = [
            each.match.value
            for each in matches.kept(engine.database, engine.keys, None, [name])
            if not any(each.stored and _reads(codec, each.stored[0]) for codec in codecs)
        ]
        if unread:
            yield name, len(unread), unread[0]


def _reads(codec: Codec, stored: str) -> bool:
    try:
        codec.decode(stored)
    except InvalidValue:
        return False
    return True


def _suspects(engine: Engine, ids: list[str]) -> list[str]:
    """Those with anything that a plain reading fails on. Only they are worth loading."""
    catalog, decrypt, plans = engine.catalog, engine.keys.decrypt, {}
    heads, attempts, entries = health.stored_values(engine.database, ids)
    suspects = set()
    for id, saga, format, plan, input, carried in heads:
        try:
            plans[id] = saga, Plan.parse(plan)
            text = decrypt(input, "input", id)
            if saga in catalog.sagas:
                catalog.sagas[saga].codec.decode(text)
            if format > FORMAT or catalog.carriers.lacking(decrypt(carried, "carried", id)):
                suspects.add(id)
        except _UNREAD:
            suspects.add(id)
    for rows, parse in ((attempts, Contract.parse), (entries, EntryType)):
        for id, seq, step, role, words, stored in rows:
            try:
                parse(words)
                if not (result := decrypt(stored, "result", id, seq)):
                    continue
                address = Address.parse(step, role)
                if isinstance(over := catalog.action(address), Over):
                    for item in json.loads(result):
                        over.item(item)
                else:
                    read_result(catalog, *plans[id], address, result)
            except _UNREAD:
                suspects.add(id)
    return sorted(suspects)


def _causes(engine: Engine, ids: list[str]) -> Iterator[tuple[str, _Cause]]:
    try:
        page = runs.load_many(engine.database, engine.keys, ids) if ids else {}
    except Unreadable as error:
        if len(ids) == 1:
            keyless = _Cause(str(error).rstrip("."), lacks_key=True)
            newer = _Cause("a newer release of sagaflow has written to it")
            yield ids[0], keyless if isinstance(error, MissingKey) else newer
            return
        for id in ids:
            yield from _causes(engine, [id])
        return
    for id, loaded in page.items():
        log = loaded.log
        if lack := engine.try_reading(log, partial(_lack, loaded, engine.catalog)):
            yield id, _Cause(f"saga {log.saga!r}: {lack.what}")


def _lack(run: Loaded, catalog: Catalog) -> Lack | None:
    """As a worker would find before it claims, but for every item at once."""
    log = run.log
    if log.pruned_at is not None:
        return None
    what = "input"
    try:
        if saga := catalog.sagas.get(log.saga):
            saga.codec.decode(log.input)
        what = "items"
        for address in log.attempts.addresses():
            if isinstance(over := catalog.action(address), Over):
                for item in log.attempts.items(address) or ():
                    over.item(item)
    except InvalidValue as error:
        return Lack(f"this code cannot read the stored {what}", str(error))
    return run.unread.lack(log, catalog)
