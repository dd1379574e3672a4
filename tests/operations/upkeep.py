"""What the tests of alerts, checks, metrics and pruning share."""

import threading
from contextlib import contextmanager

from click.testing import CliRunner

from sagaflow.cli import main
from sagaflow.cli.root import Target
from sagaflow.runtime.sweeper.sweeper import Sweeper
from sagaflow.settings import load_settings
from sagaflow.testing.processes import wait_until
from tests.support.provider import APPLY_THEN_500, PATIENCE

SECRET = "whsec_aHVudGVyMmh1bnRlcjJodW50ZXIyaHVudGVyMg=="
# Runs then move in the test's own process, for tests in which no worker plays a part.
EAGER = {"task_always_eager": True}


def webhook(endpoint):
    return {"alert_webhook_url": endpoint.url, "alert_webhook_secret": SECRET}


def pagerduty(endpoint):
    return {"alert_pagerduty_url": endpoint.url, "alert_pagerduty_key": "hunter2-routing"}


def cli(shop, *arguments, sagas=None):
    target = Target(app=sagas or shop.app.sagas)
    return CliRunner().invoke(main, arguments, obj=target, catch_exceptions=False)


def park(shop, run_id=None, input=None):
    ledger = shop.provider.ledger(run_id)
    ledger.script("ship", APPLY_THEN_500)
    run = shop.finish("orders.checkout", ledger, input)
    assert run.state == "parked"
    return run


@contextmanager
def sweeping(shop, **settings):
    """A sweeper with settings of its own."""
    stop = threading.Event()
    sweeper = Sweeper(shop.app.celery, load_settings(database_url=shop.database_url, **settings))
    thread = threading.Thread(target=sweeper.run, args=(stop,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wait_until_delivered(shop, sink):
    owed = "SELECT 1 FROM sagaflow.delivery WHERE sink = %s"
    wait_until(lambda: not shop.query(owed, sink), PATIENCE, f"{sink} to be owed nothing")
