"""Behind a backlog, one message wakes several runs."""

from contextlib import closing
from unittest.mock import Mock

import pytest
from sqlalchemy import text

from sagaflow.runtime.engine.runner import Runner
from sagaflow.runtime.sweeper.sweeper import Sweeper
from sagaflow.runtime.wakeups.publisher import BACKLOG, batched
from tests.support.database import make_engine
from tests.support.provider import PATIENCE


def test_a_backlog_shares_messages_and_every_run_is_called_once(deploy):
    shop = deploy()
    ledgers = [shop.ledger() for _ in range(2 * BACKLOG)]
    runs = [shop.start("orders.pickup", ledger) for ledger in ledgers]

    worker = shop.worker()

    assert {run.wait(PATIENCE).state for run in runs} == {"completed"}
    assert {tuple(ledger.called) for ledger in ledgers} == {("charge", "pack")}
    assert worker.received().count("sagaflow.coordinate") < len(runs)


def test_a_run_that_hangs_does_not_hold_up_those_in_its_message(shop):
    ledgers = [shop.ledger() for _ in range(3)]
    hold = ledgers[0].hold("charge")
    first, *more = together(shop, ledgers)
    hold.wait()

    assert [run.wait(PATIENCE).state for run in more] == ["completed"] * 2
    hold.release()
    assert first.wait(PATIENCE).state == "completed"
    shop.drain()
    assert [ledger.called for ledger in ledgers] == [["charge", "pack"]] * 3


@pytest.mark.parametrize(("reached", "sizes"), [(1, [1] * 6), (3, [3, 1]), (7, [])])
def test_slow_runs_go_back_in_groups_that_fit_a_message(deploy, monkeypatch, reached, sizes):
    shop = deploy()
    ledgers = [shop.ledger() for _ in range(7)]
    ids = [ledger.run_id for ledger in ledgers]
    runs = shop.app.orders.pickup.start_many(dict.fromkeys(ids))
    engine, sent = shop.app.sagas._engine, []
    shop.query("UPDATE sagaflow.wake SET sent_at = now()")

    with monkeypatch.context() as patch:
        readings = iter([0] * (1 + reached))  # Then the message's time is up.
        patch.setattr(
            "sagaflow.runtime.worker.messages.monotonic",
            lambda: next(readings, Runner.seconds_per_message),
        )
        patch.setattr(shop.app.sagas._engines.in_process().waker, "_send", sent.append)
        shop.app.celery.tasks["sagaflow.coordinate"].apply([ids[0], "celery", ids[1:]]).get()

    assert [1 + len(each.more) for each in sent] == sizes
    assert [id for each in sent for id in (each.subject, *each.more)] == ids[reached:]
    engine.waker.send(sent)
    shop.worker()
    assert {run.wait(PATIENCE).state for run in runs} == {"completed"}
    assert [ledger.called for ledger in ledgers] == [["charge", "pack"]] * 7


def test_lost_wake_ups_are_sent_again_one_by_one(deploy):
    """Or a run that fails or blocks its message would starve the same others each time."""
    shop = deploy()
    ids = [f"run-{number}" for number in range(2 * BACKLOG)]
    shop.app.orders.pickup.start_many(dict.fromkeys(ids))
    shop.query("INSERT INTO sagaflow.probe VALUES ('celery', now(), 0, now() + '1h', '-infinity')")
    shop.query("UPDATE sagaflow.wake SET sent_at = now()")
    sweeper, sent = Sweeper(shop.app.celery, shop.app.sagas._engine.settings), []
    sweeper._publisher = Mock(send=lambda message, **_: sent.append(message))

    with closing(sweeper._database):
        sweeper.find_lost_messages()
        sweeper.wake_due_runs()

    assert sorted((each.subject, *each.more) for each in sent) == sorted((id,) for id in ids)


def together(shop, ledgers):
    """Start runs whose only wake-up is one shared message."""
    ids = [ledger.run_id for ledger in ledgers]
    with make_engine(shop.database_url).begin() as connection:
        runs = shop.app.orders.pickup.start_many(dict.fromkeys(ids), session=connection)
        sent = text("UPDATE sagaflow.wake SET sent_at = now() WHERE run_id = ANY (:ids)")
        connection.execute(sent, {"ids": ids})
    shop.app.celery.send_task("sagaflow.coordinate", [ids[0], "celery", ids[1:]])
    return runs


def test_only_what_is_behind_a_backlog_is_batched():
    def sizes(count, ahead, places=1):
        due = [(f"run-{number}", "queue") for number in range(count)]
        messages = list(batched(due, lambda queue, most: min(ahead + count, most), places))
        assert [id for m in messages for id in (m.subject, *m.more)] == [id for id, _ in due]
        return [1 + len(message.more) for message in messages]

    assert sizes(120, ahead=0) == [1] * 120
    assert sizes(320, ahead=0) == [5] * 64
    assert sizes(25, ahead=0, places=100) == [20, 5]
    assert sizes(20, ahead=5000) == [10, 10]


def test_behind_a_bulk_sagas_take_turns_and_new_runs_keep_a_share(deploy):
    """All is long due when the one child starts, and the broker has the bulk first."""
    shop = deploy()
    bulk, retries = ([shop.ledger() for _ in range(count)] for count in (120, 40))
    for ledger in (*bulk, *retries):
        shop.start("orders.pickup", ledger)
    shop.start("orders.checkout", other := shop.ledger())
    ids = [ledger.run_id for ledger in retries]
    shop.query("UPDATE sagaflow.wake SET lane = 'due' WHERE run_id = ANY (%s)", ids)
    shop.query("UPDATE sagaflow.wake SET due_at = due_at - interval '1 s'")

    shop.worker(concurrency=1)

    assert {shop.wait(ledger).state for ledger in (*bulk, *retries, other)} == {"completed"}
    assert {tuple(ledger.called) for ledger in (*bulk, *retries)} == {("charge", "pack")}

    def new_runs_before(ledger):
        moment = ledger.calls(ledger.called[0])[0].at
        return sum(each.calls("charge")[0].at < moment for each in bulk)

    assert new_runs_before(other) <= 3
    assert 4 <= max(map(new_runs_before, retries)) <= 12
