"""Reads JSON that comes from outside, without losing an amount's digits or a repeated key."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief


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
