"""The view decorators, in any framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Generic

from sagaflow.core.errors import DefinitionError
from sagaflow.guard import rules
from sagaflow.guard.exchange import Caller, Exchange, Response

View = Callable[..., Any]


class ViewGuard(ABC, Generic[Response]):
    def __init__(self, caller: Callable[..., Caller]) -> None:
        if not callable(caller):
            raise DefinitionError(
                "caller= takes a function that returns the id of the authenticated caller, so "
                f"that nobody gets another's stored response, not {type(caller).__name__}."
            )
        self._caller = caller
        self._steps: set[str] = set()
        self._compensations: set[str] = set()

    @abstractmethod
    def _exchange(self, *view_arguments: Any) -> Exchange[Response]: ...

    def step(self, operation: str) -> Callable[[View], Callable[..., Response]]:
        """The view takes effect once for each caller's `Idempotency-Key`."""
        self._declare(operation, self._steps)
        return self._decorator(operation, lambda exchange, view: exchange.step(operation, view))

    def compensation(self, operation: str, *, of: str) -> Callable[[View], Callable[..., Response]]:
        """The view undoes the step that `Compensates-Key` names, whose response is `step`."""
        _require(of, self._steps, "step")  # A misspelt step would never have anything to undo.
        self._declare(operation, self._compensations)
        return self._decorator(
            operation, lambda exchange, view: exchange.compensation(operation, of, view)
        )

    def verify_view(self, operation: str) -> Callable[..., Response]:
        """A view that tells what became of the `Idempotency-Key` that it is sent."""
        _require(operation, self._steps | self._compensations, "operation")

        def verify(*args: Any, **kwargs: Any) -> Response:
            return self._exchange(*args).verify(operation)

        verify.__name__ = f"verify_{operation}".replace(".", "_")  # Flask's endpoint.
        return verify

    def _declare(self, operation: str, among: set[str]) -> None:
        if rules.check_operation(operation) in self._steps | self._compensations:
            raise DefinitionError(f"This guard already has {operation!r}. Choose another name.")
        among.add(operation)

    def _decorator(
        self, operation: str, serve: Callable[[Exchange[Response], View], Response]
    ) -> Callable[[View], Callable[..., Response]]:
        def decorate(view: View) -> Callable[..., Response]:
            rules.check_handler(operation, view)

            @wraps(view)
            def guarded_view(*args: Any, **kwargs: Any) -> Response:
                return serve(self._exchange(*args), partial(view, *args, **kwargs))

            return guarded_view

        return decorate


def _require(operation: str, declared: set[str], kind: str) -> None:
    if operation not in declared:
        raise DefinitionError(
            f"This guard has no {kind} {operation!r}. Declare it first, or use one of: "
            f"{', '.join(sorted(declared)) or '(none yet)'}."
        )
