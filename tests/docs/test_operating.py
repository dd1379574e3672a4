"""The commands of the pages for operators, on the tests' shop."""

import json
import re
from contextlib import contextmanager

import pytest
import requests
from prometheus_client import REGISTRY, generate_latest

from sagaflow.testing.servers import reserved_port
from tests.docs.manual import block, execute, from_page
from tests.docs.terminal import Terminal
from tests.support.endpoint import Endpoint
from tests.support.on_call import let_pass, park
from tests.support.provider import APPLY_THEN_500
from tests.support.worker import ROOT

SECRET = "whsec_" + "c2VjcmV0" * 4
RULES = block("docs/monitoring.md", "sagaflow_up == 0")
RULES += "\n" + block("docs/monitoring.md", "sagaflow_runs_held >")


@pytest.fixture
def shop(deploy):
    return deploy()


@pytest.fixture
def terminal(shop, broker_url, tmp_path):
    with Terminal(tmp_path, shop.database_url, broker_url) as terminal:
        terminal.env |= {**shop.env, "PATH": terminal.env["PATH"]}
        terminal.env |= {"PYTHONPATH": str(ROOT), "SAGAFLOW_APP": "shop:sagas"}
        terminal.save("shop.py", f"from {shop.module} import celery, sagas")
        yield terminal


@from_page(
    "docs/recovery.md",
    refusal="$ sagaflow retry",
    program="except Refused",
    in_bulk="dlq retry",
    resolve="in the carrier portal",
    runbook="sagaflow runbook",
)
def test_recovery(shop, terminal, capsys, refusal, program, in_bulk, resolve, runbook):
    shop.worker()
    ledger, _ = park(shop, "parcel", "post_parcel", APPLY_THEN_500, id="order-7")
    let_pass(shop, ledger, minutes=74)
    command, shown = refusal.removeprefix("$ ").split("\n", 1)

    with clock_stopped(shop, after_last_attempt="74 min"):
        printed = " ".join(terminal.paste(command, status=1).replace("post_parcel", "ship").split())
    assert re.match(".*".join(map(re.escape, abridged(shown))), printed), printed
    execute(program, sagas=shop.app.sagas)
    assert "sagaflow resolve order-7 --applied" in capsys.readouterr().out
    terminal.paste(in_bulk)
    terminal.paste(resolve)
    terminal.paste(runbook)

    assert shop.wait(ledger).result(shop.app.parking.post_parcel) == "LBL-123"
    assert ledger.called == ["charge", "post_parcel"]
    assert "```mermaid" in (terminal.directory / "checkout-runbook.md").read_text()


@contextmanager
def clock_stopped(shop, after_last_attempt):
    """Or the time that a command takes to start would show in the age that it prints."""
    [(running, at)] = shop.query(
        "SELECT pg_get_functiondef('sagaflow.now'::regproc), max(started_at) + %s::interval "
        "FROM sagaflow.attempt",
        after_last_attempt,
    )
    shop.query(running.replace("clock_timestamp()", f"'{at}'::timestamptz"))
    yield
    shop.query(running)


def abridged(text):
    """The parts that are not left out, or particular to one run."""
    return re.split(r"\s*(?:\w+-)?\.\.\.\s*", " ".join(text.split()))


@from_page("docs/alerts.md", commands="alerts test", receiver="standardwebhooks", body='"type"')
def test_alerts(deploy, terminal, commands, receiver, body):
    with Endpoint() as slack, Endpoint() as webhook:
        terminal.addresses[r"https://hooks\S+"] = slack.url
        terminal.paste(commands)
        assert len(slack.accepted) == 1

        shop = deploy(alert_webhook_url=webhook.url, alert_webhook_secret=SECRET)
        shop.worker()
        park(shop, "parcel", "post_parcel", APPLY_THEN_500)
        [request] = webhook.wait_for_requests(1)

    alert, shown = execute(receiver, secret=SECRET, request=request)["alert"], json.loads(body)
    assert (alert.keys(), alert["data"].keys()) == (shown.keys(), shown["data"].keys())
    assert (alert["type"], alert["data"]["reason"]) == (shown["type"], shown["data"]["reason"])


@from_page(
    "docs/monitoring.md",
    check="sagaflow check",
    metrics="sagaflow metrics",
    collector="REGISTRY",
    prune="sagaflow prune",
)
@from_page("docs/production.md", connections="pg_stat_activity")
def test_monitoring(shop, terminal, check, metrics, collector, prune, connections):
    port = str(terminal.enter_context(reserved_port()))
    terminal.addresses["9464"] = port
    shop.worker().wait_for_sweeper()
    shop.finish("orders.pickup", shop.ledger())
    shop.query(
        "UPDATE sagaflow.run SET created_at = now() - interval '91d', "
        "updated_at = now() - interval '91d'"
    )

    terminal.paste(check)
    assert "sagaflow_up 1" in terminal.paste(metrics, serving="--port")
    terminal.wait_for("Serving metrics")
    served = requests.get(f"http://127.0.0.1:{port}/metrics").text
    assert {rule.split()[0] for rule in RULES.splitlines() if rule} <= set(
        re.findall(r"\w+", served)
    )
    before = set(REGISTRY._collector_to_names)
    execute(collector, sagas=shop.app.sagas)
    exported = generate_latest().decode()
    REGISTRY.unregister(*set(REGISTRY._collector_to_names) - before)
    assert "sagaflow_up 1" in exported
    assert shop.query(connections) != []
    terminal.paste(prune)
    assert shop.query("SELECT state FROM sagaflow.run") == [("pruned",)]


@from_page("docs/console.md", commands="shop:sagas console")
def test_the_console(terminal, commands):
    port = terminal.enter_context(reserved_port())
    terminal.addresses["sagas console"] = f"sagas console --port={port}"

    terminal.paste(commands, serving="sagas console")

    assert "token" in requests.get(terminal.wait_for(r"http://127\.0\.0\.1:\d+/")[0]).text


@from_page("docs/observability.md", local="pip install flower", shared="FLOWER_ADDRESS")
def test_flower(terminal, local, shared):
    terminal.env["FLOWER_PORT"] = "0"
    terminal.addresses |= {"config/": f"{ROOT}/config/", r"0\.0\.0\.0": "127.0.0.2"}

    terminal.paste(local + shared, serving="celery -A")

    assert requests.get(terminal.wait_for(r"http://127\.0\.0\.1:\d+")[0]).status_code == 200
    url = terminal.wait_for(r"http://127\.0\.0\.2:\d+")[0]
    assert requests.get(url).status_code == 401
    assert requests.get(url, auth=("user", "password")).status_code == 200


@from_page("docs/events.md", command="events replay")
def test_replaying_events(shop, terminal, command):
    shop.app.sagas.publish("payment.processed")
    shop.app.sagas.publish("order.placed")

    assert re.search(r"\b1 event", terminal.paste(command))


@from_page("docs/outages.md", downtime="sagaflow pause")
def test_planned_downtime(shop, terminal, downtime):
    terminal.save("shop.py", "\nsagas.provider('psp')", "a")
    assert "(maintenance until 04:00)" in terminal.paste(downtime)
    moves = shop.query("SELECT move FROM sagaflow.provider_move ORDER BY id")
    assert moves == [("pause",), ("resume",)]
