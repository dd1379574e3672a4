"""The function that lists the items of an `each`, and how its items are stored."""

import inspect
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, get_args

from pydantic import BaseModel

from sagaflow.core.declare.annotations import is_awaitable, result_type
from sagaflow.core.declare.definitions import Function, Query, Step
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.contract import most_cautious
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import Role
from sagaflow.core.values import tagged
from sagaflow.core.values.codec import Codec

MAX_ITEMS = 10_000
_ANNOTATE = "Make over= a function with a return annotation, such as list[Line]."


class Over(Query):
    """`over` is usually a lambda, with no annotation for its items to come back by.

    Their classes are then looked for among those that the saga's own annotations mention.
    """

    role = Role.ITEMS

    def __init__(
        self, name: str, function: Function, steps: list[Step[Any, Any]], annotations: Iterable[Any]
    ) -> None:
        def list_items(ctx: object) -> object:
            # Here, so that a lazy query runs within the timeout and is retried if it fails.
            items = function(ctx)
            return items if is_awaitable(items) else _bounded(items)

        step = steps[0]
        super().__init__(name, list_items, step)
        self._over = function
        # Without the list, none of the steps runs.
        self.contract = replace(
            self.contract, if_fails=most_cautious(s.contract.if_fails for s in steps)
        )
        declared = result_type(function, f"The over= of each({step.name})")
        arguments = [each for each in get_args(declared) if each is not ...]
        item_type = arguments[0] if len(arguments) == 1 else Any
        self._codec = Codec(
            item_type, "item", str(self), mentioned=[declared, *annotations], if_untyped=_ANNOTATE
        )

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._over)

    def store(self, value: object, log: Log) -> str:
        items = _bounded(value)
        if not isinstance(items, list):
            raise InvalidValue(f"over= must return a list of items, not {type(value).__name__}.")
        # An `each` inside another has a list for each outer item, and they share the limit.
        if len(items) + log.attempts.items_listed[self.name] > MAX_ITEMS:
            raise InvalidValue(
                f"over= gave more than the limit of {MAX_ITEMS:,} items. "
                "Group them, or start a run for each with start_many."
            )
        room, texts = tagged.MAX_BYTES, []
        for item in items:
            texts.append(self._codec.encode(item))
            room -= len(texts[-1].encode()) + 1
            if room < 0:
                raise InvalidValue("The items are over the limit of 1 MiB. List their ids.")
        return f"[{','.join(texts)}]"

    def item(self, stored: object) -> Any:
        return self._codec.decode(json.dumps(stored))


def _bounded(items: object) -> object:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping | BaseModel):
        return items
    return list(islice(items, MAX_ITEMS + 1))
