"""What an action or a caller reads out of a run's log: results, payloads and items."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.context import Context, Failure, HasResult
from sagaflow.core.declare.definitions import Step
from sagaflow.core.declare.flows import Each, Over, Wait
from sagaflow.core.errors import InvalidValue, NoResult, SagaflowError
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import Role, StepState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.copies import Decode
from sagaflow.core.views.snapshot import failure_of
from sagaflow.core.views.statuses import status_of


def result_of(
    log: Log,
    source: HasResult[Any],
    now: float,
    asker: Address | None = None,
    decode: Decode = Codec.decode,
) -> Any:
    """`asker` is the action that wants it: within an item, a step's result is that item's own."""
    whole = isinstance(source, Each)
    part: object = source
    while isinstance(part, Each):
        part = part.body
    if not isinstance(part, Step | Wait):
        raise TypeError(f"result() takes a step or a wait, as in result(charge), not {part!r}.")
    if log.pruned_at is not None:
        raise _no_result(log, part.name, "the run was pruned")
    indexes: tuple[int, ...] = ()
    if asker and not whole:
        eaches = (log.plan.eaches_around.get(name, ()) for name in (part.name, asker.name))
        shared = zip(*eaches, asker.indexes, strict=False)
        indexes = tuple(index for mine, theirs, index in shared if mine == theirs)
    return _collect(log, part, indexes, now, decode, listed=False)


def item_of(log: Log, catalog: Catalog, address: Address) -> Any:
    name, indexes, _ = address
    if not indexes:
        raise SagaflowError(f"ctx.item is for a step inside each(), and {name!r} is not one here.")
    listing = Address(log.plan.eaches_around[name][-1], indexes[:-1], Role.ITEMS)
    over, rows = catalog.action(listing), log.attempts.items(listing)
    if not isinstance(over, Over) or rows is None:
        raise InvalidValue(f"saga {log.saga!r} has no each() around {name!r}")
    return over.item(rows[indexes[-1]])


def _collect(
    log: Log,
    source: Step[Any, Any] | Wait[Any],
    indexes: tuple[int, ...],
    now: float,
    decode: Decode,
    listed: bool,
) -> Any:
    address = Address(source.name, indexes)
    if listing := log.plan.listing_below(address):
        if (items := log.attempts.items(listing)) is None:
            raise _no_result(log, source.name, "its items have not been listed")
        return [
            _collect(log, source, (*indexes, n), now, decode, listed=True)
            for n in range(len(items))
        ]
    evidence = Evidence(log, address, None, now)
    if success := evidence.success():
        if success.result is None:
            raise _no_result(log, address, "what it returned could not be stored")
        return decode(source.codec, success.result)
    if source.name not in (*log.plan.steps, *log.plan.hooks):
        raise _no_result(log, address, "it is not in the plan that this run started with")
    state = status_of(log, address, now).state
    if listed and (state is StepState.SKIPPED or evidence.given_up()):
        return None  # So that the list lines up with the items.
    raise _no_result(log, address, f"it is {state}")


def _no_result(log: Log, step: Address | str, why: str) -> NoResult:
    return NoResult(f"Step {str(step)!r} has no result in run {log.id!r}: {why}.")


@dataclass(eq=False, repr=False)
class AttemptContext(Context[Any]):
    """The context that a worker gives an action."""

    _catalog: Catalog

    @property
    def step_key(self) -> str:
        return Evidence(self._log, self._attempt.address.step, None, 0).key_in_use()

    @cached_property
    def item(self) -> Any:
        return item_of(self._log, self._catalog, self._attempt.address)

    @property
    def failure(self) -> Failure | None:
        return failure_of(self._log, self._now())

    def result(self, step: HasResult[Any]) -> Any:
        return result_of(self._log, step, self._now(), self._attempt.address, self._decode)
