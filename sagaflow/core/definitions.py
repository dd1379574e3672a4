"""Steps, compensations and chains, as a program declares them."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

from sagaflow.core.annotations import input_type, result_type
from sagaflow.core.codec import Codec
from sagaflow.core.errors import DefinitionError
from sagaflow.core.options import CompensationOptions, Options, StepOptions, check_name
from sagaflow.core.outcomes import Applied, NotApplied
from sagaflow.core.states import Side

if TYPE_CHECKING:
    from sagaflow.core.context import Context

In = TypeVar("In")
Result = TypeVar("Result")
Function = Callable[..., Any]
Answer = Applied[Result] | NotApplied
Verifier: TypeAlias = "Callable[[Context[In]], Answer[Result] | Awaitable[Answer[Result]]]"


class Action(Generic[In, Result]):
    """What a step and a compensation have in common."""

    side: ClassVar[Side]
    _known_options: ClassVar[frozenset[str]]
    _default_attempts: ClassVar[int]

    def __init__(self, function: Function, options: Mapping[str, Any]) -> None:
        name = options.get("name")
        if name is None:
            name = getattr(function, "__name__", "<lambda>")
            if name == "<lambda>":
                raise DefinitionError(f"A {self.side} made from {function!r} needs name=.")
        self.name = check_name(name, f"a {self.side}")
        self.function = _checked(function, str(self))
        self.__doc__ = function.__doc__
        self._options = Options(str(self), options, self._known_options)
        self.terms = self._options.terms(self._default_attempts)
        self.backoff = self._options.duration("backoff", 1)
        self.backoff_max = self._options.duration("backoff_max", max(300, self.backoff))
        self.rejected_on = self._options.rejected_on()
        self.queue = self._options.queue()
        self.verifier: Function | None = None

    def verify(self, function: "Verifier[In, Result]") -> "Verifier[In, Result]":
        """Declares the function that asks the provider whether this action was applied."""
        if self.terms.atomic:
            raise DefinitionError(
                f"{self}: it is atomic, so the log always knows its outcome. Remove its verify."
            )
        if self.verifier is not None:
            raise DefinitionError(f"{self}: it already has a verify. Keep one.")
        self.verifier = _checked(function, f"The verify of {self.name!r}")
        return function

    def __call__(self, ctx: "Context[In]") -> Any:
        return self.function(ctx)

    def __str__(self) -> str:
        return f"{self.side.capitalize()} {self.name!r}"

    def __repr__(self) -> str:
        return f"<{self}>"


class Compensation(Action[In, object]):
    side = Side.COMPENSATION
    _known_options = CompensationOptions.__optional_keys__
    _default_attempts = 20

    def __init__(self, function: Function, options: Mapping[str, Any]) -> None:
        super().__init__(function, options)
        self.safe_if_absent = self._options.flag("safe_if_absent")


class Flow(Generic[In]):
    """Anything that `|` joins."""

    def parts(self) -> "tuple[Step[Any, Any], ...]":
        raise NotImplementedError

    def __or__(self, other: "Flow[In]") -> "Chain[In]":
        return Chain((*self.parts(), *require_flow(other).parts()))

    def __ror__(self, other: "Flow[In]") -> "Chain[In]":
        return require_flow(other) | self


class Chain(Flow[In]):
    def __init__(self, parts: "tuple[Step[Any, Any], ...]") -> None:
        self._parts = parts

    def parts(self) -> "tuple[Step[Any, Any], ...]":
        return self._parts

    def __repr__(self) -> str:
        return f"<Chain {' | '.join(part.name for part in self._parts)}>"


class Step(Action[In, Result], Flow[In]):
    side = Side.STEP
    _known_options = StepOptions.__optional_keys__
    _default_attempts = 10

    def __init__(
        self,
        function: Function,
        options: Mapping[str, Any],
        register: Callable[[Action[Any, Any]], None],
    ) -> None:
        super().__init__(function, options)
        self.codec = Codec(result_type(function, str(self)), "result", str(self))
        self.input_type = input_type(function)
        self.undo: Compensation[In] | None = None
        self._register = register
        register(self)

    def compensation(
        self, /, *bare: Function, **options: Unpack[CompensationOptions]
    ) -> Callable[[Callable[["Context[In]"], object]], Compensation[In]]:
        """Declares the action that undoes this step."""

        def declare(function: Function) -> Compensation[In]:
            undo: Compensation[In] = Compensation(function, options)
            if self.undo is not None:
                raise DefinitionError(f"{self}: {self.undo.name!r} already compensates it.")
            if self.terms.irreversible:
                raise DefinitionError(
                    f"{self}: it is irreversible, so {undo.name!r} would never run. "
                    "Remove one or the other."
                )
            self._register(undo)
            self.undo = undo
            self.terms = replace(
                self.terms, compensation=undo.name, safe_if_absent=undo.safe_if_absent
            )
            return undo

        return declare(*bare) if bare else declare  # type: ignore[return-value]

    def parts(self) -> "tuple[Step[Any, Any], ...]":
        return (self,)


class StepDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[["Context[In]"], Awaitable[Result]], /
    ) -> Step[In, Result]: ...
    @overload
    def __call__(self, function: Callable[["Context[In]"], Result], /) -> Step[In, Result]: ...


def require_flow(value: object) -> Flow[Any]:
    if isinstance(value, Flow):
        return value
    if isinstance(value, Compensation):
        raise DefinitionError(f"{value} does not go in a chain: it runs when its step is undone.")
    raise DefinitionError(
        f"A saga is made of steps joined with |, not {value!r}. Declare it with @sagas.step(...)."
    )


def _checked(function: Function, subject: str) -> Function:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{subject}: calling a generator runs nothing. Use return.")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise DefinitionError(
            f"{subject}: it must be a function of one argument, the context."
        ) from None
    return function
