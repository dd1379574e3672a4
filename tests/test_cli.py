"""The command as a shell runs it."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.database import unique_name
from tests.support.on_call import command_line
from tests.support.provider import APPLY_THEN_500
from tests.support.worker import ROOT

FLOWS = "tests.apps.flows"


def shell(deployment, *arguments, **env):
    command = [Path(sys.executable).with_name("sagaflow"), *arguments]
    environment = {**deployment.env, **env}
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)


def test_from_an_empty_database_to_a_first_run(deploy, postgres):
    flows = deploy(FLOWS, database_url=postgres.create_database(unique_name("empty")))
    early = shell(flows, "-A", f"{FLOWS}:sagas", "start", "trip")
    assert (early.returncode, "sagaflow migrate" in early.stderr) == (1, True)
    assert "Traceback" not in early.stderr

    assert "now up to date" in shell(flows, "-A", "tests/apps/flows.py", "migrate").stdout
    started = shell(flows, "start", "trip", "--id", "first", SAGAFLOW_APP=FLOWS)
    assert started.stdout == "first\n"
    assert flows.app.sagas.get("first").saga == "trip"


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ("", "set SAGAFLOW_APP"),
        ("nowhere:sagas", "no module 'nowhere'"),
        (f"{FLOWS}:celery", f"Use -A {FLOWS}:sagas"),
    ],
)
def test_a_wrong_app_is_explained(deploy, app, message):
    result = shell(deploy(FLOWS), "-A", app, "list")
    assert result.returncode == 2
    assert message in result.stderr


def test_start_keeps_an_amounts_digits_and_names_bad_input(deploy):
    flows = deploy(FLOWS)
    lines = (
        '{"lines": [{"sku": "a", "price": 0.10000000000000000001}, {"sku": "b", "price": 19.99}]}'
    )
    run_id = command_line(flows, "start", "basket", "--input", lines).stdout.strip()
    prices = [line.price for line in flows.app.sagas.get(run_id).input.lines]
    assert prices == [Decimal("0.10000000000000000001"), Decimal("19.99")]

    for arguments, message in [
        (["baskit"], "This application has: basket,"),
        (["basket", "--input", "{lines: []}"], "not JSON"),
        (["basket", "--input", "[" * 100_000], "nested too deep"),
        (["basket", "--input", '{"lines": [{"sku": "a"}]}'], "input.lines[0].price"),
        (["basket", "--input", "{}", "--id", ""], "this one is empty"),
    ]:
        result = command_line(flows, "start", *arguments)
        assert result.exit_code != 0
        assert message in result.stderr
    assert len(json.loads(command_line(flows, "list", "--json").stdout)) == 1


def test_signal_cancel_and_show(deploy):
    flows = deploy(FLOWS)
    flows.app.loan.start(id="loan-1")
    payload = '{"by": "ada", "limit": "5"}'
    assert command_line(flows, "signal", "loan-1", "approved", "--payload", payload).exit_code == 0
    assert flows.app.sagas.get("loan-1").result(flows.app.approval).by == "ada"

    assert "loan-1 is compensated" in command_line(flows, "cancel", "loan-1").stdout
    shown = json.loads(command_line(flows, "show", "loan-1", "--json").stdout)
    assert (shown["state"], shown["failure"]["cause"]) == ("compensated", "cancelled")
    missing = command_line(flows, "show", "loan-2")
    assert (missing.exit_code, missing.stderr) == (1, "Error: There is no run 'loan-2'.\n")


def test_json_of_a_parked_run(shop):
    ledger = shop.ledger()
    ledger.script("ship", APPLY_THEN_500)
    run = shop.finish("orders.checkout", ledger)

    letters = json.loads(command_line(shop, "dlq", "list", "--json").stdout)
    assert (run.id, "ship", "indeterminate") in [
        (letter["run_id"], letter["action"], letter["reason"]) for letter in letters
    ]
    ship = json.loads(command_line(shop, "show", run.id, "--json").stdout)["steps"]["ship"]
    assert (ship["state"], ship["attempts"]) == ("indeterminate", 1)
    assert ship["key"] == ledger.calls("ship")[0].key
    assert ship["error"] == {"type": "ProviderError", "text": "HTTP 500"}
