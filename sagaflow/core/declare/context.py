"""What an action is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Never, Protocol, cast, overload

from typing_extensions import TypeVar

from sagaflow.core.errors import SagaflowError
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.log.plan import RepeatNode
from sagaflow.core.log.states import Cause
from sagaflow.core.text.times import moment
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.copies import Decode
from sagaflow.core.values.envelope import Event

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

In_co = TypeVar("In_co", covariant=True, default=Any)
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class TimeBounds(Protocol):
    """The engine's time, which a worker knows only to within a round trip."""

    def earliest(self) -> float: ...

    def latest(self) -> float: ...


class HasResult(Generic[Result_co]):
    """Anything that `result()` takes."""


class Judged:
    """Anything that `succeeded()` takes."""


class JudgedByItem(Judged):
    """What `succeeded()` answers with a list."""


class ByItem(list[Any]):
    """Whether each item succeeded. It is neither true nor false: a list of noes would be true."""

    def __bool__(self) -> Never:
        raise TypeError(
            "succeeded() gives one answer for each item. Write any(...) or all(...) around it."
        )


@dataclass(frozen=True)
class Failure:
    """Why a run is rolling back, or is parked on its way forward."""

    cause: Cause
    step: str | None
    reason: str

    def __str__(self) -> str:
        what = self.step and f"{self.step} {self.cause.replace('_', ' ')}"
        return ": ".join(filter(None, (what, self.reason)))


@dataclass(frozen=True)
class PartFailure(Failure):
    """Why a part failed."""

    step: str
    item: Any = None  # Of the `each` around the part or, if there is none, around the step.


@dataclass(eq=False)
class Context(ABC, Generic[In_co]):
    """One attempt's view of its run. `views/results.py` has the abstract members."""

    _log: Log
    _attempt: Attempt
    _codec: Codec
    _clock: TimeBounds
    _db: "Session | None"
    _publish: Callable[[str, object, str | None], str] | None
    _decode: Decode = field(default=Codec.decode, kw_only=True)
    _read_event: Callable[[], Event | None] = field(default=lambda: None, kw_only=True)

    @property
    def run_id(self) -> str:
        return self._log.id

    @property
    def key(self) -> str:
        """This action's idempotency key: the same on every attempt, and in its `verify`."""
        return self._attempt.key

    @property
    @abstractmethod
    def step_key(self) -> str:
        """In a compensation, the key of its step."""

    @property
    @abstractmethod
    def match(self) -> str | None:
        """In a `verify`, the match that its action gave to `Pending`."""

    @property
    @abstractmethod
    def step_match(self) -> str | None:
        """In a compensation, the match that its step gave to `Pending`."""

    @property
    def attempt(self) -> int:
        """Counts from 1. `verify` has a count of its own."""
        return self._attempt.number

    @property
    def now(self) -> datetime:
        """The engine's time, in UTC. Timers go by it, and the test kit moves it."""
        return moment(self._now())

    @property
    def time_left(self) -> float:
        """Seconds until this attempt times out. Never 0, which many clients read as no limit."""
        return max(self._attempt.deadline - self._clock.latest(), 0.001)

    def _now(self) -> float:
        """Never ahead, or a wait that is worked out from it would end early."""
        return self._clock.earliest()

    @cached_property
    def input(self) -> In_co:
        """A copy for this attempt: changing it changes nothing else."""
        return cast(In_co, self._decode(self._codec, self._log.input))

    @cached_property
    def event(self) -> Event | None:
        """The event that started this run, if one did."""
        return self._read_event()

    @property
    @abstractmethod
    def item(self) -> Any:
        """Inside `each`, this action's item."""

    @property
    def round(self) -> int:
        """Inside `repeat`, from 1. In `until` and `delay`, the round that has just ended."""
        address = self._attempt.address
        turns = self._log.plan.turns_around(address)
        if rounds := [indexes[-1] for loop, indexes in turns if isinstance(loop, RepeatNode)]:
            return rounds[-1]
        raise SagaflowError(
            f"ctx.round is for a step inside repeat(), and {address.name!r} is not one here."
        )

    @property
    @abstractmethod
    def failure(self) -> Failure | None:
        """Why this action's part, or else the run, is rolling back; None while it goes forward."""

    @property
    @abstractmethod
    def failures(self) -> tuple[PartFailure, ...]:
        """The failures that parts have absorbed, oldest first."""

    @property
    def db(self) -> "Session":
        """The transaction that commits together with this action's log entry."""
        if self._db is None and self._attempt.contract.atomic:
            raise SagaflowError("There is no ctx.db under Django: an atomic action uses the ORM.")
        if self._db is None:
            raise SagaflowError(
                f"ctx.db is only for actions with atomic=True, and {self._attempt.action!r} is "
                "not one. Move its writes to an atomic step, or use a connection of your own."
            )
        return self._db

    def publish(self, event: str, payload: object = None, *, id: str | None = None) -> str:
        """Publishes an event if this atomic action commits, and returns its id."""
        if self._publish is None:
            raise SagaflowError(
                f"ctx.publish is only for actions with atomic=True, and {self._attempt.action!r} "
                "is not one. Publish from an atomic step after it."
            )
        return self._publish(event, payload, id)

    @abstractmethod
    def result(self, step: HasResult[Result]) -> Result:
        """Of a step inside `each`: the list, or from within the same item, that item's own."""

    @overload
    def succeeded(self, flow: JudgedByItem) -> list[bool]: ...  # type: ignore[overload-overlap]
    @overload
    def succeeded(self, flow: Judged) -> bool: ...
    def succeeded(self, flow: Judged) -> object:
        """Whether a step, a wait or a flow was done, and is in no part that failed.

        After an `each` it is a list, with one answer for each item.
        """
        return self._succeeded(flow)

    @abstractmethod
    def _succeeded(self, flow: Judged) -> object: ...

    def __repr__(self) -> str:
        return f"<Context {self._attempt.action!r} of run {self.run_id!r}, attempt {self.attempt}>"
