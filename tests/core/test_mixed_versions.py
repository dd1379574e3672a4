"""In a rolling deploy, what the newer code has found in doubt binds the older code too."""

from datetime import timedelta

import pytest

from sagaflow import Refused
from sagaflow.core.move import Move
from tests.core.play import Play
from tests.core.world import APPLIED, ERROR


def version(**options):
    play = Play()
    play.start(play.step("wire", **options) | play.step("email"))
    return play


def tell_as(program, play):
    """A worker with that program's code looks at the run."""
    own, play.catalog = play.catalog, program.catalog
    decision = play.tell()
    play.catalog = own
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
        ({"idempotent": timedelta(days=1)}, {"idempotent": False}, Move.RETRY),
        ({"idempotent": True, "irreversible": False, "harmless": True}, {}, Move.SKIP),
    ],
)
def test_a_promise_that_was_taken_back_allows_no_move(old, new, move):
    play = version(**old)
    play.attempt(ERROR)
    assert tell_as(version(**new), play).state == "parked"

    with pytest.raises(Refused, match="may have been applied"):
        play.move(move)
