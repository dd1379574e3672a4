"""A run as the tree that it is: its steps, inside their branches, parts, items and rounds."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.plan import (
    ChainNode,
    EachNode,
    FirstOfNode,
    Loop,
    Node,
    ParallelNode,
    PartNode,
    PauseNode,
    RepeatNode,
    StepNode,
    WhenNode,
)
from sagaflow.core.log.states import EntryType, Role, StepState
from sagaflow.core.rules import parts
from sagaflow.core.views.outline import Line, remark_on, tally
from sagaflow.core.views.statuses import StepStatus

Indexes = tuple[int, ...]

_PART_STATES: Mapping[EntryType | None, str] = {
    EntryType.PART_FAILED: "compensating",
    EntryType.PART_UNDONE: "rolled_back",
    EntryType.PART_LEFT: "left_standing",
    EntryType.PART_CHOSEN: "chosen",
    EntryType.PART_PASSED: "passed_over",
}
_IN_TROUBLE = (
    StepState.IN_PROGRESS,
    StepState.FAILED,
    StepState.INDETERMINATE,
    StepState.COMPENSATION_IN_PROGRESS,
    StepState.COMPENSATION_INDETERMINATE,
    StepState.COMPENSATION_FAILED,
)


class Branch(NamedTuple):
    """One row of the tree. Those after it with a greater depth are inside it."""

    depth: int
    kind: Literal["flow", "item", "round", "step", "compensation"]
    name: str
    state: str | None = None
    remark: str = ""
    step: str = ""  # The address of its step.
    key: str | None = None
    error: str = ""
    item: str = ""  # For an item, an address in it.


def tree_of(log: Log, steps: Mapping[str, StepStatus], lines: Iterable[Line]) -> Iterator[Branch]:
    """Of the items and rounds, it has those that the outline's `lines` have."""
    listed = (Address.parse(line.step.name) for line in lines)
    shown = {(loop.id, at) for each in listed for loop, at in log.plan.turns_around(each)}
    walk = _Walk(log, steps, shown)
    yield from walk.below(log.plan.root, (), 0)
    for hook in log.plan.hooks:
        yield from walk.step(Address(hook), 0)


@dataclass
class _Walk:
    """With fewer indexes than there are loops around a node, it stands for all its turns."""

    log: Log
    steps: Mapping[str, StepStatus]
    shown: set[tuple[Indexes, Indexes]]

    def below(self, node: Node, indexes: Indexes, depth: int) -> Iterator[Branch]:
        match node:
            case StepNode() | PauseNode():
                yield from self.step(Address(node.name, indexes), depth)
            case ChainNode():
                for child in node.children:
                    yield from self.below(child, indexes, depth)
            case ParallelNode():
                yield Branch(depth, "flow", "parallel")
                for number, chain in enumerate(node.children, 1):
                    if is_long := len(chain.children) > 1:
                        yield Branch(depth + 1, "flow", f"branch {number}")
                    yield from self.below(chain, indexes, depth + 1 + is_long)
            case WhenNode():
                for name, chain in zip(("when", "otherwise"), node.children, strict=False):
                    yield Branch(depth, "flow", name)
                    yield from self.below(chain, indexes, depth + 1)
            case FirstOfNode():
                yield Branch(depth, "flow", "first of")
                for number, part in enumerate(node.children, 1):
                    yield from self._part(part, f"alternative {number}", indexes, depth + 1)
            case PartNode():
                yield from self._part(node, "optional", indexes, depth)
            case EachNode() | RepeatNode():
                yield from self._loop(node, indexes, depth)

    def step(self, address: Address, depth: int) -> Iterator[Branch]:
        status, loop = self.steps[str(address)], self.log.plan.loop_below(address)
        count = _tries(status.key, status.attempts)
        if loop:
            turns = parts.turns_of(self.log, loop, address.indexes) or ()
            inner = [self.steps[f"{address}[{turn}]"] for turn in turns]
            count = tally(inner, isinstance(loop, RepeatNode))
        remark = "; ".join(filter(None, (remark_on(self.log, status), count)))
        error = str(status.error or "") if status.state in _IN_TROUBLE and not loop else ""
        yield Branch(
            depth, "step", status.name, status.state, remark, status.name, status.key, error
        )
        if undo := Line(status).compensation:
            key = status.compensation_key
            tries = _tries(key, status.compensation_attempts)
            yield Branch(depth + 1, "compensation", undo, None, tries, status.name, key)

    def _part(self, part: PartNode, name: str, indexes: Indexes, depth: int) -> Iterator[Branch]:
        state = parts.state_of(self.log, Address(part.name, indexes, Role.PART))
        yield Branch(depth, "flow", name, _PART_STATES.get(state))
        yield from self.below(part.body, indexes, depth + 1)

    def _loop(self, loop: Loop, indexes: Indexes, depth: int) -> Iterator[Branch]:
        plan, is_each = self.log.plan, isinstance(loop, EachNode)
        kind: Literal["item", "round"] = "item" if is_each else "round"
        first = plan.steps_below(loop.id)[0]
        is_one = plan.loop_below(Address(first, indexes)) is loop
        turns = (parts.turns_of(self.log, loop, indexes) if is_one else None) or range(0)
        shown = [turn for turn in turns if (loop.id, (*indexes, turn)) in self.shown]
        count = f"{len(turns):,} {kind}{'s' * (len(turns) != 1)}" if turns else ""
        yield Branch(depth, "flow", "each" if is_each else "repeat", remark=count)
        if not turns:
            yield from self.below(loop.body, indexes, depth + 1)
        elif len(shown) < len(turns):
            yield Branch(depth + 1, "flow", f"all {kind}s")
            yield from self.below(loop.body, indexes, depth + 2)
        for turn in shown:
            item = str(Address(first, (*indexes, turn))) if is_each else ""
            yield Branch(depth + 1, kind, f"{kind} {turn}", item=item)
            yield from self.below(loop.body, (*indexes, turn), depth + 2)


def _tries(key: str | None, attempts: int) -> str:
    return f"{attempts} attempts" if key and attempts > 1 else ""
