"""Values as people type them into a command, a variable or a form."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import Any

from sagaflow.core.errors import InvalidValue
from sagaflow.core.terms import MAX_DURATION
from sagaflow.core.text import brief

_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {unit: size for size, units in _UNITS.items() for unit in units.split()}


def read_duration(text: str) -> timedelta:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", text.strip().lower())
    if not match or match[2] not in _SECONDS:
        raise InvalidValue(
            f"'{brief(text, 40)}' is not a duration. Give a number and a unit: 90s, 45m, 12h, 30d."
        )
    if match[2] == "m" and "M" in text:  # Read as minutes, 6M would prune half a year's history.
        raise InvalidValue(
            f"'{brief(text, 40)}' could be minutes or months. Write minutes as 6m, months as 180d."
        )
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > MAX_DURATION:
        raise InvalidValue(f"'{brief(text, 40)}' is over the limit of 10 years.")
    return timedelta(seconds=seconds)


class TypedObject(dict[str, Any]):
    """A JSON object that a person typed. Every key in it was meant, so none may be dropped."""


class _Written(float):
    """A float, which a `Decimal` field takes with the digits that it was written with."""

    digits: str

    def __str__(self) -> str:
        return self.digits


def read_json(text: str) -> Any:
    return _read(text, None)


def read_typed_json(text: str) -> Any:
    """For a command's option or a form's field."""
    return _read(text, _typed_object)


def _read(text: str, objects: Callable[[list[tuple[str, Any]]], object] | None) -> Any:
    try:
        return json.loads(
            text.removeprefix("\ufeff"), parse_float=_number, object_pairs_hook=objects
        )
    except InvalidValue:
        raise
    except RecursionError:
        raise InvalidValue("The JSON is nested too deep.") from None
    except (ValueError, ArithmeticError) as error:
        raise InvalidValue(f"That is not JSON ({error}).") from None


def _typed_object(pairs: list[tuple[str, Any]]) -> TypedObject:
    found = TypedObject()
    for key, value in pairs:
        if key in found:
            raise InvalidValue(f"The JSON has the key {brief(key, 40)!r} twice. Keep one.")
        found[key] = value
    return found


def _number(digits: str) -> float | Decimal:
    """A float, unless that would lose digits of an amount."""
    if Decimal(repr(float(digits))) != Decimal(digits):
        return Decimal(digits)
    if "e" in digits.lower():
        return float(digits)
    number = _Written(digits)
    number.digits = digits
    return number
