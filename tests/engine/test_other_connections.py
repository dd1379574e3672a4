"""An atomic action may read on other connections and may not write there, in every framework."""

import sqlite3
from contextlib import closing

import pytest

from tests.conftest import watch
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
    watch(request, deployment)

    run = deployment.finish("reaching", deployment.ledger(), {"case": case, "place": place})

    step = run.steps["reach_out"]
    # An ordinary action writes "afterwards" on the same connection, whichever way the run goes.
    if applied:
        assert (run.state, entries(run)) == ("completed", ["afterwards", *left, "own"])
    else:
        assert (run.state, entries(run)) == ("compensated", ["afterwards"])
        assert step.error.type.endswith("NotAtomic")
        assert "was refused. Move that to a step with idempotent=." in step.error.text
