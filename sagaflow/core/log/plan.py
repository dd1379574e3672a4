"""The shape of a saga, as each run stores it: names, and no code.

Inside `each`, a name takes the item's index, as in `reserve[3]`. That is a slot.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any


@dataclass(frozen=True)
class EachNode:
    over: str  # The name of the function that lists the items.
    body: "Nodes"
    concurrency: int


@dataclass(frozen=True)
class ParallelNode:
    branches: "tuple[Nodes, ...]"


@dataclass(frozen=True)
class PauseNode:
    """A `sleep`, or with `for_signal` a `wait_for` and its timeout."""

    name: str
    seconds: float
    for_signal: bool


Node = str | EachNode | ParallelNode | PauseNode  # A step is its name.
Nodes = tuple[Node, ...]


def name_of(slot: str) -> str:
    return slot.partition("[")[0]


def indexes_of(slot: str) -> list[int]:
    return [int(part[:-1]) for part in slot.split("[")[1:]]


def slot_of(name: str, indexes: list[int]) -> str:
    return name + "".join(f"[{index}]" for index in indexes)


@dataclass(frozen=True)
class Plan:
    nodes: Nodes
    # Lets a worker that lacks a step pass the run on to the right queue.
    queues: Mapping[str, str] = field(default_factory=dict)
    on_rollback: tuple[str, ...] = ()
    on_compensated: tuple[str, ...] = ()

    @cached_property
    def steps(self) -> tuple[str, ...]:
        """Every step, sleep and wait in the order written, without the hooks."""
        leaves = (node for node, _ in _walk(self.nodes) if not isinstance(node, EachNode))
        return tuple(node if isinstance(node, str) else node.name for node in leaves)

    @cached_property
    def hooks(self) -> tuple[str, ...]:
        return self.on_rollback + self.on_compensated

    @cached_property
    def pauses(self) -> Mapping[str, PauseNode]:
        return {node.name: node for node, _ in _walk(self.nodes) if isinstance(node, PauseNode)}

    @cached_property
    def scopes(self) -> Mapping[str, tuple[str, ...]]:
        """For each name, the `over` of every `each` around it, outermost first."""
        return {_name(node): scope for node, scope in _walk(self.nodes)}

    @cached_property
    def first_step(self) -> str:
        return next((name for name in self.steps if name not in self.pauses), self.steps[0])

    @cached_property
    def stored(self) -> str:
        fields = {
            "steps": _dump(self.nodes),
            "queues": self.queues,
            "on_rollback": self.on_rollback,
            "on_compensated": self.on_compensated,
        }
        return json.dumps({k: v for k, v in fields.items() if v}, separators=(",", ":"))

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(stored: str) -> "Plan":
        """Raises `ValueError` for any part or option that this release does not know."""
        fields = json.loads(stored)
        plan = Plan(
            _load(fields["steps"]),
            fields.get("queues", {}),
            tuple(fields.get("on_rollback", ())),
            tuple(fields.get("on_compensated", ())),
        )
        if json.loads(plan.stored) != {name: value for name, value in fields.items() if value}:
            raise ValueError("The run's plan has an option that this version does not know.")
        return plan


def _name(node: str | EachNode | PauseNode) -> str:
    if isinstance(node, str):
        return node
    return node.over if isinstance(node, EachNode) else node.name


def _walk(
    nodes: Nodes, scope: tuple[str, ...] = ()
) -> Iterator[tuple[str | EachNode | PauseNode, tuple[str, ...]]]:
    for node in nodes:
        if isinstance(node, ParallelNode):
            for branch in node.branches:
                yield from _walk(branch, scope)
            continue
        yield node, scope
        if isinstance(node, EachNode):
            yield from _walk(node.body, (*scope, node.over))


def _dump(nodes: Nodes) -> list[object]:
    def dump(node: Node) -> object:
        match node:
            case EachNode(over, body, concurrency):
                return {"each": over, "do": _dump(body), "concurrency": concurrency}
            case ParallelNode(branches):
                return {"parallel": [_dump(branch) for branch in branches]}
            case PauseNode(name, seconds, for_signal):
                return {"wait_for" if for_signal else "sleep": name, "seconds": seconds}
        return node

    return [dump(node) for node in nodes]


def _load(stored: list[Any]) -> Nodes:
    def load(node: Any) -> Node:
        match node:
            case {"each": over, "do": body, "concurrency": concurrency}:
                return EachNode(over, _load(body), concurrency)
            case {"parallel": branches}:
                return ParallelNode(tuple(_load(branch) for branch in branches))
            case {"sleep": name, "seconds": seconds}:
                return PauseNode(name, seconds, for_signal=False)
            case {"wait_for": name, "seconds": seconds}:
                return PauseNode(name, seconds, for_signal=True)
            case str():
                return node
        raise ValueError(f"The run's plan has a part that this version does not know: {node!r}")

    return tuple(load(node) for node in stored)
