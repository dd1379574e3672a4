"""No run sees what another left on a connection, under plain SQLAlchemy or Flask."""

from contextlib import ExitStack
from urllib.parse import quote

import psycopg
import pytest
from sqlalchemy import make_url

from sagaflow.testing.processes import wait_until
from tests.support import sessions
from tests.support.provider import PATIENCE
from tests.support.servers import PgBouncer

PLAIN, FLASK = "tests.apps.sessions", "tests.apps.flask_shop"


@pytest.fixture
def open_site(deploy, postgres, database_url):
    def open_site(module, *, pooled=False):
        sessions.add_tenant(database_url)
        if pooled:
            url = stack.enter_context(PgBouncer(postgres)).url(make_url(database_url).database)
            with psycopg.connect(url) as first, psycopg.connect(url) as second:
                first.execute("SELECT"), second.execute("SELECT")  # Two sessions, taken in turn.
        else:
            url = f"{database_url}&options={quote('-c work_mem=9MB', safe='')}"
        site = deploy(module, database_url=url)
        site.worker(concurrency=1, env={} if pooled else {"TEST_SET_UP": ""})
        if module == FLASK:
            stack.enter_context(site.app.app.app_context())
        stack.enter_context(site)  # It closes the Flask app's sagas, so before its context.
        site.run = lambda saga, orders: site.app.SQL[saga].start(orders).wait(PATIENCE)
        return site

    with ExitStack() as stack:
        yield open_site


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
@pytest.mark.parametrize("module", [PLAIN, FLASK])
def test_an_atomic_step_leaves_nothing_and_may_take_a_tenants_role(open_site, module, pooled):
    site = open_site(module, pooled=pooled)

    clean = sessions.check_nothing_is_left(site, site.run, "atomic_sql", "atomic_sql")

    assert pooled or clean["work_mem"] == "9MB"
    flushed = ["flushed last"] if module == FLASK else []
    sessions.check_a_tenants_role_can_commit(site, site.run("atomic_sql", ["as tenant"]), *flushed)


def test_flask_keeps_the_hosts_set_up_and_its_connection(open_site):
    site = open_site(FLASK)
    before = sessions.result_of(site, site.run("ordinary_sql", ["look"]))

    for first, second in (("ordinary_sql", "atomic_sql"), ("atomic_sql", "ordinary_sql")):
        sessions.check_nothing_is_left(site, site.run, first, second)

    assert (before["region"], before["lock_timeout"], before["prepared"]) == ("eu", "7s", ["hosts"])
    assert sessions.result_of(site, site.run("ordinary_sql", ["look"])) == before


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_a_session_lock_is_held_until_the_commit(open_site, database_url, pooled):
    site = open_site(PLAIN, pooled=pooled)
    locks = ["SELECT pg_advisory_lock(-5), pg_advisory_lock_shared(-1, 2)"]
    with psycopg.connect(database_url) as holder:
        holder.execute("LOCK journal")
        run = site.app.SQL["atomic_sql"].start([*locks, "TABLE journal"])
        waiting = "SELECT FROM pg_locks WHERE NOT granted AND locktype = %s"
        wait_until(lambda: site.query(waiting, "relation"), PATIENCE, "the step")
        with psycopg.connect(database_url) as log_holder:
            log_holder.execute("SELECT FROM sagaflow.run FOR UPDATE")
            holder.commit()
            wait_until(lambda: site.query(waiting, "transactionid"), PATIENCE, "the log entry")
            assert len(site.query(sessions.LOCKS)) == 2
    assert run.wait(PATIENCE).state == "completed"
    wait_until(lambda: not site.query(sessions.LOCKS), PATIENCE, "the locks to go")


def test_after_commit_listeners_of_ctx_db_fire_once_after_the_real_commit(open_site):
    site = open_site(PLAIN)
    ledger = site.ledger()

    assert site.finish("news", ledger).state == "completed"
    assert [call.detail for call in ledger.calls("announce")] == [[["attempt 2"]]]


def test_an_ordinary_step_behind_a_pooler_that_gives_it_the_same_session(
    deploy, postgres, database_url
):
    sessions.add_tenant(database_url)
    with PgBouncer(postgres) as pooler:
        site = deploy(FLASK, database_url=pooler.url(make_url(database_url).database))
        site.app.celery.conf.task_always_eager = True  # With no worker, one session serves all.
        with site.app.app.app_context(), site:

            def run(saga, orders):
                return site.app.SQL[saga].start(orders).wait(PATIENCE)

            sessions.check_nothing_is_left(site, run, "ordinary_sql", "atomic_sql")
