"""The moves on `Run`, on real workers, judged by what the provider did."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from sagaflow import InvalidValue, Refused
from sagaflow.core.changes.moves import Request
from tests.support.on_call import let_pass, park, park_while_search_is_down, safe_moves
from tests.support.provider import APPLY_THEN_500, BUSY, FAIL_WITH_500, PATIENCE, REFUSE
from tests.support.proxy import PostgresProxy


def test_a_retry_inside_the_window_repeats_the_key_and_is_dropped(shop):
    ledger, run = park(shop, "parcel", "post_parcel", APPLY_THEN_500)

    assert run.retry().wait(PATIENCE).state == "completed"

    first, second = ledger.calls("post_parcel")
    assert first.key == second.key
    assert ledger.effects == ["charge", "post_parcel"]


def test_a_retry_74_minutes_later_is_refused_even_from_a_snapshot_that_allowed_it(shop):
    ledger, run = park(shop, "parcel", "post_parcel", APPLY_THEN_500)
    assert "retry" in safe_moves(run)
    let_pass(shop, ledger, minutes=74)

    with pytest.raises(Refused, match=r"74(\.\d)? min ago.* 60 s .*twice") as refusal:
        run.retry()

    offered = [advice.move for advice in refusal.value.alternatives]
    assert offered == ["resolve --applied", "resolve --not-applied", "close"]
    assert shop.wait(ledger).history[-1].event == "parked"
    assert ledger.called == ["charge", "post_parcel"]


def test_an_allowed_retry_that_waits_out_the_window_in_the_queue_parks_again(deploy):
    shop = deploy()
    worker = shop.worker(pool="solo")
    ledger, run = park(shop, "parcel", "post_parcel", APPLY_THEN_500)
    worker.stop()
    run.retry()
    let_pass(shop, ledger, minutes=74)

    shop.worker(pool="solo")

    assert shop.wait(ledger).state == "parked"
    assert ledger.called == ["charge", "post_parcel"]


@pytest.mark.parametrize("move", ["retry", "verify", "skip", "compensate"])
def test_doubt_with_no_contract_refuses_every_move_that_would_guess(shop, move):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    with pytest.raises(Refused, match="pay_out"):
        getattr(run, move)()

    assert shop.wait(ledger).history == run.history


def test_a_move_whose_commit_reply_is_lost_is_made_once_and_not_called_refused(deploy, postgres):
    shop = deploy()
    shop.worker(pool="solo")
    ledger, _ = park(shop, "payout", "pay_out", APPLY_THEN_500)
    with PostgresProxy(postgres) as proxy:
        parked = deploy(database_url=proxy.url(shop.database_url)).app.sagas.get(ledger.run_id)
        proxy.lose_commit_reply(b"on the statement")

        run = parked.resolve(applied=True, result="po_1", by="ana", note="on the statement")
        run = run.wait(PATIENCE)

    assert (proxy.replies_lost, run.state) == (1, "completed")
    assert sum("declared applied" in entry.text for entry in run.history) == 1
    assert ledger.called == ["charge", "pay_out", "pack"]


def test_applied_goes_on_with_the_given_result_and_records_who_said_so(shop):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    run = run.resolve(applied=True, result="po_1", by="ana", note="seen").wait(PATIENCE)

    assert (run.state, run.result(shop.app.parking.pay_out)) == ("completed", "po_1")
    assert ledger.called == ["charge", "pay_out", "pack"]
    assert "declared applied by ana: seen" in [entry.text for entry in run.history]
    assert shop.alerts(ledger) == ["dead_letter.opened", "dead_letter.resolved"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"applied": True}, "result that pay_out would have returned"),
        ({"applied": True, "result": {"id": 1}}, "does not fit str"),
        ({"applied": True, "result": "x", "new_key": True}, "only with not applied"),
        ({"applied": False, "result": "x"}, "only with applied"),
        ({"applied": "no"}, "True or False"),
        ({"applied": False, "note": "x" * 2001}, "at most 2000"),
    ],
)
def test_a_wrong_statement_changes_nothing(shop, arguments, complaint):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    with pytest.raises(InvalidValue, match=complaint):
        run.resolve(**arguments)

    assert shop.wait(ledger).history == run.history


@pytest.mark.parametrize("new_key", [False, True])
def test_not_applied_is_refused_until_the_action_has_settled(shop, new_key):
    ledger, run = park(shop, "slow_payout", "pay_slowly", FAIL_WITH_500)
    settles = run.steps["pay_slowly"].ended_at + timedelta(hours=1, microseconds=999_999)
    until = f"until {settles:%Y-%m-%d %H:%M:%S} UTC"

    with pytest.raises(Refused, match=until):
        run.resolve(applied=False, new_key=new_key)

    [(alert,)] = shop.query("SELECT data FROM sagaflow.alert WHERE run_id = %s", run.id)
    assert until in alert["detail"]
    assert not [command for command in alert["commands"] if "--not-applied" in command]
    assert shop.wait(ledger).history == run.history
    let_pass(shop, ledger, hours=1)
    assert run.resolve(applied=False, new_key=new_key).wait(PATIENCE).state == "completed"
    first, second = ledger.calls("pay_slowly")
    assert (first.key != second.key) is new_key
    assert ledger.effects == ["pay_slowly"]


def test_verify_asks_again_and_goes_on_from_the_answer(shop):
    ledger, run = park_while_search_is_down(shop)

    run = run.verify().wait(PATIENCE)

    assert run.state == "completed"
    assert run.result(shop.app.parking.pay_traceably) == ledger.effect("pay_traceably").id
    assert len(ledger.calls("pay_traceably")) == 1


@pytest.mark.parametrize(
    ("move", "state", "effects"),
    [
        ("retry", "completed", ["charge", "send_invoice", "pack"]),
        ("skip", "completed", ["charge", "pack"]),
        ("compensate", "compensated", ["charge", "refund"]),
        ("close", "closed", ["charge"]),
    ],
)
def test_moves_on_a_step_that_applied_nothing(shop, move, state, effects):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)

    run = getattr(run, move)().wait(PATIENCE)

    assert (run.state, ledger.effects) == (state, effects)
    assert all(letter.resolved_at for letter in run.dead_letters)


def test_compensate_past_the_point_of_no_return_names_what_stands(shop):
    ledger, run = park(shop, "late_packing", "pack", REFUSE)
    assert any(advice.reason.endswith("Left standing: ship.") for advice in run.moves)

    run = run.compensate().wait(PATIENCE)

    assert (run.state, run.standing.applied) == ("closed", ("ship",))
    assert ledger.effects == ["charge", "ship", "refund"]


@pytest.mark.parametrize(
    ("move", "state", "undone"),
    [
        (lambda run: run.retry(), "compensated", ["withdraw_invoice", "refund"]),
        (lambda run: run.resolve(applied=True), "compensated", ["refund"]),
        (lambda run: run.skip(), "closed", ["refund"]),
    ],
    ids=["retry", "applied", "skip"],
)
def test_moves_on_a_failed_compensation_release_those_behind_it(shop, move, state, undone):
    ledger = shop.ledger()
    ledger.script("pack", REFUSE)
    _, run = park(shop, "invoicing", "withdraw_invoice", REFUSE, id=ledger.run_id)
    assert ledger.effects == ["charge", "send_invoice"]

    assert move(run).wait(PATIENCE).state == state
    assert ledger.effects[2:] == undone


def test_a_result_that_was_not_stored_is_supplied_not_repeated(shop):
    ledger = shop.ledger()
    run = shop.finish("parking.receipt", ledger)
    assert "retry" not in safe_moves(run)
    assert "resolve --not-applied" not in safe_moves(run)

    assert run.resolve(applied=True, result=7).wait(PATIENCE).state == "completed"
    assert ledger.called == ["print_receipt", "pack"]


def test_of_two_people_who_pass_the_rules_together_one_is_refused(shop, monkeypatch):
    ledger, run = park(shop, "payout", "pay_out", FAIL_WITH_500)
    both_passed, apply = threading.Barrier(2, timeout=PATIENCE), Request.record

    def apply_then_meet(*arguments):
        apply(*arguments)
        both_passed.wait()

    monkeypatch.setattr(Request, "record", apply_then_meet)
    with ThreadPoolExecutor() as pool:
        moves = [pool.submit(run.resolve, applied=False, new_key=True, by=by) for by in "ab"]

    [refusal] = filter(None, (move.exception() for move in moves))
    assert isinstance(refusal, Refused)
    run = shop.wait(ledger)
    assert [entry.event for entry in run.history].count("resolve_not_applied") == 1
    assert ledger.effects == ["charge", "pay_out", "pack"]


def test_a_finding_about_one_parking_does_not_count_for_the_next(shop):
    ledger, run = park(shop, "payout", "pay_out", FAIL_WITH_500)
    ledger.remember_keys("pay_out", 0)
    ledger.script("pay_out", APPLY_THEN_500)
    assert run.resolve(applied=False, by="ana").wait(PATIENCE).state == "parked"

    with pytest.raises(Refused, match="another dead letter"):
        run.resolve(applied=False, by="bo")

    assert shop.wait(ledger).state == "parked"
    assert ledger.effects == ["charge", "pay_out"]


def test_the_snapshot_that_a_move_returns_cannot_answer_the_next_parking(shop):
    ledger, run = park(shop, "payout", "pay_out", FAIL_WITH_500)
    ledger.script("pay_out", APPLY_THEN_500)
    let_pass(shop, ledger, minutes=5)
    moved = run.resolve(applied=False)
    assert shop.wait(ledger).state == "parked"

    with pytest.raises(Refused, match="moved on"):
        moved.resolve(applied=False)

    assert ledger.effects == ["charge", "pay_out"]


def test_a_run_that_is_not_parked_takes_no_move(shop):
    run = shop.finish("parking.parcel", shop.ledger())

    for move in (run.retry, run.verify, run.skip, run.compensate, run.close):
        with pytest.raises(Refused, match="completed, not parked"):
            move()


def test_a_move_meant_for_a_compensation_does_not_fall_on_a_failed_hook(shop):
    ledger = shop.ledger()
    ledger.script("pack", REFUSE)
    ledger.script("withdraw_invoice", REFUSE)
    ledger.script("apologise", BUSY, REFUSE)
    shop.start("parking.regretful", ledger)
    shop.wait(ledger)
    shop.wait_for(ledger, lambda run: run.steps["apologise"].error, "the hook's backoff")
    let_pass(shop, ledger, hours=2)  # The hook fails last, so its dead letter is the newest.
    run = shop.wait_for(ledger, lambda run: len(run.dead_letters) == 2, "the hook to fail")
    assert run.resolve(applied=True, by="ana").wait(PATIENCE).state == "compensated"

    with pytest.raises(Refused, match="another dead letter"):
        run.resolve(applied=True, by="bo")

    shop.wait(ledger).retry()
    shop.wait_for(ledger, lambda run: run.steps["apologise"].state == "completed", "the hook")
    assert ledger.effects == ["send_invoice", "apologise"]
