"""Erases an ended run: its log, its tags, and the copies of its values in other tables."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sagaflow.core.declare.carrying import digests_of
from sagaflow.core.errors import MissingKey, RunNotFound
from sagaflow.core.log.log import FORMAT
from sagaflow.core.values import tagged
from sagaflow.core.values.encryption import Keys
from sagaflow.store import encrypted
from sagaflow.store.db.database import Executor
from sagaflow.store.runs import to_json

# The tag of a run of sagaflow's own that has copies of another's values: that run's id, or a key.
COPY_OF = "sagaflow.copy_of"
# Of each digest. A whole one would confirm a guess at the value. These still tell a repeat from a
# new use of the id, which must not pass for done.
_DIGITS = 4


class Erasable(NamedTuple):
    """A run as it stands before it is erased. Its values are as they are stored."""

    id: str
    version: int
    obstacle: str | None
    idle_for: float
    is_pruned: bool
    is_erased: bool
    input: str
    carried: str | None
    received: str | None  # The digest of the event that started it.
    events: list[list[Any]]  # The arguments of `_event_stub`.


def with_copies(executor: Executor, id: str) -> list[Erasable]:
    """The run comes first."""
    rows = json.loads(executor.scalar("SELECT sagaflow.erasable(%s)", (id,)) or "[]")
    if not rows or rows[0][0] != id:
        raise RunNotFound(f"There is no run {id!r}.")
    return [Erasable(*row) for row in rows]


def erase(executor: Executor, keys: Keys, runs: Sequence[Erasable], by: str) -> bool:
    """All of them, or none if one has changed since it was read."""
    stubs = [_stub(keys, run, by) for run in runs]
    return bool(executor.scalar("SELECT sagaflow.erase(%s, %s)", (to_json(stubs), FORMAT)))


def _stub(keys: Keys, run: Erasable, by: str) -> dict[str, object]:
    """What cannot be decrypted is erased all the same, and then nothing counts as its repeat."""
    id, input = run.id, ""
    with suppress(MissingKey):
        text = keys.decrypt(run.input, "input", id)
        input = _shortened(text if run.is_pruned else tagged.digest(text))
    return {
        "id": id,
        "version": run.version,
        "input": keys.encrypt(input, "input", id),
        "carried": _carried(keys, id, run.carried, run.is_pruned),
        "received": run.received and _event_digest(keys, run.received, id),
        "events": [_event_stub(keys, *each) for each in run.events],
        "entry": to_json(encrypted.entry_data(keys.encrypt, {"by": by}, id, run.version + 1)),
    }


def _event_stub(keys: Keys, id: str, digest: str, carried: str | None, pruned: bool) -> object:
    return id, _event_digest(keys, digest, id), _carried(keys, id, carried, pruned)


def _carried(keys: Keys, id: str, stored: str | None, pruned: bool) -> str | None:
    try:
        digests = digests_of(keys.decrypt(stored, "carried", id), pruned=pruned, digits=_DIGITS)
    except MissingKey:
        return None
    return keys.encrypt(digests, "carried", id)


def _event_digest(keys: Keys, stored: str, id: str) -> str:
    try:
        return keys.encrypt(_shortened(keys.decrypt(stored, "digest", id)), "digest", id)
    except MissingKey:
        return "unknown"


def _shortened(digests: str) -> str:
    return " ".join(each[:_DIGITS] for each in digests.split())
