"""Reads JSON that comes from outside, without losing an amount's digits or a repeated key."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin

from pydantic import RootModel

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief
from sagaflow.core.values import classes

PLACEHOLDER = "JSON"  # In a suggested command, where its reader is to put a value.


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


@dataclass(frozen=True)
class Typed:
    """A value as a person typed it: JSON, or text with no quotes. Its type tells `12` from "12"."""

    text: str

    def read(self, annotation: Any = Any) -> Any:
        text = self.text.removeprefix("\ufeff").strip()
        if text == PLACEHOLDER:
            raise InvalidValue(f"{PLACEHOLDER} only marks the place. Put the value there.")
        if text in ("", "null") or text.startswith(("{", "[", '"')):
            return read_typed_json(text)
        # Python's spelling or a shell's quotes, which must not be stored as if they were meant.
        if text in ("None", "True", "False") or text.startswith("'"):
            raise InvalidValue(
                f"{brief(text, 40)} is not JSON, which has true, false, null and double quotes."
            )
        if is_text(annotation):
            return text
        try:
            return read_typed_json(text)
        except InvalidValue:
            return text


@dataclass(frozen=True)
class TypedFields:
    """A model as a person typed it, field by field. A field that is left blank is left out."""

    texts: Mapping[str, str]

    def read(self, annotation: Any) -> Any:
        fields, found = fields_to_type(annotation), TypedObject()
        for name, text in self.texts.items():
            try:
                if text.strip():
                    found[name] = Typed(text).read(
                        fields[name].annotation if name in fields else Any
                    )
            except InvalidValue as error:
                raise InvalidValue(f"{name}: {error}") from None
        return found if found or len(_choices(annotation)) == len(_members(annotation)) else None


def is_text(annotation: Any) -> bool:
    """Whether only a string will do, or else None."""
    kinds = [
        type(each) if get_origin(choice) is Literal else each
        for choice in _choices(annotation)
        for each in (get_args(choice) if get_origin(choice) is Literal else [choice])
    ]
    return bool(kinds) and all(isinstance(kind, type) and issubclass(kind, str) for kind in kinds)


def fields_to_type(annotation: Any) -> dict[str, classes.Field]:
    """Of a model, a dataclass or a TypedDict, which may be optional. Any other type has none."""
    match _choices(annotation):
        case [type() as kind] if not issubclass(kind, RootModel):
            return {name: each for name, each in classes.declared_fields(kind).items() if each.init}
    return {}


def type_name(annotation: Any) -> str:
    """For a person who is to type such a value."""
    names = (
        each.__name__ if isinstance(each, type) else re.sub(r"\b\w+\.(?=\w)", "", str(each))
        for each in _choices(annotation)
    )
    return " or ".join(names) or "None"


def _members(annotation: Any) -> list[Any]:
    annotation = classes.unwrap(annotation)[0]
    return [classes.unwrap(each)[0] for each in classes.members_of(annotation) or [annotation]]


def _choices(annotation: Any) -> list[Any]:
    return [each for each in _members(annotation) if each is not type(None)]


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
