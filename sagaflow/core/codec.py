"""Turns a value into stored text, and back into its annotated type."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from sagaflow.core import plain
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.redaction import without_values
from sagaflow.core.text import brief, describe


class _StorableCheck(GenerateJsonSchema):
    """A type that JSON Schema cannot describe cannot be stored either, with these corrections."""

    def generator_schema(self, schema: Any) -> JsonSchemaValue:
        return self.handle_invalid_for_json_schema(schema, "an iterator")

    def is_subclass_schema(self, schema: Any) -> JsonSchemaValue:
        return self.handle_invalid_for_json_schema(schema, "a class")

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return {}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])


class Codec:
    def __init__(self, annotation: Any, subject: str, owner: str = "") -> None:
        """`subject` starts the path in messages about a value: "input" or "result"."""
        self.annotation = annotation
        self._subject = subject
        self._adapter: TypeAdapter[Any] | None = None
        if annotation in (Any, object):
            return
        try:
            self._adapter = TypeAdapter(annotation)
            self._adapter.json_schema(schema_generator=_StorableCheck)
        except PydanticUserError as error:
            raise DefinitionError(
                f"{owner}: its {subject} type {annotation!r} cannot be stored "
                f"({str(error).splitlines()[0].split('. ')[0]}). "
                "Use plain values, dataclasses or pydantic models; for an object, use its id."
            ) from error

    def encode(self, value: object) -> str:
        try:
            text = plain.dump(value, self._subject)
            restored = self.decode(text)
            if self._adapter is None:
                return text
            # Nothing may be lost on the way: a subclass's fields, or which member of a union.
            _require_same(value, restored, (self._subject,))
            # One spelling for one value, so that a dict and its model start the same run.
            normal = plain.dump(restored, self._subject)
            return normal if normal == text or self._reads_as_itself(normal) else text
        except InvalidValue:
            raise
        except Exception as error:  # Properties and validators are the user's code.
            raise InvalidValue(f"{self._subject} cannot be stored: {describe(error)}") from error

    def decode(self, text: str) -> Any:
        try:
            value = plain.load(text)
            if self._adapter is None:
                return value
            return self._adapter.validate_python(value, strict=False, by_name=True)
        except ValidationError as error:
            # Not chained: pydantic's own message quotes the value, which may be private.
            raise InvalidValue(self._explain(error, text)) from None
        except Exception as error:
            raise InvalidValue(f"{self._subject} cannot be read: {describe(error)}") from error

    def accepts(self, value: object) -> bool:
        try:
            self.encode(value)
        except InvalidValue:
            return False
        return True

    def _reads_as_itself(self, text: str) -> bool:
        try:
            return plain.dump(self.decode(text), self._subject) == text
        except InvalidValue:
            return False

    def _explain(self, error: ValidationError, text: str) -> str:
        problems = [
            f"{plain.spell((self._subject, *problem['loc']))}: "
            + without_values(brief(problem["msg"], 200), [text])
            for problem in error.errors(include_input=False, include_url=False)[:5]
        ]
        name = getattr(self.annotation, "__name__", self.annotation)
        return f"{self._subject} does not fit {name}. " + "; ".join(problems)


def _require_same(given: object, restored: object, path: plain.Path, inside: bool = False) -> None:
    """Compares the models in `given`. What lies outside any model may be converted freely."""
    fields, restored_fields = plain.fields_of(given), plain.fields_of(restored)
    if fields is not None and restored_fields is not None:
        if type(given).__qualname__.split("[")[0] != type(restored).__qualname__.split("[")[0]:
            raise _changed(path, given, restored)
        inside = True
    left = given if fields is None else fields
    right = restored if restored_fields is None else restored_fields
    if isinstance(left, dict) and isinstance(right, dict):
        for key, item in left.items():
            if key in right:
                _require_same(item, right[key], (*path, key), inside)
            elif inside:
                raise _changed(path, given, restored)
    elif isinstance(left, list | tuple) and isinstance(right, list | tuple):
        if inside and len(left) != len(right):
            raise _changed(path, given, restored)
        for index, (item, restored_item) in enumerate(zip(left, right, strict=False)):
            _require_same(item, restored_item, (*path, index), inside)
    elif inside and plain.dump(given, "") != plain.dump(restored, "") and given != restored:
        raise _changed(path, given, restored)


def _changed(path: plain.Path, given: object, restored: object) -> InvalidValue:
    was, becomes = type(given).__name__, type(restored).__name__
    if was != becomes:
        return InvalidValue(
            f"{plain.spell(path)} is of type {was} but would be read back as {becomes}. "
            "Make the value and its annotation agree."
        )
    return InvalidValue(
        f"{plain.spell(path)} would be read back with another value. "
        "Its validators must leave a value that is already valid as it is."
    )
