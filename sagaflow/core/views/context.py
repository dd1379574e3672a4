"""What an action is given."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, cast

from typing_extensions import TypeVar

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import HasResult
from sagaflow.core.errors import SagaflowError
from sagaflow.core.log.log import Attempt, Log, Ref
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.values.codec import Codec
from sagaflow.core.views.results import item_of, result_of
from sagaflow.core.views.snapshot import Failure, failure_of

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

In_co = TypeVar("In_co", covariant=True, default=Any)
Result = TypeVar("Result")


class Context(Generic[In_co]):
    """One attempt's view of its run."""

    def __init__(
        self,
        log: Log,
        attempt: Attempt,
        catalog: Catalog,
        codec: Codec,
        now: Callable[[], float],
        db: "Session | None" = None,
        publish: Callable[[str, object, str | None], str] | None = None,
    ) -> None:
        self._log = log
        self._attempt = attempt
        self._catalog = catalog
        self._codec = codec
        self._now = now
        self._db = db
        self._publish = publish

    @property
    def run_id(self) -> str:
        return self._log.id

    @property
    def key(self) -> str:
        """This action's idempotency key: the same on every attempt, and in its `verify`."""
        return self._attempt.key

    @property
    def step_key(self) -> str:
        """In a compensation, the key of its step."""
        return Evidence(self._log, Ref(self._attempt.ref.step), None, 0).key_in_use()

    @property
    def attempt(self) -> int:
        """Counts from 1. `verify` has a count of its own."""
        return self._attempt.number

    @property
    def time_left(self) -> float:
        """Seconds until this attempt times out. Never 0, which many clients read as no limit."""
        return max(self._attempt.deadline - self._now(), 0.001)

    @cached_property
    def input(self) -> In_co:
        """A copy for this attempt: changing it changes nothing else."""
        return cast(In_co, self._codec.decode(self._log.input))

    @cached_property
    def item(self) -> Any:
        """Inside `each`, this action's item."""
        return item_of(self._log, self._catalog, self._attempt.ref.step)

    @property
    def failure(self) -> Failure | None:
        """Why the run is rolling back; None while it goes forward."""
        return failure_of(self._log, self._now())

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

    def result(self, step: HasResult[Result]) -> Result:
        """Of a step inside `each`: the list, or from within the same item, that item's own."""
        return cast(Result, result_of(self._log, step, self._now(), self._attempt.ref.step))

    def __repr__(self) -> str:
        return f"<Context {self._attempt.action!r} of run {self.run_id!r}, attempt {self.attempt}>"
