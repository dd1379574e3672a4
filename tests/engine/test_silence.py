"""A proxy stops forwarding. That must not be confused with a statement that takes long."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy

from sagaflow import DatabaseUnavailable
from sagaflow.store.db import silence
from sagaflow.store.db.database import Database
from sagaflow.store.db.hot import Hot
from sagaflow.testing.processes import wait_until
from tests.operations.upkeep import sweeping
from tests.support.database import query, unique_name
from tests.support.provider import BUSY, PATIENCE
from tests.support.proxy import PostgresProxy
from tests.support.servers import PgBouncer

ECHO = Hot("SELECT CAST(%s AS text)", str)
WAITERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def questions(monkeypatch):
    """Makes this process ask sooner. It lists whether each answer was to go on waiting."""
    for name in ("_ASK_AFTER", "_CONFIRM_AFTER", "_ASK_AGAIN_AFTER"):
        monkeypatch.setattr(silence, name, 0.7)
    monkeypatch.setattr(silence, "_ANSWER_WITHIN", 2)
    answers, ask = [], silence._Silence._is_worth_waiting
    monkeypatch.setattr(
        silence._Silence, "_is_worth_waiting", lambda it: answers.append(ask(it)) or answers[-1]
    )
    return answers


def through(pooler, postgres, url):
    return url.replace(str(postgres.directory), str(pooler.directory))


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_everything_moves_again_and_no_lease_is_lost(deploy, postgres, database_url, stack, pool):
    proxy = stack.enter_context(PostgresProxy(postgres))
    shop = deploy(database_url=proxy.url(database_url), lease=15)
    shop.database_url = database_url
    shop.worker(pool=pool).wait_for_sweeper()
    slow, later = shop.ledger(), shop.ledger()
    hold = slow.hold("ship")
    later.script("charge", BUSY)  # Only a sweeper wakes a run after a backoff.
    shop.start("orders.checkout", slow)
    renewals = "SELECT until FROM sagaflow.renewal"
    wait_until(lambda: shop.query(renewals), PATIENCE, "a renewal")

    proxy.freeze()
    shop.start("orders.checkout", later)
    renewed = shop.query(renewals)
    wait_until(lambda: shop.query(renewals) != renewed, PATIENCE, "another renewal")
    hold.release()

    assert [shop.wait(each).state for each in (slow, later)] == ["completed", "completed"]
    assert slow.effects == later.effects == ["charge", "ship"]
    assert shop.query("SELECT FROM sagaflow.attempt WHERE lost_at IS NOT NULL") == []


def test_an_atomic_action_cut_off_before_its_commit_frees_its_run(deploy, postgres, stack):
    shop = deploy()
    proxy = stack.enter_context(PostgresProxy(postgres))
    shop.worker(env={"SAGAFLOW_DATABASE_URL": proxy.url(shop.database_url)})
    ledger = shop.ledger()
    proxy.freeze_at(b"COMMIT")

    run = shop.start("orders.checkout", ledger).wait(25)  # Less than the action's timeout.

    assert run.state == "completed"
    assert shop.journal(ledger) == ["reserve"]
    assert run.steps["reserve"].attempts == 2


def test_a_caller_is_told_when_nothing_answers(postgres, questions, stack):
    proxy = stack.enter_context(PostgresProxy(postgres))
    url = proxy.url(postgres.url()) + "&connect_timeout=2"
    database = stack.enter_context(closing(Database(url)))
    database.scalar(ECHO, ["before"])

    proxy.freeze(new_ones_too=True)

    with pytest.raises(DatabaseUnavailable, match="timeout"):
        database.scalar(ECHO, ["after"])


@pytest.mark.parametrize("frozen", ["before the pooler", "behind it"])
def test_a_dead_line_is_replaced_where_there_is_a_pooler(postgres, questions, stack, frozen):
    if frozen == "behind it":
        proxy = stack.enter_context(PostgresProxy(postgres))
        url = stack.enter_context(PgBouncer(proxy)).url()
    else:
        pooler = stack.enter_context(PgBouncer(postgres))
        proxy = stack.enter_context(PostgresProxy(pooler))
        url = proxy.url(pooler.url())
    database = stack.enter_context(closing(Database(url)))
    database.scalar(ECHO, ["before"])

    proxy.freeze()

    assert database.scalar(ECHO, ["after"]) == "after"
    assert questions == [False, False]


@pytest.mark.parametrize(
    "way", ["direct", "other role", "no view", "full server", "pooler", "full pooler"]
)
def test_a_statement_that_waits_for_a_lock_is_left_alone(
    postgres, database_url, questions, stack, way
):
    url, role = database_url, unique_name("role")
    if way == "other role":
        query(url, f"CREATE ROLE {role}")
        url += f"&options=-crole%3D{role}"
    elif way == "no view":
        query(url, f"CREATE ROLE {role} LOGIN; REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
        url = url.replace("postgres@", f"{role}@")
    elif way == "full server":
        query(url, f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 1")
        url = url.replace("postgres@", f"{role}@")
    elif "pooler" in way:
        size = {"default_pool_size": "1" if way == "full pooler" else "5"}
        url = through(stack.enter_context(PgBouncer(postgres, size)), postgres, url)
    database = stack.enter_context(closing(Database(url)))

    with ThreadPoolExecutor(1) as thread, psycopg.connect(database_url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")
        waiter = thread.submit(database.scalar, "SELECT pg_backend_pid(), pg_advisory_xact_lock(1)")
        wait_until(lambda: len(questions) >= 2, PATIENCE, "two questions")
        waiters = query(database_url, WAITERS)

    assert waiters == [(waiter.result(),)]
    assert all(questions)


def test_a_transaction_that_is_cut_off_loses_its_locks(postgres, database_url, questions, stack):
    proxy = stack.enter_context(PostgresProxy(postgres))
    database = stack.enter_context(closing(Database(proxy.url(database_url))))

    with database.connect() as connection:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(1)")
        proxy.freeze()
        with pytest.raises(sqlalchemy.exc.OperationalError, match="silent"):
            connection.commit()

    database.rows("SET lock_timeout = '30s'; SELECT pg_advisory_xact_lock(1)")


def test_a_borrowed_connection_is_watched_for_the_time_being(postgres, questions, stack):
    proxy = stack.enter_context(PostgresProxy(postgres))
    pooler = stack.enter_context(PgBouncer(postgres))
    with psycopg.connect(pooler.url()) as slow, silence.watched(slow):
        slow.execute("SELECT pg_sleep(2.5)")
        assert set(questions) == {True}
    assert "wait" not in vars(slow)

    with psycopg.connect(proxy.url(postgres.url())) as cut_off, silence.watched(cut_off):
        proxy.freeze()
        with pytest.raises(psycopg.OperationalError, match="silent"):
            cut_off.execute("SELECT 1")
        assert cut_off.broken


def test_after_a_stall_the_sweeper_lets_workers_renew_first(deploy, postgres, stack, caplog):
    """The sweeper's statement is tried again and succeeds, so it never sees an error."""
    shop = deploy(lease=600, sweeper=False)
    shop.worker()
    ledger = shop.ledger()
    hold = ledger.hold("ship")
    run = shop.start("orders.checkout", ledger)
    hold.wait()
    proxy = stack.enter_context(PostgresProxy(postgres))
    behind_proxy = SimpleNamespace(app=shop.app, database_url=proxy.url(shop.database_url))

    def wait_for_a_sweep():
        beat = "SELECT seen_at FROM sagaflow.heartbeat"
        seen = shop.query(beat)
        wait_until(lambda: shop.query(beat) != seen, PATIENCE, "a sweep")

    with sweeping(behind_proxy, lease=600):
        wait_for_a_sweep()
        proxy.freeze_at(b"sagaflow.heartbeat")
        wait_until(lambda: proxy.frozen, PATIENCE, "the stall")
        shop.query("UPDATE sagaflow.attempt SET lease_until = now() WHERE outcome IS NULL")
        wait_for_a_sweep()
        wait_for_a_sweep()

    assert "was silent" in caplog.text
    assert shop.outcomes(ledger, "ship") == [None]
    hold.release()
    assert run.wait(PATIENCE).state == "completed"
