"""PostgreSQL refuses a run's writes until a person has removed the cause."""

from tests.operations.upkeep import webhook
from tests.support.database import failing_reports
from tests.support.endpoint import Endpoint

ACCOUNTS = "tests.apps.accounts"
REFUSAL = "RAISE EXCEPTION 'no such account'"


def test_a_refused_report_is_alerted_once_frees_its_worker_and_is_kept(deploy):
    with Endpoint() as endpoint:
        accounts = deploy(ACCOUNTS, lease=50, **webhook(endpoint))
        accounts.worker(concurrency=1)
        ledger = accounts.ledger()
        with failing_reports(accounts.database_url, ledger.run_id, "wire", REFUSAL, times=10**6):
            accounts.start("wiring", ledger)
            [alert] = endpoint.wait_for_accepted(1)
            assert accounts.finish("wiring", accounts.ledger()).state == "completed"

        assert (alert["type"], alert["data"]["run_id"]) == ("database.error", ledger.run_id)
        assert "the report of wire (applied)" in alert["data"]["detail"]
        assert accounts.wait(ledger).state == "completed"
        assert ledger.called == ["wire", "look"]
        assert len(endpoint.accepted) == 1


def test_a_refused_claim_is_alerted_makes_no_call_and_is_offered_again(deploy):
    with Endpoint() as endpoint:
        accounts = deploy(ACCOUNTS, **webhook(endpoint))
        accounts.query("ALTER TABLE sagaflow.attempt ADD CONSTRAINT mine CHECK (action <> 'wire')")
        accounts.worker(concurrency=1)
        ledger = accounts.ledger()
        accounts.start("wiring", ledger)

        [alert] = endpoint.wait_for_accepted(1)

        assert (alert["type"], alert["data"]["run_id"]) == ("database.error", ledger.run_id)
        assert accounts.finish("renewal", accounts.ledger()).state == "completed"
        assert ledger.called == []
        accounts.query("ALTER TABLE sagaflow.attempt DROP CONSTRAINT mine")
        assert accounts.wait(ledger).state == "completed"
