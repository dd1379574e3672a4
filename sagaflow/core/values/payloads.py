"""An event's payload as plain data, for subscribers that know it only by their own models."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from sagaflow.core.errors import InvalidValue
from sagaflow.core.values import tagged
from sagaflow.core.values.classes import SEQUENCES, fields_of, is_model, mentions_validators
from sagaflow.core.values.fidelity import require_same


def dump_payload(payload: object) -> str:
    text = tagged.dump(payload, "payload")
    sendable = _sendable(payload, ("payload",))
    return text if sendable is payload else tagged.dump(sendable, "payload")


def _sendable(value: Any, path: tagged.Path) -> object:
    """A subscriber validates what it gets, so a model goes as the input that would build it."""
    if is_model(type(value)):
        adapter = _adapter_if_it_converts(value.__class__)
        return value if adapter is None else _as_input(value, adapter, path)
    if not isinstance(value, (Mapping, *SEQUENCES)):
        return value
    items = dict(value.items() if isinstance(value, Mapping) else enumerate(value))
    sendable = {key: _sendable(item, (*path, key)) for key, item in items.items()}
    if all(sendable[key] is item for key, item in items.items()):
        return value
    if isinstance(value, Mapping):
        return sendable
    return tuple(sendable.values()) if isinstance(value, tuple) else list(sendable.values())


@cache
def _adapter_if_it_converts(kind: type) -> TypeAdapter[Any] | None:
    if mentions_validators(kind):
        with suppress(PydanticUserError):  # Then no subscriber has it as its input either.
            return TypeAdapter(kind)
    return None


def _as_input(model: object, adapter: TypeAdapter[Any], path: tagged.Path) -> object:
    for spell in (lambda: model, lambda: adapter.dump_python(model, round_trip=True)):
        with suppress(Exception):  # Validators and serializers are the user's code.
            data = tagged.load(tagged.dump(spelled := spell(), "payload"))
            read = adapter.validate_python(data, strict=False, by_name=True)
            require_same(fields_of(model), fields_of(read), path, inside=True)
            return spelled
    raise InvalidValue(
        f"{tagged.spell(path)} is a {type(model).__name__}, whose validators would change or "
        "refuse it when a subscriber reads it. Publish a dict of what it was built from."
    )
