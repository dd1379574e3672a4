"""Erases an ended run: its log, its tags, and the copies of its values in other tables."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from sagaflow.core.declare.carrying import digests_of
from sagaflow.core.errors import MissingKey, RunNotFound
from sagaflow.core.log.log import FORMAT
from sagaflow.core.text.printing import literal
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

_Shorten = Callable[[str], str | None]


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
    events: list[list[Any]]  # Each one's id, digest, carried values, and whether it is pruned.


def with_copies(executor: Executor, id: str) -> list[Erasable]:
    """The run comes first."""
    rows = json.loads(executor.scalar("SELECT sagaflow.erasable(%s)", (id,)) or "[]")
    if not rows or rows[0][0] != id:
        raise RunNotFound(f"There is no run {literal(id)}.")
    return [Erasable(*row) for row in rows]


def stubs_of(keys: Keys, runs: Sequence[Erasable], by: str, *, key_is_lost: bool) -> str:
    """What is to be left of them. Raises `MissingKey`, unless that key is lost.

    Of what cannot be decrypted nothing is left, and so nothing counts as its repeat.
    """

    def shortened(stored: str | None, name: str, id: str, shorten: _Shorten) -> str | None:
        try:
            return keys.encrypt(stored and shorten(keys.decrypt(stored, name, id)), name, id)
        except MissingKey:
            if key_is_lost:
                return None if name == "carried" else "unknown"
            raise

    def carried(stored: str | None, id: str, pruned: bool) -> str | None:
        return shortened(stored, "carried", id, partial(digests_of, pruned=pruned, digits=_DIGITS))

    return to_json(
        [
            {
                "id": run.id,
                "version": run.version,
                "input": shortened(run.input, "input", run.id, _cut if run.is_pruned else _digest),
                "carried": carried(run.carried, run.id, run.is_pruned),
                "received": shortened(run.received, "digest", run.id, _cut),
                "events": [
                    (id, shortened(digest, "digest", id, _cut), carried(values, id, pruned))
                    for id, digest, values, pruned in run.events
                ],
                "entry": to_json(
                    encrypted.entry_data(keys.encrypt, {"by": by}, run.id, run.version + 1)
                ),
            }
            for run in runs
        ]
    )


def erase(executor: Executor, stubs: str) -> bool:
    """All of them, or none if one has changed since it was read."""
    return bool(executor.scalar("SELECT sagaflow.erase(%s, %s)", (stubs, FORMAT)))


def _digest(input: str) -> str:
    return _cut(tagged.digest(input))


def _cut(digests: str) -> str:
    return " ".join(each[:_DIGITS] for each in digests.split())
