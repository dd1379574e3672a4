"""Reads results, payloads and items out of a run's log."""

from typing import Any

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import HasResult, Step
from sagaflow.core.declare.flows import Each, Wait
from sagaflow.core.declare.items import Over, stored_items
from sagaflow.core.errors import InvalidValue, NoResult, SagaflowError
from sagaflow.core.log.log import Log, Ref
from sagaflow.core.log.plan import indexes_of, name_of, slot_of
from sagaflow.core.log.states import Role, StepState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.views.statuses import status_of


def result_of(log: Log, source: HasResult[Any], now: float, asker: str = "") -> Any:
    """`asker` is the slot that wants it: within an item, a step's result is that item's own."""
    whole = isinstance(source, Each)
    part: object = source
    while isinstance(part, Each):
        part = part.body
    if not isinstance(part, Step | Wait):
        raise TypeError(f"result() takes a step or a wait, as in result(charge), not {part!r}.")
    if log.pruned_at is not None:
        raise _no_result(log, part.name, "the run was pruned")
    scope = log.plan.scopes.get(part.name, ())
    shared = zip(scope, log.plan.scopes.get(name_of(asker), ()), indexes_of(asker), strict=False)
    indexes = [] if whole else [index for mine, theirs, index in shared if mine == theirs]
    return _collect(log, part, scope, indexes, now, listed=False)


def item_of(log: Log, catalog: Catalog, slot: str) -> Any:
    indexes = indexes_of(slot)
    if not indexes:
        raise SagaflowError(f"ctx.item is for a step inside each(), and {slot!r} is not one here.")
    ref = Ref(slot_of(log.plan.scopes[name_of(slot)][-1], indexes[:-1]), Role.ITEMS)
    over, rows = catalog.action(ref), stored_items(log, ref)
    if not isinstance(over, Over) or rows is None:
        raise InvalidValue(f"saga {log.saga!r} has no each() around {name_of(slot)!r}")
    return over.item(rows[indexes[-1]])


def _collect(
    log: Log,
    source: Step[Any, Any] | Wait[Any],
    scope: tuple[str, ...],
    indexes: list[int],
    now: float,
    *,
    listed: bool,
) -> Any:
    if len(indexes) < len(scope):
        items = stored_items(log, Ref(slot_of(scope[len(indexes)], indexes), Role.ITEMS))
        if items is None:
            raise _no_result(log, source.name, "its items have not been listed")
        return [
            _collect(log, source, scope, [*indexes, index], now, listed=True)
            for index in range(len(items))
        ]
    slot = slot_of(source.name, indexes)
    evidence = Evidence(log, Ref(slot), None, now)
    if success := evidence.success():
        if success.result is None:
            raise _no_result(log, slot, "what it returned could not be stored")
        return source.codec.decode(success.result)
    if source.name not in (*log.plan.steps, *log.plan.hooks):
        raise _no_result(log, slot, "it is not in the plan that this run started with")
    state = status_of(log, slot, now).state
    if listed and (state is StepState.SKIPPED or evidence.given_up()):
        return None  # So that the list lines up with the items.
    raise _no_result(log, slot, f"it is {state}")


def _no_result(log: Log, slot: str, why: str) -> NoResult:
    return NoResult(f"Step {slot!r} has no result in run {log.id!r}: {why}.")
