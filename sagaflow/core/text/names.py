"""What to tell a person who gave a name that nothing has."""

from collections.abc import Collection

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief

_NAMES_SHOWN = 30


def listed(names: Collection[str]) -> str:
    shown = ", ".join(sorted(names)[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
    return shown or "none"


def in_another_case(name: str, known: Collection[str]) -> list[str]:
    return [each for each in known if each != name and each.casefold() == name.casefold()]


def suggest(name: str, known: Collection[str]) -> str:
    alike = in_another_case(name, known)
    return f"Did you mean {listed(alike)}?" if alike else f"There are: {listed(known)}."


def require_among(name: str, what: str, known: Collection[str]) -> None:
    if name not in known:
        raise InvalidValue(f"There is no {what} {brief(name, 100)!r}. {suggest(name, known)}")
