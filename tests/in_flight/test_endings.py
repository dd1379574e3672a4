"""A process ends while it has many calls in hand."""

import os
import signal

import pytest

from sagaflow.testing.processes import wait_until
from tests.in_flight.support import MANY, in_their_calls, outcomes, release, states
from tests.support.provider import PATIENCE


@pytest.mark.parametrize(
    ("pool", "group"), [("prefork", False), ("prefork", True), ("threads", False), ("solo", False)]
)
def test_a_warm_shutdown_finishes_what_is_in_hand_and_begins_no_more(deploy, pool, group):
    site = deploy(MANY, async_concurrency=20, lease=2)
    worker = site.worker(pool=pool, concurrency=1)
    ledgers, holds = in_their_calls(site, "checkout", "charge", 20 if pool == "solo" else 10)

    worker.signal(signal.SIGTERM, group=group)
    worker.wait_for_output("Warm shutdown")
    [(since,)] = site.query("SELECT now()")
    renewed = "SELECT FROM sagaflow.renewal WHERE until > %s + interval '3 s'"
    wait_until(lambda: site.query(renewed, since), PATIENCE, "the leases to be kept")
    release(holds)

    assert worker.wait(PATIENCE) == 0
    assert outcomes(site, ledgers) == {"applied"}
    assert all(ledger.called == ["charge"] for ledger in ledgers)
    site.worker()
    assert states(site, ledgers) == {"completed"}
    assert all(ledger.called == ["charge", "ship"] for ledger in ledgers)


def test_a_cold_shutdown_does_not_wait_for_a_call_that_has_a_thread(deploy):
    site = deploy("tests.apps.many_tenants", async_concurrency=5)
    worker = site.worker(pool="solo")
    [ledger], _ = in_their_calls(site, "greeting", "greet", 1)

    worker.signal(signal.SIGQUIT)

    worker.wait(PATIENCE)
    assert "timeout" not in outcomes(site, [ledger])


def test_a_cold_shutdown_does_not_wait(deploy):
    site = deploy(MANY, async_concurrency=20)
    worker = site.worker()
    ledgers, _ = in_their_calls(site, "checkout", "charge", 5)

    worker.signal(signal.SIGQUIT)

    worker.wait(PATIENCE)
    assert outcomes(site, ledgers) == {None}


def test_a_child_that_is_recycled_leaves_no_doubt(deploy):
    site = deploy(MANY, async_concurrency=20)
    site.worker(concurrency=1, arguments=["--max-tasks-per-child=1"])
    ledgers, holds = in_their_calls(site, "transfer", "wire", 2)

    release(holds)

    assert states(site, ledgers) == {"completed"}
    assert site.finish("transfer", later := site.ledger()).state == "completed"
    assert later.calls("wire")[0].pid != ledgers[0].calls("wire")[0].pid


def test_hundreds_in_doubt_after_a_crash_recover_and_trip_no_breaker(deploy):
    site = deploy(MANY, async_concurrency=400, lease=2)
    site.worker(concurrency=1).wait_for_sweeper()
    keyed, holds = in_their_calls(site, "checkout", "charge", 250, applied=True)
    unkeyed, _ = in_their_calls(site, "transfer", "wire", 20, applied=True)

    os.kill(holds[0].wait().pid, signal.SIGKILL)

    assert states(site, keyed) == {"completed"}
    assert all(ledger.called == ["charge", "charge", "ship"] for ledger in keyed)
    assert all(ledger.effects == ["charge", "ship"] for ledger in keyed)
    assert states(site, unkeyed) == {"parked"}
    assert all(ledger.called == ["wire"] for ledger in unkeyed)
    counted = "SELECT FROM sagaflow.provider WHERE failed_at IS NOT NULL OR failures > 0"
    assert not site.query(counted)
    assert not site.query("SELECT FROM sagaflow.attempt WHERE trial")
    assert not site.query("SELECT FROM sagaflow.alert WHERE type ^@ 'provider.'")
