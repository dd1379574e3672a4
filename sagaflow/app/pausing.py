"""Pauses and resumes a provider, by its name as a person types it."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Literal

from sagaflow.app.run import local_user
from sagaflow.core.changes.moves import check_note
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.providers import Provider
from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import providers

_NAMES_SHOWN = 30


def move(
    engine: Engine,
    provider: str | Provider,
    move: Literal["pause", "resume"],
    by: str | None,
    note: str | None,
) -> tuple[str, bool]:
    """The provider's name, and whether anything has changed."""
    check_note(note)
    engine.store.require_schema()
    name = provider_named(engine.catalog, provider, providers.states(engine.database, engine.keys))
    signature = brief(by or local_user(), 200)
    note = brief(note) if note else None
    return name, providers.move(engine.database, engine.keys, name, move, signature, note)


def provider_named(catalog: Catalog, given: object, stored: Collection[str]) -> str:
    """Refuses a name that nothing has, since pausing that would stop no call.

    `stored` are those that the database knows, which other code may have declared.
    """
    if isinstance(given, Provider):
        return given.name
    if not isinstance(given, str):
        raise InvalidValue(f"Give a provider or its name, not {given!r}.")
    typed, declared = given.strip(), catalog.provider_names()
    known = sorted({*declared, *stored})
    fitting = [typed] if typed in known else [n for n in known if n.casefold() == typed.casefold()]
    action = catalog.actions.get(fitting[0] if len(fitting) == 1 else typed)
    if action and action.name not in declared:
        raise InvalidValue(
            f"{action} calls provider {action.provider_name!r}. Give that name, which stands for "
            "all its actions."
        )
    if len(fitting) == 1:
        return fitting[0]
    near = fitting or get_close_matches(typed[:200], known) or known
    raise InvalidValue(
        f"There is no provider {brief(typed, 100)!r}. "
        + (f"Use one of: {', '.join(near[:_NAMES_SHOWN])}." if near else "No step is declared.")
    )
