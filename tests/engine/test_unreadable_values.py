"""A deploy changes a type, or drops a carried value, with runs in flight."""

from unittest import mock

from tests.operations.upkeep import EAGER, cli
from tests.support.provider import PATIENCE

ACCOUNTS = "tests.apps.accounts"
NEXT = {"TEST_DEPLOY": "next"}


def test_check_finds_each_kind_of_value_that_the_next_code_cannot_read(deploy):
    accounts = deploy(ACCOUNTS, celery=EAGER)
    app = accounts.app
    app.wiring.start(id="ended")
    app.purchase.start(id="result")
    app.offer.start(id="payload").signal("accepted", app.Quote("q"))
    app.quoted.start(app.Quote("q"), id="input")
    app.listing.start(id="items")
    app.review.start("account", id="carried")
    accounts.query("UPDATE sagaflow.run SET carried = NULL WHERE id <> 'carried'")
    assert cli(accounts, "check", "steps").exit_code == 0

    with mock.patch.dict(accounts.env, NEXT):
        said = cli(accounts, "check", "steps", "--json", sagas=accounts.load(ACCOUNTS).sagas)

    assert said.exit_code == 1
    for cause, id in {
        "stored result of 'quote'": "result",
        "stored result of 'accepted'": "payload",
        "stored input": "input",
        "stored items": "items",
        "does not carry 'locale'": "carried",
    }.items():
        assert f"{cause} (1 run(s), such as '{id}')" in said.stdout
    assert "ended'" not in said.stdout


def test_a_run_with_a_result_that_cannot_be_read_waits_for_code_that_can(deploy):
    accounts = deploy(ACCOUNTS, missing_step_after=0.1)
    ledger, old = accounts.ledger(), accounts.worker()
    accounts.start("purchase", ledger)
    run = accounts.wait_for(ledger, lambda run: run.steps["go"].state == "in_progress", "its wait")
    old.shut_down()
    accounts.query("UPDATE sagaflow.run SET carried = NULL")
    accounts.worker(env=NEXT)

    run.signal("go")
    accounts.wait_for_alert(ledger, "step.missing")

    run = accounts.app.sagas.get(run.id)
    assert (run.state, run.steps["buy"].attempts) == ("running", 0)
    assert any("currency: Field required" in entry.text for entry in run.history)
    accounts.worker()
    assert run.wait(PATIENCE).state == "completed"
    assert ledger.called == ["quote", "buy"]
