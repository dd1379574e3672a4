"""Parts in parts, in `parallel` and in `repeat`, and on workers that have only some steps."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY, APPLY_THEN_500, FAIL_WITH_500, PATIENCE, REFUSE


def refusing(deployment, operations):
    ledger = deployment.ledger()
    for operation in operations.split():
        ledger.script(operation, REFUSE)
    return ledger


@pytest.mark.parametrize(
    ("refused", "state", "effects"),
    [
        ("meal", "completed", "flight seat pack"),
        ("seat", "completed", "flight meal car pack"),
        ("seat car", "completed", "flight meal unmeal unflight train pack"),
        ("meal seat car", "completed", "flight unflight train pack"),
        ("seat car train", "compensated", "flight meal unmeal unflight"),
        ("seat pack", "compensated", "flight meal car uncar unmeal unflight"),
        ("seat car pack", "compensated", "flight meal unmeal unflight train untrain"),
    ],
)
def test_parts_in_a_part(parts, refused, state, effects):
    ledger = refusing(parts, refused)
    run = parts.finish("nested", ledger)

    assert (run.state, ledger.effects) == (state, effects.split())
    assert sorted(ledger.called) == sorted([*effects.split(), *refused.split()])


def test_doubt_in_an_inner_part_stops_every_fallback_around_it(parts):
    ledger = refusing(parts, "car")
    ledger.script("seat", FAIL_WITH_500, REFUSE)
    run = parts.finish("nested", ledger)
    assert (run.state, ledger.called) == ("parked", ["flight", "meal", "seat"])

    assert run.resolve(applied=False).wait(PATIENCE).state == "completed"
    assert ledger.effects == ["flight", "meal", "unmeal", "unflight", "train", "pack"]


def test_a_branch_falls_back_while_another_waits_for_a_person(parts):
    ledger = refusing(parts, "seat")
    ledger.script("hotel", APPLY_THEN_500)
    run = parts.finish("side_by_side", ledger)

    assert run.state == "parked"
    assert [each for each in ledger.effects if each != "hotel"] == ["flight", "unflight", "train"]

    assert run.resolve(applied=True, result="hotel").wait(PATIENCE).state == "completed"
    assert ledger.effects[4:] == ["car", "pack"]
    assert ledger.calls("hostel") == []


def test_a_part_waits_for_its_other_branch_before_it_is_gone_past(parts):
    ledger = parts.ledger()
    seat, hotel = ledger.hold("seat"), ledger.hold("hotel")
    parts.start("package", ledger)
    seat.wait(), hotel.wait()
    seat.release(REFUSE)
    parts.wait_for(ledger, lambda run: run.steps["seat"].state == "failed", "the refusal")
    parts.wake(ledger)
    parts.drain()
    assert sorted(ledger.called) == ["flight", "hotel", "meal", "seat"]

    hotel.release()
    assert parts.wait(ledger).state == "completed"
    assert ledger.effects[2:4] == ["hotel", "unhotel"]
    assert sorted(ledger.effects[4:6]) == ["unflight", "unmeal"]
    assert ledger.effects[6:] == ["pack"]


def test_each_round_undoes_its_own_parts_and_a_rollback_only_what_stands(parts):
    ledger = refusing(parts, "seat seat train pack")
    run = parts.finish("persistent", ledger)

    assert run.state == "compensated"
    assert " ".join(ledger.effects) == (
        "fee flight unflight fee flight unflight train untrain unfee unfee"
    )
    undone = [call.detail for name in ("unflight", "unfee") for call in ledger.calls(name)]
    assert undone == ["flight-2", "flight-5", "fee-4", "fee-1"]
    assert [each.step for each in run.failures] == ["seat[1]", "train[1]", "seat[2]"]


def test_workers_that_each_have_only_some_of_the_steps(deploy):
    split = deploy("tests.apps.split")
    for part, queues in {"pay": ["pay", "stock"], "mail": ["mail"]}.items():
        split.worker(env={"TEST_PART": part}, queues=queues, pool="solo", wait=False)
    split.worker(pool="solo", wait=False)  # Only it has the sagas, and so an `until`.

    ledger = refusing(split, "email")
    assert split.finish("either", ledger, 1).state == "completed"
    assert ledger.called == ["reserve", "email", "release", "charge", "tell"]

    ledger = refusing(split, "email tell")
    assert split.finish("either", ledger, 1).state == "compensated"
    assert ledger.effects == ["reserve", "release", "charge", "refund"]

    ledger = refusing(split, "email")
    assert split.finish("insisting", ledger, 1).state == "completed"
    assert ledger.effects == ["note", "charge", "refund", "note", "charge", "email"]

    ledger = split.ledger()
    ledger.script("ship", FAIL_WITH_500, REFUSE)
    ledger.script("charge", APPLY_THEN_500, APPLY)
    run = split.finish("unsure", ledger, 1)
    assert (run.state, sorted(ledger.called)) == ("parked", ["charge", "ship"])
    assert split.alerts(ledger) == ["dead_letter.opened"] * 2

    run.resolve(applied=False, action="ship")
    wait_until(lambda: "reserve" in ledger.effects, PATIENCE, "the fallback")
    assert run.resolve(applied=True, action="charge").wait(PATIENCE).state == "completed"
    assert ledger.effects == ["charge", "reserve"]
