"""Reads the types that a function declares for its result and its context."""

import inspect
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeGuard, get_args, get_origin, get_type_hints

from sagaflow.core.errors import DefinitionError


def result_type(function: Callable[..., Any], subject: str) -> Any:
    try:
        annotation = _resolve(function, inspect.signature(function).return_annotation)
    except ValueError:  # A built-in with no signature.
        return Any
    except NameError as error:
        raise DefinitionError(
            f"{subject}: its result type cannot be found ({error}). Define or import that type "
            "above the step and not under TYPE_CHECKING."
        ) from error
    if get_origin(annotation) in (Awaitable, Coroutine):
        return get_args(annotation)[-1]
    return annotation


def input_type(function: Callable[..., Any]) -> Any:
    """The `Order` of `ctx: Context[Order]`, or Any."""
    try:
        parameter = next(iter(inspect.signature(function).parameters.values()))
        arguments = get_args(_resolve(function, parameter.annotation))
    except (NameError, ValueError):  # Imported for the type checker alone, or a built-in.
        return Any
    return arguments[0] if arguments else Any


def is_awaitable(value: object) -> TypeGuard[Awaitable[object]]:
    """Not by its class alone: a framework's proxy has every special method, whatever it wraps."""
    return isinstance(value, Awaitable) and hasattr(value, "__await__")


def _resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """One annotation on its own, so that another that cannot be resolved does no harm."""
    if annotation is inspect.Signature.empty:
        return Any
    holder, scope = SimpleNamespace(__annotations__={"it": annotation}), _globals_of(function)
    nearby: dict[str, Any] = {}
    if isinstance(annotation, str):  # It may name a class of the function that is declaring it.
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_globals is scope and frame.f_locals is not scope:
                nearby = {**frame.f_locals, **nearby}
    return get_type_hints(holder, scope, nearby, include_extras=True)["it"]


def _globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _globals_of(function.func)
    return getattr(function, "__globals__", None) or getattr(
        type(function).__call__, "__globals__", {}
    )
