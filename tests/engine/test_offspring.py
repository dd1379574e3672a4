"""An attempt has not ended while a process or a thread that it started is running."""

import os
import signal
import subprocess
import sys

import pytest

from sagaflow.testing.processes import wait_until
from tests.support.provider import FAIL_WITH_500, PATIENCE, REFUSE, ApplyLate
from tests.support.worker import is_running

TOOLS = "tests.apps.tools"
LEFT_BY_AN_ERROR = ["left_behind", "daemonized", "through_system", "spawned", "forked_twice"]
MULTIPROCESSING = ["fork", "spawn", "forkserver"]  # Not allowed in a pool's child.


class Payment:
    """A run whose first attempt starts a payment that waits for the test, or for `seconds`."""

    def __init__(self, shop, saga, way, seconds=None):
        self.shop, self.way, self.ledger = shop, way, shop.ledger()
        self.ledger.remember_keys("pay", 0)
        self._giving_up = self.ledger.hold("give_up")
        if seconds:
            self.ledger.script("prepare", ApplyLate(seconds))
        else:
            self.preparing = self.ledger.hold("prepare")
        shop.start(saga, self.ledger, way)

    @property
    def pid(self):
        return self.shop.wait_for_call(self.ledger, "prepare").pid

    def fail(self):
        assert self.pid
        self._giving_up.release()

    def assert_paid_once(self):
        assert self.shop.wait(self.ledger).state == "completed", self.way
        assert self.ledger.effects.count("pay") == 1, self.way

    def assert_ended_and_paid_once(self):
        self.assert_paid_once()
        assert not is_running(self.pid), self.way


def fail_all(payments):
    """Each as soon as it is under way, in whatever order the worker takes them."""
    waiting = list(payments)
    while waiting:
        ready = wait_until(
            lambda: [each for each in waiting if each.ledger.calls("prepare")], PATIENCE, "a tool"
        )
        for payment in ready:
            payment.fail()
            waiting.remove(payment)


def test_a_tool_that_outlives_the_timeout_does_not_pay_again(deploy):
    shop = deploy(TOOLS)
    shop.worker()

    payment = Payment(shop, "hasty", "pipeline")

    payment.assert_ended_and_paid_once()
    assert shop.outcomes(payment.ledger, "hasty")[0] == "timeout"


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_timeout_ends_the_tool_however_it_is_awaited(deploy, pool):
    shop = deploy(TOOLS)
    shop.worker(pool=pool)

    for payment in [Payment(shop, "hasty", way) for way in ("waited_for_on_exit", "awaited")]:
        payment.assert_ended_and_paid_once()
        assert shop.outcomes(payment.ledger, "hasty")[0] == "timeout"


@pytest.mark.parametrize("pool", ["prefork", "solo", "threads", "gevent"])
def test_an_attempt_that_raises_takes_its_processes_with_it(deploy, pool):
    shop = deploy(TOOLS)
    shop.worker(pool=pool, concurrency=4)
    ways = [*LEFT_BY_AN_ERROR, "own_timeout", "from_a_thread"]
    ways += MULTIPROCESSING if pool in ("solo", "threads") else []

    payments = [Payment(shop, "patient", way) for way in ways]
    fail_all(payments)

    for payment in payments:
        payment.assert_ended_and_paid_once()
        assert shop.outcomes(payment.ledger, "patient")[0] == "error", payment.way


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_worker_that_is_starting_a_tool_is_not_taken_for_one(deploy, pool):
    shop = deploy(TOOLS)
    shop.worker(pool=pool)
    payment = Payment(shop, "patient", "while_starting_more")

    payment.fail()

    payment.assert_ended_and_paid_once()
    assert shop.outcomes(payment.ledger, "patient")[0] == "error"


def test_a_rejection_ends_a_process_and_a_success_lets_it_be(deploy):
    shop = deploy(TOOLS)
    worker = shop.worker(concurrency=1)
    launched, refused = shop.ledger(), shop.ledger()
    server, tool = launched.hold("prepare"), refused.hold("prepare")
    giving_up = refused.hold("give_up")

    assert shop.finish("launching", launched).state == "completed"
    shop.start("refusing", refused)
    tool.wait()
    giving_up.release()

    assert shop.wait(refused).state == "compensated"
    assert not is_running(tool.wait().pid)
    assert worker.shut_down() == 0
    server.release()
    shop.wait_for_call(launched, "pay")


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_the_processes_of_other_tasks_are_left_alone(deploy, pool, tmp_path):
    shop = deploy(TOOLS)
    worker = shop.worker(pool=pool, concurrency=4)
    worker.wait_for_sweeper()
    sweepers, hosts, done = worker.sweepers(), shop.ledger(), tmp_path / "done"
    failing = Payment(shop, "patient", "daemonized")
    assert failing.pid
    other, hosts_tool = Payment(shop, "patient", "pipeline"), hosts.hold("prepare")
    shop.app.celery.send_task("tools.run_tool", [hosts.run_id, str(done)])
    bystanders = [other.pid, hosts_tool.wait().pid]

    failing.fail()

    failing.assert_ended_and_paid_once()
    assert all(map(is_running, bystanders))
    assert worker.sweepers() == sweepers
    hosts_tool.release()
    wait_until(done.exists, PATIENCE, "the host's task to finish")


@pytest.mark.parametrize(
    ("pool", "victim"), [("prefork", "child"), ("prefork", "group"), ("threads", "group")]
)
def test_a_tool_does_not_outlive_a_killed_worker(deploy, pool, victim):
    shop = deploy(TOOLS)
    worker = shop.worker(pool=pool)
    payment = Payment(shop, "patient", "daemonized")
    tool, caller = payment.pid, shop.wait_for_call(payment.ledger, "give_up").pid

    if victim == "child":
        os.kill(caller, signal.SIGKILL)
    else:
        worker.signal(signal.SIGTERM, group=True)
        worker.signal(signal.SIGKILL, group=True)

    wait_until(lambda: not is_running(tool), 20, "the tool to end, well before its timeout")
    assert payment.ledger.effects.count("pay") == 0


def test_sigterm_to_the_workers_group_lets_the_tool_finish(deploy):
    shop = deploy(TOOLS)
    worker = shop.worker()
    payment = Payment(shop, "using_tool", None)
    assert payment.pid

    worker.signal(signal.SIGTERM, group=True)
    worker.wait_for_output("Warm shutdown")
    payment.preparing.release()

    assert worker.wait(PATIENCE) == 0
    assert shop.outcomes(payment.ledger, "use_tool") == ["applied"]


def test_a_tool_ends_at_the_timeout_of_an_attempt_that_is_stuck_in_c(deploy):
    shop = deploy(TOOLS, lease=2)
    shop.worker()

    Payment(shop, "hasty", "stuck_in_c").assert_ended_and_paid_once()


def test_a_pool_child_exits_to_end_the_threads_of_an_attempt(deploy):
    shop = deploy(TOOLS)
    shop.worker(concurrency=4)

    payments = [Payment(shop, "hasty", way) for way in ("thread", "daemon", "job", "joined")]
    fail_all(payments)

    for payment in payments:
        payment.assert_ended_and_paid_once()
        assert shop.outcomes(payment.ledger, "hasty")[0] in ("error", "timeout")


@pytest.mark.parametrize(
    ("pool", "ways"),
    [
        ("threads", ["thread", "daemon", "job", "process_job", "pipeline"]),
        ("gevent", ["thread", "job", "in_a_greenlet", "pipeline"]),
        ("solo", ["joined"]),
    ],
)
def test_where_they_cannot_be_ended_settling_waits_for_them(deploy, pool, ways):
    shop = deploy(TOOLS, lease=2)
    shop.worker(pool=pool, concurrency=8)

    payments = [Payment(shop, "hasty", way, seconds=5) for way in ways]
    fail_all(payments)

    for payment in payments:
        payment.assert_paid_once()
        assert [call.attempt for call in payment.ledger.calls("pay")] == [0], payment.way


@pytest.mark.parametrize(("pool", "places"), [("prefork", 1), ("threads", 1), ("prefork", 8)])
def test_a_job_that_anyio_has_abandoned_is_still_the_attempts(deploy, pool, places):
    shop = deploy(TOOLS, lease=2)
    shop.worker(pool=pool, concurrency=1, env={"SAGAFLOW_ASYNC_CONCURRENCY": str(places)})

    payment = Payment(shop, "hasty", "through_anyio", seconds=6)

    payment.assert_paid_once()
    # Either the job ended with its process, or it was waited for and never repeated.
    by_the_job = [call.attempt for call in payment.ledger.calls("pay")] == [0]
    assert by_the_job or not is_running(payment.pid)


@pytest.mark.parametrize("way", ["asyncio_calling_back", "anyio_calling_back"])
def test_a_job_that_needs_the_loop_of_a_timed_out_action_frees_its_slot(deploy, way):
    shop = deploy(TOOLS)
    shop.worker(pool="threads", concurrency=1)

    payment = Payment(shop, "hasty", way, seconds=3)

    payment.assert_paid_once()
    assert shop.outcomes(payment.ledger, "hasty")[0] == "timeout"


def test_a_jobs_error_reaches_its_action_as_it_was_raised(deploy):
    shop = deploy(TOOLS)
    shop.worker(concurrency=1)

    for library in ("anyio", "asyncio"):
        shop.finish("declining", ledger := shop.ledger(), library)
        assert shop.outcomes(ledger, "decline_in_a_job") == ["rejected"], library


@pytest.mark.parametrize(("pool", "daemon"), [("prefork", True), ("threads", False)])
def test_a_librarys_endless_thread_wedges_nothing(deploy, pool, daemon):
    shop = deploy(TOOLS)
    shop.worker(pool=pool, concurrency=1, env={"TEST_THREAD_PATIENCE": "1"})
    applied, refused, doubted = shop.ledger(), shop.ledger(), shop.ledger()
    refused.script("use_sdk", REFUSE)
    doubted.script("use_sdk", FAIL_WITH_500)

    for ledger in (applied, refused, doubted):
        shop.finish("using_sdk", ledger, daemon)

    assert shop.outcomes(applied, "use_sdk") == ["applied"]
    assert shop.outcomes(refused, "use_sdk") == ["rejected"]
    assert shop.outcomes(doubted, "use_sdk") == ["error", "applied"]
    assert len({ledger.calls("use_sdk")[0].pid for ledger in (applied, refused, doubted)}) == 1


def test_a_call_runs_where_processes_cannot_be_marked():
    program = """
import subprocess, sys
from sagaflow.runtime.calls import marks
from sagaflow.runtime.calls.timeouts import TimeLimit
marks.AVAILABLE = False
del marks.resource
limit = TimeLimit(60, interrupt=True)
with limit:
    print(limit.call(lambda: subprocess.call(["true"])), limit.end_offspring(threads_matter=True))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0 False\n"
