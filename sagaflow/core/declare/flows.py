"""What a saga is made of besides steps: each, parallel, sleep and wait_for."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from sagaflow.core.declare.context import Context, HasResult
from sagaflow.core.declare.definitions import Flow, Function, Step, checked, require_flow
from sagaflow.core.declare.options import Duration, check_name, seconds
from sagaflow.core.errors import DefinitionError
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
