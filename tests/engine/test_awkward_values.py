"""No result or exception can wedge a run or have a step repeated."""

import pytest


@pytest.mark.parametrize("kind", ["nul", "surrogate"])
def test_text_that_postgres_refuses_survives_in_a_result(shop, kind):
    ledger = shop.ledger()

    run = shop.finish("hazards.awkward_result", ledger, kind)

    assert run.state == "completed"
    assert ledger.called == ["awkward", "pack"]
    hazards = shop.app.hazards
    assert run.result(hazards.return_awkward) == {"value": hazards.AWKWARD[kind]}


@pytest.mark.parametrize("kind", ["object", "huge", "unprintable"])
def test_a_result_that_cannot_be_stored_parks_the_run(shop, kind):
    ledger = shop.ledger()

    run = shop.finish("hazards.unstorable_result", ledger, kind)

    assert run.state == "parked"
    assert [letter.reason for letter in run.dead_letters] == ["unstorable_result"]
    assert ledger.called == ["unstorable"]


@pytest.mark.parametrize(
    ("kind", "error_type"),
    [("nul", "ValueError"), ("surrogate", "ValueError"), ("unprintable", "Unprintable")],
)
def test_an_awkward_exception_is_recorded(shop, kind, error_type):
    ledger = shop.ledger()

    run = shop.finish("hazards.awkward_error", ledger, kind)

    assert run.state == "parked"
    assert run.steps["raise_awkward"].error.type.endswith(error_type)
    assert ledger.called == ["awkward"]


@pytest.mark.parametrize("kind", ["nul", "surrogate", "unprintable"])
def test_an_awkward_rejection_rolls_the_run_back(shop, kind):
    ledger = shop.ledger()

    run = shop.finish("hazards.awkward_rejection", ledger, kind)

    assert (run.state, run.failure.cause) == ("compensated", "rejected")
    assert ledger.called == ["charge", "awkward", "refund"]
