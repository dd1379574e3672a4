"""Random nests of parts whose providers hold them: rules 15 to 19, judged by the model's ledger."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaflow import first_of
from sagaflow.core.changes import coordinate
from sagaflow.core.changes.holds import set_aside
from sagaflow.core.log.states import Stake
from sagaflow.core.rules import evidence, holding
from tests.core import test_part_properties as parts
from tests.core.endings import check
from tests.core.held_world import HeldWorld
from tests.core.stage import Stage


class WatchedHeldWorld(parts.WatchedWorld, HeldWorld):
    """Also looks at the provider whenever an alternative gives way."""

    def tell(self, news=None):
        before = self.log.version
        decision = super().tell(news)
        entries = {entry.seq: entry for entry in self.log.entries if entry.seq > before}
        for seq in (seq for seq, entry in entries.items() if entry.type == "gave_way"):
            plan, part = self.log.plan, entries[seq + 1].address
            assert part.name in plan.alternatives_with(part.name)[:-1], "the last one gave way"
            assert not self.real_effects(plan.scope_of(part)), "it gave way though it had begun"
        return decision


def play(*args, **options):
    world = parts.play(*args, **options, kind=WatchedHeldWorld)
    assert not world.log.holds, "a hold is left"
    return world


def play_without_trouble(seed):
    """Every failure is then a trial or an `Unavailable`, and many actions have one attempt."""
    log = play(seed, trouble=0).log
    for address in log.attempts.addresses():
        assert evidence.Evidence(log, address, None, 0).attempts_remain() or any(
            attempt.outcome == "applied" for attempt in log.attempts.of(address)
        ), "an outage used up the attempts"
    return log


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    trouble=st.sampled_from([0.1, 0.25, 0.5]),
    cancel_after=st.none() | st.floats(0, 600),
    operator_moves=st.sampled_from([0, 20, 20]),
)
def test_every_ending_is_true_to_the_ledger(seed, trouble, cancel_after, operator_moves):
    play(seed, trouble, cancel_after, operator_moves)


def test_an_outage_alone_fails_no_action_but_an_alternative_that_gives_way():
    for log in map(play_without_trouble, range(100)):
        gave_way = {entry.seq + 1 for entry in log.entries if entry.type == "gave_way"}
        for entry in log.entries:
            if entry.type in ("rollback", "part_failed") and entry.seq not in gave_way:
                ran_out_of_rounds = "until was still false" in entry.data["reason"]
                assert entry.data["cause"] in ("deadline", "timed_out") or ran_out_of_rounds


def test_the_model_reaches_every_refusal_and_every_way_to_give_way():
    worlds = [play(seed) for seed in range(150)]

    seen = sum((world.seen for world in worlds), Counter())
    verdicts = ("paused", "down", "limited", "trial")
    assert set(seen) >= {(each, stake) for each in verdicts for stake in (Stake.SAFE, Stake.RISKY)}
    notes = (e.data["note"] for world in worlds for e in world.log.entries if e.type == "gave_way")
    assert {note.split()[-1] for note in notes} == {"paused", "down", "unavailable"}


def play_a_short_window(seed):
    """A random saga seldom has a repeat that is held until its key window is about to close."""
    stage, window = Stage(), timedelta(seconds=60)
    keyed = stage.step("keyed", idempotent=window, timeout=5, settle=5, attempts=9, backoff=4)
    saga = stage.catalog.add_saga("saga", first_of(keyed, stage.step("other")))
    world = WatchedHeldWorld(stage.catalog, saga, seed, trouble=0.8)
    world.run()
    check(world)
    parts.check_parts(world)
    return world


def test_a_key_window_may_close_during_a_hold():
    worlds = list(map(play_a_short_window, range(300)))

    seen = sum((world.seen for world in worlds), Counter())
    assert set(seen) >= {(verdict, Stake.URGENT) for verdict in ("paused", "limited", "call")}
    assert not any(world.log.holds for world in worlds)


def forgets_the_holds(*args):
    return set_aside(*args)[0], {}


def gives_way_whatever_stands(run, work):
    address = work.address
    around = run.log.plan.parts_around(address) if address.role == "step" else ()
    firsts = (p for p in around[-1:] if p.name in run.log.plan.alternatives_with(p.name)[:-1])
    return next((part for part in firsts if not holding.parts.state_of(run.log, part)), None)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "game", "complaint"),
    [
        (coordinate, "set_aside", forgets_the_holds, play, "nothing will wake"),
        (holding, "fallback_from", gives_way_whatever_stands, play, "though it had begun"),
        (evidence, "using_attempts", list, play_without_trouble, "used up the attempts"),
        (
            evidence.Evidence,
            "repeat_until",
            lambda self: 1e12,
            play_a_short_window,
            "outside its window",
        ),
    ],
    ids=["loses a hold", "gives way too late", "counts trials", "repeats after a hold"],
)
def test_the_check_catches_a_broken_rule(monkeypatch, owner, name, broken, game, complaint):
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises(AssertionError, match=complaint):
        list(map(game, range(1000)))
