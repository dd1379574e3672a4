"""SIGKILL, a cancel and the deadline at each point of a part's rollback.

The saga is `book | first_of(hold | authorize | confirm, backup) | finish`, and `confirm` fails.
Each test has a run waiting at every point at once. The provider drops no repeats.
"""

import signal

from sagaflow.testing.processes import wait_until
from tests.flows.conftest import PARTS
from tests.support.on_call import let_pass
from tests.support.provider import APPLY, FAIL_WITH_500, PATIENCE, REFUSE

PART = ["book", "hold", "authorize", "unauthorize", "unhold"]
CALLS = ["unauthorize", "unhold", "backup"]


class Point:
    """A run that waits for the provider's answer to `operation`."""

    def __init__(self, deployment, saga, operation, *, applied=False, before=None):
        self.operation, self.ledger = operation, deployment.ledger()
        self.name = f"{operation}{' applied' * applied}{f' after {before}' * bool(before)}"
        for each in [*PART, "backup", "unbackup", "unbook", "finish"]:
            self.ledger.remember_keys(each, 0)
        if before:
            self.ledger.script(before, FAIL_WITH_500)
        self.hold = self.ledger.hold(operation, applied=applied)
        self.ledger.script("confirm", REFUSE)
        self.run = deployment.start(saga, self.ledger)

    def answer(self):
        self.hold.release(REFUSE if self.operation == "confirm" else APPLY)

    def end(self):
        run = self.run.wait(PATIENCE)
        effects = [each for each in self.ledger.effects if each != "search"]
        return run.state, run.failure and run.failure.cause, effects


def every_point(deployment, saga):
    points = [
        Point(deployment, saga, "confirm"),
        Point(deployment, saga, "search", before="confirm"),
        Point(deployment, saga, "search", before="unauthorize"),
        *(Point(deployment, saga, call, applied=so) for call in CALLS for so in (False, True)),
    ]
    for point in points:
        point.hold.wait()
    return points


def parked_on_a_compensation(deployment, saga):
    ledger = deployment.ledger()
    ledger.script("confirm", REFUSE)
    ledger.script("unauthorize", REFUSE)
    assert deployment.finish(saga, ledger).state == "parked"
    return ledger


def assert_all_is_undone_once(points, cause):
    for point in points:
        point.answer()
    assert {point.name: point.end() for point in points} == {
        point.name: (
            "compensated",
            cause,
            [*PART, *["backup", "unbackup"] * (point.operation == "backup"), "unbook"],
        )
        for point in points
    }


def assert_the_rest_waits_for_a_retry(deployment, ledger, cause):
    run = deployment.wait_for(
        ledger, lambda run: run.state == "parked" and run.failure.cause == cause, "the rollback"
    )
    assert ledger.effects == PART[:3]
    assert run.retry().wait(PATIENCE).state == "compensated"
    assert ledger.effects == [*PART, "unbook"]


def test_sigkill(deploy):
    parts = deploy(PARTS)
    doomed = parts.worker(pool="threads", concurrency=12)
    points = every_point(parts, "patient_booking")

    doomed.signal(signal.SIGKILL, group=True)
    doomed.wait(PATIENCE)
    for point in points:
        let_pass(parts, point.ledger, minutes=1)  # A lost call has until its timeout to land.
    parts.worker()

    assert {point.name: point.end() for point in points} == {
        point.name: ("completed", None, [*PART, "backup", "finish"]) for point in points
    }


def test_a_cancel(deploy):
    parts = deploy(PARTS)
    parts.worker(pool="threads", concurrency=12)
    points = every_point(parts, "patient_booking")
    parked = parked_on_a_compensation(parts, "patient_booking")

    for ledger in [parked, *(point.ledger for point in points)]:
        parts.app.sagas.get(ledger.run_id).cancel()

    assert_all_is_undone_once(points, "cancelled")
    assert_the_rest_waits_for_a_retry(parts, parked, "cancelled")


def test_the_deadline(deploy):
    parts = deploy(PARTS)
    parts.worker(pool="threads", concurrency=12)
    parked = parked_on_a_compensation(parts, "hurried_booking")
    points = every_point(parts, "hurried_booking")

    in_time = "SELECT 1 FROM sagaflow.run WHERE deadline > now() - interval '0.1 s'"
    wait_until(lambda: not parts.query(in_time), PATIENCE, "the deadlines")

    assert_all_is_undone_once(points, "deadline")
    assert_the_rest_waits_for_a_retry(parts, parked, "deadline")
