"""Rules 12 to 14, and the moves on a part's dead letter, case by case."""

import pytest

from sagaflow import (
    Refused,
    SignalRefused,
    each,
    first_of,
    optional,
    parallel,
    repeat,
    sleep,
    wait_for,
    when,
)
from sagaflow.core.changes.moves import Request
from sagaflow.core.changes.signals import Signalled
from sagaflow.core.declare.definitions import Step
from sagaflow.core.log.log import Report
from sagaflow.core.log.states import Outcome
from sagaflow.core.move import Move
from sagaflow.core.views.snapshot import failure_of
from tests.core.world import APPLIED


def never(ctx):
    return False


def items(count):
    return lambda ctx: [f"item {n}" for n in range(count)]


class TestRollingBackAlone:
    def test_a_part_is_undone_newest_first_and_a_later_rollback_repeats_nothing(self, stage):
        a, b, c, d, e = stage.steps("a b c d e")
        stage.refused = {"d", "e"}

        assert stage.run(a | optional(b | c | d) | e) == "compensated"
        assert stage.calls == ["a", "b", "c", "d", "undo_c", "undo_b", "e", "undo_a"]

    def test_the_next_alternative_waits_for_a_slow_call_whose_key_was_refused(self, stage):
        stage.start(first_of(stage.step("a", idempotent=True, attempts=2), stage.step("b")))
        stage.silent = {"a"}
        stage.call(stage.claim())
        silent_at = stage.now
        stage.attempt(Report(Outcome.REJECTED, conclusive=True))

        stage.go_on(stop_before="b")

        assert stage.now == silent_at + 60

    def test_an_irreversible_step_stops_only_the_rollback_that_it_is_in(self, stage):
        ship, post = (stage.step(name, irreversible=True) for name in ("ship", "post"))
        a, b, c = stage.steps("a b c")
        stage.refused = {"b", "c"}

        assert stage.run(ship | optional(a | b) | optional(post | c)) == "parked"
        assert stage.calls == ["ship", "a", "b", "undo_a", "post", "c"]
        assert stage.letters == [("c", "irreversible")]
        assert "Left standing of it: post." in stage.advice(Move.COMPENSATE).reason
        assert stage.move(Move.COMPENSATE) == "closed"
        assert failure_of(stage.log, stage.now).step == "c"

    def test_what_is_left_standing_closes_the_run_and_is_never_fallen_back_from(self, stage):
        hold, a, confirm, b = stage.steps("hold a confirm b")
        stage.refused = {"confirm", "undo_a"}
        stage.run(hold | first_of(a | confirm, b))

        assert "no other alternative is tried" in stage.advice(Move.SKIP).reason
        assert stage.move(Move.SKIP) == "closed"
        assert stage.calls == ["hold", "a", "confirm", "undo_a", "undo_hold"]

    def test_nor_from_within_an_optional(self, stage):
        a, confirm, b = stage.steps("a confirm b")
        stage.refused = {"confirm", "undo_a"}
        stage.run(first_of(optional(a | confirm), b))

        assert stage.move(Move.SKIP) == "closed"
        assert "b" not in stage.calls

    def test_no_part_catches_the_deadline(self, stage):
        a, b, c = stage.steps("a b c")

        stage.start(first_of(a | sleep(100) | b, c))
        stage.log.deadline = stage.now + 50

        assert stage.go_on() == "compensated"
        assert stage.calls == ["a", "undo_a"]

    def test_a_success_that_is_reported_after_its_part_was_undone_holds_the_run(self, stage):
        stage.start(first_of(*stage.steps("a b")) | stage.step("c"))
        stage.lose(frozen := stage.claim())
        stage.go_on()
        stage.now += 100
        stage.tell(Request(Move.NOT_APPLIED))
        stage.refused = {"a"}
        stage.go_on(stop_before="b")

        stage.report(frozen, APPLIED)

        assert [letter.reason for letter in stage.log.open_letters()] == ["late_report"]
        assert (stage.go_on(), stage.calls) == ("parked", ["a"])
        assert "Once you have undone a by hand" in stage.advice(Move.CLOSE).reason
        stage.refused = {"c"}
        assert stage.move(Move.CLOSE) == "compensated"
        assert stage.calls == ["a", "b", "c", "undo_b"]

    def test_so_does_one_that_may_have_come_after_its_compensation(self, stage):
        a = Step(stage.act, {"name": "a", "idempotent": False}, stage.catalog.add_action)
        a.compensation(name="undo_a", idempotent=False, safe_if_absent=True)(stage.act)
        stage.start(first_of(a, stage.step("b")))
        stage.lose(frozen := stage.claim())
        stage.go_on(stop_before="b")

        stage.report(frozen, APPLIED)

        assert (stage.go_on(), stage.calls) == ("parked", ["undo_a"])

    @pytest.mark.parametrize(
        ("flow", "used"),
        [
            (lambda ok, no, paid: first_of(ok, paid), False),
            (lambda ok, no, paid: first_of(no | paid, ok), False),
            (lambda ok, no, paid: optional(parallel(paid, no)) | ok, False),
            (lambda ok, no, paid: first_of(paid | no, ok), True),
        ],
    )
    def test_a_signal_that_was_kept_and_then_not_used_needs_a_person(self, stage, flow, used):
        stage.refused = {"no"}
        stage.start(flow(*stage.steps("ok no"), wait_for("paid", timeout=5)))
        stage.tell(Signalled("paid", None))

        assert stage.go_on() == "completed"
        assert [d.reason for d in stage.log.open_letters()] == ([] if used else ["unused_signal"])

    @pytest.mark.parametrize("taken", [True, False])
    def test_a_signal_for_a_wait_that_was_left_out_is_refused(self, stage, taken):
        paid = when(lambda ctx: taken, optional(wait_for("paid", timeout=5)))
        stage.start(paid | stage.step("ship"))
        stage.go_on(stop_before="ship")

        with pytest.raises(SignalRefused, match="gone on without it"):
            stage.tell(Signalled("paid", None))


class TestAnAlternativeThatDoesNothing:
    def test_it_is_passed_over(self, stage):
        wallet, card = stage.steps("wallet card")
        pay = first_of(when(never, sleep(1)) | when(never, wallet), card)

        assert stage.run(pay) == "completed"
        assert stage.result(pay) == "card"

    def test_it_does_not_make_up_for_a_failure(self, stage):
        stage.refused = {"card"}

        assert stage.run(first_of(stage.step("card"), stage.step("bill", when=never))) == (
            "compensated"
        )
        assert failure_of(stage.log, stage.now).step == "card"

    def test_with_all_left_out_the_first_of_fails(self, stage):
        wallet, card = (stage.step(name, when=never) for name in ("wallet", "card"))
        ship, mail = stage.step("ship", irreversible=True), stage.step("mail")

        assert stage.run(ship | first_of(wallet, card) | mail) == "parked"
        assert "no other alternative has succeeded" in stage.log.parking_letters()[0].detail
        assert not stage.advice(Move.RETRY).safe
        assert stage.move(Move.SKIP) == "completed"
        assert stage.calls == ["ship", "mail"]

    def test_so_is_a_repeat_that_gave_up(self, stage):
        charge, invoice = stage.steps("charge invoice")
        collect = repeat(optional(charge), until=lambda ctx: ctx.round == 2, at_most=2)
        stage.refused = {"charge[1]", "charge[2]"}

        assert stage.run(first_of(collect, invoice)) == "completed"
        assert stage.calls[-1] == "invoice"

    def test_but_not_one_with_an_earlier_round_that_stands(self, stage):
        charge, invoice = stage.steps("charge invoice")
        collect = repeat(optional(charge), until=lambda ctx: ctx.round == 2, at_most=2)
        stage.refused = {"charge[2]"}

        assert stage.run(first_of(collect, invoice) | stage.see(lambda c: c.succeeded(collect)))
        assert (stage.calls, stage.seen) == (["charge[1]", "charge[2]"], [True])

    def test_a_last_one_may_be_optional(self, stage):
        a, b = stage.steps("a b")
        stage.refused = {"a", "b"}

        assert stage.run(first_of(a, optional(b))) == "completed"


class TestPastThePointOfNoReturn:
    def declined_twice(self, stage, refused):
        a, b, confirm, mail = stage.steps("a b confirm mail")
        stage.refused = {"a", refused}
        stage.run(stage.step("ship", irreversible=True) | first_of(a, b | confirm) | mail)
        stage.refused, stage.calls = set(), []
        assert stage.letters == [(refused, "irreversible")]

    def test_the_last_alternative_can_be_tried_again(self, stage):
        self.declined_twice(stage, "b")

        assert stage.move(Move.RETRY) == "completed"
        assert stage.calls == ["b", "confirm", "mail"]
        assert stage.failures == [("a", None)]

    @pytest.mark.parametrize("move", [Move.RETRY, Move.APPLIED, Move.NOT_APPLIED])
    def test_but_not_once_some_of_it_was_compensated(self, stage, move):
        self.declined_twice(stage, "confirm")

        with pytest.raises(Refused, match="has been rolled back"):
            stage.move(move)
        assert stage.move(Move.SKIP) == "completed"
        assert stage.calls == ["mail"]

    def test_one_retry_covers_every_item_that_failed_and_none_that_fell_back(self, stage):
        a, b = stage.steps("a b")
        pay = each(first_of(a, b), over=items(3), concurrency=3)
        stage.start(stage.step("ship", irreversible=True) | pay)
        stage.refused = {"a[0]", "a[1]", "a[2]", "b[1]", "b[2]"}
        stage.go_on(stop_before="a[0]")
        for _ in "ab":
            for attempt in [stage.claim() for _ in range(3)]:
                stage.call(attempt)
        stage.refused, stage.calls = set(), []

        assert stage.move(Move.RETRY) == "completed"
        assert sorted(stage.calls) == ["b[1]", "b[2]"]

    def test_a_retry_grants_a_repeat_as_many_rounds_again(self, stage):
        poll = repeat(stage.step("poll", harmless=True), until=never, at_most=2)
        stage.run(stage.step("ship", irreversible=True) | poll)

        assert stage.move(Move.RETRY) == "parked"
        assert stage.calls == ["ship", "poll[1]", "poll[2]", "poll[3]", "poll[4]"]
        assert "until was still false after round 4" in stage.log.parking_letters()[0].detail
        assert stage.move(Move.SKIP) == "completed"


class TestSeveralDeadLetters:
    def payouts(self, stage, count=4, **options):
        stage.silent, stage.refused = {"pay[0]", "pay[2]"}, {"pay[1]"}
        pay = stage.step("pay", **options)
        stage.start(each(optional(pay), over=items(count)) | stage.step("report"))

    def test_each_opens_at_once_and_holds_up_only_what_comes_after(self, stage):
        self.payouts(stage)

        assert stage.go_on(stop_before="pay[1]") == "running"
        assert stage.letters == [("pay[0]", "indeterminate")]
        assert stage.go_on() == "parked"
        assert stage.calls == ["pay[0]", "pay[1]", "pay[2]", "pay[3]"]
        assert len(stage.letters) == 2

    def test_another_branch_goes_on(self, stage):
        a, b, c, d = stage.steps("a b c d")
        stage.silent = {"a"}

        assert stage.run(parallel(optional(a) | b, sleep(500) | c) | d) == "parked"
        assert stage.calls == ["a", "c"]

    @pytest.mark.parametrize(
        ("move", "action", "message"),
        [
            (Move.APPLIED, None, r"about pay\[0\], pay\[2\]. Name one with --action"),
            (Move.APPLIED, "pay", "could mean"),
            (Move.APPLIED, "pay[1]", r"no dead letter about 'pay\[1\]'"),
            (Move.CLOSE, None, "would end the run with all of them"),
            (Move.CLOSE, "pay[0]", "Close ends the whole run"),
        ],
    )
    def test_a_move_must_name_one(self, stage, move, action, message):
        self.payouts(stage)
        stage.go_on()

        with pytest.raises(Refused, match=message):
            stage.move(move, action=action)

    def test_it_may_be_typed_loosely_and_need_not_be_with_one_left(self, stage):
        self.payouts(stage)
        stage.go_on()

        assert stage.move(Move.APPLIED, action=" PAY [2]\n") == "parked"
        assert stage.move(Move.APPLIED) == "completed"

    def test_a_suggested_command_holds_for_its_own_dead_letter_alone(self, stage):
        self.payouts(stage)
        stage.go_on(stop_before="pay[1]")
        advice = stage.advice(Move.APPLIED)
        assert advice.command == "sagaflow resolve RUN --applied --action 'pay[0]' --seen 1"
        stage.go_on()
        stage.now += 100

        stage.move(Move.NOT_APPLIED, action="pay[0]", seen=1)

        assert sorted(stage.letters) == [("pay[0]", "indeterminate"), ("pay[2]", "indeterminate")]
        with pytest.raises(Refused, match="moved on"):
            stage.move(Move.APPLIED, action="pay[0]", seen=1)

    def test_a_retry_revives_no_failure_that_was_absorbed_and_waits_for_a_slot(self, stage):
        self.payouts(stage, idempotent=True, settle=0)
        stage.go_on(stop_before="pay[3]")
        running, stage.silent, stage.calls = stage.claim(), set(), []

        decision = stage.tell(Request(Move.RETRY, action="pay[0]"))

        assert not decision.work
        stage.call(running)
        assert stage.go_on() == "parked"
        assert stage.calls == ["pay[3]", "pay[0]"]

    def test_a_retried_refund_does_not_wait_for_an_item_that_sleeps(self, stage):
        a, b = stage.steps("a b")
        stage.refused = {"b[0]", "undo_a[0]"}
        stage.start(each(optional(a | b) | sleep(30 * 86400), over=items(2)))
        stage.go_on(stop_before="b[1]")
        stage.call(stage.claim())

        work = stage.tell(Request(Move.RETRY)).work

        assert [(str(each.address), each.address.role) for each in work if each.kind] == [
            ("a[0]", "compensation")
        ]

    def test_nor_for_one_that_has_been_told_to_come_back_tomorrow(self, stage):
        a, b = stage.step("a"), stage.step("b", attempts=2)
        stage.refused = {"b[0]", "undo_a[0]"}
        stage.start(each(optional(a | b), over=items(2)))
        stage.go_on(stop_before="b[1]")
        stage.attempt(Report(Outcome.TRY_AGAIN, retry_after=86400))

        [work] = stage.tell(Request(Move.RETRY)).work

        assert (str(work.address), work.address.role) == ("a[0]", "compensation")

    def test_a_cancel_leaves_them_open_and_undoes_nothing_until_they_are_answered(self, stage):
        self.payouts(stage)
        stage.go_on()
        stage.calls = []

        assert stage.move(Move.CANCEL) == "parked"
        assert (len(stage.log.dead_letters), len(stage.letters), stage.calls) == (2, 2, [])
        stage.now += 100
        stage.move(Move.NOT_APPLIED, action="pay[0]")
        assert stage.move(Move.APPLIED) == "compensated"
        assert stage.calls == ["undo_pay[2]", "undo_pay[3]"]

    def test_compensate_gives_up_one_part_and_not_the_run(self, stage):
        self.payouts(stage, count=2, if_fails="park")
        stage.silent = set()
        stage.go_on()

        assert "Then the run goes on." in stage.advice(Move.COMPENSATE).reason
        assert stage.move(Move.COMPENSATE) == "completed"
        assert stage.calls == ["pay[0]", "pay[1]", "report"]
