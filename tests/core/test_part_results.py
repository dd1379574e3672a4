"""What a context and a run say of parts, choices and rounds, and what cannot be declared."""

from datetime import timedelta
from functools import reduce

import pytest
from celery import Celery

from sagaflow import (
    DefinitionError,
    NoResult,
    Sagaflow,
    SagaflowError,
    each,
    first_of,
    optional,
    parallel,
    repeat,
    sleep,
    wait_for,
    when,
)
from sagaflow.core.changes.past_rounds import sort_rows
from sagaflow.core.declare.definitions import Step
from sagaflow.core.log.address import Address
from sagaflow.core.log.states import Outcome, Role
from sagaflow.core.views.readability import Unread
from sagaflow.core.views.results import Reader
from sagaflow.core.views.snapshot import failure_of
from tests.core.stage import Stage
from tests.core.test_parts import items, never


class TestResults:
    def test_a_choice_gives_that_of_the_last_step_of_what_was_taken(self, stage):
        a, confirm, b, c, d = stage.steps("a confirm b c d")
        pay, wrap = first_of(a | confirm, b | sleep(1)), when(never, c, otherwise=d)
        stage.refused = {"confirm"}

        stage.run(pay | wrap | stage.see(lambda ctx: (ctx.result(pay), ctx.result(wrap))))

        assert stage.seen == [("b", "d")]
        assert (stage.states["c"], stage.states["a"]) == ("skipped", "compensation_complete")

    def test_going_forward_a_failed_part_has_none_and_going_back_it_has(self, stage):
        undone = []
        a = stage.step("a", undo=lambda ctx: undone.append((ctx.result(a), ctx.failure.step)))
        stage.refused = {"b"}
        stage.start(optional(a | stage.step("b")) | stage.see(lambda ctx: ctx.result(a)))

        with pytest.raises(NoResult, match="its part has failed"):
            stage.go_on()
        assert undone == [("a", "b")]
        assert stage.result(a) == "a"

    def test_a_list_has_none_for_each_item_that_failed(self, stage):
        hold, a, b = stage.steps("hold a b")
        pay = first_of(a, b)
        stage.refused = {"a[1]", "a[2]", "b[2]"}
        look = stage.see(lambda ctx: (ctx.result(hold), ctx.result(pay), ctx.succeeded(pay)))

        stage.run(each(optional(hold | pay), over=items(3)) | look)

        assert stage.seen == [
            (["hold[0]", "hold[1]", None], ["a[0]", "b[1]", None], [True, True, False])
        ]
        assert stage.result(a) == ["a[0]", None, None]
        assert stage.states["hold"] == "completed"
        assert stage.failures == [("a[1]", "item 1"), ("a[2]", "item 2"), ("b[2]", "item 2")]

    def test_an_inner_each_gives_its_own_items_list(self, stage):
        lines = each(stage.step("line"), over=items(2))

        stage.run(each(lines | stage.see(lambda ctx: ctx.result(lines)), over=items(2)))

        assert stage.seen == [["line[0][0]", "line[0][1]"], ["line[1][0]", "line[1][1]"]]

    def test_a_round_sees_its_own_and_what_follows_sees_the_latest(self, stage):
        undone = []
        a = stage.step("a", undo=lambda ctx: undone.append((ctx.round, ctx.item, ctx.result(a))))
        rounds = repeat(a, until=lambda ctx: ctx.result(a).endswith("[2]"), at_most=5)
        stage.refused = {"last"}

        stage.run(
            each(rounds, over=items(1))
            | stage.see(lambda ctx: ctx.result(rounds))
            | stage.step("last")
        )

        assert stage.seen == [["a[0][2]"]]
        assert undone == [(2, "item 0", "a[0][2]"), (1, "item 0", "a[0][1]")]
        assert len({attempt.key for attempt in stage.log.attempts if attempt.action == "a"}) == 2

    def test_a_run_that_began_before_a_fallback_was_added_still_has_its_result(self, stage):
        a, b = stage.steps("a b")
        stage.run(a)

        assert stage.result(first_of(a, b)) == "a"

    def test_a_failure_that_ends_the_run_was_not_absorbed(self, stage):
        stage.refused = {"a", "b"}
        stage.run(first_of(*stage.steps("a b")))

        assert (stage.failures, failure_of(stage.log, stage.now).step) == ([("a", None)], "b")

    def test_a_failure_has_the_item_of_its_part(self, stage):
        lines = each(stage.step("line"), over=lambda ctx: ["x", "y"])
        stage.refused = {"line[1][0]"}
        stage.run(each(optional(lines), over=items(2)))

        assert stage.failures == [("line[1][0]", "item 1")]

    def test_a_round_outside_a_repeat_is_an_error(self, stage):
        with pytest.raises(SagaflowError, match=r"inside repeat\(\), and 'look' is not"):
            stage.run(stage.see(lambda ctx: ctx.round))


class TestSucceeded:
    def test_of_steps_waits_and_flows(self, stage):
        a, b, c, d, e, f, g = stage.steps("a b c d e f g")
        stage.refused = {"b", "d"}
        paid, both = wait_for("paid", timeout=1), parallel(c, optional(d))
        choice, unwanted = first_of(e, f), when(never, g)
        look = stage.see(lambda ctx: None)
        stage.start(optional(a | b) | both | optional(paid) | choice | unwanted | look)
        stage.go_on(stop_before="look")

        succeeded = Reader(stage.log, stage.now).succeeded
        assert all(map(succeeded, (c, both, e, choice, choice | unwanted)))
        assert not any(map(succeeded, (a, a | b, d, paid, f, g, unwanted, look, e | look)))

    def test_all_declined_cannot_pass_for_true(self, stage):
        stage.refused = {"a[0]", "a[1]"}
        sellers = each(optional(stage.step("a")), over=items(2))

        state = stage.run(sellers | when(lambda ctx: ctx.succeeded(sellers), stage.step("b")))

        assert state == "compensated"
        assert "Write any(...) or all(...)" in failure_of(stage.log, stage.now).reason
        assert Reader(stage.log, stage.now).succeeded(sellers) == [False, False]

    def test_nor_can_items_that_were_never_listed(self, stage):
        sellers = each(stage.step("a"), over=lambda ctx: None)

        stage.run(optional(sellers) | stage.see(lambda ctx: all(ctx.succeeded(sellers))))

        assert stage.seen == [False]

    def test_a_repeat_that_ran_out_has_not(self, stage):
        poll = stage.step("poll", harmless=True, if_fails="continue")
        polling = repeat(poll, until=never, at_most=2)
        look = stage.see(lambda ctx: (ctx.succeeded(poll), ctx.succeeded(polling)))

        assert stage.run(polling, on_rollback=look) == "compensated"
        assert stage.seen == [(True, False)]


class TestDelay:
    def test_it_is_asked_between_rounds_and_not_after_the_last(self, stage):
        charge = stage.step("charge")
        stage.refused = {f"charge[{n}]" for n in range(1, 5)}

        def delay(ctx):
            return timedelta(days=[1, 2, 4][ctx.round - 1])

        dunning = rounds(optional(charge), 4, until=lambda ctx: ctx.succeeded(charge), delay=delay)

        assert stage.run(dunning) == "compensated"
        calls = [attempt for attempt in stage.log.attempts if attempt.action == "charge"]
        assert [(call.started_at - 1000) / 86400 for call in calls] == [0, 1, 3, 7]

    @pytest.mark.parametrize("wrong", [-1, None, "5", True, float("nan")])
    def test_one_that_is_no_duration_fails_the_repeat(self, stage, wrong):
        rounds = repeat(stage.step("a"), until=never, at_most=2, delay=lambda ctx: wrong)

        assert stage.run(rounds) == "compensated"
        assert "delay= must be" in failure_of(stage.log, stage.now).reason


def nested(step, depth):
    return reduce(lambda flow, _: optional(flow), range(depth), step)


def rounds(flow, at_most=2, **options):
    return repeat(flow, **{"until": never, "at_most": at_most, **options})


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda a, b: optional(a, b), r"optional\(a \| b\)"),
        (lambda a, b: first_of(a | b), "commas between them"),
        (lambda a, b: first_of([a, b]), r"first_of\(\*gateways\)"),
        (lambda a, b: first_of(a, a), "appears twice"),
        (lambda a, b: optional(a.undo), "runs when its step is undone"),
        (lambda a, b: when(a, b), r"ctx.succeeded\(a\)"),
        (lambda a, b: when(True, a), "function of one argument"),
        (lambda a, b: when(never, sleep(1)), "need a step"),
        (lambda a, b: repeat(a, until=never), "needs until= and at_most="),
        (lambda a, b: rounds(a, until=b), "not a step"),
        (lambda a, b: rounds(a, at_most=0), "whole number from 1"),
        (lambda a, b: rounds(a, delay="1h"), "seconds or a timedelta"),
        (lambda a, b: rounds(a, at_most=10_001), "limit is 10,000"),
        (lambda a, b: rounds(optional(rounds(a, 101)), 100), "10,100 rounds"),
        (lambda a, b: rounds(a | wait_for("paid", timeout=1)), "for every round"),
        (lambda a, b: nested(a, 17), "at most 16 deep"),
    ],
)
def test_a_mistake_says_what_to_write(stage, declare, message):
    with pytest.raises(DefinitionError, match=message):
        stage.start(declare(*stage.steps("a b")))


@pytest.mark.parametrize(
    ("old", "new", "asks"),
    [
        (lambda a, b, c: when(never, a, b), lambda a, b, c: when(never, c | a, b), True),
        (lambda a, b, c: when(never, a | b), lambda a, b, c: when(never, a | when(never, b)), True),
        (lambda a, b, c: rounds(a), lambda a, b, c: c | optional(rounds(a | b)), True),
        (
            lambda a, b, c: rounds(a | sleep(9)),
            lambda a, b, c: sleep(1) | rounds(a | sleep(9)),
            True,
        ),
        (
            lambda a, b, c: a | when(never, sleep(9)),
            lambda a, b, c: a | when(never, sleep(5)),
            True,
        ),
        (
            lambda a, b, c: a | when(never, sleep(9)),
            lambda a, b, c: when(never, sleep(9)) | a,
            False,
        ),
        (lambda a, b, c: when(never, a, b), lambda a, b, c: when(never, b, a), False),
        (lambda a, b, c: when(never, a), lambda a, b, c: when(never, when(never, a)), False),
        (lambda a, b, c: rounds(a), lambda a, b, c: rounds(rounds(a)), False),
        (lambda a, b, c: rounds(a | b), lambda a, b, c: rounds(a | c) | rounds(b), False),
    ],
)
def test_after_a_deploy_a_run_asks_its_own_function_or_waits(stage, old, new, asks):
    stage.start(old(*stage.steps("a b c")))
    deployed = Stage()
    deployed.start(new(*deployed.steps("a b c")))
    [name] = [name for name in stage.log.plan.nodes if name.startswith("saga.")]
    address = Address(name, role=Role.CONDITION)

    assert (Unread().lack_for(stage.log, deployed.catalog, address) is None) == asks


def test_a_round_is_not_past_until_its_compensation_has_settled(stage):
    a = Step(stage.act, {"name": "a", "idempotent": False}, stage.catalog.add_action)
    a.compensation(name="undo_a", idempotent=timedelta(days=1))(stage.act)
    stage.start(rounds(optional(a | stage.step("b")), 9))
    stage.refused = {"b[1]"}
    stage.go_on(stop_before="a[4]")
    [undo] = stage.log.attempts.of(Address("a", (1,), Role.COMPENSATION))
    assert undo in sort_rows(stage)[1]

    stage.log.attempts.put(undo._replace(seq=stage.log.version + 1, outcome=Outcome.ERROR))

    assert undo not in sort_rows(stage)[1]


def test_the_deepest_nest_runs(stage):
    stage.refused = {"b"}
    a, b = stage.steps("a b")

    assert stage.run(nested(a | b, 16)) == "completed"
    assert stage.calls == ["a", "b", "undo_a"]


@pytest.mark.parametrize(
    "place", [optional, lambda saga: saga | saga, lambda saga: saga | sleep(1), parallel]
)
def test_a_saga_is_not_a_flow(place):
    saga = Sagaflow(Celery(), "postgresql:///unused").saga("inner", sleep(1))

    with pytest.raises(DefinitionError, match=r"<Saga 'inner'> cannot be part of another saga"):
        place(saga)


@pytest.mark.parametrize("options", [{}, {"harmless": True}, {"irreversible": True}])
def test_going_on_past_a_real_effect_points_to_optional(stage, options):
    def declare():
        step = stage.step("charge", if_fails="continue", **options)
        step.compensation(name="refund", idempotent=True)(never)

    with pytest.raises(DefinitionError, match=r"optional\("):
        declare()
