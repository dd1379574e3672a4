"""The shape of the core: a pure coordinator, a plan that is a tree, and one table of states."""

import pickle
import re

import pytest

from sagaflow import CannotCancel, each, optional, parallel
from sagaflow.core.changes.claims import Claimant
from sagaflow.core.changes.coordinate import Program, coordinate
from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.wakeups import COORDINATE, Message, Route
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Entry, Report
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import TRANSITIONS, EntryType, Outcome, Role, RunState
from sagaflow.core.move import Move
from sagaflow.core.rules.backward import roll_back
from sagaflow.core.rules.decision import Progress
from sagaflow.core.rules.forward import Forward
from sagaflow.core.rules.moves import letters_version
from tests.core.play import Play
from tests.core.shapes import nothing
from tests.core.test_decide_properties import play as play_at_random
from tests.core.world import APPLIED, ERROR
from tests.support.worker import ROOT

REJECTED = Report(Outcome.REJECTED)
EDGES = {(old, new) for old, states in TRANSITIONS.items() for new in states}


def undoable(play, name):
    step = play.step(name, irreversible=False)
    step.compensation(name=f"undo_{name}", idempotent=False)(nothing)
    return step


def list_items(play, count):
    listing = play.claim()
    stored = play.catalog.action(listing.address).store(range(count), play.log)
    return play.report(listing, Report(Outcome.APPLIED, stored))


@pytest.mark.parametrize(
    ("report", "claimed", "sent", "state"),
    [(APPLIED, "pack", ["far"], "running"), (ERROR, None, [], "parked")],
)
def test_the_coordinator_answers_with_data_and_changes_nothing(play, report, claimed, sent, state):
    play.start(play.step("charge") | parallel(play.step("pack"), play.step("ship")))
    news = Reported(play.claim(), report)
    program = Program(
        play.catalog, lambda log, work: Route("far" if work.address.name == "ship" else "queue")
    )
    message = Message(COORDINATE, play.log.id, "queue")
    worker = Claimant("w", message, False, play.now + 1, "id", 8, lambda *_: None, 60)
    before = pickle.dumps((play.log, play.bookmarks))

    first, second = (
        coordinate(play.log, news, play.now, program, worker, play.bookmarks) for _ in range(2)
    )

    assert pickle.dumps((play.log, play.bookmarks)) == before
    assert first == second
    assert (first.claim and first.claim.action, first.changes.state) == (claimed, state)
    assert [each.queue for each in first.messages] == sent
    assert not first.changes.are_in(play.log)
    first.changes.apply_to(play.log)
    assert first.changes.are_in(play.log)


def test_an_address_keeps_its_text():
    address = Address.parse("reserve[1][20]", "compensation")

    assert (address.name, address.indexes, address.role) == ("reserve", (1, 20), "compensation")
    assert (str(address), address.label("release")) == ("reserve[1][20]", "release[1][20]")


def test_a_node_has_the_same_id_in_every_process(play):
    play.start(play.step("a") | parallel(play.step("b"), each(play.step("c"), over=nothing)))

    ids = {name: node.id for name, node in Plan(play.log.plan.stored).nodes.items()}

    assert ids == {"a": (0,), "b": (1, 0, 0), "saga.c.over": (1, 1, 0), "c": (1, 1, 0, 0, 0)}


def test_each_node_answers_for_itself(play):
    steps = [undoable(play, name) for name in ("done", "doubted", "refused", "busy")]
    play.start(parallel(*steps))
    done, doubted, refused, _ = (play.claim() for _ in steps)
    draft = Draft(play.log, play.catalog, play.now)
    for attempt, report in ((done, APPLIED), (doubted, ERROR), (refused, REJECTED)):
        Reported(attempt, report).record(draft)
    [both] = play.log.plan.root.children

    answers = [Forward(draft).walk(branch, ()) for branch in both.children]

    assert answers == [Progress.DONE, Progress.BLOCKED, Progress.FAILED, Progress.BUSY]
    assert Forward(draft).walk(both, ()) is Progress.FAILED


def test_a_rollback_undoes_its_part_alone_and_a_wider_one_repeats_nothing(play):
    item = optional(undoable(play, "reserve") | undoable(play, "label"))
    play.start(undoable(play, "charge") | each(item, over=nothing) | play.step("ship"))
    play.attempt(APPLIED)
    list_items(play, 2)
    for _ in range(4):
        play.attempt(APPLIED)

    def undo(part):
        undone = []
        while (undoing := roll_back(play, part)).progress is Progress.BUSY:
            play.report(attempt := play.claim(undoing.work[0]), APPLIED)
            undone.append(str(attempt.address))
        assert undoing.progress is Progress.DONE
        return undone

    assert undo(Address("saga.reserve.part", (0,), Role.PART)) == ["label[0]", "reserve[0]"]
    assert undo(None) == ["label[1]", "reserve[1]", "charge"]


def test_the_manual_draws_the_table_of_states():
    manual = (ROOT / "docs/guarantees.md").read_text()

    assert set(re.findall(r"^ +(\w+) --> (\w+): ", manual, re.MULTILINE)) == EDGES


@pytest.mark.parametrize("old", RunState)
def test_no_other_transition_can_be_made(play, old):
    play.start(play.step("ship"))
    play.log.state = old
    for new in set(RunState) - TRANSITIONS[old] - {old}:
        with pytest.raises(RuntimeError, match=f"{old} run cannot become {new}"):
            Draft(play.log, play.catalog, play.now).set_state(new)


def test_every_transition_in_the_table_happens(monkeypatch):
    seen, set_state = set(), Draft.set_state
    monkeypatch.setattr(
        Draft, "set_state", lambda d, new: seen.add((d.log.state, new)) or set_state(d, new)
    )
    for seed in range(300):
        play_at_random(seed, operator_moves=6)
    for parks in (False, True):  # The model's operator closes nothing.
        play = Play()
        play.start(play.step("ship"))
        play.attempt(ERROR) if parks else play.add(Entry(EntryType.NO_WORKER, Address("ship")))
        play.move(Move.CLOSE)

    assert {(old, new) for old, new in seen if old != new} == EDGES


def test_a_cancel_from_a_stale_page_is_refused_and_a_programs_is_not(play):
    play.start(undoable(play, "charge") | undoable(play, "pack"))
    seen = letters_version(play.log)
    play.attempt(ERROR)
    play.move(Move.APPLIED)

    with pytest.raises(CannotCancel, match="has moved on"):
        play.tell(Request(Move.CANCEL, seen=seen))
    assert play.log.state == "running"

    assert play.tell(Request(Move.CANCEL, "ana", "asked to")).state == "compensating"
    signed = {"cause": "cancelled", "reason": "cancelled", "by": "ana", "note": "asked to"}
    assert play.log.first(EntryType.ROLLBACK).data == signed
    version = play.log.version
    play.move(Move.CANCEL)
    assert play.log.version == version
    with pytest.raises(CannotCancel, match="already rolling back"):
        play.tell(Request(Move.CANCEL, seen=letters_version(play.log)))


def test_an_attempt_ends_with_the_fields_of_its_report():
    report, claimed = Report(*Report._fields), Attempt(*range(len(Attempt._fields)))

    ended = claimed.ended(report, "seq", "at")

    assert ended == claimed._replace(end_seq="seq", ended_at="at", **report._asdict())
