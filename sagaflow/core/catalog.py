"""Everything that one program has declared, by name."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sagaflow.core.codec import Codec
from sagaflow.core.definitions import Action, Step, require_flow
from sagaflow.core.errors import DefinitionError
from sagaflow.core.log import Ref
from sagaflow.core.options import Duration, check_name, seconds
from sagaflow.core.plan import Plan
from sagaflow.core.states import Side


@dataclass(frozen=True)
class SagaDefinition:
    name: str
    plan: Plan
    codec: Codec
    deadline: float | None


class Catalog:
    def __init__(self) -> None:
        self.actions: dict[str, Action[Any, Any]] = {}
        self.sagas: dict[str, SagaDefinition] = {}
        self._subscribers: list[Callable[[Action[Any, Any]], None]] = []

    def subscribe(self, subscriber: Callable[[Action[Any, Any]], None]) -> None:
        """Tells it of every action, declared so far or later."""
        for action in self.actions.values():
            subscriber(action)
        self._subscribers.append(subscriber)

    def add_action(self, action: Action[Any, Any]) -> None:
        if (taken := self.actions.get(action.name)) is not None:
            raise DefinitionError(
                f"{action}: that name is already used in {taken.function.__module__}. "
                "Names are stored, so each must be unique: give one of them name=."
            )
        for subscriber in self._subscribers:
            subscriber(action)
        self.actions[action.name] = action

    def add_saga(
        self, name: str, flow: object, input_type: Any, deadline: Duration | None
    ) -> SagaDefinition:
        subject = f"Saga {check_name(name, 'a saga')!r}"
        if name in self.sagas:
            raise DefinitionError(f"{subject}: that name is already used. Choose another.")
        steps = require_flow(flow).parts()
        self._check_steps(subject, steps)
        self.sagas[name] = SagaDefinition(
            name,
            Plan(
                tuple(step.name for step in steps),
                {step.name: step.queue for step in steps if step.queue},
            ),
            (_inferred_codec(steps) or Codec(Any, "input"))
            if input_type is None
            else Codec(input_type, "input", subject),
            None if deadline is None else seconds(deadline, f"{subject}: deadline", positive=True),
        )
        return self.sagas[name]

    def step(self, name: str) -> Step[Any, Any] | None:
        action = self.actions.get(name)
        return action if isinstance(action, Step) else None

    def action(self, ref: Ref) -> Action[Any, Any] | None:
        step = self.step(ref.step)
        return step if step is None or ref.side is Side.STEP else step.undo

    def input_codec(self, saga: str, ref: Ref) -> Codec | None:
        """A worker that has the step but not its saga goes by the step's annotation."""
        if saga in self.sagas:
            return self.sagas[saga].codec
        step = self.step(ref.step)
        return _inferred_codec([step]) if step else None

    def _check_steps(self, subject: str, steps: Iterable[Step[Any, Any]]) -> None:
        seen = set()
        for step in steps:
            if self.actions.get(step.name) is not step:
                raise DefinitionError(
                    f"{subject}: step {step.name!r} was declared on another Sagaflow."
                )
            if step.name in seen:
                raise DefinitionError(
                    f"{subject}: step {step.name!r} appears twice. A step has one key and one "
                    "result in a run, so declare a second one under another name=."
                )
            seen.add(step.name)
            if not (step.undo or step.terms.irreversible or step.terms.harmless):
                raise DefinitionError(
                    f"{subject}: step {step.name!r} does not say what a rollback should do with "
                    f"it. Declare @{step.name}.compensation(...) above the saga, or give the "
                    "step irreversible=True or harmless=True."
                )


def _inferred_codec(steps: Iterable[Step[Any, Any]]) -> Codec | None:
    """The `Order` of `Context[Order]`, if all the steps that name a type agree."""
    named = [step.input_type for step in steps if step.input_type is not Any]
    if named and all(each == named[0] for each in named):
        with suppress(DefinitionError):  # A protocol, say, which only the type checker uses.
            return Codec(named[0], "input")
    return None
