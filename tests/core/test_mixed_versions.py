"""In a rolling deploy, what stricter code has found in doubt binds laxer code too."""

from contextlib import suppress
from datetime import timedelta
from random import Random

import pytest

from sagaflow import Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Report
from sagaflow.core.log.states import EntryType, Outcome
from sagaflow.core.move import Move
from sagaflow.core.rules.decision import Bookmarks, Situation
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.views.waiting import waits_of
from tests.core.play import Play
from tests.core.shapes import nothing
from tests.core.world import APPLIED, ERROR

DAY = timedelta(days=1)
REJECTED = Report(Outcome.REJECTED)
HARMLESS = {"irreversible": False, "harmless": True}
WIRE = Address("wire")


def version(undo=None, **options):
    play = Play()
    wire = play.step("wire", **{"irreversible": undo is None, **options})
    if undo is not None:
        wire.compensation(name="recall", idempotent=True, **undo)(nothing)
    play.start(wire | play.step("email"))
    return play


def tell_as(program, play):
    """A worker with that program's code looks at the run."""
    own, play.catalog, play.bookmarks = play.catalog, program.catalog, Bookmarks()
    decision = play.tell()
    play.catalog, play.bookmarks = own, Bookmarks()
    return decision


@pytest.fixture
def overruled():
    """Its operator said "not applied" too soon for a worker with a longer `settle`."""
    play = version(settle=60)
    play.attempt(ERROR)
    play.now += 61
    play.move(Move.NOT_APPLIED)
    assert tell_as(version(settle=600), play).state == "parked"
    return play


@pytest.mark.parametrize("move", [Move.SKIP, Move.COMPENSATE, Move.RETRY, Move.NOT_APPLIED])
def test_a_ruling_that_came_too_soon_allows_no_move(overruled, move):
    with pytest.raises(Refused, match=r"may have been applied|has not settled"):
        overruled.move(move)


def test_nor_does_an_older_worker_act_on_it(overruled):
    decision = overruled.tell()

    assert (decision.state, list(decision.work)) == ("parked", [])


def test_a_ruling_after_the_longer_settle_counts(overruled):
    overruled.now += 600
    overruled.move(Move.NOT_APPLIED)

    overruled.attempt(ERROR)
    overruled.now += 61  # The newer code has never judged this call.
    overruled.move(Move.NOT_APPLIED)
    overruled.attempt(APPLIED)
    assert overruled.attempt(APPLIED).state == "completed"


@pytest.mark.parametrize(
    ("old", "new", "move"),
    [
        ({"idempotent": DAY}, {}, Move.RETRY),
        ({"idempotent": True, **HARMLESS}, {}, Move.SKIP),
        # With these, the old code has left it in doubt first.
        ({"idempotent": DAY, "attempts": 1}, {}, Move.RETRY),
        ({"if_fails": "park", **HARMLESS}, {}, Move.SKIP),
        ({"undo": {"safe_if_absent": True}}, {"undo": {}}, Move.COMPENSATE),
    ],
)
def test_a_promise_that_was_taken_back_allows_no_move(old, new, move):
    play = version(**old)
    play.attempt(ERROR)
    assert tell_as(version(**new), play).state == "parked"

    with pytest.raises(Refused, match="may have been applied"):
        play.move(move)


def test_the_same_holds_for_a_hook():
    def with_hook(**options):
        play = Play()
        play.start(play.step("wire"), on_rollback=play.step("notify", **options))
        return play

    play = with_hook(idempotent=DAY)
    play.attempt(REJECTED)
    play.attempt(ERROR)
    tell_as(with_hook(), play)

    with pytest.raises(Refused, match="notify may have been applied"):
        play.move(Move.RETRY)


def test_code_without_the_compensation_does_not_take_it_away():
    play = version(undo={})
    play.attempt(ERROR)
    tell_as(version(), play)

    play.move(Move.APPLIED)
    play.attempt(REJECTED)

    assert play.claim().action == "recall"


def test_a_compensation_that_was_reverted_is_not_waited_for():
    play = version(if_fails="park", **HARMLESS)
    play.attempt(ERROR)
    tell_as(version(undo={}), play)

    play.move(Move.APPLIED)

    assert play.attempt(REJECTED).state == "compensated"


def test_each_version_is_noted_once():
    play = version()
    play.attempt(ERROR)

    for program in [version(settle=600), version(settle=900), version(), Play()] * 3:
        tell_as(program, play)

    assert sum(entry.type is EntryType.LEFT_IN_DOUBT for entry in play.log.entries) == 3


def test_the_settle_of_a_later_call_does_not_reopen_a_ruling():
    play = version(settle=60)
    play.attempt(ERROR)
    play.now += 61
    play.move(Move.NOT_APPLIED)
    call = play.claim()
    play.amend(call, contract=version(settle=600).catalog.action(WIRE).contract)
    play.report(play.log.attempts.find(call), Report(Outcome.TRY_AGAIN))

    assert Evidence(play.log, WIRE, None, play.now).doubts() == []


def test_a_reader_with_other_code_still_sees_what_the_run_waits_for():
    play = version(undo={"safe_if_absent": True})
    play.attempt(ERROR)
    other = version(undo={"safe_if_absent": True}, timeout=5)

    assert waits_of(Situation(play.log, other.catalog, play.now)) == waits_of(play)


@pytest.mark.parametrize("idempotent", [False, DAY])
def test_whatever_one_version_parks_in_doubt_is_in_doubt_to_all(idempotent):
    moves = [Move.NOT_APPLIED, Move.NOT_APPLIED, Move.RETRY, Move.SKIP, Move.CANCEL]
    reports = [ERROR, ERROR, REJECTED, Report(Outcome.TRY_AGAIN)]
    options = {"idempotent": idempotent, "attempts": 3, "undo": {}}
    catalogs = [version(settle=settle, **options).catalog for settle in (60, 90, 600)]
    checked = 0
    for seed in range(150):
        random, play = Random(seed), version(**options)
        for _ in range(12):
            play.catalog, play.bookmarks = random.choice(catalogs), Bookmarks()
            play.now += random.choice([1, 61, 91])
            if play.log.state == "parked" and random.random() < 0.7:
                with suppress(Refused):
                    play.move(random.choice(moves))
            elif (work := play.tell().work) and work[0].kind:
                play.attempt(random.choice(reports))
            for letter in play.log.parking_letters():
                if letter.reason == "indeterminate":
                    checked += 1
                    for action in (None, *(each.action(WIRE) for each in catalogs)):
                        assert Evidence(play.log, WIRE, action, play.now).doubts(), seed
    assert checked > 100
