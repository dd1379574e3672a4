"""Everything that one program has declared, by name."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from sagaflow.core.declare.carrying import Carriers
from sagaflow.core.declare.compile import Compiler
from sagaflow.core.declare.definitions import (
    Action,
    Function,
    Query,
    Step,
    checked,
    require_input_type,
)
from sagaflow.core.declare.flows import Wait
from sagaflow.core.declare.options import Duration, check_name, seconds
from sagaflow.core.declare.providers import Provider
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.log.address import Address
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import Kind, Role
from sagaflow.core.text.ids import check_id
from sagaflow.core.text.tags import tags_to_store
from sagaflow.core.values.codec import Codec, Untyped

_GIVE_INPUT = "Give the saga input=, with the type of its input."


@dataclass(frozen=True)
class SagaDefinition:
    """A declared saga: its plan, and what a start needs to know."""

    name: str
    plan: Plan
    codec: Codec
    deadline: float | None
    lock: Function | None
    tags: Function | None
    waits: Mapping[str, Wait[Any]]

    def lock_and_tags(self, input: str) -> tuple[str | None, dict[str, str]]:
        """From the stored input, so that a dict and its model get the same."""
        value = self.codec.decode(input) if self.lock or self.tags else None
        try:
            tags = tags_to_store(self.tags(value)) if self.tags else {}
        except InvalidValue as error:
            raise InvalidValue(f"The tags= of saga {self.name!r}: {error}") from None
        return self.lock_key(value), tags

    def lock_key(self, input: object) -> str | None:
        key = self.lock(input) if self.lock else None
        if key is None:
            return None
        if isinstance(key, bool) or not isinstance(key, str | int | UUID):
            raise InvalidValue(
                f"The lock= of saga {self.name!r} must return a str, int, UUID or None, "
                f"not {type(key).__name__}. Join several parts into one string."
            )
        return check_id(str(key).strip(), "A lock's key")


class Catalog:
    """The actions, sagas, providers, carried values and subscriptions of one Sagaflow."""

    def __init__(self) -> None:
        self.actions: dict[str, Action[Any, Any]] = {}
        self.sagas: dict[str, SagaDefinition] = {}
        self.providers: dict[str, Provider] = {}
        self.carriers = Carriers()
        self._queries: dict[str, Query] = {}  # Those of flows, by every name they answer to.
        self.subscriptions: dict[str, str] = {}  # The event that starts a saga, by its name.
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
        if action.provider and self.providers.get(action.provider.name) is not action.provider:
            self.add_provider(action.provider)  # One of another Sagaflow.
        if action.provider is None and action.name in self.providers:
            raise _shared_name(action)
        for subscriber in self._subscribers:
            subscriber(action)
        self.actions[action.name] = action

    def add_provider(self, provider: Provider) -> Provider:
        if provider.name in self.providers:
            raise DefinitionError(
                f"{provider}: that name is already used. Declare it once, and import that."
            )
        if (action := self.actions.get(provider.name)) and action.provider is None:
            raise _shared_name(action)
        self.providers[provider.name] = provider
        return provider

    def provider_names(self) -> set[str]:
        """The declared ones, and the actions that are their own."""
        return {*self.providers, *(action.provider_name for action in self.actions.values())}

    def add_saga(
        self,
        name: str,
        flow: object,
        input_type: Any = None,
        deadline: Duration | None = None,
        lock: Function | None = None,
        on_rollback: object = None,
        on_compensated: object = None,
        tags: Function | None = None,
    ) -> SagaDefinition:
        subject = f"Saga {check_name(name, 'a saga')!r}"
        if name in self.sagas:
            raise DefinitionError(f"{subject}: that name is already used. Choose another.")
        compiler = Compiler(name, self.actions)
        plan = compiler.plan(flow, on_rollback, on_compensated)
        if input_type is None:
            require_input_type(compiler.steps, subject)
            codec = _inferred_codec(compiler.steps) or Codec(Any, "input", if_untyped=_GIVE_INPUT)
        else:
            codec = Codec(input_type, "input", subject)
        saga = SagaDefinition(
            name,
            plan,
            codec,
            None if deadline is None else seconds(deadline, f"{subject}: deadline", positive=True),
            None if lock is None else checked(lock, f"The lock= of saga {name!r}", "the input"),
            None if tags is None else checked(tags, f"The tags= of saga {name!r}", "the input"),
            compiler.waits,
        )
        codecs = [codec, *(step.codec for step in compiler.steps)]
        codecs += [wait.codec for wait in compiler.waits.values()]
        for query, names in compiler.queries([c.annotation for c in codecs]):
            self.add_action(query)
            self._queries |= dict.fromkeys(names, query)
        self.sagas[name] = saga
        return saga

    def step(self, name: str) -> Step[Any, Any] | None:
        action = self.actions.get(name)
        return action if isinstance(action, Step) else None

    def action(self, address: Address) -> Action[Any, Any] | None:
        step = self.actions.get(address.name)
        if not isinstance(step, Step):
            return self._queries.get(address.name) if address.role is not Role.STEP else None
        if address.role is Role.STEP:
            return step
        return step.undo if address.role is Role.COMPENSATION else step.condition

    def can_share_a_loop(self, address: Address, kind: Kind | None = Kind.CALL) -> bool:
        action = self.action(address)
        return action is not None and kind is not None and action.can_share_a_loop(kind)

    def input_codec(self, saga: str, address: Address) -> Codec | None:
        """A worker that has the step but not its saga goes by the step's annotation."""
        if saga in self.sagas:
            return self.sagas[saga].codec
        step = self.step(address.name)
        return _inferred_codec([step]) if step else None

    def payload_codec(self, saga: str, wait: str) -> Codec:
        waits = self.sagas[saga].waits if saga in self.sagas else {}
        return waits[wait].codec if wait in waits else Untyped("payload")

    def matched_waits(self) -> list[Wait[Any]]:
        """Those that a signal can find by a match."""
        return [wait for saga in self.sagas.values() for wait in saga.waits.values() if wait.match]


def _shared_name(action: Action[Any, Any]) -> DefinitionError:
    return DefinitionError(
        f"{action} names no provider, so it is one of its own, but a declared provider has that "
        "name too. Give the action provider=, or rename the provider."
    )


def _inferred_codec(steps: Iterable[Step[Any, Any]]) -> Codec | None:
    """The `Order` of `Context[Order]`, if all the steps that name a type agree."""
    named = [step.input_type for step in steps if step.input_type is not Any]
    if named and all(each == named[0] for each in named):
        with suppress(DefinitionError):  # A protocol, say, which only the type checker uses.
            return Codec(named[0], "input")
    return None
