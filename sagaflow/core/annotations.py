"""Reads the types that a function declares for its result and its context."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import SimpleNamespace
from typing import Any, TypeGuard, get_args, get_origin, get_type_hints

from sagaflow.core.errors import DefinitionError


def result_type(function: Callable[..., Any], subject: str) -> Any:
    try:
        annotation = _resolve(function, inspect.signature(function).return_annotation)
    except NameError as error:
        raise DefinitionError(
            f"{subject}: its result type cannot be found ({error}). Define or import that type "
            "at module level, above the step and not under TYPE_CHECKING."
        ) from error
    if get_origin(annotation) in (Awaitable, Coroutine):
        return get_args(annotation)[-1]
    return annotation


def input_type(function: Callable[..., Any]) -> Any:
    """The `Order` of `ctx: Context[Order]`, or Any."""
    parameter = next(iter(inspect.signature(function).parameters.values()))
    try:
        arguments = get_args(_resolve(function, parameter.annotation))
    except NameError:  # It may well be imported for the type checker alone.
        return Any
    return arguments[0] if arguments else Any


def is_awaitable(value: object) -> TypeGuard[Awaitable[object]]:
    """Not by its class alone: a framework's proxy has every special method, whatever it wraps."""
    return isinstance(value, Awaitable) and hasattr(value, "__await__")


def _resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """One annotation on its own, so that another that cannot be resolved does no harm."""
    if annotation is inspect.Signature.empty:
        return Any
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, scope, include_extras=True)["it"]
