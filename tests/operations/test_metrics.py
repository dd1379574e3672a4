"""Prometheus metrics, and the counts behind them."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client import CollectorRegistry

from sagaflow.store import counts
from sagaflow.testing.processes import Process, wait_until
from tests.operations.upkeep import EAGER, cli, park
from tests.support.provider import BUSY, PATIENCE, REFUSE
from tests.support.worker import ROOT


def registry_of(shop):
    registry = CollectorRegistry()
    registry.register(shop.app.sagas.collector())
    return registry


def counters(registry):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in registry.collect()
        for sample in family.samples
        if family.type != "gauge"
    }


def test_counters_are_the_same_before_and_after_tallying_and_pruning(deploy):
    shop = deploy(celery=EAGER)
    registry, database = registry_of(shop), shop.app.sagas._engine.database
    shop.finish("orders.checkout", shop.ledger())
    refused = shop.ledger()
    refused.script("ship", BUSY, REFUSE)
    shop.finish("orders.checkout", refused)
    park(shop)
    shop.query("UPDATE sagaflow.attempt SET started_at = ended_at - interval '2.5 s'")

    before = counters(registry)

    ship = ("checkout", "ship", "call")
    for outcome in ("applied", "try_again", "rejected", "error"):
        assert before["sagaflow_attempts_total", *ship, outcome] == 1
    assert before["sagaflow_attempt_duration_seconds_bucket", *ship, "1.0"] == 0
    assert before["sagaflow_attempt_duration_seconds_bucket", *ship, "2.5"] == 4
    assert before["sagaflow_attempt_duration_seconds_sum", *ship] == 10
    assert before["sagaflow_runs_ended_total", "checkout", "compensated"] == 1
    assert registry.get_sample_value("sagaflow_dead_letters_open") == 1
    stored = {("checkout", state): 1 for state in ("completed", "compensated", "parked")}
    assert counts.counts_by_saga_and_state(database) == stored

    assert counts.tally(database, 100) == 2
    assert counters(registry) == before
    assert counts.counts_by_saga_and_state(database) == stored

    assert "Pruned 2 " in cli(shop, "prune", "--older-than", "0s").output
    assert counters(registry) == before
    assert counts.counts_by_saga_and_state(database) == {("checkout", "parked"): 1}


def test_no_counter_goes_back_while_workers_sweepers_and_pruning_race(deploy):
    shop = deploy(retention="0.1s")
    shop.start_workers(2, concurrency=1)
    registry, seen = registry_of(shop), {}

    def all_pruned():
        now = counters(registry)
        assert all(now[name] >= value for name, value in seen.items())
        seen.update(now)
        return shop.query("SELECT count(pruned_at) FROM sagaflow.run") == [(60,)]

    with ThreadPoolExecutor(1) as pool:
        pool.map(lambda _: shop.start("orders.checkout", shop.ledger()), range(60))
        wait_until(all_pruned, PATIENCE, "every run to end and be pruned")

    last = counters(registry)
    assert last["sagaflow_runs_ended_total", "checkout", "completed"] == 60
    assert last["sagaflow_attempts_total", "checkout", "charge", "call", "applied"] == 60


def test_a_lost_attempt_stays_lost_when_its_report_comes_late(deploy):
    shop = deploy(celery=EAGER)
    shop.finish("orders.pickup", shop.ledger())
    shop.query("UPDATE sagaflow.attempt SET lost_at = now() WHERE action = 'pack'")

    found = [name for name in counters(registry_of(shop)) if "pack" in name]

    assert found == [("sagaflow_attempts_total", "pickup", "pack", "call", "lost")]


def test_the_oldest_due_run_has_its_age(deploy):
    shop = deploy()
    shop.start("orders.checkout", shop.ledger())
    shop.query("UPDATE sagaflow.wake SET due_at = due_at - interval '1 hour'")

    samples = {s["name"]: s["value"] for s in json.loads(cli(shop, "metrics", "--json").output)}

    assert samples["sagaflow_oldest_due_run_age_seconds"] >= 3600
    assert samples["sagaflow_last_sweep_age_seconds"] is None


def test_an_unreadable_database_fails_the_command_but_not_a_scrape(deploy):
    shop = deploy()
    shop.query("DROP SCHEMA sagaflow CASCADE")

    assert registry_of(shop).get_sample_value("sagaflow_up") == 0
    assert cli(shop, "metrics").exit_code == 1


def test_the_command_serves_on_loopback(deploy, tmp_path):
    shop = deploy()
    argv = [sys.executable, "-m", "sagaflow.cli", "-A", shop.module, "metrics", "--port", "0"]
    with Process(argv, env=shop.env, cwd=ROOT, log=tmp_path / "metrics.log") as server:
        announced = r"on 127\.0\.0\.1 port (\d+)\."
        port = wait_until(lambda: re.search(announced, server.output()), PATIENCE, "the server")[1]
        with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request("GET", "/metrics")
            assert b"sagaflow_up 1.0" in connection.getresponse().read()
        assert "Cannot listen" in cli(shop, "metrics", "--port", port).output
        assert "no host name" in cli(shop, "metrics", "--port=0", "--host=127.0.0..1").output
        server.signal(signal.SIGTERM)
        assert server.wait(PATIENCE) == 0


def test_without_the_extra_the_error_names_it():
    program = (
        "import sys; sys.modules['prometheus_client'] = None; import sagaflow.cli as c; c.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "metrics"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Metrics need sagaflow's `metrics` extra")
