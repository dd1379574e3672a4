"""Turns what a saga was declared with into its plan, checking it on the way."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from sagaflow.core.declare.definitions import Action, Chain, Flow, Step, parts_of, require_flow
from sagaflow.core.declare.flows import Each, Parallel, Sleep, Wait
from sagaflow.core.errors import DefinitionError
from sagaflow.core.log.plan import Plan


def leaves(flow: Flow[Any]) -> Iterator[Flow[Any]]:
    """The steps, sleeps and waits, in the order written."""
    match flow:
        case Chain():
            inner = flow.parts
        case Parallel():
            inner = flow.branches
        case Each():
            inner = (flow.body,)
        case _:
            yield flow
            return
    for part in inner:
        yield from leaves(part)


class Compiler:
    """Writes one saga's plan as it is stored, and collects the definitions that it names."""

    def __init__(self, saga: str, declared: Mapping[str, Action[Any, Any]]) -> None:
        self._saga = saga
        self._declared = declared
        self._names: set[str] = set()
        self.steps: list[Step[Any, Any]] = []
        self.waits: dict[str, Wait[Any]] = {}
        self.eaches: list[tuple[Each[Any, Any], list[Step[Any, Any]], list[str]]] = []

    def plan(self, flow: object, on_rollback: object, on_compensated: object) -> Plan:
        nodes = self._nodes(require_flow(flow), depth=0)
        for step in self.steps:
            if not (step.undo or step.contract.irreversible or step.contract.harmless):
                raise self._wrong(
                    f"step {step.name!r} does not say what a rollback should do with it. Declare "
                    f"@{step.name}.compensation(...) above the saga, or give the step "
                    "irreversible=True or harmless=True."
                )
        hooks = {"on_rollback": on_rollback, "on_compensated": on_compensated}
        hooks = {
            option: self._hook(hook, option) for option, hook in hooks.items() if hook is not None
        }
        queues = {step.name: step.queue for step in self.steps}
        queues |= {names[0]: steps[0].queue for _, steps, names in self.eaches}
        queues = {name: queue for name, queue in queues.items() if queue}
        fields = {"steps": nodes, **({"queues": queues} if queues else {}), **hooks}
        return Plan(json.dumps(fields, separators=(",", ":")))

    def _hook(self, flow: object, option: str) -> list[object]:
        nodes = self._nodes(require_flow(flow), depth=0)
        if not all(isinstance(node, str) for node in nodes):
            raise self._wrong(f"{option} takes a step, or steps joined with |.")
        return nodes

    def _nodes(self, flow: Flow[Any], depth: int) -> list[object]:
        return [self._node(part, depth) for part in parts_of(flow)]

    def _node(self, flow: Flow[Any], depth: int) -> object:
        match flow:
            case Parallel():
                return {"parallel": [self._nodes(branch, depth) for branch in flow.branches]}
            case Each():
                return self._each(flow, depth)
            case Sleep():
                name = self._unique(flow.name or self._sleep_name())
                return {"sleep": name, "seconds": flow.seconds}
            case Wait():
                if depth:
                    raise self._wrong(
                        f"wait_for({flow.name!r}) is inside each(), where one signal would answer "
                        "for every item. Move it out, or start a run for each item."
                    )
                self.waits[flow.name] = flow
                return {"wait_for": self._unique(flow.name), "seconds": flow.timeout}
        assert isinstance(flow, Step)
        if self._declared.get(flow.name) is not flow:
            raise self._wrong(f"step {flow.name!r} was declared on another Sagaflow.")
        self.steps.append(flow)
        return self._unique(flow.name)

    def _each(self, each: Each[Any, Any], depth: int) -> object:
        steps = [leaf for leaf in leaves(each) if isinstance(leaf, Step)]
        if not steps:
            raise self._wrong("each() needs a step to run.")
        # It is stored under its first step, and answers to all, so that steps can be added to it.
        names = [f"{self._saga}.{step.name}.over{depth + 1 if depth else ''}" for step in steps]
        self.eaches.append((each, steps, names))
        body = self._nodes(each.body, depth + 1)
        return {"each": names[0], "do": body, "concurrency": each.concurrency}

    def _sleep_name(self) -> str:
        names = (f"sleep-{n}" if n > 1 else "sleep" for n in range(1, len(self._names) + 3))
        return next(name for name in names if name not in {*self._names, *self._declared})

    def _unique(self, name: str) -> str:
        if name in self._names:
            raise self._wrong(
                f"{name!r} appears twice. A name has one key and one result in a run, "
                "so give the second another name."
            )
        self._names.add(name)
        return name

    def _wrong(self, problem: str) -> DefinitionError:
        return DefinitionError(f"Saga {self._saga!r}: {problem}")
