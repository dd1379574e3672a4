"""Finds runs in flight whose stored values this code cannot read."""

from collections.abc import Iterator
from functools import partial

from sagaflow.core.catalog import Catalog
from sagaflow.core.errors import InvalidValue
from sagaflow.core.formats import RunTooNew
from sagaflow.core.items import Over, stored_items
from sagaflow.core.log import Log
from sagaflow.core.readability import Lack, unreadable
from sagaflow.runtime.engine import Engine
from sagaflow.store import health, runs

_PAGE = 50


def unreadable_runs(engine: Engine) -> Iterator[tuple[str, int, str]]:
    """Each cause, with how many runs have it and one of them. It reads every live run."""
    found: dict[str, list[str]] = {}
    ids = health.live_runs(engine.database)
    for start in range(0, len(ids), _PAGE):
        for id, cause in _causes(engine, ids[start : start + _PAGE]):
            found.setdefault(cause, []).append(id)
    return ((cause, len(ids), ids[0]) for cause, ids in found.items())


def _causes(engine: Engine, ids: list[str]) -> Iterator[tuple[str, str]]:
    try:
        page = runs.load_many(engine.database, ids)
    except RunTooNew:
        if len(ids) == 1:
            yield ids[0], "a newer release of sagaflow has written to it"
            return
        for id in ids:
            yield from _causes(engine, [id])
        return
    for id, loaded in page.items():
        log = loaded.log
        if lack := engine.try_reading(log, partial(_lack, log, engine.catalog)):
            yield id, f"saga {log.saga!r}: {lack.what}"


def _lack(log: Log, catalog: Catalog) -> Lack | None:
    """As a worker would find before it claims, but for every item at once."""
    if log.pruned_at is not None:
        return None
    what = "input"
    try:
        if saga := catalog.sagas.get(log.saga):
            saga.codec.decode(log.input)
        what = "items"
        for ref in log.attempts:
            if isinstance(over := catalog.action(ref), Over):
                for item in stored_items(log, ref) or ():
                    over.item(item)
    except InvalidValue as error:
        return Lack(f"this code cannot read the stored {what}", str(error))
    return unreadable(log, catalog)
