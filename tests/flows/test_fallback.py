"""A second gateway is called only on proof that the first has not charged."""

import pytest

from tests.support.provider import APPLY, APPLY_THEN_500, PATIENCE, REFUSE, Reply

UNAUTHORIZED = Reply(applies=False, status=401)


def test_when_the_first_charges_the_second_is_left_out(parts):
    ledger = parts.ledger()
    run = parts.finish("fallback", ledger)

    assert (run.state, ledger.called) == ("completed", ["gateway_a", "pack"])
    assert (run.steps["gateway_b"].state, run.failures) == ("skipped", ())


def test_when_the_first_declines_the_second_charges(parts):
    ledger = parts.ledger()
    ledger.script("gateway_a", REFUSE)
    run = parts.finish("fallback", ledger)

    assert (run.state, ledger.effects) == ("completed", ["gateway_b", "pack"])
    assert run.result(parts.app.pay) == ledger.effect("gateway_b").id
    assert [(each.step, each.cause) for each in run.failures] == [("gateway_a", "rejected")]
    assert parts.alerts(ledger) == []


# A program may raise `Rejected` for a 401, or let it through as any other error.
@pytest.mark.parametrize("second_answer", [REFUSE, UNAUTHORIZED], ids=["rejected", "error"])
class TestAppliedThen500Then401:
    def test_with_no_verify_it_parks(self, parts, second_answer):
        ledger = parts.ledger()
        ledger.script("gateway_a", APPLY_THEN_500, second_answer)
        run = parts.finish("fallback", ledger)

        assert (run.state, ledger.called) == ("parked", ["gateway_a", "gateway_a"])
        assert [(d.action, d.reason) for d in run.dead_letters] == [("gateway_a", "indeterminate")]
        assert not {"skip", "compensate"} & {advice.move for advice in run.moves if advice.safe}

        run = run.resolve(applied=True, result="gateway_a-1").wait(PATIENCE)
        assert (run.state, ledger.effects) == ("completed", ["gateway_a", "pack"])
        assert ledger.calls("gateway_b") == []

    def test_verify_finds_the_charge(self, parts, second_answer):
        ledger = parts.ledger()
        ledger.script("traced_a", APPLY_THEN_500, second_answer)
        run = parts.finish("traced_fallback", ledger)

        assert run.state == "completed"
        assert ledger.called == ["traced_a", "traced_a", "search", "pack"]
        assert run.result(parts.app.traced_a) == ledger.effect("traced_a").id


def test_after_a_timeout_the_second_charges_once_the_first_has_settled_as_not_applied(parts):
    ledger = parts.ledger()
    ledger.hold("slow_a")
    run = parts.finish("slow_fallback", ledger)

    assert run.state == "completed"
    assert [each for each in ledger.effects if each != "search"] == ["gateway_b", "pack"]
    (first,), (second,) = ledger.calls("slow_a"), ledger.calls("gateway_b")
    assert first.at + parts.app.SETTLE < ledger.calls("search")[-1].at < second.at
    assert ledger.lookups[-1] == ("slow_a", False)


def test_a_charge_that_lands_after_the_timeout_and_a_first_no_is_the_only_one(parts):
    ledger = parts.ledger()
    slow = ledger.hold("slow_a")
    ledger.script("search", APPLY)
    second_search = ledger.hold("search")
    parts.start("slow_fallback", ledger)
    second_search.wait()
    assert ledger.lookups == [("slow_a", False)]

    slow.release()
    parts.wait_for(ledger, lambda _: "slow_a" in ledger.effects, "the late charge")
    second_search.release()

    assert parts.wait(ledger).state == "completed"
    assert ledger.called == ["slow_a", "search", "search", "pack"]


@pytest.mark.parametrize(("answer", "charged"), [(APPLY, "gateway_a"), (REFUSE, "gateway_b")])
def test_a_later_failure_refunds_only_the_gateway_that_charged(parts, answer, charged):
    ledger = parts.ledger()
    ledger.script("gateway_a", answer)
    ledger.script("pack", REFUSE)
    run = parts.finish("fallback", ledger)

    assert (run.state, ledger.effects) == ("compensated", [charged, f"un{charged}"])
    refunds = [*ledger.calls("ungateway_a"), *ledger.calls("ungateway_b")]
    assert [call.detail for call in refunds] == [ledger.effect(charged).id]


def test_when_both_decline_the_run_fails_on_the_last(parts):
    ledger = parts.ledger()
    ledger.script("gateway_a", REFUSE)
    ledger.script("gateway_b", REFUSE)
    run = parts.finish("fallback", ledger)

    assert (run.state, run.failure.step) == ("compensated", "gateway_b")
    assert ledger.called == ["gateway_a", "gateway_b"]
