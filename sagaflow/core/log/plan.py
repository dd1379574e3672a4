"""The shape of a saga, as each run stores it: a tree of names, and no code."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.states import Role

# The way to a node from the root. A run keeps its plan, so an id holds for as long as the run.
NodeId = tuple[int, ...]


class StepNode(NamedTuple):
    """A step, with its `when` and its compensation."""

    id: NodeId
    name: str


class PauseNode(NamedTuple):
    """A `sleep`, or with `for_signal` a `wait_for` and its timeout."""

    id: NodeId
    name: str
    seconds: float
    for_signal: bool


class ChainNode(NamedTuple):
    """Nodes that run one after another."""

    id: NodeId
    children: "tuple[Node, ...]"


class ParallelNode(NamedTuple):
    """Branches that run at once."""

    id: NodeId
    children: tuple[ChainNode, ...]


class EachNode(NamedTuple):
    """A chain that runs once for each item. `name` is that of the function that lists them."""

    id: NodeId
    name: str
    body: ChainNode
    concurrency: int


Node = StepNode | PauseNode | ChainNode | ParallelNode | EachNode


class Scope(NamedTuple):
    """A node and all below it, for one item of each `each` around it."""

    node: NodeId
    indexes: tuple[int, ...]


WHOLE_RUN = Scope((), ())


class Plan:
    """A saga's tree, its hooks, and look-ups into them."""

    def __init__(self, stored: str) -> None:
        """Raises `ValueError` for any node or option that this release does not know."""
        fields = json.loads(stored)
        self.stored = stored
        self.root = _chain((), fields.pop("steps"))
        # Lets a worker that lacks a step pass the run on to the right queue.
        self.queues: Mapping[str, str] = fields.pop("queues", {})
        self.on_rollback: tuple[str, ...] = tuple(fields.pop("on_rollback", ()))
        self.on_compensated: tuple[str, ...] = tuple(fields.pop("on_compensated", ()))
        if any(fields.values()):
            raise ValueError("The run's plan has an option that this version does not know.")
        self.hooks = self.on_rollback + self.on_compensated
        named = list(_named(self.root, ()))
        self.nodes = {node.name: node for node, _ in named}
        # For each name, that of every `each` around it, outermost first.
        self.eaches_around = {node.name: eaches for node, eaches in named}
        self.pauses = {node.name: node for node, _ in named if isinstance(node, PauseNode)}
        # Every step, sleep and wait in the order written, without the hooks.
        self.steps = tuple(node.name for node, _ in named if not isinstance(node, EachNode))

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(stored: str) -> "Plan":
        return Plan(stored)

    @cached_property
    def first_step(self) -> str:
        return next((name for name in self.steps if name not in self.pauses), self.steps[0])

    def listing_below(self, address: Address) -> Address | None:
        """If the address stands for many items, the `each` that lists them."""
        eaches, depth = self.eaches_around.get(address.name, ()), len(address.indexes)
        return Address(eaches[depth], address.indexes, Role.ITEMS) if depth < len(eaches) else None

    def is_within(self, address: Address, scope: Scope) -> bool:
        """A hook is not in the tree, and so is in no scope."""
        node = self.nodes.get(address.name)
        return (
            node is not None
            and node.id[: len(scope.node)] == scope.node
            and address.indexes[: len(scope.indexes)] == scope.indexes
        )


def _named(
    node: Node, eaches: tuple[str, ...]
) -> Iterator[tuple[StepNode | PauseNode | EachNode, tuple[str, ...]]]:
    if isinstance(node, ChainNode | ParallelNode):
        for child in node.children:
            yield from _named(child, eaches)
        return
    yield node, eaches
    if isinstance(node, EachNode):
        yield from _named(node.body, (*eaches, node.name))


def _chain(id: NodeId, stored: list[Any]) -> ChainNode:
    return ChainNode(id, tuple(_node((*id, n), each) for n, each in enumerate(stored)))


def _node(id: NodeId, stored: Any) -> Node:
    match stored:
        case str():
            return StepNode(id, stored)
        case {"each": name, "do": body, "concurrency": concurrency, **more} if not more:
            return EachNode(id, name, _chain((*id, 0), body), concurrency)
        case {"parallel": chains, **more} if not more:
            return ParallelNode(id, tuple(_chain((*id, n), c) for n, c in enumerate(chains)))
        case {"sleep": name, "seconds": seconds, **more} if not more:
            return PauseNode(id, name, seconds, for_signal=False)
        case {"wait_for": name, "seconds": seconds, **more} if not more:
            return PauseNode(id, name, seconds, for_signal=True)
    raise ValueError(f"The run's plan has a part that this version does not know: {stored!r}")
