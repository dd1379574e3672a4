"""The pool's only connection comes back, whatever becomes of the statement that had it."""

from contextlib import closing

import psycopg
import pytest

from sagaflow import DatabaseRefused
from sagaflow.store.db.database import Database


@pytest.fixture
def database(database_url):
    with closing(Database(database_url, pool_size=1)) as database:
        yield database


def test_a_refused_statement_leaves_the_connection_in_use(database):
    pid = database.scalar("SELECT pg_backend_pid()")
    with pytest.raises(DatabaseRefused):
        database.scalar("SELECT 1 / 0")
    with database.connect() as connection:
        assert connection.exec_driver_sql("SELECT pg_backend_pid()").scalar() == pid
    assert database.scalar("SELECT pg_backend_pid()") == pid


def test_an_interrupted_statement_gives_its_answer_to_no_other(database, monkeypatch):
    def interrupted(connection, sql, parameters):
        connection.pgconn.send_query(sql.encode())
        raise KeyboardInterrupt

    assert database.scalar("SELECT 'first'") == "first"
    with monkeypatch.context() as patch:
        patch.setattr(psycopg.Connection, "execute", interrupted)
        with pytest.raises(KeyboardInterrupt):
            database.scalar("SELECT 'interrupted'")

    assert database.scalar("SELECT 'next'") == "next"
