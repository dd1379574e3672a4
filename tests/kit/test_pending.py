"""Actions that are answered later, with the kit's clock (rule 21)."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NoReturn
from uuid import uuid4

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from sagaflow import (
    Applied,
    InvalidValue,
    NotApplied,
    Pending,
    Rejected,
    each,
    first_of,
    optional,
    parallel,
    repeat,
)
from sagaflow.app.operator import Operator
from sagaflow.contrib.http import check_response
from sagaflow.store import matches

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def letters(run):
    return [(each.action, each.reason) for each in run.dead_letters if not each.resolved_at]


def with_fallback(shop, **options):
    pay = shop.step("pay", Pending(HOUR, match="pi_1"), **options)
    return pay, first_of(pay, shop.step("other")) | shop.step("ship")


def test_an_answer_by_key_or_match_ends_it_once(shop, sagas):
    pay, flow = with_fallback(shop)
    run = shop.start(flow)
    status = run.steps["pay"]
    assert (run.state, status.state, status.match) == ("running", "in_progress", "pi_1")
    assert shop.kit.sql("SELECT idle_since FROM sagaflow.run") == [(None,)]
    with pytest.raises(InvalidValue, match="result does not fit str"):
        sagas.answer(Applied(), match="pi_1")

    assert sagas.answer(Applied("B-17"), match=" pi_1\n").id == "run"
    run = shop.after()
    assert (run.state, run.result(pay), shop.calls) == ("completed", "B-17", ["pay", "ship"])
    again = sagas.answer(Applied("B-17"), key=f'"{shop.keys["pay"].upper()}"')
    assert again.history == run.history


def test_a_rejection_is_conclusive_and_leads_to_the_fallback(shop):
    shop.start(with_fallback(shop)[1])
    run = shop.answer("pay", Rejected("card declined"))
    assert (run.state, shop.calls) == ("completed", ["pay", "other", "ship"])
    assert [str(each) for each in run.failures] == ["pay rejected: card declined"]
    assert shop.answer("pay", Rejected("declined, again")).history == run.history


@pytest.mark.parametrize("undo", [{}, {"safe_if_absent": True}])
@pytest.mark.parametrize("verified", [False, True])
def test_silence_needs_a_person_and_a_later_answer_resumes(shop, undo, verified):
    pay, flow = with_fallback(shop, undo=undo)
    if verified:
        pay.verify(lambda ctx: NotApplied())
    shop.start(flow)
    assert shop.after(HOUR - timedelta(seconds=5)).state == "running"
    run = shop.after(30 * DAY)
    assert (run.state, run.steps["pay"].state) == ("parked", "indeterminate")
    assert "no answer came in 60 min" in run.dead_letters[0].detail
    assert shop.calls == ["pay"]

    run = shop.answer("pay", Applied("late"))
    assert (run.state, letters(run), shop.calls) == ("completed", [], ["pay", "ship"])


def test_an_operators_retry_only_waits_again(shop):
    shop.start(with_fallback(shop, idempotent=False)[1])
    run = shop.after(2 * HOUR)
    assert "not repeated" in next(each.reason for each in run.moves if each.move == "retry")
    assert run.retry().state == "running"
    assert shop.after(HOUR / 2).state == "running"
    assert (shop.after(HOUR).state, shop.calls) == ("parked", ["pay"])


@pytest.mark.parametrize(
    ("finds", "then"), [(Applied("found"), ["ship"]), (Rejected("expired"), ["other", "ship"])]
)
def test_verify_is_asked_less_and_less_often(shop, finds, then):
    pay, found = shop.step("pay", Pending(10 * DAY)), [NotApplied()]

    @pay.verify
    def look(ctx):
        if isinstance(found[0], Rejected):
            raise found[0]
        return found[0]

    shop.start(first_of(pay, shop.step("other")) | shop.step("ship"))
    assert shop.after(DAY / 4).state == "running"
    assert 20 < len(shop.kit.calls) < 60
    found[0] = finds
    assert (shop.after(HOUR).state, shop.calls) == ("completed", ["pay", *then])


def test_a_refused_look_up_is_not_the_providers_no(shop):
    class Response:
        status_code, headers, history = 401, {}, ()

    pay, flow = with_fallback(shop, hold_for=0, backoff=600)
    pay.verify(lambda ctx: check_response(Response()))
    shop.start(flow)
    assert (shop.after(DAY).state, shop.calls) == ("parked", ["pay"])


def test_verify_can_find_that_a_lost_call_was_accepted(shop):
    pay = shop.step("pay", ConnectionError(), idempotent=False)

    @pay.verify
    def look(ctx):
        if ctx.attempt == 1:
            raise Pending(HOUR, match="pi_1")
        return NotApplied()

    shop.start(first_of(pay, shop.step("other")))
    assert (shop.after(HOUR / 2).state, shop.calls) == ("running", ["pay"])
    shop.sagas.answer(Applied("paid"), match="pi_1")
    assert (shop.after().state, shop.calls) == ("completed", ["pay"])


def test_an_answer_clears_the_doubt_of_a_lost_reply(shop):
    assert shop.start(shop.step("pay", ConnectionError(), idempotent=False)).state == "parked"
    assert shop.answer("pay", Applied("paid")).state == "completed"


@pytest.mark.parametrize("by", ["key", "match"])
@pytest.mark.parametrize(
    ("outcome", "calls"), [(Applied("early"), ["ship"]), (Rejected("no"), ["other", "ship"])]
)
def test_an_answer_that_beats_the_report_is_kept(shop, sagas, by, outcome, calls):
    def webhook_first(ctx):
        for _ in range(2):
            sagas.answer(outcome, **{by: ctx.key if by == "key" else 17})
        return Pending(HOUR, match="17")

    flow = first_of(shop.step("pay", webhook_first), shop.step("other")) | shop.step("ship")
    run = shop.start(flow)
    assert (run.state, letters(run), shop.calls) == ("completed", [], ["pay", *calls])
    shop.after(2 * DAY)
    assert shop.kit.sql("SELECT type FROM sagaflow.alert") == []


def test_a_kept_result_that_does_not_fit_is_still_an_effect(shop, sagas):
    assert sagas.answer(Applied({"id": 1}), match="pi_1") is None
    pay, flow = with_fallback(shop)
    assert letters(shop.start(flow)) == [("pay", "unstorable_result")]
    assert shop.answer("pay", Applied("right")).result(pay) == "right"


@dataclass
class Receipt:
    number: int
    id: str = field(default_factory=lambda: str(uuid4()))


def test_a_repeat_is_known_whether_it_was_kept_or_not(shop, sagas):
    @sagas.step(idempotent=DAY, irreversible=True)
    def pay(ctx) -> Receipt:
        raise Pending(HOUR, match="pi_1")

    for _ in range(2):
        sagas.answer(Applied(Receipt(1)), match="pi_1")
    assert shop.start(pay).result(pay).number == 1
    assert letters(sagas.answer(Applied(Receipt(1)), match="pi_1")) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Applied("a"), Rejected("no")),
        (Rejected("no"), Applied("a")),
        (Applied("a"), Applied("b")),
    ],
)
@pytest.mark.parametrize("kept", [False, True])
def test_a_contradiction_opens_one_dead_letter(shop, sagas, first, second, kept):
    flow = with_fallback(shop)[1]
    kept or shop.start(flow)
    for outcome in (first, second, second, first):
        sagas.answer(outcome, match="pi_1")
        kept or shop.after()
    run = shop.start(flow) if kept else shop.after()
    assert letters(run) == [("pay", "contradiction")]
    assert letters(run.close()) == []
    assert letters(sagas.answer(second, match="pi_1")) == []


def test_a_webhook_for_a_call_that_returned_agrees_or_contradicts(shop):
    run = shop.start(shop.step("pay"))
    assert shop.answer("pay", Applied("pay")).history == run.history
    assert letters(shop.answer("pay", Rejected("reversed"))) == [("pay", "contradiction")]


@pytest.mark.parametrize("early", [Applied("pay"), Applied("another"), Rejected("no")])
def test_so_does_one_that_came_before_the_call_returned(shop, sagas, early):
    @sagas.step(idempotent=DAY, irreversible=True)
    def pay(ctx) -> str:
        sagas.answer(early, key=ctx.key)
        return "pay"

    agrees = early == Applied("pay")
    assert letters(shop.start(pay)) == ([] if agrees else [("pay", "contradiction")])


def test_a_payment_after_its_rejection_stops_what_took_its_place(shop):
    pay, other = shop.step("pay", Pending(HOUR)), shop.step("other", Pending(HOUR))
    shop.start(first_of(pay, other) | shop.step("ship"))
    shop.answer("pay", Rejected("no"))
    shop.answer("pay", Applied("yes"))
    run = shop.answer("other", Applied("too"))
    assert (run.state, shop.calls) == ("parked", ["pay", "other"])
    assert run.standing.applied == ("pay", "other")


def test_an_answer_for_a_long_past_round_is_heard(shop):
    pay = shop.step("pay", Rejected("no"))
    shop.start(repeat(optional(pay), until=lambda ctx: False, at_most=40, delay=60))
    shop.after(20 * 60)
    assert shop.kit.sql("SELECT 1 FROM sagaflow.event WHERE type = 'past_rounds'")
    shop.answer("pay[1]", Applied("after all"))
    assert shop.after(HOUR).state == "parked"
    assert shop.after().cancel().wait().state == "compensated"
    assert "unpay[1]" in shop.calls


@pytest.mark.parametrize(("outcome", "undone"), [(Applied("a"), ["unpay"]), (Rejected("no"), [])])
def test_a_rollback_waits_for_the_answer(shop, outcome, undone):
    pay = shop.step("pay", Pending(HOUR), undo={"safe_if_absent": True})
    shop.start(shop.step("hold") | pay).cancel()
    assert (shop.after(HOUR / 2).state, shop.calls) == ("compensating", ["hold", "pay"])
    assert shop.kit.sql("SELECT idle_since FROM sagaflow.run") == [(None,)]
    assert shop.answer("pay", outcome).state == "compensated"
    assert shop.calls == ["hold", "pay", *undone, "unhold"]


@pytest.mark.parametrize("says", [Pending(HOUR), ConnectionError()])
def test_a_compensation_that_blocks_its_step_waits_for_nothing(shop, says):
    pay = shop.step("pay", says, undo={"blocks_step": True}, settle=600, backoff=60)
    shop.start(pay).cancel()
    assert (shop.after().state, shop.calls) == ("compensated", ["pay", "unpay"])
    assert letters(shop.answer("pay", Applied("just before"))) == []


@pytest.mark.parametrize("outcome", [Applied("late"), Rejected("no")])
def test_a_rollback_does_not_wait_for_a_harmless_steps_answer(shop, outcome):
    shop.start(shop.step("link") | shop.step("listen", Pending(HOUR), harmless=True)).cancel()
    assert (shop.after().state, shop.calls) == ("compensated", ["link", "listen", "unlink"])
    assert letters(shop.answer("listen", outcome)) == []


def test_silence_leads_to_the_fallback_only_past_a_compensation_that_blocks(shop):
    shop.start(with_fallback(shop, undo={"blocks_step": True})[1])
    assert (shop.after(2 * HOUR).state, shop.calls) == (
        "completed",
        ["pay", "unpay", "other", "ship"],
    )


def test_a_refund_is_pending_for_days_and_parks_if_it_fails(shop):
    shop.says["unpay"] = lambda ctx: Pending(7 * DAY, match=f"re_{ctx.attempt}")
    shop.start(shop.step("pay") | shop.step("ship", Rejected("no stock")))
    run = shop.after(5 * DAY)
    assert (run.state, run.steps["pay"].state) == ("compensating", "compensation_in_progress")
    first_key = shop.keys["unpay"]
    shop.sagas.answer(Rejected("card closed"), match="re_1")
    run = shop.after()
    assert (run.state, letters(run)) == ("parked", [("unpay", "compensation_failed")])
    assert "a new key" in next(each.reason for each in run.moves if each.move == "retry")

    run.retry()
    assert shop.after().state == "compensating"
    assert shop.keys["unpay"] != first_key
    shop.sagas.answer(Rejected("card closed"), match="re_1")  # The old webhook, again.
    shop.sagas.answer(Rejected("card closed"), key=first_key)
    assert shop.after().state == "compensating"
    run = shop.answer("unpay", Applied(object()))
    assert (run.state, letters(run)) == ("compensated", [])


@pytest.mark.parametrize("match", ["T{}", "the same"])
def test_a_late_answer_does_not_settle_the_request_that_took_its_place(shop, sagas, match):
    pay = shop.step("pay", lambda c: Pending(HOUR, match.format(c.attempt)), idempotent=False)
    shop.start(first_of(pay, shop.step("other")))
    shop.after(DAY).resolve(applied=False)
    shop.after()
    sagas.answer(Rejected("cancelled"), match=match.format(1))
    assert (shop.after().standing.in_doubt, shop.calls) == (("pay",), ["pay", "pay"])


def test_a_compensation_blocks_only_the_key_that_it_was_given(shop, sagas):
    shop.start(shop.step("pay", Pending(HOUR), undo={"blocks_step": True}, if_fails="park"))
    first_key = shop.keys["pay"]
    shop.after(DAY).resolve(applied=False)
    assert shop.after().cancel().wait().state == "compensated"
    assert letters(sagas.answer(Applied("paid"), key=first_key)) == [("pay", "contradiction")]


def test_verify_and_the_compensation_get_the_match(shop, sagas):
    seen = set()

    @sagas.step(idempotent=DAY)
    def pay(ctx) -> None:
        raise Pending(HOUR, match=17)

    pay.verify(lambda ctx: seen.add(("verify", ctx.match)) or NotApplied())
    undo = pay.compensation(name="void", idempotent=DAY, blocks_step=True)
    undo(lambda ctx: seen.add(("void", ctx.step_match, ctx.match)))
    shop.start(pay)
    assert shop.after(DAY).state == "compensated"
    assert seen == {("verify", "17"), ("void", "17", None)}


def test_a_void_may_be_reported_as_the_payments_failure(shop):
    shop.start(shop.step("pay", undo={"safe_if_absent": True}) | shop.step("ship", Rejected("no")))
    assert letters(shop.answer("pay", Rejected("canceled"))) == []


def test_look_ups_that_fail_while_pending_are_no_outage(shop):
    pay = shop.step("pay", Pending(HOUR))
    pay.verify(lambda ctx: 1 / 0)
    shop.start(each(pay, over=lambda ctx: range(6), concurrency=6))
    assert shop.after(30).state == "running"
    assert shop.kit.sql("SELECT type FROM sagaflow.alert") == []


def test_a_worker_checks_what_a_process_without_the_step_could_not(shop, sagas, web):
    @sagas.step(idempotent=DAY, irreversible=True)
    def pay(ctx) -> date:
        raise Pending(HOUR, match="pi_1")

    shop.start(first_of(pay, shop.step("other")))
    web.answer(Applied(), match="pi_1")
    assert letters(shop.after()) == [("pay", "unstorable_result")]
    web.answer(Applied(date(2030, 1, 1)), match="pi_1")
    assert shop.after().result(pay) == date(2030, 1, 1)

    for day, expected in (("2030-01-01", []), ("2030-01-02", [("pay", "contradiction")])):
        web.answer(Applied(day), match="pi_1")
        assert letters(shop.after()) == expected


def test_what_was_taken_is_not_alerted_though_its_writer_was_lost(shop, sagas, monkeypatch):
    sagas.answer(Applied("paid"), match="pi_1")
    monkeypatch.setattr(matches, "forget_taken", lambda executor, found: None)
    shop.start(with_fallback(shop)[1])
    assert shop.after(2 * DAY).state == "completed"
    assert shop.kit.sql("SELECT type FROM sagaflow.alert") == []


def test_an_atomic_action_commits_its_writes_and_events_once(shop, sagas, saga_kit):
    saga_kit.sql("CREATE TABLE asked (key text)")

    @sagas.step(atomic=True, irreversible=True)
    def ask(ctx) -> str:
        ctx.db.execute(text("INSERT INTO asked VALUES (:key)"), {"key": ctx.key})
        ctx.publish("parcel.wanted", ctx.key)
        raise Pending(HOUR)

    shop.start(ask)
    assert shop.after(DAY).standing.in_doubt == ("ask",)
    [(key,)] = saga_kit.sql("SELECT key FROM asked")
    assert saga_kit.sql("SELECT count(*) FROM sagaflow.outbox") == [(1,)]
    with Session(saga_kit.engine) as session:
        sagas.answer(Rejected("rolled back"), key=key, session=session)
        session.rollback()
        sagas.answer(Applied("sent"), key=key, session=session)
        session.commit()
    assert shop.after().result(ask) == "sent"


def test_a_second_use_of_a_match_parks_that_run_alone(shop):
    pay = shop.step("pay", Pending(HOUR, match="same"), undo={"blocks_step": True})
    run = shop.start(each(optional(pay), over=lambda ctx: [1, 2], concurrency=2))
    assert letters(run) == [("pay[1]", "match_taken")]
    assert "belongs to pay[0] of run 'run'" in run.dead_letters[0].detail
    shop.sagas.answer(Applied("first"), match="same")
    assert shop.answer("pay[1]", Applied("second")).result(pay) == ["first", "second"]


@pytest.mark.parametrize(
    "wrong", [{"within": "1h"}, {"within": HOUR, "match": 1.5}, {"timeout": 5}]
)
def test_a_mistake_in_pending_is_not_taken_for_a_failure(shop, wrong):
    pay = shop.step("pay", lambda ctx: Pending(**wrong))
    pay.verify(lambda ctx: NotApplied())
    shop.start(first_of(pay, shop.step("other")))
    run = shop.after(DAY)
    assert (run.state, shop.calls) == ("parked", ["pay"])
    assert "Pending" in run.dead_letters[0].detail


def test_a_branch_that_needs_a_person_does_not_wait_for_anothers_answer(shop):
    lost = shop.step("lost", ConnectionError(), idempotent=False)
    run = shop.start(parallel(shop.step("pay", Pending(DAY)), lost))
    assert (run.state, letters(run)) == ("running", [("lost", "indeterminate")])
    assert letters(run.cancel()) == [("lost", "indeterminate")]


def test_answers_for_no_run_are_one_alert_after_a_day(shop, sagas, saga_kit):
    for number in range(7):
        assert sagas.answer(Applied("4242 4242"), match=f"pi_{number}") is None
    saga_kit.advance(DAY - HOUR)
    assert saga_kit.sql("SELECT type FROM sagaflow.alert") == []
    saga_kit.advance(2 * HOUR)
    saga_kit.advance(DAY)
    [(type, data)] = saga_kit.sql("SELECT type, data FROM sagaflow.alert")
    assert (type, data["count"], data["matches"][0]) == ("answer.untaken", 7, "pi_0")
    assert "4242" not in str(data)
    assert shop.start(with_fallback(shop)[1]).state == "completed"


def test_a_pruned_run_gives_up_its_match(shop, sagas):
    shop.start(with_fallback(shop)[1])
    shop.answer("pay", Applied("paid"))
    shop.after(DAY)
    assert sum(Operator(sagas).data.prune(HOUR)) == 1
    assert shop.kit.sql("SELECT * FROM sagaflow.match") == []
    shop.saga.start(id="next")
    shop.after()
    assert sagas.answer(Applied("paid"), match="pi_1").id == "next"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"outcome": NotApplied(), "match": "m"}, "Applied.result. or Rejected"),
        ({"outcome": Applied()}, "either key="),
        ({"outcome": Applied(), "key": str(uuid4()), "match": "m"}, "either key="),
        ({"outcome": Applied(), "key": "pi_1"}, "use match="),
        ({"outcome": Applied(), "match": " "}, "empty"),
        ({"outcome": Applied(), "match": True}, "str, int or UUID"),
    ],
)
def test_a_wrong_answer_names_its_fault(sagas, arguments, words):
    with pytest.raises(InvalidValue, match=words):
        sagas.answer(**arguments)


def test_a_refund_that_uses_its_payments_match_parks_and_says_so(shop):
    shop.says["unpay"] = lambda ctx: Pending(DAY, match=ctx.step_match)
    shop.start(shop.step("pay", Pending(HOUR, match="pi_1")) | shop.step("ship", Rejected("no")))
    assert letters(shop.answer("pay", Applied("paid"))) == [("unpay", "match_taken")]
    run = shop.answer("unpay", Applied())
    assert (run.state, letters(run)) == ("compensated", [])


def test_a_step_that_never_returns_takes_any_result(shop, sagas):
    @sagas.step(idempotent=DAY, irreversible=True)
    def pay(ctx) -> NoReturn:
        raise Pending(HOUR, match="pi_1")

    shop.start(pay)
    assert sagas.answer(Applied(7), match="pi_1").result(pay) == 7
