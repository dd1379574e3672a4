"""A run's steps and history cut down to what a person can read, however many items it has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from sagaflow.core.log.log import Log, Ref
from sagaflow.core.log.plan import EachNode, Nodes, ParallelNode, name_of
from sagaflow.core.log.states import EntryType, StepState
from sagaflow.core.text.times import moment
from sagaflow.core.views.history import Entry
from sagaflow.core.views.statuses import StepStatus

ITEMS_SHOWN = 10
ENTRIES_SHOWN = 200
_UNREMARKABLE = {
    StepState.PENDING,
    StepState.COMPLETED,
    StepState.SKIPPED,
    StepState.COMPENSATION_COMPLETE,
}


class Line(NamedTuple):
    step: StepStatus
    remark: str = ""
    is_item: bool = False


def outline(log: Log, steps: Mapping[str, StepStatus], *, whole: bool = False) -> Iterator[Line]:
    """Each step, then its items. Of many items, only those that need a look."""
    branches = dict(_branches(log.plan.nodes))
    for name, group in groupby(steps.values(), key=lambda step: name_of(step.name)):
        step, *inner = group
        items = _innermost(inner)
        remarks = [branches.get(name), _role(log, step), _tally(items)]
        yield Line(step, "; ".join(filter(None, remarks)))
        if len(items) > ITEMS_SHOWN and not whole:
            items = [item for item in items if item.state not in _UNREMARKABLE]
            items.sort(key=lambda item: item.state is StepState.IN_PROGRESS)
            del items[ITEMS_SHOWN:]
        yield from (Line(item, _role(log, item) or "", is_item=True) for item in items)


def recent(history: Sequence[Entry], *, whole: bool = False) -> Sequence[Entry]:
    return history if whole else history[-ENTRIES_SHOWN:]


def _innermost(slots: list[StepStatus]) -> list[StepStatus]:
    """Without the summaries that an `each` inside another has for each outer item."""
    leaves = [a for a, b in pairwise(slots) if not b.name.startswith(f"{a.name}[")]
    return leaves + slots[-1:]


def _tally(items: list[StepStatus]) -> str:
    states = Counter(item.state.replace("_", " ") for item in items)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    return counts and f"items: {counts}"


def _role(log: Log, step: StepStatus) -> str | None:
    plan = log.plan
    if step.name in plan.hooks:
        return "on rollback" if step.name in plan.on_rollback else "once compensated"
    pause = plan.pauses.get(name_of(step.name))
    if pause is None:
        return None
    role = "waits for a signal" if pause.for_signal else "timer"
    waits = [event for event in log.events_of(Ref(step.name)) if event.type is EntryType.WAITING]
    if waits and step.state is StepState.IN_PROGRESS:
        role += f" until {moment(waits[-1].data['until']):%Y-%m-%d %H:%M:%S} UTC"
    return role


def _branches(nodes: Nodes, path: tuple[int, ...] = ()) -> Iterator[tuple[str, str]]:
    for node in nodes:
        if isinstance(node, ParallelNode):
            for number, branch in enumerate(node.branches, 1):
                yield from _branches(branch, (*path, number))
        elif isinstance(node, EachNode):
            yield from _branches(node.body, path)
        elif path:
            name = node if isinstance(node, str) else node.name
            yield name, f"branch {'.'.join(map(str, path))}"
