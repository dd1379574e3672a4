"""What a real Flower shows of runs on workers that were started without -E."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from redis import Redis

from sagaflow.testing.processes import wait_until
from tests.in_flight.support import MANY, in_their_calls
from tests.support.flower import CONFIG, Flower
from tests.support.provider import APPLY_THEN_500, BUSY, PATIENCE, REFUSE


@pytest.fixture
def watch(tmp_path):
    """Start Flower and a worker. Unless `events` is "flower", the test switches events on."""

    def watch(shop, events="on", **options):
        arguments = [] if events == "flower" else ["--enable_events=false"]
        flower = stack.enter_context(Flower(shop, tmp_path / "flower.log", *arguments))
        worker = shop.worker(**options)
        flower.wait_ready()
        control = shop.app.celery.control
        # A worker says that it is ready a moment before it listens for commands.
        wait_until(lambda: control.ping(limit=1), PATIENCE, "the worker to answer")
        if events == "on":
            control.enable_events()
        if events != "off":
            worker.wait_for_output("enabled by remote")
        return flower

    with ExitStack() as stack:
        yield watch


@pytest.mark.parametrize(
    ("pool", "inline", "events"),
    [
        ("prefork", True, "flower"),
        ("threads", True, "on"),
        ("solo", True, "on"),
        ("prefork", False, "on"),
    ],
)
def test_each_attempt_shows_once_under_its_actions_name(deploy, watch, pool, inline, events):
    shop = deploy(inline=inline)
    flower = watch(shop, events, pool=pool)
    ledger, verified = shop.ledger(), shop.ledger()
    ledger.script("charge", BUSY)
    ledger.script("ship", REFUSE)
    verified.script("label", APPLY_THEN_500)

    shop.finish("orders.checkout", ledger)
    shop.finish("doubt.verified_shipment", verified)

    attempts = flower.wait_for(
        ledger,
        "step.reserve SUCCESS",
        "step.charge FAILURE",
        "step.charge SUCCESS",
        "step.ship FAILURE",
        "compensation.refund SUCCESS",
        "compensation.release SUCCESS",
    )
    assert attempts[2]["result"] == "'call 2: applied'"
    if inline:
        assert attempts[0]["parent_id"] in {
            task["uuid"] for task in flower.tasks(ledger) if task["name"] == "sagaflow.coordinate"
        }
    _, call, verify = flower.wait_for(
        verified,
        "step.charge SUCCESS",
        "step.verified_label FAILURE",
        "step.verified_label SUCCESS",
    )
    assert "call 1: error: ProviderError at doubt.py:" in call["exception"]
    assert verify["result"] == "'verify 1: applied'"


def test_events_follow_the_workers_switch_and_are_sent_before_it_exits(deploy, watch):
    shop = deploy("tests.apps.hurried")
    flower = watch(shop, "off", env={"TEST_EVENTS_LINGER": "600"})
    control, (worker,) = shop.app.celery.control, shop.workers
    before, during, after, last = (shop.ledger() for _ in range(4))

    for ledger, switch in [
        (before, control.disable_events),
        (during, control.enable_events),
        (after, control.disable_events),
        (last, control.enable_events),
    ]:
        assert switch(destination=[f"{worker.name}@test"], reply=True, timeout=PATIENCE)
        shop.finish("hurried", ledger)
    worker.shut_down()

    for ledger in (during, last):
        flower.wait_for(ledger, "step.first SUCCESS", "step.second SUCCESS")
    assert flower.attempts(before) == flower.attempts(after) == []


def test_revoking_does_not_stop_a_run(deploy, watch):
    shop = deploy(lease=2)
    flower = watch(shop)

    def revoke_while_charging(target, query):
        ledger = shop.ledger()
        hold = ledger.hold("charge", applied=True)
        shop.start("orders.pickup", ledger)
        hold.wait()
        (attempt,) = flower.wait_for(ledger, "step.charge STARTED")
        flower.api(f"/api/task/revoke/{attempt[target]}{query}", "POST")
        return ledger, hold

    for target, query in [("uuid", "?terminate=true"), ("parent_id", "")]:
        ledger, hold = revoke_while_charging(target, query)
        assert shop.app.celery.control.ping(limit=1, timeout=PATIENCE)  # It follows the revoke.
        hold.release()
        assert shop.wait(ledger).state == "completed"
        assert shop.outcomes(ledger, "charge") == ["applied"]

    for name, outcome in [(signal.SIGTERM.name, "error"), (signal.SIGKILL.name, "lost")]:
        ledger, _ = revoke_while_charging("parent_id", f"?terminate=true&signal={name}")
        assert shop.wait(ledger).state == "completed"
        assert shop.outcomes(ledger, "charge") == [outcome, "applied"]
        assert ledger.effects == ["charge", "pack"]
        flower.wait_for(ledger, "step.charge FAILURE", "step.charge SUCCESS", "step.pack SUCCESS")


def test_a_wake_up_that_is_revoked_in_its_queue_is_sent_again(deploy):
    shop = deploy()
    worker = shop.worker(queues=["elsewhere"])
    control, ledger = shop.app.celery.control, shop.ledger()
    wait_until(lambda: control.ping(limit=1), PATIENCE, "the worker to answer")
    shop.start("orders.pickup", ledger)
    with Redis.from_url(shop.broker_url) as broker:
        queued = [json.loads(message)["headers"] for message in broker.lrange("celery", 0, -1)]

    control.revoke([each["id"] for each in queued if each["task"] == "sagaflow.coordinate"])
    control.add_consumer("celery")

    assert shop.wait(ledger).state == "completed"
    assert "Discarding revoked task: sagaflow.coordinate" in worker.output()


def test_a_frozen_broker_costs_events_and_no_attempt(private_redis, deploy):
    # Were the worker to wait for the broker after a claim, it would pass the deadline.
    shop = deploy("tests.apps.hurried")
    worker = shop.worker(arguments=["-E"])
    ledger = shop.ledger()
    hold = ledger.hold("first")
    shop.start("hurried", ledger)
    hold.wait()

    private_redis.freeze()
    hold.release()

    assert shop.wait(ledger).state == "completed"
    assert shop.outcomes(ledger, "second") == ["applied"]
    worker.wait_for_output("The broker did not take task events")


@pytest.mark.parametrize(
    ("env", "arguments", "address"),
    [
        ({}, [], "127.0.0.1"),
        ({"FLOWER_ADDRESS": "0.0.0.0", "FLOWER_BASIC_AUTH": "a:b"}, [], "0.0.0.0"),
        ({"FLOWER_ADDRESS": "0.0.0.0"}, [], None),
        ({"FLOWER_ADDRESS": "0.0.0.0", "FLOWER_BASIC_AUTH": ""}, [], None),
        ({}, ["--address="], None),
    ],
)
def test_the_settings_bind_loopback_or_demand_a_login(env, arguments, address):
    read_settings = (  # As Flower does, but nothing listens.
        "import sys; from flower import command as c; "
        "c.apply_env_options(); c.apply_options('flower', sys.argv[1:]); print(c.options.address)"
    )
    argv = [sys.executable, "-c", read_settings, f"--conf={CONFIG}", *arguments]

    done = subprocess.run(argv, env=env, capture_output=True, text=True)

    assert (done.stdout.strip() or None) == address
    assert ("with no login" in done.stderr) == bool(done.returncode) == (address is None)


def test_async_attempts_that_share_a_process_each_show_while_they_run(deploy, watch):
    site = deploy(MANY, async_concurrency=10)
    flower = watch(site, concurrency=1)
    ledgers, holds = in_their_calls(site, "checkout", "charge", 3)

    for ledger, hold in zip(ledgers, holds, strict=True):
        flower.wait_for(ledger, "step.charge STARTED")
        hold.release()
        flower.wait_for(ledger, "step.charge SUCCESS", "step.ship SUCCESS")
