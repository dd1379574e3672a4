"""Walks a run's plan to find what may start now (rules 5, 6 and 10)."""

from collections.abc import Callable

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry
from sagaflow.core.log.plan import ChainNode, EachNode, Node, PauseNode, Scope, StepNode
from sagaflow.core.log.states import EntryType, Reason, Role, RunState
from sagaflow.core.rules.decision import Decision, Progress, Situation, dead_letter, rollback_after
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Verdict, Work


def next_action(run: Situation, address: Address) -> Evidence | None:
    """The step, or its `when` while that is undecided. None if `when` said no."""
    step = run.evidence(address)
    if step.attempts:
        return step
    when = run.evidence(address.condition)
    if not (when.action or when.attempts or when.entries):
        return step
    if answer := when.answer():
        return step if answer.result == "true" else None
    if when.calls and step.action is None:
        return when
    return when if when.action or when.running or when.given_up() else step


class Forward:
    """One walk down the plan. Each node answers with its progress, and notes what it waits for."""

    def __init__(self, run: Situation) -> None:
        self._run = run
        self._work: list[Work] = []
        self._timers: list[Work] = []
        self._entries: list[Entry] = []
        # The actions that are blocked, with the reason, and those that have failed, with none.
        self._stopped: list[tuple[Evidence, Reason | None]] = []
        self._running = False

    def decide(self) -> Decision | list[Entry]:
        """The whole run is what catches a failure that no node below it has."""
        progress = self.walk(self._run.log.plan.root, ())
        passed = self._run.point_of_no_return() if progress is Progress.FAILED else None
        if progress is Progress.FAILED and not passed:
            return [rollback_after(next(action for action, why in self._stopped if why is None))]
        if progress is Progress.DONE:
            return Decision(RunState.COMPLETED)
        if self._entries:
            return self._entries
        if progress is Progress.BUSY:
            idle = not (self._work or self._running)
            return Decision(RunState.RUNNING, self._work + self._timers, waiting=idle)
        # Nothing new starts, and the run parks once what is under way has an answer.
        resolving = [work for work in self._work if self._run.evidence(work.address).doubts()]
        if resolving or self._running:
            return Decision(RunState.RUNNING, resolving)
        letter = self._run.log.parking_letter()
        same = (each for each in self._stopped if letter and each[0].address == letter.address)
        action, reason = next(same, self._stopped[0])
        more = "" if reason else f"; {passed} cannot be undone"
        new = dead_letter(action, reason or Reason.IRREVERSIBLE, more)
        return Decision(RunState.PARKED, (), new)

    def walk(self, node: Node, indexes: tuple[int, ...]) -> Progress:
        if isinstance(node, StepNode):
            action = next_action(self._run, Address(node.name, indexes))
            return self._action(action) if action else Progress.DONE
        if isinstance(node, PauseNode):
            return self._pause(node, Address(node.name, indexes))
        if isinstance(node, EachNode):
            return self._each(node, indexes)
        children = node.children
        return self._in_order(
            Scope(node.id, indexes),
            len(children),
            1 if isinstance(node, ChainNode) else len(children),
            lambda index: self.walk(children[index], indexes),
        )

    def _in_order(
        self,
        scope: Scope,
        count: int,
        at_once: int,
        child: Callable[[int], Progress],
        offer_enough: Callable[[list[int]], bool] | None = None,
    ) -> Progress:
        """Children start in order, `at_once` at a time, or until those begun offer enough work.

        What is done stays done, so a bookmark lets the next walk begin where this one ends.
        """
        bookmarks = self._run.bookmarks.forward
        begun, following = bookmarks.pop(scope, ([], 0))
        unfinished, worst = [], Progress.DONE

        def visit(index: int) -> None:
            nonlocal worst
            if (progress := child(index)) is not Progress.DONE:
                unfinished.append(index)
                worst = max(worst, progress)

        for index in begun:
            visit(index)
        while following < count and len(unfinished) < at_once:
            if offer_enough and offer_enough(unfinished):
                break
            visit(following)
            following += 1
        if unfinished:
            bookmarks[scope] = unfinished, following
        return worst

    def _each(self, node: EachNode, indexes: tuple[int, ...]) -> Progress:
        attempts, first = self._run.log.attempts, node.body.children[0]
        listing = self._run.evidence(Address(node.name, indexes, Role.ITEMS))
        items = attempts.items(listing.address)
        if items is None or listing.given_up():
            return self._action(listing)

        def two_are_on_offer(begun: list[int]) -> bool:
            # One to claim and one to wake the next worker for. More would only be walked again.
            if len(begun) < 2 or not isinstance(first, StepNode):
                return False
            steps = (Address(first.name, (*indexes, index)) for index in begun[-2:])
            return not any(attempts.of(step) or attempts.of(step.condition) for step in steps)

        return self._in_order(
            Scope(node.id, indexes),
            len(items),
            node.concurrency,
            lambda index: self.walk(node.body, (*indexes, index)),
            two_are_on_offer,
        )

    def _action(self, action: Evidence) -> Progress:
        if action.given_up():
            return Progress.DONE
        match self._run.judge(action):
            case Work() as work:
                self._work.append(work)
            case Verdict.RUNNING:
                self._running = True
            case Verdict.APPLIED if action.lacks_result():
                return self._stop(action, Reason.UNSTORABLE_RESULT)
            case Verdict.APPLIED:
                return Progress.DONE
            case Verdict.IN_DOUBT if not action.contract.may_fail_in_doubt:
                return self._stop(action, Reason.INDETERMINATE)
            case _ if action.contract.if_fails == "continue":
                self._entries.append(Entry(EntryType.PASSED, action.address))
            case _ if action.contract.if_fails == "park":
                reason = Reason.INDETERMINATE if action.doubts() else Reason.FAILED
                return self._stop(action, reason)
            case _:
                return self._stop(action, None)
        return Progress.BUSY

    def _pause(self, node: PauseNode, address: Address) -> Progress:
        now = self._run.now
        pause = Evidence(self._run.log, address, None, now)
        if pause.last(EntryType.SIGNAL, EntryType.WOKE, EntryType.SKIP):
            return Progress.DONE
        last = pause.last(EntryType.WAITING, EntryType.TIMED_OUT, EntryType.RETRY)
        if last is None or last.type is EntryType.RETRY:
            self._entries.append(Entry(EntryType.WAITING, address, {"until": now + node.seconds}))
        elif last.type is EntryType.TIMED_OUT:
            return self._stop(pause, None)
        elif now < last.data["until"]:
            self._timers.append(Work(address, None, last.data["until"]))
        else:
            ending = EntryType.TIMED_OUT if node.for_signal else EntryType.WOKE
            self._entries.append(Entry(ending, address))
        return Progress.BUSY

    def _stop(self, action: Evidence, reason: Reason | None) -> Progress:
        self._stopped.append((action, reason))
        return Progress.BLOCKED if reason else Progress.FAILED
