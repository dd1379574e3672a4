from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sagaflow import CannotCancel
from tests.support.provider import APPLY, APPLY_THEN_500, REFUSE


def held_together(flows, saga, *operations):
    ledger = flows.ledger()
    holds = [ledger.hold(operation) for operation in operations]
    run = flows.start(saga, ledger)
    assert len({hold.wait().pid for hold in holds}) == len(holds)
    return ledger, run, holds


def test_branches_that_finish_together_join_once(flows):
    for _ in range(8):
        ledger, _, holds = held_together(flows, "trip", "hotel", "car")
        for hold in holds:
            hold.release()
        assert flows.wait(ledger).state == "completed"
        assert sorted(ledger.called) == ["car", "charge", "flight", "hotel", "pack"]
        assert ledger.called[-1] == "pack"


def test_a_failure_waits_for_what_is_in_flight_and_starts_nothing_new(flows):
    ledger, _, (hotel, flight) = held_together(flows, "trip", "hotel", "flight")
    hotel.release(REFUSE)
    flows.wait_for(ledger, lambda run: run.state == "compensating", "the rollback")
    assert "uncharge" not in ledger.called

    flight.release()
    assert flows.wait(ledger).state == "compensated"
    assert ledger.effects == ["charge", "flight", "unflight", "uncharge"]


def test_doubt_in_another_branch_parks_the_rollback(flows):
    ledger, _, (visa, hotel) = held_together(flows, "visa_trip", "visa", "hotel")
    hotel.release(REFUSE)
    visa.release(APPLY_THEN_500)
    run = flows.wait(ledger)
    assert (run.state, run.standing.in_doubt) == ("parked", ("visa",))

    assert run.resolve(applied=True, result="visa-1").wait(60).state == "compensated"
    assert ledger.effects == ["visa", "unvisa"]


def test_an_irreversible_branch_decides_whether_a_failure_rolls_back(flows):
    for reply, ending in [(APPLY, "parked"), (REFUSE, "compensated")]:
        ledger, _, (ship, hotel) = held_together(flows, "split", "ship", "hotel")
        hotel.release(REFUSE)
        flows.wait_for(ledger, lambda run: run.steps["hotel"].state == "failed", "the failure")
        ship.release(reply)
        assert flows.wait(ledger).state == ending


def test_branches_on_different_queues(flows):
    ledger, _, holds = held_together(flows, "two_queues", "freight", "hotel")
    for hold in holds:
        hold.release()
    assert flows.wait(ledger).state == "completed"
    assert sorted(ledger.called) == ["freight", "hotel", "pack"]


def test_cancel_against_a_join(flows):
    for _ in range(8):
        ledger, run, holds = held_together(flows, "trip", "hotel", "car")
        cancelled = False
        with ThreadPoolExecutor() as threads, suppress(CannotCancel):
            for hold in holds:
                threads.submit(hold.release)
            cancelled = bool(run.cancel())
        assert flows.wait(ledger).state == ("compensated" if cancelled else "completed")
        done = [effect for effect in ledger.effects if not effect.startswith("un")]
        undone = [effect[2:] for effect in ledger.effects if effect.startswith("un")]
        assert len(done) == len(set(done))
        assert sorted(undone) == (sorted(done) if cancelled else [])
