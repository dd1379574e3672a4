"""A worker meets a run that a newer release has written to."""

import pytest

from sagaflow import SchemaError
from sagaflow.core.log.log import FORMAT
from sagaflow.testing.processes import wait_until
from tests.operations.upkeep import EAGER, cli
from tests.support.provider import APPLY_THEN_500, PATIENCE

ACCOUNTS = "tests.apps.accounts"
NEWER = {
    "format": "UPDATE sagaflow.run SET format = format + 1",
    "entry": "INSERT INTO sagaflow.event SELECT id, version, now(), 'held', NULL, NULL, '{}' "
    "FROM sagaflow.run",
}
PLANS = ['{"steps":[{"optional":["wire"]}]}', '{"steps":["wire"],"tags":["a"]}']


def write_as_newer(accounts, ledger, what="format"):
    accounts.query("UPDATE sagaflow.run SET version = version + 1 WHERE id = %s", ledger.run_id)
    accounts.query(f"{NEWER[what]} WHERE id = %s", ledger.run_id)


def upgrade(accounts):
    """Makes the run readable again, which stands for the arrival of a newer worker."""
    accounts.query("UPDATE sagaflow.run SET format = %s", FORMAT)
    accounts.query("DELETE FROM sagaflow.event WHERE type = 'held'")


@pytest.mark.parametrize(
    ("saga", "operation", "what", "journal"),
    [("wiring", "wire", "entry", []), ("posting", "post", "format", ["posted"])],
)
def test_it_saves_its_report_decides_nothing_and_passes_the_run_on(
    deploy, saga, operation, what, journal
):
    accounts = deploy(ACCOUNTS)
    worker, ledger = accounts.worker(), accounts.ledger()
    hold = ledger.hold(operation)
    accounts.start(saga, ledger)
    hold.wait()

    write_as_newer(accounts, ledger, what)
    hold.release()

    worker.wait_for_output("It is left for another worker")
    assert accounts.outcomes(ledger, operation) == ["applied"]
    assert (ledger.called, accounts.journal(ledger)) == ([operation], journal)
    with pytest.raises(SchemaError, match="newer release"):
        accounts.app.sagas.get(ledger.run_id)
    assert "a newer release" in cli(accounts, "check", "steps", "--json").stdout

    upgrade(accounts)
    run = accounts.wait(ledger)
    assert (run.state, run.dead_letters, len(ledger.called)) == ("completed", (), 2)
    assert "Traceback" not in worker.output()


def test_a_late_report_that_it_cannot_judge_goes_to_a_person(deploy):
    accounts = deploy(ACCOUNTS)
    accounts.worker()
    ledger = accounts.ledger()
    hold = ledger.hold("wire")
    accounts.start("wiring", ledger)
    hold.wait()
    accounts.query("UPDATE sagaflow.attempt SET outcome = 'lost', lost_at = now()")
    write_as_newer(accounts, ledger)

    hold.release()
    accounts.wait_for_alert(ledger, "dead_letter.opened")

    upgrade(accounts)
    run = accounts.wait(ledger)
    assert (run.state, [d.reason for d in run.dead_letters]) == ("completed", ["late_report"])


def test_such_a_letter_is_listed_and_left_among_the_others(deploy):
    accounts = deploy(ACCOUNTS, celery=EAGER)
    for id in ("newer", "ordinary"):
        accounts.provider.ledger(id).script("wire", APPLY_THEN_500)
        accounts.app.wiring.start(id=id)
    accounts.query("UPDATE sagaflow.dead_letter SET reason = 'on_hold' WHERE run_id = 'newer'")

    assert "on_hold" in cli(accounts, "dlq", "list").stdout
    said = cli(accounts, "dlq", "retry").stdout
    assert ("newer release" in said, "Left 2" in said) == (True, True)


def test_such_runs_hold_up_no_other_in_their_message_and_are_alerted_as_stuck(deploy):
    accounts = deploy(ACCOUNTS, stuck_after=1)
    *newer, option, ordinary = (accounts.ledger() for _ in range(len(PLANS) + 2))
    ids = [ledger.run_id for ledger in (*newer, option, ordinary)]
    accounts.app.wiring.start_many(dict.fromkeys(ids))
    for ledger, plan in zip(newer, PLANS, strict=True):
        accounts.query("UPDATE sagaflow.run SET plan = %s WHERE id = %s", plan, ledger.run_id)
    accounts.query(
        """
        WITH run AS (UPDATE sagaflow.run SET version = 2 WHERE id = %s RETURNING id)
        INSERT INTO sagaflow.attempt SELECT id, 1, gen_random_uuid(), 'wire', 'step', 'call',
            'wire', 1, gen_random_uuid(), '{"timeout":1,"settle":1,"attempts":9,"rate":"5/s"}',
            'celery', 'w', now(), now(), false, NULL, 'try_again', 2, now() FROM run
        """,
        option.run_id,
    )
    accounts.query("DELETE FROM sagaflow.wake WHERE run_id = %s", ordinary.run_id)
    accounts.app.celery.send_task("sagaflow.coordinate", [ids[0], "celery", ids[1:]])

    accounts.worker()

    assert accounts.wait(ordinary).state == "completed"
    stuck = "SELECT FROM sagaflow.alert WHERE data->>'detail' LIKE '%newer release%'"
    wait_until(lambda: len(accounts.query(stuck)) == 3, PATIENCE, "an alert for each")
    assert [ledger.called for ledger in (*newer, option)] == [[], [], []]
    assert "(3 run(s)" in cli(accounts, "check", "steps", "--json").stdout
