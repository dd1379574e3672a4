"""The function that lists the items of an `each`, and how its items are stored."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from sagaflow.core import plain
from sagaflow.core.annotations import is_awaitable, result_type
from sagaflow.core.codec import Codec
from sagaflow.core.definitions import Function, Query, Step
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.log import Log, Ref
from sagaflow.core.plan import name_of
from sagaflow.core.states import Outcome, Side

MAX_ITEMS = 10_000


class Over(Query):
    """Stores `[[model, item], ...]`.

    `over` is usually a lambda, with no annotation for its items to come back by. So a model
    is stored with its name, and found again among those that the saga's annotations mention.
    """

    side = Side.ITEMS

    def __init__(
        self, name: str, function: Function, step: Step[Any, Any], annotations: Iterable[Any]
    ) -> None:
        def list_items(ctx: object) -> object:
            # Here, so that a lazy query runs within the timeout and is retried if it fails.
            items = function(ctx)
            return items if is_awaitable(items) else _bounded(items)

        super().__init__(name, list_items, step)
        declared = result_type(function, f"The over= of each({step.name})")
        arguments = [each for each in get_args(declared) if each is not ...]
        self._codec = Codec(arguments[0] if len(arguments) == 1 else Any, "item", str(self))
        self._models: dict[str, Codec] = {}
        for model in _models_in([declared, *annotations], {}):
            with suppress(DefinitionError):
                self._models.setdefault(model.__qualname__, Codec(model, "item"))

    def store(self, value: object, log: Log) -> str:
        items = _bounded(value)
        if not isinstance(items, list):
            raise InvalidValue(f"over= must return a list of items, not {type(value).__name__}.")
        # An `each` inside another has a list for each outer item, and they share the limit.
        earlier = (ref for ref in log.attempts if name_of(ref.step) == self.name)
        if len(items) + sum(len(stored_items(log, ref) or ()) for ref in earlier) > MAX_ITEMS:
            raise InvalidValue(
                f"over= gave more than the limit of {MAX_ITEMS:,} items. "
                "Group them, or start a run for each with start_many."
            )
        room, rows = plain.MAX_BYTES, []
        for item in items:
            model, text = self._encode(item)
            room -= len(text.encode()) + 1
            if room < 0:
                raise InvalidValue("The items are over the limit of 1 MiB. List their ids.")
            rows.append(f"[{json.dumps(model)},{text}]")
        return f"[{','.join(rows)}]"

    def item(self, row: list[Any]) -> Any:
        model, tree = row
        if model is not None and model not in self._models:
            raise InvalidValue(f"The item is a {model}, which this code no longer mentions.")
        return (self._codec if model is None else self._models[model]).decode(json.dumps(tree))

    def _encode(self, item: object) -> tuple[str | None, str]:
        if self._codec.annotation is not Any:
            return None, self._codec.encode(item)
        codec = self._models.get(type(item).__qualname__)
        if codec and codec.annotation is type(item):
            return type(item).__qualname__, codec.encode(item)
        text = self._codec.encode(item)
        if model := _model_inside(item):
            raise InvalidValue(
                f"An item holds a {model}, which would come back as a dict. "
                "Make over= a function with a return annotation, such as list[Line]."
            )
        return None, text


def stored_items(log: Log, ref: Ref) -> list[list[Any]] | None:
    """The rows of the first listing that was recorded, if there is one yet."""
    listed = [a for a in log.attempts_of(ref) if a.outcome is Outcome.APPLIED and a.result]
    if not listed:
        return None
    first = min(listed, key=lambda attempt: attempt.end_seq or 0)
    if first.id not in log.parsed:
        log.parsed[first.id] = json.loads(first.result or "")
    rows: list[list[Any]] = log.parsed[first.id]
    return rows


def _bounded(items: object) -> object:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping | BaseModel):
        return items
    return list(islice(items, MAX_ITEMS + 1))


def _model_inside(value: object) -> str | None:
    if plain.fields_of(value) is not None:
        return type(value).__name__
    inner = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list | tuple | set) and isinstance(inner, Iterable):
        return next(filter(None, map(_model_inside, inner)), None)
    return None


def _models_in(annotations: Iterable[Any], found: dict[type, None]) -> dict[type, None]:
    for annotation in annotations:
        if get_origin(annotation) or not isinstance(annotation, type):
            _models_in(get_args(annotation), found)
        elif annotation not in found and issubclass(annotation, BaseModel):
            found[annotation] = None
            _models_in((field.annotation for field in annotation.model_fields.values()), found)
        elif annotation not in found and dataclasses.is_dataclass(annotation):
            found[annotation] = None
            with suppress(NameError):
                _models_in(get_type_hints(annotation).values(), found)
    return found
