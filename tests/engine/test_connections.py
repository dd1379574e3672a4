"""sagaflow's own pool, and the statements that it prepares."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import Enum

import pytest

from sagaflow import DatabaseRefused
from sagaflow.store.db.database import Database
from sagaflow.store.db.hot import Hot
from sagaflow.testing.processes import wait_until
from tests.support.database import query
from tests.support.provider import PATIENCE
from tests.support.servers import PgBouncer

ECHO = Hot("SELECT CAST(%s AS text)", str)
PREPARED = "SELECT count(*) FROM pg_prepared_statements"


@pytest.fixture
def database(database_url):
    with closing(Database(database_url, pool_size=2)) as database:
        yield database


def test_a_statement_is_prepared_only_where_no_pooler_is_in_between(postgres, database):
    assert (database.scalar(ECHO, ["é"]), database.scalar(PREPARED)) == ("é", 1)

    with PgBouncer(postgres) as pooler, closing(Database(pooler.url())) as pooled:
        assert (pooled.scalar(ECHO, [None]), pooled.scalar(PREPARED)) == (None, 0)


def test_a_session_that_loses_its_prepared_statements_goes_on(database):
    database.scalar(ECHO, ["before"])
    database.rows("DEALLOCATE ALL")

    assert [database.scalar(ECHO, ["after"]) for _ in range(2)] == ["after", "after"]


def test_a_connection_that_died_at_hand_is_replaced(database, database_url):
    database.scalar(ECHO, ["before"])
    pid = database.scalar("SELECT pg_backend_pid()")
    query(database_url, "SELECT pg_terminate_backend(%s, 10000)", pid)

    assert database.scalar(ECHO, ["after"]) == "after"


def test_text_is_never_cut_short_at_a_nul(database):
    with pytest.raises(DatabaseRefused, match="NUL"):
        database.scalar(ECHO, ["order-7\0-other"])


@pytest.mark.parametrize("size", [1, 2])
def test_many_threads_share_a_small_pool(database_url, size):
    def use(number):
        assert database.scalar(ECHO, [number]) == str(number)
        with database.connect() as connection:
            return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

    with closing(Database(database_url, size)) as database, ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(use, range(400)))) <= size


def test_a_waiting_thread_gets_the_connection_that_another_has_finished_with(database):
    engine = database._pool.get()
    with database.connect(), ThreadPoolExecutor(1) as threads:
        busy = engine.raw_connection()
        waiter = threads.submit(database.scalar, ECHO, ["my turn"])
        wait_until(lambda: engine.pool._pool.not_empty._waiters, PATIENCE, "it to wait")
        busy.close()

        assert waiter.result() == "my turn"


def test_a_connection_goes_back_without_a_transaction_that_only_its_driver_began(database_url):
    with closing(Database(database_url, 1)) as database:
        with database.connect() as connection:
            connection.connection.dbapi_connection.execute("CREATE TEMP TABLE left_open ()")

        assert database.scalar("SELECT to_regclass('left_open')") is None


def test_a_commit_that_fails_after_its_statement_is_an_error(deploy):
    shop = deploy()
    shop.query(
        """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'refused at the commit'; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON sagaflow.run
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()
        """
    )

    with pytest.raises(DatabaseRefused, match="refused at the commit"):
        shop.start("orders.pickup", shop.ledger())


def test_a_name_that_is_an_enum_is_sent_as_its_value(database):
    names = Enum("Names", {"CHECKOUT": "checkout"}, type=str)

    assert database.scalar(ECHO, [names.CHECKOUT]) == "checkout"
