"""Signals and answers as an operator sends them, and lists those that no run has taken."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from sagaflow.core.changes.matches import BY_KEY, BY_MATCH, Match
from sagaflow.core.declare.outcomes import Applied, Rejected
from sagaflow.core.log.states import EntryType, Reason, RunState
from sagaflow.core.text.ids import check_key, check_match
from sagaflow.core.values import tagged
from sagaflow.core.values.encryption import UNREADABLE
from sagaflow.runtime.engine import matching
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import matches
from sagaflow.store.runs import Loaded


class Receipt(NamedTuple):
    """What became of a signal or an answer. Only one that has found its run has a `run_id`."""

    fate: Literal["taken", "kept", "repeat", "contradiction"]
    run_id: str | None = None
    state: RunState | None = None
    detail: str = ""


@dataclass(frozen=True)
class KeptItem:
    """A signal, or the answers for one key or match, that no run has taken."""

    signal: str | None  # Its name, unless it is an answer.
    match: str | None
    key: str | None
    since: datetime
    outcomes: list[str]  # Of answers: each is "applied" or "rejected".
    values: list[str]  # As JSON: the payload, or each answer's result or reason. They are private.

    @property
    def stored_under(self) -> Match:
        return _under(self.signal, self.match, self.key)


def send_signal(engine: Engine, name: str, payload: object, match: str) -> Receipt:
    before = _Before(engine, _under(name, match, None))
    return before.receipt(matching.signal(engine, name, payload, match, None))


def send_answer(
    engine: Engine, outcome: Applied[object] | Rejected, key: str | None, match: str | None, by: str
) -> Receipt:
    before = _Before(engine, _under(None, match, key))
    return before.receipt(matching.answer(engine, outcome, key, match, None, by))


def listed(
    engine: Engine,
    limit: int | None,
    *,
    signal: str | None = None,
    answers: bool = False,
    match: str | None = None,
    key: str | None = None,
    older_than: timedelta | None = None,
) -> list[KeptItem]:
    """The oldest first."""
    engine.store.require_schema()
    names = [signal] if signal else [BY_KEY] if key else [BY_MATCH, BY_KEY] if answers else None
    value = check_key(key) if key else match and check_match(match)
    age = older_than.total_seconds() if older_than else 0
    found = matches.kept(engine.database, engine.keys, limit, names, value, age)
    return [_item(each) for each in found]


def discard(engine: Engine, items: Sequence[KeptItem]) -> int:
    """Leaves any that has been taken since it was listed, or has had another answer."""
    return matches.discard(engine.database, {e.stored_under: len(e.values) for e in items})


def _under(signal: str | None, match: str | None, key: str | None) -> Match:
    if match is None:
        return Match(BY_KEY, check_key(key))
    return Match(signal or BY_MATCH, check_match(match))


def _item(kept: matches.Kept) -> KeptItem:
    (name, value), since = kept.match, kept.since.astimezone(UTC)
    if kept.stored is None:
        outcomes, values = ["unknown"] * kept.count_kept, [json.dumps(UNREADABLE)] * kept.count_kept
    elif kept.match.is_for_signal:
        values = list(map(_plain, kept.stored))
    else:
        said = [json.loads(each) for each in kept.stored]
        outcomes = ["rejected" if "rejected" in each else "applied" for each in said]
        values = [_plain(each.get("result") or json.dumps(each["rejected"])) for each in said]
    if kept.match.is_for_signal:
        return KeptItem(name, value, None, since, [], values)
    match, key = (None, value) if name == BY_KEY else (value, None)
    return KeptItem(None, match, key, since, outcomes, values)


def _plain(stored: str) -> str:
    """Without the names of its classes, or its digests."""
    return tagged.dump(tagged.load(stored), "value")


class _Before:
    """How things stood before sending, from which to tell what the sending changed."""

    def __init__(self, engine: Engine, match: Match) -> None:
        engine.store.require_schema()
        self._database, self._keys, self._match = engine.database, engine.keys, match
        self._kept, holder = self._kept_now(), matches.holder_of(engine.database, match)
        self._version = engine.load(holder.run_id).log.version if holder else 0

    def _kept_now(self) -> list[str]:
        name, value = self._match
        found = matches.kept(self._database, self._keys, 1, [name], value)
        return [text for each in found for text in each.stored or ()]

    def receipt(self, run: Loaded | None) -> Receipt:
        if run is None:
            if (kept := self._kept_now()) and kept == self._kept:
                return Receipt("repeat")
            return Receipt("contradiction" if len(kept) > 1 else "kept")
        holder = matches.holder_of(self._database, self._match)
        log, address = run.log, holder and holder.address
        for letter in log.dead_letters.values():
            is_new = letter.seq > self._version and letter.address == address
            if is_new and letter.reason is Reason.CONTRADICTION:
                return Receipt("contradiction", log.id, log.state, letter.detail)
        news = (
            each.type
            for each in log.entries
            if each.seq > self._version and each.address == address
        )
        taken = not {EntryType.ANSWER, EntryType.SIGNAL}.isdisjoint(news)
        return Receipt("taken" if taken else "repeat", log.id, log.state)
