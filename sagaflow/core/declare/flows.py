"""What a saga is made of besides steps: each with its listing, parallel, sleep and wait_for."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar, get_args, overload

from pydantic import BaseModel

from sagaflow.core.declare.annotations import is_awaitable, result_type
from sagaflow.core.declare.context import Context, HasResult
from sagaflow.core.declare.definitions import Flow, Function, Query, Step, checked, require_flow
from sagaflow.core.declare.options import Duration, check_name, seconds
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.log.contract import most_cautious
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import Role
from sagaflow.core.values import tagged
from sagaflow.core.values.codec import Codec

In = TypeVar("In")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Each(Flow[In], HasResult[Result]):
    """What `each` declares."""

    body: Flow[In]
    over: Function
    concurrency: int


@dataclass(frozen=True, eq=False)
class Parallel(Flow[In]):
    """What `parallel` declares."""

    branches: tuple[Flow[In], ...]


@dataclass(frozen=True, eq=False)
class Sleep(Flow[Any]):
    """What `sleep` declares."""

    seconds: float
    name: str | None


@dataclass(frozen=True, eq=False)
class Wait(Flow[Any], HasResult[Result]):
    """What `wait_for` declares."""

    name: str
    timeout: float
    codec: Codec


@overload
def each(
    step: Step[In, Result],
    *,
    over: Callable[[Context[In]], Iterable[object] | Awaitable[Iterable[object]]],
    concurrency: int = 1,
) -> Each[In, list[Result]]: ...
@overload
def each(
    step: Flow[In],
    *,
    over: Callable[[Context[In]], Iterable[object] | Awaitable[Iterable[object]]],
    concurrency: int = 1,
) -> Each[In, Any]: ...
def each(step: Flow[Any], *, over: Function, concurrency: int = 1) -> Each[Any, Any]:
    """Runs a step, or a chain, once for each item of `over(ctx)`, which is evaluated once."""
    if type(concurrency) is not int or concurrency < 1:
        raise DefinitionError(
            f"each(): concurrency must be a whole number from 1, not {concurrency!r}."
        )
    return Each(require_flow(step), checked(over, "The over= of each()"), concurrency)


def parallel(*branches: Flow[In]) -> Parallel[In]:
    """Runs the branches at once, and goes on when all are done."""
    if not branches:
        raise DefinitionError("parallel() needs its branches, as in parallel(a, b | c).")
    return Parallel(tuple(require_flow(branch) for branch in branches))


def sleep(duration: Duration, *, name: str | None = None) -> Sleep:
    """A durable timer, which holds no worker."""
    name = None if name is None else check_name(name, "a sleep")
    return Sleep(seconds(duration, "sleep(): the duration"), name)


@overload
def wait_for(name: str, *, timeout: Duration, payload: type[Result]) -> Wait[Result]: ...
@overload
def wait_for(name: str, *, timeout: Duration, payload: Any = Any) -> Wait[Any]: ...
def wait_for(name: str, *, timeout: Duration | None = None, payload: Any = Any) -> Wait[Any]:
    """Waits for `run.signal(name, payload)`, and fails like a step after `timeout`."""
    subject = f"wait_for({check_name(name, 'a wait')!r})"
    if timeout is None:
        raise DefinitionError(f"{subject} needs timeout=, or a lost signal would hold it for ever.")
    limit = seconds(timeout, f"{subject}: timeout", positive=True)
    return Wait(name, limit, Codec(Any if payload is None else payload, "payload", subject))


MAX_ITEMS = 10_000
_ANNOTATE = "Make over= a function with a return annotation, such as list[Line]."


class Over(Query):
    """The function that lists the items of an `each`, and how its items are stored.

    It is usually a lambda, with no annotation for its items to come back by. Their classes are
    then looked for among those that the saga's own annotations mention.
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
