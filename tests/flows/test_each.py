from decimal import Decimal

import pytest

from sagaflow import NoResult
from tests.support.provider import APPLY, APPLY_THEN_LOSE_REPLY, FAIL_WITH_500, REFUSE


def basket(*skus):
    return {"lines": [{"sku": sku, "price": Decimal("1.50")} for sku in skus]}


def test_each_item_has_its_own_key_and_result(flows):
    ledger = flows.ledger()
    ledger.script("reserve", APPLY, APPLY_THEN_LOSE_REPLY)
    run = flows.finish("basket", ledger, basket("a", "b", "c"))

    assert run.state == "completed"
    assert ledger.effects == ["list_lines", "reserve", "reserve", "reserve", "invoice"]
    calls = ledger.calls("reserve")
    assert [call.detail for call in calls] == [f"{sku} Decimal('1.50')" for sku in "abbc"]
    assert len({call.key for call in calls}) == 3
    results = ["reserve-2", "reserve-3", "reserve-4"]
    assert ledger.calls("invoice")[0].detail == results
    assert run.result(flows.app.reserve) == run.result(flows.app.reservations) == results
    assert [run.steps[name].attempts for name in ("reserve", "reserve[1]")] == [4, 2]


def test_a_rejected_item_undoes_those_before_it(flows):
    ledger = flows.ledger()
    ledger.script("reserve", APPLY, APPLY, REFUSE)
    run = flows.finish("basket", ledger, basket("a", "b", "c", "d"))

    assert run.state == "compensated"
    assert run.failure.step == "reserve[2]"
    keys = [call.key for call in ledger.calls("reserve")]
    assert [call.detail for call in ledger.calls("release")] == [
        ["b", "reserve-3", keys[1]],
        ["a", "reserve-2", keys[0]],
    ]
    assert [run.steps[f"reserve[{index}]"].state for index in range(4)] == [
        "compensation_complete",
        "compensation_complete",
        "failed",
        "pending",
    ]
    with pytest.raises(NoResult, match=r"reserve\[2\].*failed"):
        run.result(flows.app.reserve)


def test_an_empty_list_is_fine_and_a_failed_listing_is_retried(flows):
    ledger = flows.ledger()
    ledger.script("list_lines", FAIL_WITH_500)
    run = flows.finish("basket", ledger, basket())

    assert (run.state, run.steps["reserve"].state) == ("completed", "completed")
    assert ledger.called == ["list_lines", "list_lines", "invoice"]
    assert run.result(flows.app.reserve) == []


def test_concurrency_is_reached_and_not_passed(flows):
    ledger = flows.ledger()
    first, second, third = (ledger.hold("reserve") for _ in range(3))
    flows.start("wide_basket", ledger, basket("a", "b", "c"))
    first.wait(), second.wait()
    flows.wake(ledger)
    flows.drain()
    assert len(ledger.calls("reserve")) == 2

    second.release()
    third.wait()
    third.release(), first.release()
    run = flows.wait(ledger)
    assert run.state == "completed"
    reserved = run.result(flows.app.reserve)
    assert run.result(flows.app.label) == [f"{s}:{r}" for s, r in zip("abc", reserved, strict=True)]


def test_each_nests(flows):
    rows = [[1, 2], [], [3]]
    assert flows.finish("grid", flows.ledger(), rows).result(flows.app.echo) == rows


def test_racing_workers_run_every_item_once(flows):
    run = flows.finish("wide", flows.ledger(), 300)
    assert run.result(flows.app.echo) == list(range(300))
    assert run.steps["echo"].attempts == 300


def test_too_many_items_fail_the_step_before_any_runs(flows):
    ledger = flows.ledger()
    run = flows.finish("endless", ledger)

    assert run.state == "compensated"
    assert "limit of 10,000 items" in run.failure.reason
    assert ledger.effects == ["charge", "uncharge"]
