"""Turns a value into stored text, and back into its annotated type."""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from sagaflow.core import plain
from sagaflow.core.classes import classes_in, fields_of
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.losses import require_classes, require_same
from sagaflow.core.text import brief, describe

_READ_BACK_AS_GIVEN = (int, bool, type(None))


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
    def __init__(
        self,
        annotation: Any,
        subject: str,
        owner: str = "",
        *,
        mentioned: Iterable[Any] = (),
        if_untyped: str | None = None,
    ) -> None:
        """`subject` starts the path in messages about a value: "input" or "result".

        With no annotation, the classes in `mentioned` still come back. Any other comes back
        as plain data or, given the advice `if_untyped`, is refused.
        """
        self.annotation = annotation
        self._subject = subject
        self._mentioned = (annotation, *mentioned)
        self._if_untyped = if_untyped
        self._builders: dict[str, TypeAdapter[Any]] = {}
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
        if type(value) is self.annotation and self.annotation in _READ_BACK_AS_GIVEN:
            return plain.dump(value, self._subject)
        try:
            if self._adapter is None:
                return self._encode_untyped(value)
            try:
                return self._encode_typed(value, ())
            except InvalidValue as refusal:
                # Some annotations cannot pick the class from plain data: Literal[Kind.A], or a
                # union of look-alikes. Then the classes' names are stored too.
                with suppress(InvalidValue):
                    return self._encode_typed(value, set(self._classes.values()))
                raise refusal from None
        except InvalidValue:
            raise
        except Exception as error:  # Properties and validators are the user's code.
            raise InvalidValue(f"{self._subject} cannot be stored: {describe(error)}") from error

    def decode(self, text: str) -> Any:
        try:
            value = plain.load(text, self._build)
            if self._adapter is None:
                return value
            return self._adapter.validate_python(value, strict=False, by_name=True)
        except ValidationError as error:
            # Not chained: pydantic's own message quotes the value, which may be private.
            raise InvalidValue(self._explain(error)) from None
        except Exception as error:
            raise InvalidValue(f"{self._subject} cannot be read: {describe(error)}") from error

    def accepts(self, value: object) -> bool:
        try:
            self.encode(value)
        except InvalidValue:
            return False
        return True

    def same(self, stored: str, text: str, value: object = None) -> bool:
        """Whether `stored`, perhaps by older code, means the same as `text`, made from `value`."""
        if stored == text or plain.fingerprint(stored) == plain.fingerprint(text):
            return True
        try:
            # The model may have gained a default since. And what a default makes afresh each
            # time, such as an id, is no difference.
            again = self.encode(value) if isinstance(value, dict) else text
            texts = (self.encode(self.decode(stored)), text, again)
        except InvalidValue:
            return False
        return _same_but_for(*(json.loads(plain.fingerprint(each)) for each in texts))

    @cached_property
    def _classes(self) -> dict[str, type]:
        return classes_in(self._mentioned, {})

    def _build(self, name: str, value: object) -> object:
        if name not in self._classes:
            if self._adapter is None and self._if_untyped:
                raise InvalidValue(f"it is a {name}, which this code no longer mentions")
            return value
        if name not in self._builders:
            self._builders[name] = TypeAdapter(self._classes[name])
        return self._builders[name].validate_python(value, strict=False, by_name=True)

    def _encode_untyped(self, value: object) -> str:
        text = plain.dump(value, self._subject, set(self._classes.values()))
        restored = self.decode(text)
        if self._if_untyped:
            require_classes(value, restored, (self._subject,), self._if_untyped)
            require_same(value, restored, (self._subject,))
        return text

    def _encode_typed(self, value: object, named: Container[type]) -> str:
        path = (self._subject,)
        text = plain.dump(value, self._subject, named)
        restored = self.decode(text)
        require_same(value, restored, path)
        if type(restored) in (str, int, bool, type(None)) and restored == value:
            return text
        # One spelling for one value, so that a dict and its model start the same run, and a
        # default that is made afresh is made once.
        normal = plain.dump(restored, self._subject, named)
        if normal != text:
            with suppress(InvalidValue):
                require_same(restored, self.decode(normal), path, inside=True)
                return normal
        if fields_of(value) is None:  # A model has been compared already.
            require_same(restored, self.decode(text), path, inside=True)
        return text

    def _explain(self, error: ValidationError) -> str:
        problems = [
            f"{plain.spell((self._subject, *problem['loc']))}: {brief(problem['msg'], 200)}"
            for problem in error.errors(include_input=False, include_url=False)[:5]
        ]
        name = getattr(self.annotation, "__name__", self.annotation)
        return f"{self._subject} does not fit {name}. " + "; ".join(problems)


def _same_but_for(stored: Any, one: Any, other: Any) -> bool:
    """Whether `stored` is `one`, wherever `one` and `other` agree."""
    trees = (stored, one, other)
    if one != other and all(isinstance(tree, dict) for tree in trees):
        return stored.keys() == one.keys() and all(
            _same_but_for(stored[key], one[key], other.get(key)) for key in one
        )
    if one != other and all(isinstance(tree, list) for tree in trees):
        return len(stored) == len(one) and all(map(_same_but_for, *trees))
    return bool(one != other or json.dumps(stored) == json.dumps(one))
