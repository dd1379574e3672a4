"""A run's steps cut down to what a person can read, however many items it has."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.plan import ChainNode, EachNode, Node, ParallelNode
from sagaflow.core.log.states import EntryType, StepState
from sagaflow.core.text.times import clock_time
from sagaflow.core.views.statuses import StepStatus

ITEMS_SHOWN = 10
_UNREMARKABLE = {
    StepState.PENDING,
    StepState.COMPLETED,
    StepState.SKIPPED,
    StepState.COMPENSATION_COMPLETE,
}


class Line(NamedTuple):
    """A step or one of its items, with a remark for the reader."""

    step: StepStatus
    remark: str = ""
    is_item: bool = False

    @property
    def compensation(self) -> str | None:
        """The label of its compensation, once that has begun."""
        name = self.step.compensation if self.step.compensation_attempts else None
        return name and Address.parse(self.step.name).label(name)


def outline(log: Log, steps: Mapping[str, StepStatus], *, whole: bool = False) -> Iterator[Line]:
    """Each step, then its items. Of many items, only those that need a look."""
    branches = dict(_branches(log.plan.root))
    for name, group in groupby(steps.values(), key=lambda step: Address.parse(step.name).name):
        step, *inner = group
        items = _innermost(inner)
        remarks = [branches.get(name), _purpose(log, step), _tally(items)]
        yield Line(step, "; ".join(filter(None, remarks)))
        if len(items) > ITEMS_SHOWN and not whole:
            items = [item for item in items if item.state not in _UNREMARKABLE]
            items.sort(key=lambda item: item.state is StepState.IN_PROGRESS)
            del items[ITEMS_SHOWN:]
        yield from (Line(item, _purpose(log, item) or "", is_item=True) for item in items)


def _innermost(items: list[StepStatus]) -> list[StepStatus]:
    """Without the summaries that an `each` inside another has for each outer item."""
    leaves = [a for a, b in pairwise(items) if not b.name.startswith(f"{a.name}[")]
    return leaves + items[-1:]


def _tally(items: list[StepStatus]) -> str:
    states = Counter(item.state.replace("_", " ") for item in items)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    return counts and f"items: {counts}"


def _purpose(log: Log, step: StepStatus) -> str | None:
    plan = log.plan
    if step.name in plan.hooks:
        return "on rollback" if step.name in plan.on_rollback else "once compensated"
    address = Address.parse(step.name)
    pause = plan.pauses.get(address.name)
    if pause is None:
        return None
    purpose = "waits for a signal" if pause.for_signal else "timer"
    waits = [entry for entry in log.entries.of(address) if entry.type is EntryType.WAITING]
    if waits and step.state is StepState.IN_PROGRESS:
        purpose += f" until {clock_time(waits[-1].data['until'])}"
    return purpose


def _branches(node: Node, path: tuple[int, ...] = ()) -> Iterator[tuple[str, str]]:
    if isinstance(node, ChainNode | ParallelNode):
        for number, child in enumerate(node.children, 1):
            yield from _branches(child, (*path, number) if isinstance(node, ParallelNode) else path)
    elif isinstance(node, EachNode):
        yield from _branches(node.body, path)
    elif path:
        yield node.name, f"branch {'.'.join(map(str, path))}"
