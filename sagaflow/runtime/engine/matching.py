"""Takes a signal or an answer to the run that holds its match, or keeps it until one does."""

import json
from collections.abc import Callable
from functools import partial

from sagaflow.core.changes.answers import said_in
from sagaflow.core.changes.coordinate import News
from sagaflow.core.changes.matches import BY_KEY, BY_MATCH, Found, Match
from sagaflow.core.changes.signals import Answered, Signalled
from sagaflow.core.declare.options import check_name
from sagaflow.core.declare.outcomes import Applied, Rejected
from sagaflow.core.errors import DefinitionError, InvalidValue, SignalRefused
from sagaflow.core.text.ids import check_key, check_match
from sagaflow.core.values.codec import Codec, Untyped
from sagaflow.core.values.sameness import Sending
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import matches
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.runs import Loaded


def signal(
    engine: Engine, name: str, payload: object, match: object, joined: CallerTransaction | None
) -> Loaded | None:
    try:
        wanted = Match(check_name(name, "a signal"), check_match(match))
    except DefinitionError as error:
        raise InvalidValue(str(error)) from None

    def keep(executor: Executor) -> Found:
        sent = Sending(_payload_codec(engine, executor, name), payload)
        found = matches.keep(executor, engine.keys, wanted, sent.text)
        if not (found.holder or sent.repeats(found.kept[0])):
            raise SignalRefused(
                f"Signal {name!r} is already kept for match {wanted.value!r}, with another "
                "payload. The first stands."
            )
        return found

    return _deliver(engine, wanted, partial(Signalled, name, payload), keep, joined)


def answer(
    engine: Engine,
    outcome: object,
    key: object,
    match: object,
    joined: CallerTransaction | None,
    by: str | None = None,
) -> Loaded | None:
    if not isinstance(outcome, Applied | Rejected):
        raise InvalidValue(
            f"An answer is Applied(result) or Rejected(reason), not {type(outcome).__name__}. "
            "While the provider has not decided, send none."
        )
    if (key is None) == (match is None):
        raise InvalidValue(
            "An answer needs either key=, the action's ctx.key, or match=, as given to Pending."
        )
    wanted = Match(BY_KEY, check_key(key)) if match is None else Match(BY_MATCH, check_match(match))

    def keep(executor: Executor) -> Found:
        return matches.keep(executor, engine.keys, wanted, json.dumps(said_in(outcome, None)))

    return _deliver(engine, wanted, partial(Answered, outcome, by=by), keep, joined)


def _deliver(
    engine: Engine,
    match: Match,
    news: Callable[[Found], News],
    keep: Callable[[Executor], Found],
    joined: CallerTransaction | None,
) -> Loaded | None:
    """None if it was kept."""
    joined = joined or engine.host.connection()
    engine.store.require_schema(joined)
    executor = joined or engine.database
    found = matches.find(executor, engine.keys, match)
    if not (found.holder or (found := keep(executor)).holder):
        if joined:
            joined.note_write()
        return None
    assert found.holder is not None
    run = engine.change(found.holder.run_id, news(found), joined)
    matches.forget_taken(executor, [found])
    return run


def _payload_codec(engine: Engine, executor: Executor, name: str) -> Codec:
    """A misspelt name is refused, unless this program may simply lack the saga."""
    waits = engine.catalog.matched_waits()
    codecs = [wait.codec for wait in waits if wait.name == name]
    if not codecs and engine.catalog.sagas and not matches.is_in_use(executor, name):
        known = ", ".join(sorted({wait.name for wait in waits})) or "none"
        raise SignalRefused(f"No saga has a wait_for({name!r}) with match=. There are: {known}.")
    agree = codecs and all(codec.annotation == codecs[0].annotation for codec in codecs)
    return codecs[0] if agree else Untyped("payload")
