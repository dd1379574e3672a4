"""An action whose returned value shows that it did nothing is not taken for applied."""

import pytest

from sagaflow import NotApplied, Rejected, TryAgain
from sagaflow.testing import FakeProvider


@pytest.fixture
def gateway():
    return FakeProvider("charge", "refund")


@pytest.fixture
def rolled_back(sagas, saga_kit, gateway):
    """Runs a saga whose charge is undone by the given function."""

    def run(refund):
        @sagas.step(idempotent=False)
        def charge(ctx):
            gateway.charge()

        @sagas.step(idempotent=False, irreversible=True)
        def ship(ctx):
            raise Rejected

        charge.compensation(name="refund", idempotent=False)(refund)
        return sagas.saga("checkout", charge | ship).start().wait()

    return run


@pytest.mark.parametrize(
    "value", [Rejected("declined"), Rejected, TryAgain(), NotApplied(), (n for n in [1])]
)
def test_a_compensation_that_returns_its_refusal_parks_the_run(rolled_back, value):
    run = rolled_back(lambda ctx: value)

    assert (run.state, run.standing.in_doubt) == ("parked", ("charge",))
    assert "it returned" in run.dead_letters[0].detail


def test_a_missing_await_is_made_up_for(rolled_back, gateway):
    async def pay_back():
        gateway.refund()

    async def refund(ctx):
        return pay_back()

    assert rolled_back(refund).state == "compensated"
    assert gateway.count("refund") == 1


def test_a_condition_is_not_true_for_being_a_coroutine(sagas, saga_kit, gateway):
    async def no():
        return False

    async def wanted(ctx):
        return no()

    @sagas.step(idempotent=False, irreversible=True, when=wanted)
    def charge(ctx):
        gateway.charge()

    assert sagas.saga("checkout", charge).start().wait().state == "completed"
    assert gateway.ledger == []


def test_an_object_that_awaits_to_itself_is_an_ordinary_result(rolled_back):
    class Row:
        def __await__(self):
            yield from ()
            return self

    async def refund(ctx):
        return await Row()

    assert rolled_back(refund).state == "compensated"
