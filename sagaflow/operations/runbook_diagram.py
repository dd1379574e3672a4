"""A saga's plan as a Mermaid flowchart."""

import re
from itertools import count

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.plan import (
    ChainNode,
    EachNode,
    Node,
    ParallelNode,
    PauseNode,
    Plan,
    StepNode,
)
from sagaflow.core.text.times import span

# Mermaid reads a label as Markdown, where only some marks inside a word mean nothing.
_MARKUP = re.compile(r"[^\w ,().-]|(?<![^\W_])[_.-]|[_.-](?![^\W_])|(?<=\d)\)")
_STYLES = (
    "classDef undo fill:#ece4fb,stroke:#8257e6,color:#000",
    "classDef irreversible fill:#fde3e5,stroke:#dc3545,color:#000",
)


def diagram(catalog: Catalog, plan: Plan) -> str:
    chart = _Chart(catalog)
    ends = chart.draw(plan.root, [chart.box("start", "([])")])
    chart.box("completed", "([])", after=ends)
    for start, hooks in (
        ("rollback begins", plan.on_rollback),
        ("all undone", plan.on_compensated),
    ):
        after = [chart.box(start, "([])")] if hooks else []
        for name in hooks:
            after = chart.step(name, after, undone=False)
    return "\n    ".join(["flowchart TD", *chart.boxes, *chart.arrows, *_STYLES])


class _Chart:
    """A flowchart being drawn. A method draws after the boxes given, and returns its last."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._ids = (f"n{number}" for number in count())  # Never a name, which may be a keyword.
        self.boxes: list[str] = []
        self.arrows: list[str] = []  # Last: inside a subgraph, one would pull both its ends in.

    def box(self, label: str, shape: str, after: list[str] | None = None, style: str = "") -> str:
        id, half = next(self._ids), len(shape) // 2
        self.boxes.append(
            f"{id}{shape[:half]}{_quoted(label)}{shape[half:]}{style and ':::'}{style}"
        )
        self.arrows += [f"{before} --> {id}" for before in after or ()]
        return id

    def draw(self, node: Node, after: list[str]) -> list[str]:
        if isinstance(node, ChainNode):
            for child in node.children:
                after = self.draw(child, after)
            return after
        if isinstance(node, ParallelNode):
            return [end for branch in node.children for end in self.draw(branch, after)]
        if isinstance(node, PauseNode):
            what = f"wait for {node.name}, at most" if node.for_signal else f"{node.name} for"
            return [self.box(f"{what} {span(node.seconds)}", "{{}}", after)]
        if not isinstance(node, EachNode):
            assert isinstance(node, StepNode)
            return self.step(node.name, after, undone=True)
        title = _quoted(f"each item, {node.concurrency} at a time")
        self.boxes.append(f"subgraph {next(self._ids)} [{title}]")
        ends = self.draw(node.body, after)
        self.boxes.append("end")
        return ends

    def step(self, name: str, after: list[str], *, undone: bool) -> list[str]:
        step = self._catalog.step(name)
        assert step is not None
        style = "irreversible" if step.contract.irreversible else ""
        notes = ", ".join(filter(None, (style, "conditional" if step.condition else "")))
        id = self.box(f"{name} ({notes})" if notes else name, "[]", after, style)
        if step.undo and undone:
            self.arrows.append(f"{id} -. undo .-> {self.box(step.undo.name, '()', style='undo')}")
        return [id]


def _quoted(label: str) -> str:
    return '"' + _MARKUP.sub(lambda found: f"#{ord(found[0])};", label) + '"'
