"""Failed parts and several dead letters in `show`, the console, `check` and the metrics."""

import json

import pytest
from celery import Celery
from playwright.sync_api import expect

from sagaflow import Sagaflow
from sagaflow.console import create_app
from sagaflow.store import counts
from tests.console.test_in_a_browser import press
from tests.flows.conftest import PARTS
from tests.flows.payees import Bank
from tests.operations.test_metrics import counters, registry_of
from tests.operations.upkeep import EAGER, cli
from tests.support.browser import serving
from tests.support.provider import APPLY_THEN_500, PATIENCE, REFUSE

MARKUP = "[bold red]<img src=x>\x1b[2J"


@pytest.fixture
def eager(deploy):
    return deploy(PARTS, celery=EAGER)


@pytest.fixture
def many_in_doubt(eager):
    """The first transfer is rejected, and the other twelve have a dead letter each."""
    doubted = {f"payee{number}": [APPLY_THEN_500] for number in range(1, 13)}
    bank = Bank(eager, [MARKUP, *doubted], **doubted, **{MARKUP: [REFUSE]})
    return bank.start().wait(PATIENCE)


def test_show_gives_the_first_ten_and_any_one_by_its_action(eager, many_in_doubt):
    def show(*options):
        return cli(eager, "show", many_in_doubt.id, *options).output

    first_ten, last = show(), show("--action", "transfer[12]")

    assert "(item {'name': '[bold red]<img src=x>\\x1b[2J'," in first_ten
    assert (first_ten.count("Dead letter: "), show("--all").count("Dead letter: ")) == (10, 12)
    assert "Other dead letters: 2." in first_ten
    assert (first_ten.count("--not-applied"), first_ten.count("Refused")) == (10, 0)
    assert (last.count("Dead letter: "), last.count("--not-applied")) == (1, 1)
    assert "HTTP 500 (item {'name': 'payee12'," in last
    assert f"indeterminate  1         {many_in_doubt.steps['transfer[12]'].key}" in last
    assert "transfer[1]" not in last
    assert "retry of transfer[12]" in last
    assert ("Failure:" in last, last.count("  attempt 1")) == (False, 2)  # With that of `over`.
    assert "no dead letter about 'transfer[0]'" in show("--action", "transfer[0]")

    document = json.loads(show("--json"))
    assert len(document["dead_letters"]) == 12
    assert document["failures"] == [
        {
            "cause": "rejected",
            "step": "transfer[0]",
            "reason": "transfer was refused",
            "item": {"name": MARKUP, "amount": "12.50"},
        }
    ]
    moves = json.loads(show("--json", "--action", "transfer[12]"))["moves"]
    assert {advice["action"] for advice in moves} == {"transfer[12]"}


def test_a_dead_letter_in_the_console_leads_to_its_own_moves(eager, many_in_doubt, page):
    with serving(create_app(eager.app.sagas, authorize=lambda environ: "ana")) as address:
        page.goto(f"{address}/dead-letters")
        page.get_by_role("row").filter(has_text="transfer[12]").get_by_role("link").last.click()
        expect(page.locator("#summary")).to_contain_text("transfer[12] may have been applied")
        expect(page.locator(".summary")).to_contain_text("transfer[0] rejected")
        expect(page.locator("form.move")).to_have_count(2)

        press(page, "It was applied: transfer[12]", Result='"T12')
        expect(page.get_by_role("alert")).to_contain_text("not JSON")
        expect(page.get_by_label("Result")).to_have_value('"T12')
        press(page, "It was applied: transfer[12]", Result='"T12"')

        expect(page.get_by_role("link", name="its moves")).to_have_count(10)
        assert page.locator(".timeline tbody tr").first.locator("rect.parking").count() == 1
        assert [word for word in ("payee", "<img") if word in page.content()] == []
    letters = eager.app.sagas.get(many_in_doubt.id).dead_letters
    assert [each.action for each in letters if each.resolved_at] == ["transfer[12]"]


def test_check_misses_an_alternative_and_an_until_but_no_part(eager):
    for saga, operation in [("fallback", "gateway_a"), ("dunning", "charge")]:
        ledger = eager.ledger()
        ledger.script(operation, APPLY_THEN_500, REFUSE)
        assert eager.finish(saga, ledger, 0).state == "parked"
    assert cli(eager, "check", "steps").exit_code == 0

    new = Sagaflow(Celery(set_as_current=False), eager.database_url)
    for saga, name in [("fallback", "gateway_a"), ("dunning", "charge")]:
        new.saga(saga, new.step(idempotent=True, harmless=True, name=name)(lambda ctx: None))
    found = cli(eager, "check", "steps", sagas=new)
    new.close()

    lacking = {each.partition("'")[0] for each in found.output.split("step '")[1:]}
    assert found.exit_code == 1
    assert lacking == {"gateway_a", "gateway_b", "pack", "charge", "report"}
    assert "function 'dunning.charge.until', with its flow" in found.output


def test_failed_parts_are_counted_the_same_before_and_after_tallying_and_pruning(eager):
    registry = registry_of(eager)

    def failed_parts():
        name = "sagaflow_parts_failed_total"
        return {key[1:]: value for key, value in counters(registry).items() if key[0] == name}

    def pay(**replies):
        return Bank(eager, ["ann", "bob", "cy"], **replies).start().wait(PATIENCE)

    ended = pay(ann=[REFUSE], cy=[REFUSE])
    parked = pay(ann=[REFUSE], bob=[APPLY_THEN_500])
    three = {("payouts_in_turn", "transfer", "rejected"): 3}
    assert failed_parts() == three
    assert counts.tally(eager.app.sagas._engine.database, 100) == 1
    assert failed_parts() == three

    assert parked.resolve(applied=True, result="paid").wait(PATIENCE).state == "completed"
    assert "Pruned 2 " in cli(eager, "prune", "--older-than", "0s").output
    assert failed_parts() == three
    assert json.loads(cli(eager, "show", ended.id, "--json").output)["failures"] == []
