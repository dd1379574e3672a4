import subprocess
import sys

import pytest
from celery import Celery

from sagaflow import DatabaseRefused, Sagaflow, SchemaError
from tests.support.database import query, unique_name


@pytest.fixture
def empty(postgres):
    return postgres.create_database(unique_name("empty"))


@pytest.fixture
def connect():
    apps = []

    def connect(url):
        apps.append(Sagaflow(Celery(broker="memory://", set_as_current=False), database_url=url))
        return apps[-1]

    yield connect
    for app in apps:
        app.close()


def saga_of(sagas):
    return sagas.saga("saga", sagas.step(name="step", idempotent=True, harmless=True)(lambda c: 0))


def test_several_processes_migrate_at_once(empty):
    program = (
        "import sys, celery, sagaflow; app = sagaflow.Sagaflow(celery.Celery(), sys.argv[1]); "
        "import alembic.command; print(flush=True); input(); print(app.migrate())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", program, empty], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert sorted(racer.communicate()[0].strip() for racer in racers) == ["False", "False", "True"]
    assert query(empty, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


def test_a_migration_that_fails_leaves_nothing_behind(empty, connect):
    query(empty, "CREATE SCHEMA sagaflow; CREATE TABLE sagaflow.alert (theirs int)")
    with pytest.raises(DatabaseRefused, match='"alert" already exists'):
        connect(empty).migrate()
    tables = query(empty, "SELECT tablename FROM pg_tables WHERE schemaname = 'sagaflow'")
    assert tables == [("alert",)]


def test_a_missing_schema_says_to_migrate(empty, connect):
    sagas = connect(empty)
    saga = saga_of(sagas)
    for use in (saga.start, lambda: sagas.get("any")):
        with pytest.raises(SchemaError, match="sagaflow migrate"):
            use()
    assert sagas.migrate()
    assert saga.start().state == "running"


def test_an_older_schema_is_refused_and_a_newer_one_is_used(database_url, connect):
    query(database_url, "UPDATE sagaflow.version SET version_num = '0000'")
    sagas = connect(database_url)
    saga = saga_of(sagas)
    with pytest.raises(SchemaError, match=r"schema 0000.*sagaflow migrate"):
        saga.start()
    query(database_url, "UPDATE sagaflow.version SET version_num = '9999'")
    assert not sagas.migrate()
    assert saga.start().state == "running"


def test_a_database_that_cannot_hold_all_text_is_refused(postgres, connect):
    name = unique_name("latin")
    query(postgres.url(), f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(SchemaError, match="UTF8"):
        connect(postgres.url(name)).migrate()
