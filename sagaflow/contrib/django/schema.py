"""The signal receivers by which `manage.py migrate` runs sagaflow's own migrations."""

import sys
from contextlib import closing
from typing import TextIO

from django.core.management import CommandError
from django.db import connections

from sagaflow.contrib.django import conf, sagas
from sagaflow.contrib.django.joining import JoinedConnection
from sagaflow.contrib.django.project import project
from sagaflow.core.errors import SagaflowError
from sagaflow.store.db import schema
from sagaflow.store.db.database import Database
from sagaflow.store.pruning import empty_tables


def upgrade(using: str, verbosity: int, stdout: TextIO = sys.stdout, **_: object) -> None:
    """On a signal, not in a migration, so that a test database without migrations has it too."""
    if not _holds_the_log(using):
        return
    try:
        with closing(Database(conf.database_url())) as database:
            changed = schema.migrate(database)
    except SagaflowError as error:
        raise CommandError(f"The sagaflow schema could not be migrated. {error}") from error
    if changed and verbosity >= 1:
        stdout.write(f"Upgraded the sagaflow schema to {schema.REVISION}.\n")


def register_subscriptions(using: str, **details: object) -> None:
    """As `sagaflow migrate` does, so that events are kept before the first new worker starts."""
    migrating = "plan" in details and _holds_the_log(using)
    if migrating and project.catalog.subscriptions and not _in_a_test_run():
        try:
            sagas.migrate()
        except SagaflowError as error:
            raise CommandError(f"The event subscriptions could not be recorded. {error}") from error
        finally:
            sagas.close()


def erase_between_tests(using: str, **details: object) -> None:
    """A TransactionTestCase's flush knows only Django's tables, and the next test reuses ids.

    A flush sends post_migrate without a plan. So do data migrations that want their permissions
    early, which is why this must never act outside a test run.
    """
    if _in_a_test_run() and "plan" not in details and _holds_the_log(using):
        empty_tables(JoinedConnection(using, in_process=False))


def _in_a_test_run() -> bool:
    utilities = sys.modules.get("django.test.utils")
    return utilities is not None and hasattr(utilities._TestState, "saved_data")  # noqa: SLF001


def _holds_the_log(alias: str) -> bool:
    return alias == conf.alias() and connections[alias].vendor == "postgresql"
