"""The refund succeeds, and then the write to the saga log fails. It must be paid once."""

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.database import DEADLOCK, DROP_CONNECTION, failing_reports
from tests.support.provider import APPLY, APPLY_THEN_LOSE_REPLY, PATIENCE, REFUSE


@pytest.mark.parametrize("fault", [DEADLOCK, DROP_CONNECTION], ids=["deadlock", "dropped"])
@pytest.mark.parametrize(
    ("reply", "calls"), [(APPLY, 1), (APPLY_THEN_LOSE_REPLY, 2)], ids=["answered", "reply lost"]
)
def test_one_refund_when_the_log_write_fails(shop, fault, reply, calls):
    ledger = shop.ledger()
    ledger.script("ship", REFUSE)
    ledger.script("refund", reply)

    with failing_reports(shop.database_url, ledger.run_id, "refund", fault, times=2) as failures:
        run = shop.finish("orders.checkout", ledger)
        assert failures() == 2

    assert run.state == "compensated"
    assert ledger.effects == ["charge", "refund"]
    # The worker repeats its report, not its call.
    key = run.steps["charge"].compensation_key
    assert [call.key for call in ledger.calls("refund")] == [key] * calls


def test_one_refund_when_the_worker_dies_before_any_log_write_succeeds(deploy):
    shop = deploy(lease=2)
    worker = shop.worker()
    ledger = shop.ledger()
    ledger.script("ship", REFUSE)

    with failing_reports(shop.database_url, ledger.run_id, "refund", DEADLOCK, 10**6) as failures:
        shop.start("orders.checkout", ledger)
        wait_until(failures, PATIENCE, "the report of the refund to fail")
        worker.stop()
    shop.worker()

    assert shop.wait(ledger).state == "compensated"
    assert len(ledger.calls("refund")) == 2
    assert ledger.effects == ["charge", "refund"]
