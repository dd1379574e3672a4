"""Judges what each action really did: no effect twice, and nothing standing after a rollback."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from sagaflow.app.run import Run
from sagaflow.core.errors import ConfigurationError
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt
from sagaflow.core.log.states import Kind, Outcome, Role, RunState
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.times import span
from sagaflow.testing.exploration.answering import Answerer
from sagaflow.testing.exploration.calls import Call
from sagaflow.testing.exploration.failures import Problem, said_no_to_a_2xx
from sagaflow.testing.exploration.faults import Fault
from sagaflow.testing.exploration.injecting import Visit


class Sent(NamedTuple):
    """A call, and the attempt that made it."""

    call: Call
    attempt: Attempt

    @property
    def key(self) -> str | None:
        """What the provider could know a repeat of this request by."""
        request, key = self.call.request, self.attempt.key
        assert request
        for name, value in request.headers.items():
            if "idempoten" in name.lower():
                return value
        return key if key in repr(request) else None


class Story(NamedTuple):
    """What one action did in one schedule, for one item or round."""

    name: str
    visits: list[Visit]
    sent: list[Sent]
    effects: list[Sent]


class Ledgers:
    """The fake providers' ledgers, the mock's if there is one, and else the HTTP traffic."""

    def __init__(
        self,
        ledger: Callable[[], object] | None,
        windows: Mapping[str, float],
        ignore: Collection[str],
    ) -> None:
        self.read = self._read if ledger else None
        # By the actions' names, for the summary.
        self.judged: set[str] = set()
        self.inferred: set[str] = set()
        self.on_real_time: set[str] = set()
        self.carried_on: set[tuple[str, str]] = set()  # With the call that it did without.
        self._ledger, self._windows, self._ignore = ledger, windows, ignore
        # How often an action makes each call in an attempt that meets no fault.
        self._due: Counter[tuple[str, str]] = Counter()
        self.reads_a_no: set[str] = set()  # Those that find one in a 2xx, with no fault to blame.

    def _read(self) -> str:
        assert self._ledger
        found = self._ledger()
        if not isinstance(found, Collection):
            raise ConfigurationError(
                "ledger must return what the mock has done so far, as a list or a dict, not "
                f"{type(found).__name__}."
            )
        return repr(list(found.items() if isinstance(found, Mapping) else found))

    def judge(self, run: Run, visits: list[Visit], answerer: Answerer) -> Problem | None:
        firsts = {visit.site.name: visit for visit in reversed(visits) if visit.calls}
        for name, first in firsts.items():
            if said_no_to_a_2xx(first) and not any(call.fault for call in first.calls):
                self.reads_a_no.add(name)
        by_address: dict[Address, list[Visit]] = defaultdict(list)
        for visit in visits:
            if visit.attempt and not visit.attempt.contract.harmless:
                by_address[visit.attempt.address].append(visit)
        stories = {}
        for address, each in by_address.items():
            story = self._story(each)
            self._learn_what_is_due(story)
            self._note_for_the_summary(story)
            void = self._is_void(run, address, story, answerer)
            stories[address] = story._replace(effects=[]) if void else story
        for address, story in stories.items():
            text = self._twice(story) or _verified_blindly(story)
            if address.role is Role.STEP and address.name not in run._log.plan.hooks:
                text = (
                    text
                    or _taken_for_done(story)
                    or self._fell_back(story)
                    or _half_done(story)
                    or _left_standing(run, address, stories)
                )
            if text:
                return Problem(text + _if_it_is_no_effect(story), by_a_ledger=True)
        return None

    def effects(self, visits: list[Visit]) -> list[Call]:
        """Of all actions, in order, for the report."""
        found: dict[Address, list[Sent]] = defaultdict(list)
        for sent in self._sent(visits):
            if self._took_effect(sent, found[sent.attempt.address]):
                found[sent.attempt.address].append(sent)
        calls = {sent.call for each in found.values() for sent in each}
        return [call for visit in visits for call in visit.calls if call in calls]

    def remembered(self, first: list[Visit], again: list[Visit]) -> str | None:
        """An action with an effect in one run, which the mock took for a repeat in the next."""

        def applied(visits: list[Visit]) -> dict[tuple[str, str], bool]:
            effects, found = self.effects(visits), defaultdict[tuple[str, str], bool](bool)
            for call, attempt in self._sent(visits):
                if not attempt.contract.harmless:
                    found[attempt.action, call.name] |= call in effects
            return found

        before = applied(first)
        return next((at[0] for at, now in applied(again).items() if before[at] and not now), None)

    def _sent(self, visits: list[Visit]) -> Iterator[Sent]:
        for visit in visits:
            for call in visit.calls:
                if visit.attempt and not any(_is_named(call, each) for each in self._ignore):
                    yield Sent(call, visit.attempt)

    def _story(self, visits: list[Visit]) -> Story:
        sent, effects = list(self._sent(visits)), self.effects(visits)
        return Story(visits[0].site.name, visits, sent, [s for s in sent if s.call in effects])

    def _learn_what_is_due(self, story: Story) -> None:
        for visit in story.visits:
            before_a_fault = takewhile(lambda call: not call.fault, visit.calls)
            self._due |= Counter((story.name, call.name) for call in before_a_fault if call.taken)

    def _note_for_the_summary(self, story: Story) -> None:
        for each in story.sent:
            self._note_how_it_is_judged(each)
        self.judged.update(each.attempt.action for each in story.effects)
        if story.visits[-1].ended is Outcome.APPLIED:
            self.carried_on.update((at.action, call.name) for call, at in _never_taken(story.sent))

    def _is_void(self, run: Run, address: Address, story: Story, answerer: Answerer) -> bool:
        """Whether the provider has said no, so that what looks like an effect is none."""
        acceptance = answerer.acceptances.get(address)
        declined = acceptance and acceptance.applied is False
        # Only a fake's own ledger can hear of a decline that explore has made up.
        void = (declined or Evidence(run._log, address, None, 0).final_no()) and not (
            acceptance and acceptance.effects
        )
        # A 200 may carry a no. If the action has read one so, it knows better than the status.
        noes = [v for v in story.visits if said_no_to_a_2xx(v) and _is_inferred(v.calls[-1])]
        verified = any(each.attempt and each.attempt.kind is Kind.VERIFY for each in noes)
        return bool(void or verified or (noes and story.name in self.reads_a_no))

    def _note_how_it_is_judged(self, sent: Sent) -> None:
        call, attempt = sent
        if call.looks_up:
            return
        if _is_inferred(call):
            self.inferred.add(attempt.action)
        forgets = attempt.contract.window and call.request and call.taken and sent.key
        if forgets and not (call.on_kit_time or self._window_of(call)):
            self.on_real_time.add(attempt.action)

    def _took_effect(self, sent: Sent, earlier: list[Sent]) -> bool:
        call = sent.call
        if call.taken and any(self._has_lapsed(first, sent) for first in earlier):
            return True
        if _is_inferred(call):
            is_new = not any(_was_dropped(first, sent) for first in earlier)
            return call.taken and not call.looks_up and is_new
        if call.made is not None:
            return any(fake._is(id, "applied") for fake, id in call.made)
        return bool(call.changed_the_ledger)

    def _window_of(self, call: Call) -> float | None:
        return min((w for name, w in self._windows.items() if _is_named(call, name)), default=None)

    def _has_lapsed(self, first: Sent, repeat: Sent) -> bool:
        """Whether the real provider would have forgotten the key, whatever its mock does."""
        window = self._window_of(repeat.call) if repeat.call.request and repeat.key else None
        age = repeat.attempt.started_at - first.attempt.started_at
        return window is not None and first.call.name == repeat.call.name and age >= window

    def _twice(self, story: Story) -> str | None:
        for name, times in Counter(each.call.name for each in story.effects).items():
            if times <= (due := max(self._due[story.name, name], 1)):
                continue
            first, *_, last = (each for each in story.effects if each.call.name == name)
            often = f"{times} times, not {due}" if times > 2 else "twice"
            text = f"{story.name} took effect {often}{_by(last.call)}."
            if self._has_lapsed(first, last):
                window = span(self._window_of(last.call) or 0)
                return f"{text} Its provider keeps a key for only {window}."
            unsure = _is_inferred(last.call) and last.call.answer_id in (None, first.call.answer_id)
            if unsure and last.key and last.key == first.key:
                return f"{text} The key was the same, but nothing shows that it was dropped."
            return text
        return None

    def _fell_back(self, story: Story) -> str | None:
        """A step that made up for a failed call with another, though the first had gone through."""
        heard = {call.name for call, _ in story.sent if call.heard}
        unheard = [call.name for call, _ in story.effects if call.name not in heard]
        instead = [
            call.name
            for call, _ in story.effects
            if call.heard and not self._due[story.name, call.name]
        ]
        # With two, one may have undone the first.
        if unheard and len(instead) == 1 and story.visits[-1].ended is Outcome.APPLIED:
            return (
                f"{story.name} fell back on {instead[0]}, though {unheard[0]} had taken effect. "
                "Let the error leave the step, and use first_of."
            )
        return None


def _is_named(call: Call, name: str) -> bool:
    if call.request is None:
        return name == call.name
    return name in f"{call.request.method} {call.request.url}" or name in call.name


def _is_inferred(call: Call) -> bool:
    """Of requests that overlap, a ledger cannot tell which has changed it."""
    if call.request is None:
        return False
    if call.overlaps:
        return call.changed_the_ledger is not False and call.made != []
    return call.made is None and call.changed_the_ledger is None


def _was_dropped(first: Sent, repeat: Sent) -> bool:
    """Whether the requests and their answers show that the provider took both for one."""
    one, other, contract = first.call.request, repeat.call.request, repeat.attempt.contract
    if not (one and other) or (one.method, one.url) != (other.method, other.url):
        return False
    ids = first.call.answer_id, repeat.call.answer_id
    if None not in ids and ids[0] != ids[1]:
        return False
    if contract.applies_repeats or (one.method in ("PUT", "DELETE") and one.body == other.body):
        return True
    if not contract.window and first.attempt is not repeat.attempt:
        return False
    if first.key or repeat.key:
        return first.key == repeat.key
    return None not in ids and one.body == other.body  # It has a key that is not the action's.


def _verified_blindly(story: Story) -> str | None:
    """A verify that gave a wrong answer when its look-up had failed."""
    is_pending = any(visit.ended is Outcome.PENDING for visit in story.visits)
    for visit in story.visits:
        if not (visit.attempt and visit.attempt.kind is Kind.VERIFY and visit.calls):
            continue
        if not (last := visit.calls[-1]).fault:
            continue
        if visit.ended is Outcome.NOT_APPLIED and visit.after_effect and not is_pending:
            return f"{visit.site.name} said NotApplied when {last.name} failed. Let it raise."
        blind = not (visit.after_effect or any(call.heard for call in visit.calls))
        if visit.ended is Outcome.APPLIED and blind:
            return f"{visit.site.name} said Applied when {last.name} failed. Let it raise."
    return None


def _taken_for_done(story: Story) -> str | None:
    """A step that returned without having heard that it was applied."""
    last = story.visits[-1]
    assert last.attempt
    struck = next((each.call for each in story.sent if each.call in last.calls[-1:]), None)
    if last.ended is not Outcome.APPLIED or not (struck and struck.fault):
        return None
    if struck.looks_up or last.attempt.contract.atomic:
        return None
    if any(call.heard and not call.looks_up for call, _ in story.sent):
        return None
    if story.effects:
        return (
            f"{story.name} returned though {struck.name} failed, so the run never learnt of the "
            "effect that it had. Let the error leave the step. For a fallback, use first_of."
        )
    if struck.fault is Fault.HTTP_429:  # Any other no may be an answer that it passes on.
        return f"{story.name} returned though {struck.name} was turned away, and counts as applied."
    return None


def _half_done(story: Story) -> str | None:
    """A step with two effects, whose verify has looked for only one."""
    last = story.visits[-1]
    assert last.attempt
    if last.attempt.kind is Kind.VERIFY and last.ended is Outcome.APPLIED and story.effects:
        for call, _ in _never_taken(story.sent):
            return (
                f"{last.site.name} said Applied, though {call.name} never went through. "
                "Give each effect a step of its own."
            )
    return None


def _never_taken(sent: list[Sent]) -> list[Sent]:
    """The calls for an effect that a fault stopped, and that no repeat made up for."""
    taken = {call.name for call, _ in sent if call.taken}
    return [s for s in sent if s.call.fault and not s.call.looks_up and s.call.name not in taken]


def _left_standing(run: Run, address: Address, stories: Mapping[Address, Story]) -> str | None:
    step, undo = stories[address], stories.get(address.undo)
    if run.state is RunState.PARKED or not step.effects:
        return None
    what = f"{step.name} took effect{_by(step.effects[0].call)}"
    if not Evidence(run._log, address.undo, None, 0).success():
        done = Evidence(run._log, address, None, 0).success()
        return None if done else f"{what}, but the run took it for failed, and never undid it."
    if undo is None or undo.effects or not undo.sent or undo.sent[0].attempt.contract.atomic:
        return None
    # A refund may have left nothing for the compensation of the authorization to do.
    covered = any(
        each.attempt.seq < undo.sent[0].attempt.seq
        and each.call.provider == step.effects[0].call.provider
        for at, other in stories.items()
        if at.role is Role.COMPENSATION and at.indexes == address.indexes[: len(at.indexes)]
        for each in other.effects
    )
    if covered and not any(call.fault for call in undo.visits[-1].calls):
        return None
    return f"{what} and still stands: {undo.name} counts as done, but no ledger shows its effect."


def _by(call: Call) -> str:
    return f" ({call.name})" if call.request else ""


def _if_it_is_no_effect(story: Story) -> str:
    if any(_is_inferred(each.call) for each in story.effects):
        return (
            "\nThat is inferred from the requests and their answers. If it is wrong, pass ledger=, "
            "or name a request that changes nothing in ignore=."
        )
    return ""
