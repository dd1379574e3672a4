"""Walks a run's plan to find what may start now (rules 5, 6 and 10)."""

from collections.abc import Callable

from sagaflow.core.declare.items import stored_items
from sagaflow.core.log.log import Event, Ref
from sagaflow.core.log.plan import EachNode, Node, Nodes, PauseNode
from sagaflow.core.log.states import EntryType, Reason, Role, RunState
from sagaflow.core.rules.decision import (
    Block,
    Decision,
    Situation,
    block,
    cause_of,
    lacks_result,
    rollback,
)
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, Work


def next_action(run: Situation, slot: str) -> Evidence | None:
    """The step, or its `when` while that is undecided. None if `when` said no."""
    step = run.evidence(Ref(slot))
    if step.attempts:
        return step
    when = run.evidence(Ref(slot, Role.CONDITION))
    if answer := when.answer():
        return step if answer.result == "true" else None
    if when.calls and step.action is None:
        return when
    return when if when.action or when.running or when.given_up() else step


class Forward:
    """Each method says whether its part of the plan is finished, and notes what it waits for."""

    def __init__(self, run: Situation) -> None:
        self._run = run
        self._work: list[Work] = []
        self._timers: list[Work] = []
        self._blocks: list[Block] = []
        self._events: list[Event] = []
        self._running = False

    def decide(self) -> Decision | list[Event]:
        if self._chain(self._run.log.plan.nodes, ""):
            return Decision(RunState.COMPLETED)
        if self._events:
            rollbacks = [event for event in self._events if event.type is EntryType.ROLLBACK]
            return rollbacks[:1] or self._events
        if not self._blocks:
            idle = not (self._work or self._running)
            return Decision(RunState.RUNNING, self._work + self._timers, waiting=idle)
        # Nothing new starts, and the run parks once what is under way has an answer.
        resolving = [work for work in self._work if self._run.evidence(work.ref).doubts()]
        if resolving or self._running:
            return Decision(RunState.RUNNING, resolving)
        letter = self._run.log.parking_letter()
        same = (each for each in self._blocks if letter and each.ref == letter.ref)
        return Decision(RunState.PARKED, block=next(same, self._blocks[0]))

    def _chain(self, nodes: Nodes, item: str) -> bool:
        return self._in_order(
            (id(nodes), item), len(nodes), 1, lambda index: self._node(nodes[index], item)
        )

    def _in_order(
        self,
        key: object,
        count: int,
        at_once: int,
        part: Callable[[int], bool],
        offer_enough: Callable[[list[int]], bool] | None = None,
    ) -> bool:
        """Parts start in order, `at_once` at a time, or until those begun offer enough work.

        What is finished stays finished, so the place is remembered, and a step costs the same
        however long the run is.
        """
        places = self._run.log.memo
        begun, following = places.get(key, ((), 0))
        unfinished = [index for index in begun if not part(index)]
        while following < count and len(unfinished) < at_once:
            if offer_enough and offer_enough(unfinished):
                break
            if not part(following):
                unfinished.append(following)
            following += 1
        if unfinished:
            places[key] = unfinished, following
        else:
            places.pop(key, None)
        return not unfinished

    def _node(self, node: Node, item: str) -> bool:
        if isinstance(node, str):
            action = next_action(self._run, node + item)
            return action is None or self._action(action)
        if isinstance(node, EachNode):
            return self._each(node, item)
        if isinstance(node, PauseNode):
            return self._pause(node, Ref(node.name + item))
        branches = node.branches
        return self._in_order(
            (id(node), item), len(branches), len(branches), lambda i: self._chain(branches[i], item)
        )

    def _each(self, node: EachNode, item: str) -> bool:
        listing = self._run.evidence(Ref(node.over + item, Role.ITEMS))
        items = stored_items(self._run.log, listing.ref)
        if items is None or listing.given_up():
            return self._action(listing)

        def untouched(index: int) -> bool:
            slot, log = f"{node.body[0]}{item}[{index}]", self._run.log
            return not (log.attempts_of(Ref(slot)) or log.attempts_of(Ref(slot, Role.CONDITION)))

        def two_are_on_offer(begun: list[int]) -> bool:
            # One to claim and one to wake the next worker for. More would only be walked again.
            return len(begun) >= 2 and all(map(untouched, begun[-2:]))

        return self._in_order(
            (id(node), item),
            len(items),
            node.concurrency,
            lambda index: self._chain(node.body, f"{item}[{index}]"),
            two_are_on_offer if isinstance(node.body[0], str) else None,
        )

    def _action(self, action: Evidence) -> bool:
        if action.given_up():
            return True
        match self._run.judge(action):
            case Work() as work:
                self._work.append(work)
            case Verdict.RUNNING:
                self._running = True
            case Verdict.APPLIED if lacks_result(action):
                self._blocks.append(block(action, Reason.UNSTORABLE_RESULT))
            case Verdict.APPLIED:
                return True
            case Verdict.IN_DOUBT if not (
                action.contract.harmless or action.contract.safe_if_absent
            ):
                self._blocks.append(block(action, Reason.INDETERMINATE))
            case _ if action.contract.if_fails == "continue":
                self._events.append(Event(EntryType.PASSED, action.ref))
            case _ if action.contract.if_fails == "park":
                reason = Reason.INDETERMINATE if action.doubts() else Reason.FAILED
                self._blocks.append(block(action, reason))
            case _:
                self._fail(action)
        return False

    def _pause(self, node: PauseNode, ref: Ref) -> bool:
        now = self._run.now
        pause = Evidence(self._run.log, ref, None, now)
        if pause.last(EntryType.SIGNAL, EntryType.WOKE, EntryType.SKIP):
            return True
        last = pause.last(EntryType.WAITING, EntryType.TIMED_OUT, EntryType.RETRY)
        if last is None or last.type is EntryType.RETRY:
            self._events.append(Event(EntryType.WAITING, ref, {"until": now + node.seconds}))
        elif last.type is EntryType.TIMED_OUT:
            self._fail(pause)
        elif now < last.data["until"]:
            self._timers.append(Work(ref, None, last.data["until"]))
        else:
            self._events.append(
                Event(EntryType.TIMED_OUT if node.for_signal else EntryType.WOKE, ref)
            )
        return False

    def _fail(self, action: Evidence) -> None:
        if passed := self._run.point_of_no_return():
            self._blocks.append(block(action, Reason.IRREVERSIBLE, f"; {passed} cannot be undone"))
        else:
            self._events.append(rollback(cause_of(action), action.last_words(), action.ref))
