"""Values that follow a run from its start."""

import pytest

from sagaflow import DefinitionError, EventConflict, InvalidValue, RunConflict
from tests.operations.upkeep import EAGER, cli
from tests.support.provider import APPLY_THEN_500, PATIENCE, REFUSE

ACCOUNTS = "tests.apps.accounts"


def test_every_function_of_a_run_has_its_values_and_no_other_run_does(deploy):
    accounts = deploy(ACCOUNTS)
    accounts.worker(concurrency=1)
    app, ledger, many, bare = accounts.app, accounts.ledger(), accounts.ledger(), accounts.ledger()
    ledger.script("invite", APPLY_THEN_500)
    ledger.script("activate", REFUSE)

    with app.as_tenant("acme"), app.in_locale("nb"):
        accounts.start("onboarding", ledger)
    with app.as_tenant("beta"):
        [run] = app.renewal.start_many({many.run_id: None})

    assert accounts.wait(ledger).state == "compensated"
    assert ledger.called == ["over", "when", "invite", "verify", "activate", "uninvite", "regret"]
    assert {tuple(ledger.calls(name)[0].detail) for name in ledger.called} == {("acme", "nb")}
    assert run.wait(PATIENCE).state == accounts.finish("renewal", bare).state == "completed"
    assert many.calls("activate")[0].detail == ["beta", None]
    assert bare.calls("activate")[0].detail == [None, None]


def test_an_id_is_one_run_in_any_locale_but_not_in_another_tenant(deploy):
    accounts = deploy(ACCOUNTS, celery=EAGER)
    app, ledger = accounts.app, accounts.ledger()
    with app.as_tenant("acme"):
        accounts.start("renewal", ledger)
        with app.in_locale("nb"):
            assert accounts.start("renewal", ledger).state == "completed"

    with app.as_tenant("beta"), pytest.raises(RunConflict, match="for another tenant"):
        accounts.start("renewal", ledger)

    assert ledger.called == ["suspend", "activate"]
    cli(accounts, "prune", "--older-than", "0s")
    [(state, carried)] = accounts.query("SELECT state, carried FROM sagaflow.run")
    assert state == "pruned"
    assert "acme" not in carried
    with app.as_tenant("acme"), app.in_locale("nb"):
        assert accounts.start("renewal", ledger).pruned_at
    with app.as_tenant("beta"), pytest.raises(RunConflict, match="for another tenant"):
        accounts.start("renewal", ledger)


def test_an_inputs_validator_has_them_on_the_worker_and_in_check(deploy):
    accounts = deploy(ACCOUNTS)
    ledger = accounts.ledger()
    with accounts.app.as_tenant("acme"):
        accounts.start("ordering", ledger, "anvil")

    assert cli(accounts, "check", "steps").exit_code == 0
    accounts.worker()
    accounts.wait_for_call(ledger, "look")


def test_an_event_takes_them_to_the_runs_that_it_starts(deploy):
    accounts = deploy(ACCOUNTS)
    accounts.worker()
    app = accounts.app
    ledger = accounts.provider.ledger(app.greeting.run_id_for("opened-7"))

    with app.as_tenant("acme"):
        app.sagas.publish("account.opened", id="opened-7")

    assert accounts.wait_for_call(ledger, "look").detail == ["acme", None]
    assert "acme" not in accounts.query("SELECT envelope FROM sagaflow.outbox")[0][0]
    with app.as_tenant("beta"), pytest.raises(EventConflict, match="for another tenant"):
        app.sagas.publish("account.opened", id="opened-7")


def test_a_value_that_cannot_be_restored_makes_no_call_and_leaves_no_doubt(deploy):
    accounts = deploy(ACCOUNTS, celery=EAGER)
    ledger = accounts.ledger()
    token = accounts.app.tenant.set("unknown")
    run = accounts.start("wiring", ledger)
    accounts.app.tenant.reset(token)

    run = run.wait(PATIENCE)

    assert (run.state, run.steps["wire"].state, ledger.called) == ("compensated", "failed", [])
    assert "no such tenant" in run.failure.reason


def test_mistakes_are_named_and_start_nothing(deploy):
    accounts = deploy(ACCOUNTS)
    app = accounts.app
    with pytest.raises(DefinitionError, match="already used"):
        app.sagas.carry("tenant", capture=app.tenant.get, restore=app.as_tenant)
    with pytest.raises(DefinitionError, match="restore="):
        app.sagas.carry("user", capture=app.tenant.get, restore=lambda: None)
    with app.as_tenant(app.Quote("q")), pytest.raises(InvalidValue, match=r"tenant is a Quote"):
        app.renewal.start()
    assert accounts.query("SELECT FROM sagaflow.run") == []
