"""A call that timed out lands after its repeat. What comes next must not be overtaken by it."""

import pytest

from tests.support.provider import FAIL_WITH_500, REFUSE, ApplyLate

ACCOUNTS = "tests.apps.accounts"
LATE = ApplyLate(3)  # After its timeout and its repeat, and before it has settled.


@pytest.fixture
def accounts(deploy):
    accounts = deploy(ACCOUNTS)
    accounts.worker().wait_for_sweeper()  # Or a repeat may come only after the settling.
    return accounts


def setting(accounts, *operations):
    """A ledger on which each of these calls takes effect, as a PUT does."""
    ledger = accounts.ledger()
    for operation in operations:
        ledger.remember_keys(operation, 0)
    return ledger


def test_nothing_follows_an_idempotent_action_until_its_slow_call_has_settled(accounts):
    step, undo, first = (setting(accounts, "suspend", "unsuspend") for _ in range(3))
    second = accounts.ledger()
    step.script("suspend", LATE)
    undo.script("activate", REFUSE)
    undo.script("unsuspend", LATE)
    first.script("suspend", LATE)

    accounts.start("renewal", step)
    accounts.start("opening", undo)
    accounts.start("suspension", first, "account 7")
    accounts.start("activation", second, "account 7")

    run = accounts.wait(step)
    assert (run.state, step.effects) == ("completed", ["suspend", "suspend", "activate"])
    assert any("done once an earlier call has settled" in entry.text for entry in run.history)
    assert accounts.wait(undo).state == "compensated"
    assert undo.effects == ["open", "suspend", "unsuspend", "unsuspend", "close"]
    assert accounts.wait(second).state == "completed"
    assert first.effects == ["suspend", "suspend"]
    assert first._effects[-1].at < second.effect("activate").at


def test_a_harmless_step_and_one_whose_keys_are_kept_do_not_wait(accounts):
    ledger = accounts.ledger()
    ledger.script("look", FAIL_WITH_500)
    ledger.script("bill", FAIL_WITH_500)

    assert accounts.finish("billing", ledger).state == "completed"  # Their settle is an hour.
    assert ledger.effects == ["look", "bill", "activate"]


def test_nor_does_anything_follow_one_that_an_operator_has_given_up(accounts):
    skipped, closed = setting(accounts, "unsuspend"), setting(accounts, "suspend")
    following = accounts.ledger()
    skipped.script("activate", REFUSE)
    skipped.script("unsuspend", LATE, REFUSE)
    closed.script("suspend", LATE, REFUSE)
    accounts.start("opening", skipped)
    accounts.start("suspension", closed, "account 7")
    accounts.start("activation", following, "account 7")

    accounts.wait(skipped).skip()
    assert accounts.wait(closed).close().state == "closed"

    assert accounts.wait(skipped).state == "closed"
    assert skipped.effects == ["open", "suspend", "unsuspend", "close"]
    assert accounts.wait(following).state == "completed"
    assert closed.effect("suspend").at < following.effect("activate").at
