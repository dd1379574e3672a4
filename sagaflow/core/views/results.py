"""What an action or a caller reads out of a run's log: results, payloads, and what succeeded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.context import ByItem, Context, Failure, HasResult, Judged, PartFailure
from sagaflow.core.declare.definitions import Chain, Flow, Step
from sagaflow.core.declare.flows import Each, FirstOf, Optional, Parallel, Repeat, Sleep, Wait
from sagaflow.core.errors import InvalidValue, NoResult
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.plan import EachNode, FirstOfNode, Loop, WhenNode
from sagaflow.core.log.states import EntryType, Role, StepState
from sagaflow.core.rules import parts
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import literal
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.copies import Decode
from sagaflow.core.views.items import item_of, part_failures
from sagaflow.core.views.snapshot import failure_of
from sagaflow.core.views.statuses import status_of

Indexes = tuple[int, ...]


@dataclass
class Reader:
    """A run's log as one action sees it, or with no `asker`, as a caller does.

    A flow is found in the log by the names of its steps, since the run may have an older plan.
    """

    log: Log
    now: float
    asker: Address | None = None
    decode: Decode = Codec.decode
    builds_on_it: bool = False  # A caller that does gets nothing from the parts that failed.

    def result(self, source: HasResult[Any]) -> Any:
        if not (isinstance(source, Flow) and _gives_result(source)):
            raise TypeError(
                f"result() takes a step or a flow, as in result(charge), not {source!r}."
            )
        flow = _ending(source)
        if self.log.pruned_at is not None:
            raise self._no_result(self._place(flow)[0], "the run was pruned")
        return self._result(flow, self._shared_with_asker(flow), listed=False)

    def succeeded(self, flow: Judged) -> object:
        if not (isinstance(flow, Flow) and any(_named_in(flow))):
            raise TypeError(
                "succeeded() takes a step, a wait or a flow with one of those, as in "
                f"succeeded(charge), not {flow!r}."
            )
        return self._succeeded(flow, self._shared_with_asker(flow))

    def is_past(self, flow: Judged) -> bool:
        """Whether it is done, or can no longer be. In a `repeat`, the latest round counts."""
        log = self.log
        names = [name for name, _ in _named_in(flow)] if isinstance(flow, Flow) else []
        if not names:
            raise TypeError(f"until= takes a step, a wait or a flow with one, not {flow!r}.")
        known = [name for name in names if name in log.plan.nodes or name in log.plan.hooks]
        if not known and log.pruned_at is None:
            raise InvalidValue(
                f"Run {literal(log.id)} of saga {log.saga!r} has no step {names[0]!r}."
            )
        if log.first(EntryType.ROLLBACK):
            known = [name for name in known if name in log.plan.hooks]
        fates = (parts.fates(log, Address(name), this_round=True) for name in known)
        return not any(parts.Fate.OPEN in each for each in fates)

    def _place(self, flow: Flow[Any]) -> tuple[str, tuple[Loop, ...]]:
        """A name by which the flow is found in the plan, and the loops around the flow."""
        named = list(_named_in(flow))
        for name, holders in named:
            if (loops := self.log.plan.loops_around.get(name)) is not None:
                inside = sum(isinstance(holder, Each | Repeat) for holder in holders)
                return name, loops[: max(len(loops) - inside, 0)]
        return named[0][0], ()

    def _shared_with_asker(self, flow: Flow[Any]) -> Indexes:
        """Within an item or a round, an action sees that one's own."""
        turns = self.log.plan.turns_around(self.asker) if self.asker else ()
        pairs = zip(self._place(flow)[1], turns, strict=False)
        return tuple(indexes[-1] for mine, (theirs, indexes) in pairs if mine is theirs)

    def _result(self, flow: Flow[Any], indexes: Indexes, listed: bool) -> Any:
        while isinstance(flow, Each):
            flow = _ending(flow.inner[0])
        name, loops = self._place(flow)
        address = Address(name, indexes)
        if len(indexes) < len(loops):
            if self._is_withheld(address):
                return self._nothing(address, listed, "its part has failed")
            loop = loops[len(indexes)]
            if (turns := parts.turns_of(self.log, loop, indexes)) is None:
                what = "items have not been listed" if isinstance(loop, EachNode) else None
                return self._nothing(address, listed, f"its {what or 'first round has not begun'}")
            if isinstance(loop, EachNode):
                return [self._result(flow, (*indexes, n), listed=True) for n in turns]
            return self._result(flow, (*indexes, turns[-1]), listed)
        if isinstance(flow, Step | Wait):
            return self._own_result(flow, address, listed)
        for branch in filter(_gives_result, flow.inner):
            if self._was_taken(flow, branch, indexes):
                return self._result(_ending(branch), indexes, listed)
        if listed:
            return None
        why = "no alternative has succeeded" if isinstance(flow, FirstOf) else "it was not chosen"
        raise self._no_result(address, why)

    def _own_result(
        self, source: Step[Any, Any] | Wait[Any], address: Address, listed: bool
    ) -> Any:
        log = self.log
        if self._is_withheld(address):
            return self._nothing(address, listed, "its part has failed")
        evidence = Evidence(log, address, None, self.now)
        if success := evidence.success():
            if success.result is None:
                raise self._no_result(address, "what it returned could not be stored")
            return self.decode(source.codec, success.result)
        if source.name not in (*log.plan.steps, *log.plan.hooks):
            raise self._no_result(address, "it is not in the plan that this run started with")
        state = status_of(log, address, self.now).state
        if listed and (state is StepState.SKIPPED or evidence.given_up()):
            return None
        return self._nothing(address, listed, f"it is {state}")

    def _was_taken(self, choice: Flow[Any], branch: Flow[Any], indexes: Indexes) -> bool:
        kind = FirstOfNode if isinstance(choice, FirstOf) else WhenNode
        for name, holders in _named_in(branch):
            if (around := self.log.plan.forks_around.get(name)) is not None:
                inside = sum(type(holder) is type(choice) for holder in holders)
                forks = [fork for fork in reversed(around) if isinstance(fork.node, kind)]
                # With none, the run began before the choice was put around the branch.
                return all(parts.is_taken(self.log, f, indexes) for f in forks[inside:][:1])
        return False

    def _is_withheld(self, address: Address) -> bool:
        """What comes after a part that has failed must not build on what was undone."""
        asker, plan = self.asker, self.log.plan
        if asker is None:
            return self.builds_on_it and bool(parts.failed_around(self.log, address))
        if asker.role is Role.COMPENSATION or asker.name in plan.hooks:
            return False
        failed = parts.failed_around(self.log, address)
        return any(part not in plan.parts_around(asker) for part in failed)

    def _nothing(self, address: Address, listed: bool, why: str) -> Any:
        if listed and parts.is_cut_off(self.log, address):
            return None  # So that the list lines up with the items.
        raise self._no_result(address, why)

    def _no_result(self, step: Address | str, why: str) -> NoResult:
        return NoResult(f"Step {str(step)!r} has no result in run {literal(self.log.id)}: {why}.")

    def _succeeded(self, flow: Flow[Any], indexes: Indexes) -> object:
        """A flow has succeeded if something in it was done, and the rest done or left out."""
        while isinstance(flow, Each):
            flow = flow.inner[0]
        log, loops = self.log, self._place(flow)[1]
        if len(indexes) < len(loops):
            loop = loops[len(indexes)]
            turns = parts.turns_of(log, loop, indexes)
            if isinstance(loop, EachNode):
                if turns is None:  # Not an empty list, of which all() would be true.
                    return ByItem([False])
                return ByItem(self._succeeded(flow, (*indexes, n)) for n in turns)
            return self._succeeded(flow, (*indexes, turns[-1] if turns else 1))
        fates = {
            fate
            for name, _ in _named_in(flow)
            if name in log.plan.nodes or name in log.plan.hooks
            for fate in parts.fates(log, Address(name, indexes))
        }
        return parts.Fate.DONE in fates and parts.Fate.OPEN not in fates


def _named_in(
    flow: Flow[Any], holders: tuple[Flow[Any], ...] = ()
) -> Iterator[tuple[str, tuple[Flow[Any], ...]]]:
    """Its steps, waits and named sleeps, each with the flows that lead there."""
    if isinstance(flow, Step | Wait | Sleep) and flow.name:
        yield flow.name, holders
    for inner in flow.inner:
        yield from _named_in(inner, (*holders, flow))


def _gives_result(flow: Flow[Any]) -> bool:
    return isinstance(flow, Step | Wait) or any(map(_gives_result, flow.inner))


def _ending(flow: Flow[Any]) -> Flow[Any]:
    """What gives a flow its result: its last step or wait, or an `each` or a choice around that."""
    while isinstance(flow, Chain | Parallel | Optional | Repeat):
        flow = next(filter(_gives_result, reversed(flow.inner)))
    return flow


@dataclass(eq=False, repr=False)
class AttemptContext(Context[Any]):
    """The context that a worker gives an action."""

    _catalog: Catalog
    _load_whole: Callable[[], Log]

    @property
    def step_key(self) -> str:
        return Evidence(self._log, self._attempt.address.step, None, 0).key_in_use()

    @property
    def match(self) -> str | None:
        return Evidence(self._log, self._attempt.address, None, 0).match()

    @property
    def step_match(self) -> str | None:
        return Evidence(self._log, self._attempt.address.step, None, 0).match()

    @cached_property
    def item(self) -> Any:
        return item_of(self._log, self._catalog, self._attempt.address)

    @property
    def failure(self) -> Failure | None:
        return failure_of(self._log, self._now(), self._attempt.address)

    @cached_property
    def failures(self) -> tuple[PartFailure, ...]:
        abridged = self._log.first(EntryType.PAST_ROUNDS)
        return part_failures(self._load_whole() if abridged else self._log, self._catalog)

    def result(self, step: HasResult[Any]) -> Any:
        return self._reader().result(step)

    def _succeeded(self, flow: Judged) -> object:
        return self._reader().succeeded(flow)

    def _reader(self) -> Reader:
        return Reader(self._log, self._now(), self._attempt.address, self._decode)
