"""The classes that plain data cannot tell apart: models, enums and named tuples."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel


def fields_of(value: object, *, derived: bool = False) -> Mapping[str, object] | None:
    """What a dataclass or pydantic model is built from; None for anything else.

    With `derived`, also the fields that it sets for itself.
    """
    if isinstance(value, BaseModel):
        # A None that was never set stays unset, or `exclude_unset` would turn it into "erase".
        given = {name: getattr(value, name) for name in type(value).model_fields}
        kept = {k: v for k, v in given.items() if v is not None or k in value.model_fields_set}
        return {**kept, **(value.model_extra or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        wanted = (field for field in dataclasses.fields(value) if field.init or derived)
        return {field.name: getattr(value, field.name, None) for field in wanted}
    return None


def needs_its_class(value: object) -> bool:
    """Whether it would be of no use as the plain data that it is stored as."""
    if isinstance(value, Enum):
        return not isinstance(value, str | int)
    return fields_of(value) is not None or (isinstance(value, tuple) and hasattr(value, "_fields"))


def classes_in(annotations: Iterable[Any], found: dict[str, type]) -> dict[str, type]:
    """By name, which unlike a path survives moving the module."""
    for annotation in annotations:
        if isinstance(annotation, Enum):  # In a Literal.
            annotation = type(annotation)
        classes_in(get_args(annotation), found)
        kind = get_origin(annotation) or annotation
        if not isinstance(kind, type) or kind.__qualname__ in found:
            continue
        if issubclass(kind, BaseModel):
            found[kind.__qualname__] = kind
            classes_in((field.annotation for field in kind.model_fields.values()), found)
        elif issubclass(kind, Enum) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            found[kind.__qualname__] = kind
            with suppress(NameError):
                classes_in(get_type_hints(kind).values(), found)
    return found
