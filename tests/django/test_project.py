"""manage.py: migrations, checks, the command, and a project's own tests."""

import json
import re
import shutil
from pathlib import Path

import pytest

import sagaflow
from sagaflow.store.db.schema import REVISION
from tests.support.database import unique_name

PACKAGE = Path(sagaflow.__file__).parent
POOLED = {
    "CONN_HEALTH_CHECKS": True,
    "OPTIONS": {
        "pool": {"min_size": 1, "max_size": 3},
        "server_side_binding": True,
        "sslmode": "disable",
    },
}


@pytest.mark.parametrize(("database", "options"), [({}, ["--parallel=2"]), (POOLED, [])])
def test_a_projects_own_tests(project, database, options):
    output = project.manage(
        "test", "tests.django.project.cases", *options, TEST_DATABASE=json.dumps(database)
    )
    cases = Path(__file__).with_name("project").joinpath("cases.py").read_text()
    assert f"Ran {cases.count('def test_')} tests" in output
    assert project.query("SELECT to_regnamespace('sagaflow')") == [(None,)]
    copies = "SELECT 1 FROM pg_database WHERE datname LIKE 'test\\_' || current_database() || '%'"
    assert project.query(copies) == []


def test_migrate_creates_the_schema_as_djangos_role_and_upgrades_it(project, tmp_path):
    role = unique_name("an owner")
    project.query(f'CREATE ROLE "{role}" SUPERUSER')
    project.env["TEST_DATABASE"] = json.dumps({"OPTIONS": {"assume_role": role}})
    assert "manage.py migrate" in project.manage("sagaflow", "start", "local", status=1)
    project.manage("migrate")
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'sagaflow'"
    assert project.query(owners) == [(role,)]

    release = shutil.copytree(PACKAGE, tmp_path / "next" / "sagaflow")
    schema = release / "store/db/schema.py"
    schema.write_text(re.sub(r"(?m)^REVISION = .*", 'REVISION = "9999"', schema.read_text()))
    (release / "store/migrations/versions/9999_next.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9999', {REVISION!r}\n"
        "def upgrade(): op.execute('CREATE TABLE sagaflow.added ()')\n"
    )
    project.directory = release.parent
    project.manage("migrate", PYTHONPATH=str(Path(__file__).parents[2]))
    assert project.query("SELECT count(*) FROM sagaflow.added") == [(0,)]


def test_the_schemas_revision_has_a_django_migration():
    assert list(PACKAGE.glob(f"contrib/django/migrations/{REVISION}_*.py"))


def test_the_command_and_a_post_migrate_outside_tests(project):
    project.manage("migrate")
    assert project.query("SELECT saga FROM sagaflow.subscription") == [("hearing",)]
    settings = project.env.pop("DJANGO_SETTINGS_MODULE")
    started = project.manage("sagaflow", "start", "local", "--id=a/b", "--settings", settings)
    assert started == "a/b\n"
    project.manage("flush", "--no-input", f"--settings={settings}")
    assert project.sagas.get("a/b").state == "running"


@pytest.mark.parametrize(
    ("database", "given", "said"),
    [
        ({"ENGINE": "django.db.backends.sqlite3"}, {"CELERY_APP": None}, "E002.*SQLite.*E003"),
        ({"AUTOCOMMIT": False}, {"CELERY_APP": "nowhere.app"}, "AUTOCOMMIT.*cannot be imported"),
        ({}, {"lease": 5}, "E001.*no key 'lease'.*LEASE"),
        ({}, {"LEASE": "soon"}, "E004.*lease"),
        ({"OPTIONS": {"pool": True, "isolation_level": 3}}, {}, "W001.*W002"),
    ],
)
def test_system_checks(project, database, given, said):
    env = {"TEST_DATABASE": json.dumps(database), "TEST_SAGAFLOW": json.dumps(given)}
    output = project.manage("check", "--fail-level=WARNING", status=1, **env)
    assert re.search(said, output, re.DOTALL)
    assert "Traceback" not in output


def test_a_log_outside_the_requests_transaction_is_warned_of(project):
    env = {"TEST_SECOND_ALIAS": "", "TEST_SAGAFLOW": json.dumps({"DATABASE": "log"})}
    assert "W004" in project.manage("check", "--fail-level=WARNING", status=1, **env)
