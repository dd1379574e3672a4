"""Traces and logs from real workers, and what must stay out of them."""

import base64
import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from redis import Redis

from sagaflow.testing.processes import wait_until
from tests.support.flower import Flower
from tests.support.provider import APPLY_THEN_500, FAIL_WITH_500, PATIENCE, REFUSE
from tests.support.worker import ROOT

OBSERVED = "tests.apps.observed"


@pytest.fixture
def files(tmp_path):
    paths = {"TEST_SPANS": str(tmp_path / "spans"), "TEST_RECORDS": str(tmp_path / "records")}
    return {**paths, "TEST_API_KEY": "sk_live_51ab"}


def read_lines(path):
    with open(path) as file:
        return [json.loads(line) for line in file if line.endswith("\n")]


def run_as_host(shop, program, *arguments):
    """In a process of its own, since a tracer provider cannot be unset."""
    subprocess.run([sys.executable, "-c", program, *arguments], env=shop.env, cwd=ROOT, check=True)


def test_one_trace_runs_from_the_request_through_retries_and_a_restart(deploy, files):
    shop = deploy(OBSERVED, lease=2)
    first = shop.worker(env=files)
    ledger = shop.ledger()
    ledger.script("bill", APPLY_THEN_500)
    ledger.script("notify", FAIL_WITH_500)
    hold = ledger.hold("notify")
    ledger.script("ship", REFUSE)
    request = """
import sys
from opentelemetry import baggage, context
from tests.apps import observed

observed.export_spans(sys.argv[1])
context.attach(baggage.set_baggage("tenant", "acme"))
with observed.tracer.start_as_current_span("request"):
    observed.billing.start(id=sys.argv[2])
"""
    run_as_host(shop, request, files["TEST_SPANS"], ledger.run_id)
    hold.wait()
    first.signal(signal.SIGKILL, group=True)
    second = shop.worker(env=files)
    assert shop.wait(ledger).state == "compensated"
    second.shut_down()

    spans = read_lines(files["TEST_SPANS"])
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert {(span["name"], names.get(span["parent_id"])) for span in spans} >= {
        ("start billing", "request"),
        ("step bill", "start billing"),
        ("gateway", "step bill"),
        ("gateway", "compensation credit"),
    }
    attempts = [span for span in spans if span["kind"] == "SpanKind.CONSUMER"]
    attempts.sort(key=lambda span: span["start_time"])
    fields = ("sagaflow.step", "sagaflow.attempt", "sagaflow.outcome")
    assert [(a["name"], *(a["attributes"][field] for field in fields)) for a in attempts] == [
        ("step bill", "bill", 1, "error"),
        ("verify bill", "bill", 1, "applied"),
        ("step notify", "notify", 1, "error"),
        ("step notify", "notify", 3, "applied"),
        ("step ship", "ship", 1, "rejected"),
        ("compensation credit", "bill", 1, "applied"),
    ]
    assert {a["attributes"]["sagaflow.run_id"] for a in attempts} == {ledger.run_id}
    assert [a["status"]["status_code"] for a in attempts[:2]] == ["ERROR", "UNSET"]
    assert {"tenant": "acme"} in [span["attributes"] for span in spans]


def test_a_host_without_tracing_never_imports_it(deploy):
    program = """
import sys
from tests.apps.shop import orders

assert orders.pickup.start().wait(60).state == "completed"
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
"""
    shop = deploy(celery={"task_always_eager": True})

    run_as_host(shop, program)

    assert shop.query("SELECT trace FROM sagaflow.run") == [(None,)]


def test_records_carry_the_run_and_step_and_the_hosts_own_labels_win(deploy, files):
    shop = deploy(OBSERVED)
    worker = shop.worker(env=files, concurrency=1)
    ledger = shop.ledger()
    ledger.script("bill", APPLY_THEN_500)
    ledger.script("ship", REFUSE)
    ledger.script("credit", REFUSE)

    assert shop.finish("billing", ledger).state == "parked"
    shop.app.chat.delay()
    worker.wait_for_output("in a task of the host's")
    worker.shut_down()

    records = read_lines(files["TEST_RECORDS"])
    for text, labels in {
        "billing": (ledger.run_id, "bill"),
        "with the host's label": ("the host's", "bill"),
        "may have been applied": (ledger.run_id, "bill"),
        "crediting": (ledger.run_id, "credit"),
        "dead_letter.opened": (ledger.run_id, "credit"),
        "in a task of the host's": ("absent", "absent"),
    }.items():
        assert [(r["run_id"], r["step"]) for r in records if text in r["message"]] == [labels]


@contextmanager
def broker_traffic(url):
    """Yields a list that, on leaving, holds every command sent to Redis and every message body."""
    traffic = []

    def listen():
        while "the end" not in (command := monitor.next_command()["command"]):
            bodies = re.findall(r'"body": "([^"]+)"', command)
            traffic.extend([command, *(base64.b64decode(body).decode() for body in bodies)])

    with Redis.from_url(url, socket_timeout=PATIENCE) as client, client.monitor() as monitor:
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        yield traffic
        client.echo("the end")
        listener.join()


def test_values_and_passwords_stay_out_of_everything_that_is_sent(
    private_redis, deploy, database_url, broker_url, files, tmp_path
):
    card, database_password = "marker4f9c1e", "dbsecret77aa"
    database_url = database_url.replace("postgres@", f"postgres:{database_password}@")
    secrets = [card, card[::-1], database_password, re.findall(r"://:(\w+)@", broker_url)[0]]
    secrets.append(files["TEST_API_KEY"])  # Which no stored value holds.
    shop = deploy(OBSERVED, database_url=database_url, missing_step_after=0.1)
    sagas = ["quoting", "failing_sql", "unstorable", "invalid_result", "outdated"]
    ledgers = {saga: shop.ledger() for saga in sagas}

    with broker_traffic(broker_url) as traffic, Flower(shop, tmp_path / "flower.log") as flower:
        worker = shop.worker(env=files, arguments=["-E", "--loglevel=DEBUG"])
        flower.wait_ready()
        shop.start("outdated", ledgers["outdated"], {"card": card})
        for saga in sagas[:-1]:
            run = shop.finish(saga, ledgers[saga], {"card": card, "url": broker_url[::-1]})
            assert run.state == "parked"
        worker.wait_for_output("step.missing")
        flower.wait_for(ledgers["quoting"], "step.tokenize SUCCESS", "step.quote_values FAILURE")
        flower.wait_for(ledgers["failing_sql"], *["step.store_card FAILURE"] * 2)
        flower.wait_for(ledgers["unstorable"], "step.return_object FAILURE")
        flower.wait_for(ledgers["invalid_result"], "step.return_invalid FAILURE")
        wait_until(
            lambda: "broker_url" in json.dumps(flower.api("/api/workers?refresh=1")),
            PATIENCE,
            "Flower to read the worker's settings",
        )
        shown = json.dumps([flower.api("/api/tasks"), flower.api("/api/workers")])
        worker.shut_down()

    for name, output in {
        "broker": "\n".join(traffic),
        "Flower": shown + flower.output(),
        "log": worker.output(),
        "traces": json.dumps(read_lines(files["TEST_SPANS"])),
        "alerts": str(shop.query("SELECT alert::text FROM sagaflow.alert")),
    }.items():
        assert "IntegrityError" in output, f"{name} was not captured"
        assert "LookupError (HTTP 503) at observed.py:" in output, name
        leaks = [line for line in output.lower().splitlines() if any(s in line for s in secrets)]
        assert not leaks, name
    stored = shop.app.sagas.get(ledgers["quoting"].run_id).steps["quote_values"].error
    assert card in stored.text


def test_a_setting_adds_the_text_of_errors(deploy, files):
    shop = deploy(OBSERVED, error_text=True)
    worker = shop.worker(env=files)

    assert shop.finish("quoting", shop.ledger(), {"card": "c", "url": "u"}).state == "parked"

    worker.shut_down()
    alerts, spans = shop.query("SELECT data FROM sagaflow.alert"), read_lines(files["TEST_SPANS"])
    task = [line for line in worker.output().splitlines() if "AttemptFailed" in line]
    logged = [line for line in worker.output().splitlines() if "attempt 1, may have" in line]
    for output in (alerts, spans, task, logged):
        assert "api_key=sk_live_51ab" in str(output)


def test_the_message_of_an_exit_stays_out_of_the_workers_log(deploy):
    accounts = deploy("tests.apps.accounts")
    worker = accounts.worker(concurrency=1)

    run = accounts.finish("leaving", accounts.ledger(), "card 4242-4242")

    assert "4242-4242" in run.dead_letters[0].detail
    assert accounts.finish("renewal", accounts.ledger()).state == "completed"  # By a new child.
    assert "SystemExit at accounts.py" in worker.output()
    assert "4242-4242" not in worker.output()
