"""Many `async def` actions at once in one process, each with its own time and context."""

import re

import pytest

from sagaflow.testing.processes import wait_until
from tests.in_flight.support import MANY, in_their_calls, release, start_held, states
from tests.support.provider import PATIENCE
from tests.support.worker import is_running


@pytest.mark.parametrize(("pool", "limit"), [("prefork", 1), ("solo", 5), ("threads", 5)])
def test_no_more_run_at_once_than_the_setting_says(deploy, pool, limit):
    def running():
        return sum(1 for ledger in ledgers if ledger.called)

    site = deploy(MANY, **({"async_concurrency": limit} if limit > 1 else {}))
    site.worker(pool=pool, concurrency=8 if pool == "threads" else 1)
    ledgers, holds = start_held(site, "transfer", "wire", 9)

    wait_until(lambda: running() >= limit, PATIENCE, "the calls")
    renewed = "SELECT FROM sagaflow.renewal"
    wait_until(lambda: len(site.query(renewed)) >= limit, PATIENCE, "their leases to be renewed")
    assert running() == limit
    release(holds)
    assert states(site, ledgers) == {"completed"}


def test_hanging_calls_keep_no_place_from_others_and_no_slot_from_plain_steps(site):
    hanging, holds = in_their_calls(site, "transfer", "wire", 39)

    others = [site.ledger() for _ in range(5)]
    for ledger in others:
        site.start("checkout", ledger)
    assert states(site, others) == {"completed"}
    assert site.finish("only_plain", site.ledger()).state == "completed"

    release(holds)
    assert states(site, hanging) == {"completed"}


def test_plain_and_atomic_steps_of_the_same_run_take_the_pools_slot(site):
    ledger = site.ledger()

    assert site.finish("mixed", ledger).state == "completed"

    assert ledger.called == ["charge", "plain", "squeeze", "squeeze", "ship"]
    assert ledger.calls("plain")[0].detail == "MainThread"
    assert site.journal(ledger) == ["booked"]


def test_httpx_anyio_task_groups_processes_and_other_runs_work_side_by_side(site):
    runs = site.app.with_libraries.start_many([None] * 4)

    for run in runs:
        found = run.wait(PATIENCE).result(site.app.use_libraries)
        assert found == [200, "hello\n", True, "completed"]


def test_each_has_its_own_context_and_celery_task(site):
    ledgers, holds = in_their_calls(site, "introducing", "introduce", 5)

    release(holds)

    for ledger in ledgers:
        found = site.wait(ledger).result(site.app.introduce)
        assert found == [None, ledger.run_id, "sagaflow.step.introduce", ledger.run_id]


@pytest.mark.parametrize("thread_local", [False, True])
def test_each_has_its_own_carried_values_wherever_they_are_kept(deploy, monkeypatch, thread_local):
    if thread_local:
        monkeypatch.setenv("TEST_THREAD_LOCAL", "1")
    site = deploy("tests.apps.many_tenants", async_concurrency=5)
    site.worker(concurrency=1)
    ledgers = {name: site.ledger() for name in ("acme", "beta", None)}
    holds = [ledger.hold("greet") for ledger in ledgers.values()]

    for (name, ledger), hold in zip(ledgers.items(), holds, strict=True):
        with site.app.as_tenant(name):
            site.start("greeting", ledger)
        hold.wait()
    release(holds)

    for name, ledger in ledgers.items():
        on_the_loop = not (thread_local and name)
        found = site.wait(ledger).result(site.app.greet)
        assert found == [name, name, "sagaflow.step.greet", on_the_loop]


def test_a_timeout_cancels_its_own_tasks_waits_for_its_thread_and_touches_no_other(site):
    [other], [others_call] = in_their_calls(site, "transfer", "wire", 1)
    [ledger], [job] = in_their_calls(site, "fanning_out", "job", 1)

    wait_until(lambda: site.outcomes(ledger, "fan_out") == ["lost"], PATIENCE, "it to be overdue")
    assert site.wait(ledger).state == "completed"
    job.release()
    wait_until(lambda: "timeout" in site.outcomes(ledger, "fan_out"), PATIENCE, "its report")

    assert ledger.called == ["job", "fan_out"]
    others_call.release()
    assert site.wait(other).state == "completed"
    assert site.outcomes(other, "wire") == ["applied"]


def test_a_call_that_lingers_after_its_cancel_is_cancelled_again(site):
    ledger = site.ledger()

    assert site.finish("lingering", ledger).state == "completed"

    wait_until(lambda: "timeout" in site.outcomes(ledger, "linger"), PATIENCE, "its report")
    assert ledger.called == []


def test_what_an_action_leaves_behind_or_blocks_around_it_is_named_without_its_values(site):
    ledger = site.ledger()
    prerun, refresh = ledger.hold("prerun"), ledger.hold("refresh")
    site.start("littering", ledger, "a private word")
    site.workers[0].wait_for_output(" in wait_before_a_task")
    prerun.release()

    assert site.wait(ledger).state == "completed"

    refresh.release()
    wait_until(lambda: "refresh" in ledger.effects, PATIENCE, "the shared task's call")
    site.workers[0].wait_for_output("Unhandled on the event loop: ValueError")
    assert "a private word" not in site.workers[0].output()


def test_plain_steps_go_on_while_every_place_hangs(site):
    hanging, holds = in_their_calls(site, "transfer", "wire", 40)
    site.start("transfer", waiting := site.ledger())

    assert site.finish("only_plain", site.ledger()).state == "completed"

    assert not waiting.called
    release(holds)
    assert states(site, [*hanging, waiting]) == {"completed"}


def test_an_action_that_exits_ends_no_other(site):
    [other], [others_call] = in_their_calls(site, "transfer", "wire", 1)
    ledger = site.ledger()

    assert site.finish("leaving", ledger, "a secret").state == "completed"

    assert site.outcomes(ledger, "leave") == ["error", "applied"]
    others_call.release()
    assert site.wait(other).state == "completed"
    assert "a secret" not in site.workers[0].output()


def test_a_blocked_loop_is_named_and_causes_no_false_not_applied(deploy):
    """The bystander's answer comes during the block. Going on after it would be too late."""
    site = deploy(MANY, async_concurrency=5, lease=1)
    worker = site.worker(pool="solo").wait_for_sweeper()
    [bystander], [knock] = in_their_calls(site, "standing_by", "knock", 1)
    [blocker], [block] = in_their_calls(site, "blocking", "block", 1)
    knock.release()

    for ledger in (bystander, blocker):
        wait_until(lambda ledger=ledger: len(ledger.lookups) >= 3, PATIENCE, "look-ups in vain")
    assert (bystander.called, blocker.called) == (["knock"], ["block"])
    worker.wait_for_output(" in blocker")
    block.release()

    assert states(site, [bystander, blocker]) == {"completed"}
    assert [call.attempt for call in blocker.calls("blocker")] == [1]
    assert [call.attempt for call in bystander.calls("bystander")] == [2]
    named = re.findall(r"(\w+) has blocked the event loop", worker.output())
    assert "blocker" in named
    assert re.search(r"many\.py:\d+ in blocker", worker.output())


def test_prefork_ends_a_child_whose_loop_is_blocked_for_good(deploy):
    site = deploy(MANY, async_concurrency=5, lease=2)
    site.worker(concurrency=1)
    ledger = site.ledger()

    assert site.finish("sticking", ledger).state == "completed"

    assert not is_running(ledger.calls("stuck")[0].pid)
