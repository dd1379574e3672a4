"""A run's steps cut down to what a person can read, however many items and rounds it has."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.plan import (
    FirstOfNode,
    Node,
    ParallelNode,
    PartNode,
    PauseNode,
    RepeatNode,
    StepNode,
    WhenNode,
    children_of,
)
from sagaflow.core.log.states import FINAL, EntryType, Role, StepState
from sagaflow.core.rules import parts
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import literal
from sagaflow.core.text.times import clock_time
from sagaflow.core.views.statuses import StepStatus

ITEMS_SHOWN = 10
_ROUNDS_SHOWN = 3  # Of a repeat with more than `ITEMS_SHOWN`.
_UNREMARKABLE = {
    StepState.PENDING,
    StepState.COMPLETED,
    StepState.SKIPPED,
    StepState.COMPENSATION_COMPLETE,
}
_PASSED_OVER = (StepState.SKIPPED, StepState.FAILED)
_AWAITED = (StepState.IN_PROGRESS, StepState.COMPENSATION_IN_PROGRESS)
_URGENCY = {StepState.FAILED: 1, StepState.IN_PROGRESS: 2}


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

    @property
    def needs_a_look(self) -> bool:
        return self.step.state not in _UNREMARKABLE


def outline(log: Log, steps: Mapping[str, StepStatus], *, whole: bool = False) -> Iterator[Line]:
    """Each step, then its items or rounds. Of many, those that need a look and the last rounds."""
    places = {name: ", ".join(words) for name, words in _places(log.plan.root, (), ())}
    for name, group in groupby(steps.values(), key=lambda step: Address.parse(step.name).name):
        step, *inner = group
        items, loops = _innermost(inner), log.plan.loops_around.get(name, ())
        rounds = bool(loops) and isinstance(loops[-1], RepeatNode)
        remarks = [places.get(name), remark_on(log, step), tally(items, rounds)]
        yield Line(step, "; ".join(filter(None, remarks)))
        if len(items) > ITEMS_SHOWN and not whole:
            items = _worth_a_look(log, items, rounds and len(loops) == 1)
        yield from (Line(item, remark_on(log, item), is_item=True) for item in items)


def _worth_a_look(log: Log, items: list[StepStatus], ends_count: bool) -> list[StepStatus]:
    """Doubt comes first, so that many failures cannot crowd it out."""
    last = items[-_ROUNDS_SHOWN:] if ends_count else []
    odd = [
        item
        for item in items[: len(items) - len(last)]
        if item.state not in _UNREMARKABLE
        and not (item.state is StepState.FAILED and _is_long_past(log, Address.parse(item.name)))
    ]
    odd.sort(key=lambda item: _URGENCY.get(item.state, 0))
    return odd[:ITEMS_SHOWN] + last


def _is_long_past(log: Log, address: Address) -> bool:
    """Whether it is in one of many rounds, and not in the last few."""
    for loop, indexes in log.plan.turns_around(address):
        latest = log.reached(loop, indexes[:-1]) if isinstance(loop, RepeatNode) else 0
        if latest > ITEMS_SHOWN and indexes[-1] <= latest - _ROUNDS_SHOWN:
            return True
    return False


def _innermost(items: list[StepStatus]) -> list[StepStatus]:
    """Without the summaries that an `each` inside another has for each outer item."""
    leaves = [a for a, b in pairwise(items) if not b.name.startswith(f"{a.name}[")]
    return leaves + items[-1:]


def tally(items: list[StepStatus], rounds: bool) -> str:
    states = Counter(item.state.replace("_", " ") for item in items)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    return counts and f"{'rounds' if rounds else 'items'}: {counts}"


def remark_on(log: Log, step: StepStatus) -> str:
    """What it is for, or what it waits for."""
    held = (
        f"{'its compensation is ' * (whole.role is Role.COMPENSATION)}held"
        for whole in log.waiting_holds()
        if whole.name == step.name
    )
    return "; ".join(filter(None, (_purpose(log, step), *held)))


def _purpose(log: Log, step: StepStatus) -> str | None:
    plan = log.plan
    if step.name in plan.hooks:
        return "on rollback" if step.name in plan.on_rollback else "once compensated"
    address = Address.parse(step.name)
    pause = plan.pauses.get(address.name)
    match = f", match {literal(step.match)}" if step.match else ""
    if pause is None and step.answer_by and log.state not in FINAL:
        whose = "its compensation is " * bool(step.compensation_attempts)
        due = "due" if step.state in _AWAITED else "was due"
        return f"{whose}pending, answer {due} by {clock_time(step.answer_by.timestamp())}{match}"
    if pause is None:
        latest = log.entries.of(address)[-1:]
        if latest and latest[0].type is EntryType.GAVE_WAY and step.state in _PASSED_OVER:
            return f"gave way: {latest[0].data['note']}"
        return _next_round(log, address)
    purpose = "waits for a signal" if pause.for_signal else "timer"
    waits = [entry for entry in log.entries.of(address) if entry.type is EntryType.WAITING]
    if waits and step.state is StepState.IN_PROGRESS:
        purpose += f" until {clock_time(waits[-1].data['until'])}"
    return purpose + match


def _next_round(log: Log, address: Address) -> str | None:
    """For a round's first step, while the run waits for the round after it."""
    turns = list(log.plan.turns_around(address))
    if not turns or parts.is_over(log):
        return None
    for loop, indexes in turns:
        if isinstance(loop, RepeatNode) and log.plan.steps_below(loop.id)[0] == address.name:
            until = Evidence(log, parts.question_of(loop, indexes), None, 0)
            waits = (answer := until.success()) and answer.result not in ("true", "false")
            latest = indexes[-1] == log.reached(loop, indexes[:-1])
            if waits and latest and not parts.is_cut_off(log, until.address):
                return f"next round at {clock_time(parts.next_round_at(until))}"
    return None


def _places(
    node: Node, branch: tuple[int, ...], words: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Where each step is: in which branch, and in which parts and choices."""
    if isinstance(node, StepNode | PauseNode):
        yield node.name, (f"branch {'.'.join(map(str, branch))}", *words) if branch else words
    for number, child in enumerate(children_of(node), 1):
        if isinstance(node, ParallelNode):
            yield from _places(child, (*branch, number), words)
        elif isinstance(node, FirstOfNode):
            yield from _places(children_of(child)[0], branch, (*words, f"alternative {number}"))
        elif isinstance(node, WhenNode):
            yield from _places(child, branch, (*words, "when" if number == 1 else "otherwise"))
        else:
            yield from _places(child, branch, (*words, *["optional"] * isinstance(node, PartNode)))
