"""One run as a terminal or a web page shows it."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from sagaflow.app.run import Run
from sagaflow.core.changes.moves import LETTERS_SHOWN, Request, explain, letter_about
from sagaflow.core.declare.context import Failure
from sagaflow.core.log.address import Address
from sagaflow.core.log.states import FINAL, EntryType, Role
from sagaflow.core.move import Advice, Move
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.moves import answerable, letters_version
from sagaflow.core.rules.parts import part_at_stake
from sagaflow.core.text.printing import brief, literal
from sagaflow.core.text.times import clock_time, moment
from sagaflow.core.values.json_input import PLACEHOLDER
from sagaflow.core.views import values
from sagaflow.core.views.advice import advise
from sagaflow.core.views.history import HistoryLine, history_of
from sagaflow.core.views.items import absorbed, item_number, item_text, plain_item
from sagaflow.core.views.outline import ITEMS_SHOWN, Line, outline
from sagaflow.core.views.snapshot import DeadLetter, failure_in
from sagaflow.core.views.timeline import Timeline, timeline_of
from sagaflow.core.views.tree import tree_of
from sagaflow.core.views.waiting import waits_of

_LONGEST_VALUE = 2000
ENTRIES_SHOWN = 200


class PendingAction(NamedTuple):
    """An action that its provider has accepted, and the commands that pass on its word."""

    detail: str
    commands: tuple[str, str]


class RunView:
    """What a person is shown of a run. A long one is cut down, unless it is wanted `whole`.

    With `action`, it is about that action's dead letter, and other items and rounds are left out.
    """

    def __init__(self, run: Run, *, whole: bool = False, action: str | None = None) -> None:
        self.run, self.now, log = run, moment(run._now), run._log
        self.whole, most = whole, None if whole else LETTERS_SHOWN
        chosen = letter_about(log, action, answerable(log)) if action else None
        self.action = chosen and chosen.action
        letters = [letter for letter in run.dead_letters if letter.resolved_at is None]
        self.letters = [each for each in letters if self.action in (None, each.action)][:most]
        self.more_letters = len(letters) - len(self.letters)
        # A run that is only parked gives its first dead letter as its failure.
        others = {each.action for each in letters} - {each.action for each in self.letters}
        self.failure = None if run.failure and run.failure.step in others else run.failure
        failures = [(failure_in(entry), about) for entry, about in absorbed(log)]
        self.failures, self.failure_count = failures[:most], len(failures)
        self.held = list(dict.fromkeys(each.detail for each in run.held))
        own = chosen.address.indexes if chosen and not whole else ()
        self._own = own
        self.pending = list(islice(_pending(run, own), most))
        self.lines = _lines(run, own, whole)
        self.abridged = not whole and len(self.lines) < len(run.steps)
        self.history = run.history if whole else _recent_history(run, own, self.lines)
        moves = explain(run._situation(), chosen) if chosen else run.moves
        # With several dead letters, the refusals would bury the safe moves.
        self.several = not chosen and len(log.parking_letters()) > 1
        explained = bool(answerable(log)) and not self.several
        self.moves = [advice for advice in moves if advice.safe or explained]

    @cached_property
    def waits(self) -> list[str]:
        return waits_of(self.run._situation())

    def item(self, address: object) -> str:
        """The value of the item at that address. It is private."""
        return item_text(self.run._log, Address.parse(str(address))) if address else ""

    def item_number(self, address: object) -> str:
        return item_number(self.run._log, Address.parse(str(address))) if address else ""

    def address_of(self, letter: DeadLetter) -> Address:
        return self._addresses[letter.action]

    def values(self) -> Iterator[tuple[str, str]]:
        """The input, the items and the listed steps' results, as JSON. They are private."""
        log, most = self.run._log, None if self.whole else ITEMS_SHOWN
        named = [("input", values.input_of(log))]
        lists = (
            e for e in values.items_of(log) if not _is_elsewhere(Address.parse(e[0]), self._own)
        )
        for step, items in islice(lists, most):
            outer = Address.parse(step).indexes
            numbers: Iterable[int] = range(len(items))[:most]
            if len(self._own) > len(outer):  # It is about one item.
                numbers = [n for n in self._own[len(outer) :][:1] if n < len(items)]
            named += [(f"item of {step}[{n}]", items[n]) for n in numbers]
        results = values.results_of(log, (line.step.name for line in self.lines))
        named += [(f"result of {step}", result) for step, result in results]
        for name, value in named:
            text = json.dumps(value, ensure_ascii=False)
            yield name, brief(text, len(text) if self.whole else _LONGEST_VALUE)

    def result_type(self, advice: Advice) -> Any:
        """The annotation of the result that goes with "applied". A compensation has none."""
        log = self.run._log
        address = self._addresses[advice.action] if advice.action else answerable(log)[0].address
        if address.role is not Role.STEP:
            return None
        step = self.run._engines.catalog.step(address.name)
        return step.codec.annotation if step else Any

    @cached_property
    def _addresses(self) -> dict[str, Address]:
        return {letter.action: letter.address for letter in self.run._log.open_letters()}

    def move(self, request: Request) -> Run:
        """Makes it for the dead letters that are shown, and for no later one."""
        return self.run._move(request)

    def cancel(self) -> Advice | None:
        """For a run that is going forward, unless `compensate` would roll it all back."""
        run, log = self.run, self.run._log
        if run.state in FINAL or log.first(EntryType.ROLLBACK):
            return None
        if not all(part_at_stake(log, letter.address) for letter in answerable(log)):
            return None
        return advise(Move.CANCEL, run._situation(), None)

    def timeline(self) -> Timeline:
        log = self.run._log
        return timeline_of(log, tree_of(log, self.run.steps, self.lines), self.run._now)


def _pending(run: Run, own: tuple[int, ...]) -> Iterator[PendingAction]:
    log = run._log
    for address in log.attempts.addresses() if log.state not in FINAL else ():
        action = Evidence(log, address, None, run._now)
        accepted = action.accepted()
        if not accepted or action.success() or action.is_being_undone():
            continue
        if _is_elsewhere(address, own):
            continue
        match = action.match()
        due = f"{'is' if action.is_awaited() else 'was'} due by"
        detail = (
            f"{action.name} was accepted{f' with match {literal(match)}' if match else ''}, "
            f"and its answer {due} {clock_time(action.answer_by(accepted))}"
        )
        step = run._engines.catalog.step(address.name) if address.role is Role.STEP else None
        result = f" --result {PLACEHOLDER}" if step and not step.codec.accepts(None) else ""
        start = f"sagaflow answer --key {accepted.key}"
        yield PendingAction(detail, (f"{start} --applied{result}", f"{start} --rejected REASON"))


def _lines(run: Run, own: tuple[int, ...], whole: bool) -> list[Line]:
    """With the indexes of an item, the steps and that item alone."""
    lines = outline(run._log, run.steps, whole=whole or bool(own))
    return [line for line in lines if not _is_elsewhere(Address.parse(line.step.name), own)]


def _recent_history(run: Run, own: tuple[int, ...], lines: list[Line]) -> list[HistoryLine]:
    """With parts or rounds, only of the items and rounds that have a line."""
    log = run._log
    listed = (Address.parse(line.step.name).indexes for line in lines)
    shown = {indexes[:depth] for indexes in listed for depth in range(len(indexes) + 1)}
    others = {d.action for d in log.dead_letters.values() if _is_elsewhere(d.address, own)}
    history = run.history
    if own or log.plan.has_parts or log.plan.has_rounds:
        history = history_of(log, omit=lambda address: address.indexes not in shown)
    return [line for line in history if line.action not in others][-ENTRIES_SHOWN:]


def _is_elsewhere(address: Address, own: tuple[int, ...]) -> bool:
    return bool(own) and address.indexes != own[: len(address.indexes)]


def plain_failures(run: Run) -> list[tuple[Failure | None, object]]:
    """Those that parts have absorbed, each with its item as any deployed code can read it."""
    return [
        (failure_in(entry), values.as_json(plain_item(run._log, about)))
        for entry, about in absorbed(run._log)
    ]


def plain_values(run: Run) -> dict[str, object] | None:
    """All of them, for a script. A pruned run has none."""
    if run.pruned_at:
        return None
    return {
        "input": values.input_of(run._log),
        "items": dict(values.items_of(run._log)),
        "results": dict(values.results_of(run._log, run.steps)),
    }


def would_override_a_parking(run: Run, seen: int | None) -> bool:
    """Whether a cancel that is tied to `seen` would roll back what waits for a person."""
    return bool(run._log.parking_letters()) and seen == letters_version(run._log)


def still_open(run: Run, action: str | None) -> str | None:
    """The action, unless its dead letter has been dealt with."""
    return action if action in [letter.action for letter in answerable(run._log)] else None
