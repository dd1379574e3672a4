"""Calls that time out, but that the provider applies all the same."""

from tests.support.provider import REFUSE, ApplyLate


def test_verify_is_not_believed_while_a_late_effect_can_still_come(shop):
    ledger = shop.ledger()
    ledger.remember_keys("book", 0)
    ledger.script("book", ApplyLate(3))

    run = shop.finish("doubt.booking", ledger)

    assert run.state == "completed"
    assert ledger.called == ledger.effects == ["book", "pack"]
    assert run.result(shop.app.doubt.book) == ledger.effect("book").id
    assert ledger.lookups[-1] == ("book", True)


def test_a_rollback_undoes_an_effect_that_came_after_the_timeout(shop):
    ledger = shop.ledger()
    ledger.script("book", ApplyLate(3))
    run = shop.start("doubt.booking", ledger)
    shop.wait_for_call(ledger, "book")

    run.cancel()

    assert shop.wait(ledger).state == "compensated"
    assert ledger.called == ledger.effects == ["book", "unbook"]


def test_a_compensation_that_is_safe_if_absent_does_not_overtake_the_slow_call(shop):
    ledger = shop.ledger()
    ledger.script("block_seat", ApplyLate(3))

    run = shop.finish("doubt.seating", ledger)

    assert run.state == "compensated"
    assert ledger.effects == ["block_seat", "free_seat"]
    assert ledger.calls("free_seat")[0].detail == ledger.effect("block_seat").key


def test_a_rejection_does_not_clear_the_doubt_of_an_earlier_attempt(shop):
    ledger = shop.ledger()
    ledger.hold("authorize", applied=True)
    ledger.script("authorize", REFUSE)

    run = shop.finish("doubt.authorization", ledger)

    assert run.state == "parked"
    assert run.steps["authorize"].state == "indeterminate"
    assert [letter.reason for letter in run.dead_letters] == ["indeterminate"]
    assert ledger.called == ["authorize", "authorize"]
    assert ledger.effects == ["authorize"]
