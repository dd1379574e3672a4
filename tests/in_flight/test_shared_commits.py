"""Runs in one process share commits, and none of them pays for another's trouble."""

from itertools import chain

import psycopg
import pytest
from sqlalchemy import make_url

from sagaflow.testing.processes import wait_until
from tests.in_flight.support import MANY, in_their_calls, outcomes, release, start_held, states
from tests.support.database import DEADLOCK, failing_reports, held_claims, set_isolation
from tests.support.provider import BUSY, FAIL_WITH_500, PATIENCE, REFUSE
from tests.support.proxy import PostgresProxy
from tests.support.servers import PgBouncer

COMMITS = "SELECT count(DISTINCT xmin::text) FROM sagaflow.attempt WHERE action = %s"


def check_commits_are_shared(site, saga, operation):
    """While the first report's commit is held up, the others gather for the next."""
    ledgers, holds = in_their_calls(site, saga, operation, 20)
    with psycopg.connect(site.database_url) as holder:
        holder.execute("LOCK sagaflow.attempt IN SHARE MODE")
        release(holds)
        wait_until(lambda: all(each.effects for each in ledgers), PATIENCE, "the effects")
        site.drain()

    assert states(site, ledgers) == {"completed"}
    assert all(ledger.called == ledger.effects for ledger in ledgers)
    assert site.query(COMMITS, operation)[0][0] < 10


def test_plain_steps_on_threads_share_commits(deploy):
    site = deploy(MANY)
    site.worker(pool="threads", concurrency=21)

    check_commits_are_shared(site, "only_plain", "plain")


def test_through_pgbouncer_and_above_read_committed(deploy, postgres, database_url):
    set_isolation(database_url, "serializable")
    with PgBouncer(postgres) as bouncer:
        url = bouncer.url(make_url(database_url).database)
        site = deploy(MANY, database_url=url, async_concurrency=30)
        site.worker(concurrency=1)

        check_commits_are_shared(site, "checkout", "charge")


def test_no_call_begins_before_its_batch_is_committed(site):
    with held_claims(site.database_url, "charge") as is_waiting:
        ledgers, holds = start_held(site, "checkout", "charge", 10)
        wait_until(is_waiting, PATIENCE, "a batch to be held up")
        site.drain()

        assert [ledger.called for ledger in ledgers] == [[]] * 10

    release(holds)
    assert states(site, ledgers) == {"completed"}


def test_locked_runs_delay_no_other_though_they_outnumber_the_connections(site):
    ledgers, holds = in_their_calls(site, "checkout", "charge", 20)
    locked, free = ledgers[:15], ledgers[15:]
    with psycopg.connect(site.database_url) as holder:
        ids = [ledger.run_id for ledger in locked]
        holder.execute("SELECT FROM sagaflow.run WHERE id = ANY (%s) FOR UPDATE", [ids])
        release(holds)

        assert states(site, free) == {"completed"}
        assert site.finish("checkout", site.ledger()).state == "completed"
        assert not any(ledger.calls("ship") for ledger in locked)

    assert states(site, locked) == {"completed"}
    assert all(ledger.called == ["charge", "ship"] for ledger in ledgers)


def test_a_locked_run_that_is_saved_alone_delays_no_other(site):
    [large], [hold] = in_their_calls(site, "large", "bulky", 1)
    other = site.ledger()
    other.script("charge", BUSY, FAIL_WITH_500)  # After that it must read its log.
    with psycopg.connect(site.database_url) as holder:
        holder.execute("SELECT FROM sagaflow.run WHERE id = %s FOR UPDATE", [large.run_id])
        hold.release()

        assert site.finish("checkout", other).state == "completed"

    assert states(site, [large]) == {"completed"}


def test_a_batch_writes_the_same_rows_as_a_save_of_one_run(site, deploy):
    def rows(site):
        site.finish("checkout", ledger := site.ledger())
        tables = (("run", "id"), ("attempt", "run_id"), ("wake", "run_id"))
        found = [
            site.query(f"SELECT to_jsonb(t) FROM sagaflow.{table} t WHERE {id} = %s", ledger.run_id)
            for table, id in tables
        ]
        varying = ("id", "key", "secret", "worker", "_at", "_until")
        return sorted(
            str({k: v is None if k.endswith(varying) else v for k, v in row.items()})
            for (row,) in chain(*found)
        )

    one_by_one = deploy(MANY)
    one_by_one.worker(concurrency=1)

    assert rows(site) == rows(one_by_one)


def test_runs_in_conflict_or_rolling_back_travel_with_the_others(site):
    ledgers, holds = in_their_calls(site, "checkout", "charge", 12)
    cancelled, refused, going_on = ledgers[:4], ledgers[4:8], ledgers[8:]
    for ledger in cancelled:
        site.app.sagas.get(ledger.run_id).cancel()
    for ledger in refused:
        ledger.script("ship", REFUSE)

    release(holds)

    assert states(site, going_on) == {"completed"}
    assert states(site, cancelled + refused) == {"compensated"}
    assert all(ledger.effects == ["charge", "refund"] for ledger in cancelled + refused)


@pytest.mark.parametrize("fault", ["RAISE EXCEPTION 'no'", DEADLOCK], ids=["refused", "passing"])
def test_a_run_that_cannot_be_written_fails_no_other(site, fault):
    (bad, *others), holds = in_their_calls(site, "checkout", "charge", 15)
    with failing_reports(site.database_url, bad.run_id, "charge", fault, 10**6) as failures:
        release(holds)

        assert states(site, others) == {"completed"}
        wait_until(failures, PATIENCE, "its report to fail")
        assert site.finish("checkout", site.ledger()).state == "completed"

    assert states(site, [bad]) == {"completed"}
    assert all(ledger.called == ["charge", "ship"] for ledger in (bad, *others))


def test_the_reply_to_a_batch_is_lost(deploy, postgres, database_url):
    with PostgresProxy(postgres) as proxy:
        site = deploy(MANY, database_url=proxy.url(database_url), async_concurrency=30)
        site.worker(concurrency=1)
        ledgers, holds = in_their_calls(site, "checkout", "charge", 20)

        for lost, some in enumerate((holds[:10], holds[10:]), 1):
            proxy.lose_commit_reply(b"sagaflow.save_many(")
            release(some)
            wait_until(lambda lost=lost: proxy.replies_lost == lost, PATIENCE, "a lost reply")

        assert states(site, ledgers) == {"completed"}
        assert outcomes(site, ledgers) == {"applied"}
        assert all(ledger.called == ["charge", "ship"] for ledger in ledgers)


def test_a_batch_heeds_a_providers_limit_and_its_pause(site):
    def held():
        return site.query("SELECT count(DISTINCT run_id) FROM sagaflow.hold")[0][0]

    ledgers, holds = start_held(site, "squeezing", "squeeze", 10)
    wait_until(lambda: held() == 7, PATIENCE, "seven runs to be held")
    assert site.query("SELECT count(*) FROM sagaflow.attempt WHERE outcome IS NULL") == [(3,)]
    release(holds)
    assert states(site, ledgers) == {"completed"}

    site.app.sagas.pause("gateway")
    ledgers, holds = start_held(site, "checkout", "charge", 10)
    wait_until(lambda: held() == 10, PATIENCE, "all to be held")
    assert not any(ledger.called for ledger in ledgers)
    site.app.sagas.resume("gateway")
    release(holds)
    assert states(site, ledgers) == {"completed"}
