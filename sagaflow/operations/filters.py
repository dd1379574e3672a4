"""Refuses a filter that names nothing, since its empty list would read as "all is well"."""

from collections.abc import Collection

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import queries

_NAMES_SHOWN = 30


def check_filters(engine: Engine, saga: str | None, action: str | None = None) -> None:
    """A name that only the database still has is known too."""
    catalog = engine.catalog
    if saga is not None and saga not in catalog.sagas:
        _require(saga, "saga", {*catalog.sagas, *queries.saga_names(engine.database)})
    if action is not None:
        pauses = (name for each in catalog.sagas.values() for name in each.plan.pauses)
        known = {*catalog.actions, *pauses}
        if (name := action.partition("[")[0]) not in known:
            _require(name, "action", known | queries.actions_with_dead_letters(engine.database))


def _require(name: str, what: str, known: Collection[str]) -> None:
    if name in known:
        return
    alike = [each for each in known if each.casefold() == name.casefold()]
    names = sorted(alike or known)
    shown = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
    hint = f"Did you mean {shown}?" if alike else f"There are: {shown or 'none'}."
    raise InvalidValue(f"There is no {what} {brief(name, 100)!r}. {hint}")
