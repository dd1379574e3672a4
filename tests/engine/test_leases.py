"""A healthy attempt keeps its lease when the thread that renews it cannot."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.operations.upkeep import sweeping
from tests.support.database import unique_name
from tests.support.provider import PATIENCE

ACCOUNTS = "tests.apps.accounts"


def test_an_atomic_step_may_hold_the_gil_for_longer_than_a_lease(deploy):
    accounts = deploy(ACCOUNTS, lease=1)
    accounts.worker().wait_for_sweeper()
    ledger = accounts.ledger()

    assert accounts.finish("crunching", ledger, 4).state == "completed"
    assert accounts.journal(ledger) == ["crunched"]


@pytest.mark.parametrize(("saga", "operation"), [("posting", "post"), ("wiring", "wire")])
def test_a_step_needs_no_second_connection(deploy, saga, operation):
    accounts, role = deploy(ACCOUNTS, lease=2, sweeper=False), unique_name("role")
    accounts.query(
        f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data, pg_write_all_data CONNECTION LIMIT 1"
    )
    limited = accounts.database_url.replace("postgres@", f"{role}@")
    accounts.worker(concurrency=1, env={"SAGAFLOW_DATABASE_URL": limited})
    ledger = accounts.ledger()
    hold = ledger.hold(operation)
    with sweeping(accounts):
        accounts.start(saga, ledger)
        hold.wait()
        swept = """
        SELECT FROM sagaflow.heartbeat, sagaflow.attempt
        WHERE seen_at > started_at + interval '4 s'
        """
        wait_until(lambda: accounts.query(swept), PATIENCE, "a sweep two leases later")
        hold.release()

        run = accounts.wait(ledger)

    assert (run.state, run.dead_letters) == ("completed", ())
    assert accounts.query("SELECT FROM sagaflow.attempt WHERE lost_at IS NOT NULL") == []
