"""Compares a value with what it would be read back as, and names the first thing lost."""

import math
from decimal import Decimal

from sagaflow.core.errors import InvalidValue
from sagaflow.core.values import tagged
from sagaflow.core.values.classes import fields_of, needs_its_class


def require_same(given: object, restored: object, path: tagged.Path, inside: bool = False) -> None:
    """Inside a model nothing may change. Outside one, data may be converted to its annotation."""
    if given is restored:
        return
    fields, restored_fields = fields_of(given, derived=True), fields_of(restored, derived=True)
    if fields is not None and restored_fields is not None:
        if type(given).__qualname__.split("[")[0] != type(restored).__qualname__.split("[")[0]:
            raise _changed(path, given, restored)
        inside = True
    left = given if fields is None else fields
    right = restored if restored_fields is None else restored_fields
    if isinstance(left, dict) and isinstance(right, dict):
        for key, item in left.items():
            if key in right:
                require_same(item, right[key], (*path, key), inside)
            elif inside:
                raise _changed(path, given, restored)
    elif isinstance(left, list | tuple) and isinstance(right, list | tuple):
        if inside and len(left) != len(right):
            raise _changed(path, given, restored)
        for index, (item, restored_item) in enumerate(zip(left, right, strict=False)):
            require_same(item, restored_item, (*path, index), inside)
    elif inside:
        if given != restored and tagged.dump(given, "") != tagged.dump(restored, ""):
            raise _changed(path, given, restored)
    elif _lost_digits(given, restored):
        raise _changed(path, given, restored)


def _lost_digits(given: object, restored: object) -> bool:
    if isinstance(given, Decimal | int) and isinstance(restored, float):
        return not math.isnan(restored) and Decimal(repr(restored)) != given
    return False


def require_classes(given: object, restored: object, path: tagged.Path, fix: str) -> None:
    """For a value with no annotation: it must not arrive as a bare dict, tuple or enum value."""
    if needs_its_class(given) and type(given) is not type(restored):
        raise InvalidValue(
            f"{tagged.spell(path)} is a {type(given).__name__}, and would come back as a plain "
            f"{type(restored).__name__}. {fix}"
        )
    if isinstance(given, dict) and isinstance(restored, dict):
        for (key, item), restored_item in zip(given.items(), restored.values(), strict=False):
            require_classes(item, restored_item, (*path, key), fix)
    elif isinstance(given, list | tuple) and isinstance(restored, list | tuple):
        for index, (item, restored_item) in enumerate(zip(given, restored, strict=False)):
            require_classes(item, restored_item, (*path, index), fix)


def _changed(path: tagged.Path, given: object, restored: object) -> InvalidValue:
    was, becomes = type(given).__name__, type(restored).__name__
    if was != becomes:
        return InvalidValue(
            f"{tagged.spell(path)} is of type {was} but would be read back as {becomes}. "
            "Make the value and its annotation agree."
        )
    return InvalidValue(
        f"{tagged.spell(path)} would be read back with another value. Make the value and its "
        "annotation agree."
    )
