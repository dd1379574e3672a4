"""Refuses a type when it is declared, if its values could not be stored or would not come back."""

import re
from enum import Enum
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.values import tagged
from sagaflow.core.values.classes import is_coding, is_model, parts_of

_USE_PLAIN_VALUES = "Use plain values, dataclasses or pydantic models; for an object, use its id."


class _StorableCheck(GenerateJsonSchema):
    """JSON Schema's generator, adjusted to fail on the types that cannot be stored."""

    def generator_schema(self, schema: Any) -> JsonSchemaValue:
        return self.handle_invalid_for_json_schema(schema, "an iterator")

    def is_subclass_schema(self, schema: Any) -> JsonSchemaValue:
        return self.handle_invalid_for_json_schema(schema, "a class")

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return {}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])


def adapter_for(annotation: Any, subject: str) -> pydantic.TypeAdapter[Any]:
    """`subject` is, for instance, "Step 'pay': its result type"."""
    refused = f"{subject} {annotation!r} cannot be stored"
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
        if why := _objection(annotation):
            raise DefinitionError(f"{refused}: {why}")
        adapter.json_schema(schema_generator=_StorableCheck)
    except pydantic.PydanticUserError as error:
        why = str(error).splitlines()[0].split(". ")[0]
        raise DefinitionError(f"{refused} ({why}). {_USE_PLAIN_VALUES}") from error
    return adapter


def _objection(annotation: Any) -> str | None:
    if any(map(is_coding, parts_of(annotation, into_models=False))):
        return (
            "outside a model, nothing tells whether a Base64 or Json value is still encoded. "
            "Declare the decoded type, such as bytes, or make it a field of a model."
        )
    for kind in parts_of(annotation):
        if _is_secret(kind):
            return f"it has a {kind.__name__}. {tagged.NO_SECRETS}"
        if isinstance(kind, type) and not _can_be_stored(kind):
            return f"it has a {kind.__name__}. {_USE_PLAIN_VALUES}"
    return None


def is_for_storage(annotation: Any) -> bool:
    """Not so a protocol, say, which only the type checker uses."""
    return any(
        is_model(each) or is_coding(each) or _is_secret(each) for each in parts_of(annotation)
    )


def _is_secret(part: object) -> bool:
    return isinstance(part, type) and issubclass(part, tagged.SECRETS)


def _can_be_stored(kind: type) -> bool:
    if issubclass(kind, Enum):
        try:
            tagged.dump(list(kind), "")
        except InvalidValue:
            return False
        return True
    if kind in (re.Pattern, pydantic.ImportString):
        return False
    # Such as AwareDatetime or Sequence: it has no instances, and stands for those of another class.
    stands_in = kind.__init__ is object.__init__ and kind.__new__ is object.__new__
    return (
        stands_in
        or kind in (Any, pydantic.IPvAnyAddress, pydantic.IPvAnyInterface, pydantic.IPvAnyNetwork)
        or is_model(kind)
        or issubclass(kind, tagged.KINDS)
    )
