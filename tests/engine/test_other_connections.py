"""An atomic action may read on other connections and may not write there, in every framework."""

import sqlite3
from contextlib import closing

import pytest
from celery import Celery
from sqlalchemy import NullPool, create_engine, event, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from sagaflow import Sagaflow
from tests.conftest import share
from tests.support.database import query, unique_name
from tests.support.deployment import Deployment

POSTGRESQL = ["same database", "other database", "own engine", "autocommit"]
EVERYWHERE = [*POSTGRESQL, "sqlite"]
# Whether the step is applied, and what it leaves on the other connection.
ALLOWED, REFUSED, UNSEEN = (True, []), (False, []), (True, ["escaped"])
CASES = [
    ("read", EVERYWHERE, ALLOWED),
    ("read after an error", EVERYWHERE, ALLOWED),
    ("read in a thread", EVERYWHERE, ALLOWED),
    ("write", EVERYWHERE, REFUSED),
    ("write after a read", EVERYWHERE, REFUSED),
    ("hide a write", EVERYWHERE, REFUSED),
    ("write in a thread", EVERYWHERE, REFUSED),
    ("call a function that writes", POSTGRESQL, REFUSED),
    ("lock rows", POSTGRESQL, REFUSED),
    ("write in a thread without the context", EVERYWHERE, UNSEEN),
]
JOURNAL = "CREATE TABLE journal (run_id text, entry text)"
ESCAPE = """CREATE FUNCTION escape(text) RETURNS void LANGUAGE sql
AS $$INSERT INTO journal VALUES ($1, 'escaped')$$"""


@pytest.fixture(scope="module", params=["sqlalchemy", "flask", "django"])
def deployed(request, postgres, redis, migrated_template, tmp_path_factory):
    """The worker is the framework's. The test starts runs through the plain app."""
    logs = tmp_path_factory.mktemp("elsewhere")
    same = postgres.create_database(unique_name("same"), migrated_template)
    other = postgres.create_database(unique_name("other"))
    for url in (same, other):
        query(url, f"{JOURNAL}; {ESCAPE}")
    with (
        closing(sqlite3.connect(logs / "other.sqlite3")) as sqlite,
        pytest.MonkeyPatch.context() as patch,
    ):
        sqlite.execute(JOURNAL)
        patch.setenv("TEST_OTHER_DATABASE", other)
        patch.setenv("TEST_SQLITE", str(logs / "other.sqlite3"))
        with Deployment(
            "tests.apps.elsewhere.on_sqlalchemy",
            database_url=same,
            broker_url=redis.url(10),
            logs=logs,
        ) as deployment:
            deployment.worker(module=f"tests.apps.elsewhere.on_{request.param}", concurrency=1)

            def entries(run):
                select = f"SELECT entry FROM journal WHERE run_id = '{run.id}'"
                rows = [*query(same, select), *query(other, select), *sqlite.execute(select)]
                return sorted(entry for (entry,) in rows)

            yield deployment, entries


@pytest.mark.parametrize(
    ("case", "place", "applied", "left"),
    [(case, place, *outcome) for case, places, outcome in CASES for place in places],
)
def test_other_connections_are_read_only_while_an_atomic_action_runs(
    request, deployed, case, place, applied, left
):
    deployment, entries = deployed
    share(request, deployment)

    run = deployment.finish("reaching", deployment.ledger(), {"case": case, "place": place})

    step = run.steps["reach_out"]
    # An ordinary action writes "afterwards" on the same connection, whichever way the run goes.
    if applied:
        assert (run.state, entries(run)) == ("completed", ["afterwards", *left, "own"])
    else:
        assert (run.state, entries(run)) == ("compensated", ["afterwards"])
        assert step.error.type.endswith("NotAtomic")
        assert "was refused. Move that to a step with idempotent=." in step.error.text


WRITE = text("INSERT INTO journal VALUES ('', 'written')")


@pytest.fixture
def engine(database_url):
    query(database_url, JOURNAL)
    engine = create_engine(database_url.replace("://", "+psycopg://", 1))
    yield engine
    engine.dispose()


@pytest.fixture
def atomically(database_url):
    """Runs a function as an atomic step of a new eager app, and gives the type of its error."""

    def atomically(function):
        celery = Celery(set_as_current=False)
        celery.conf.task_always_eager = True
        with closing(Sagaflow(celery, database_url)) as sagas:
            step = sagas.step(name="step", atomic=True, harmless=True, attempts=1)(function)
            error = sagas.saga("one", step).start().wait(0).steps["step"].error
        return error and error.type

    return atomically


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "AUTOCOMMIT"])
def test_a_connection_that_the_action_leaves_open_can_write_afterwards(
    engine, atomically, database_url, isolation
):
    with engine.connect().execution_options(isolation_level=isolation) as connection:
        assert atomically(lambda ctx: connection.scalar(text("SELECT 1"))) is None
        assert atomically(lambda ctx: connection.execute(WRITE)) == "NotAtomic"
        connection.execute(WRITE)
        connection.commit()
    assert query(database_url, "SELECT entry FROM journal") == [("written",)]


def test_an_eager_callers_uncommitted_writes_are_kept(engine, atomically, database_url):
    with engine.begin() as connection:
        connection.execute(WRITE)
        assert atomically(lambda ctx: connection.execute(WRITE)) == "NotAtomic"
        connection.execute(WRITE)
    assert query(database_url, "SELECT count(*) FROM journal") == [(2,)]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "AUTOCOMMIT"])
def test_a_commit_keeps_a_setting_and_does_not_allow_a_write(engine, atomically, isolation):
    seen = []

    def step(ctx):
        with engine.connect().execution_options(isolation_level=isolation) as connection:
            connection.execute(text("SET app.tenant = 'one'"))
            connection.commit()
            seen.append(connection.scalar(text("SHOW app.tenant")))
            connection.execute(text("COMMIT"))
            connection.execute(WRITE)

    assert (atomically(step), seen) == ("NotAtomic", ["one"])


def test_the_drivers_cursor_cannot_write_in_a_transaction(engine, atomically):
    def step(ctx):
        with engine.begin() as connection:
            connection.connection.cursor().execute(WRITE.text)

    assert atomically(step).endswith("ReadOnlySqlTransaction")


def test_an_async_engine_is_read_only_too(engine, atomically):
    seen = []

    async def step(ctx):
        async with create_async_engine(engine.url, poolclass=NullPool).begin() as connection:
            seen.append(await connection.scalar(text("SELECT 1")))
            await connection.execute(WRITE)

    assert (atomically(step), seen) == ("NotAtomic", [1])


def test_a_second_connection_of_sagaflows_own_pool_is_read_only_too(engine, atomically):
    def step(ctx):
        with ctx.db.get_bind().engine.begin() as connection:
            connection.execute(WRITE)

    assert atomically(step) == "NotAtomic"


def test_a_second_sagaflow_keeps_working(engine, atomically, database_url):
    def inner(ctx):
        ctx.db.execute(WRITE)

    assert atomically(lambda ctx: atomically(inner)) is None
    assert query(database_url, "SELECT entry FROM journal") == [("written",)]


@pytest.mark.parametrize("before", [True, False], ids=["begun before", "begun inside"])
@pytest.mark.parametrize("ending", ["commit", "close", "flush"])
def test_a_session_in_savepoints_keeps_its_callers_transaction(
    engine, atomically, database_url, before, ending
):
    """SQLAlchemy's own recipe for a test's transaction."""

    def read(ctx):
        session.scalar(text("SELECT 1"))
        getattr(session, ending)()

    with engine.begin() as connection:
        connection.execute(WRITE)
        session = Session(connection, join_transaction_mode="create_savepoint")
        if before:
            session.connection()
        assert atomically(read) is None
        assert atomically(lambda ctx: (read(ctx), session.execute(WRITE))) == "NotAtomic"
        session.execute(WRITE)
        session.commit()
    assert query(database_url, "SELECT count(*) FROM journal") == [(2,)]


def test_a_session_that_is_left_open_keeps_its_settings(engine, atomically):
    tenant = text("SELECT set_config('app.tenant', 'a', true)")
    with Session(engine) as session:
        assert atomically(lambda ctx: session.scalar(tenant)) is None
        assert session.scalar(text("SHOW app.tenant")) == "a"


def test_each_action_finds_a_two_phase_session_read_only(engine, atomically):
    def write(ctx):
        with Session(engine, twophase=True) as session:
            session.execute(WRITE)

    assert [atomically(write) for _ in range(3)] == ["NotAtomic"] * 3


def test_a_transaction_may_choose_its_isolation_but_not_to_write(engine, atomically):
    seen = []

    def step(ctx):
        with engine.begin() as connection:
            connection.execute(text("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ WRITE"))
            seen.append(connection.scalar(text("SHOW transaction_isolation")))
            connection.execute(WRITE)

    assert (atomically(step), seen) == ("NotAtomic", ["serializable"])


def test_sqlite_can_be_read_in_an_immediate_transaction(atomically, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/other.sqlite3", poolclass=NullPool)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))

    def run(sql):
        with engine.begin() as connection:
            connection.execute(text(sql))

    assert atomically(lambda ctx: run("SELECT 1")) is None
    assert atomically(lambda ctx: run(JOURNAL)) == "NotAtomic"
