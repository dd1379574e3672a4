"""System checks. None of them connects to anything."""

from collections.abc import Callable, Iterator

from django.core import checks
from django.db import connections

from sagaflow.contrib.django import conf
from sagaflow.contrib.django.project import project
from sagaflow.core.errors import ConfigurationError


def check_project(**_: object) -> list[checks.CheckMessage]:
    if problems := _errors(E001=conf.alias):
        return problems
    problems = _errors(E002=conf.require_usable_database, E003=conf.celery_app)
    return problems or _errors(E004=project.register_tasks) or list(_warnings())


def _errors(**probes: Callable[[], object]) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    for code, probe in probes.items():
        try:
            probe()
        except ConfigurationError as error:
            found.append(checks.Error(str(error), id=f"sagaflow.{code}"))
    return found


def _warnings() -> Iterator[checks.CheckMessage]:
    alias = conf.alias()
    database = connections.settings[alias]
    if database["OPTIONS"].get("pool") and not database["CONN_HEALTH_CHECKS"]:
        yield checks.Warning(
            f"The pool of DATABASES[{alias!r}] hands out dead connections after PostgreSQL "
            "restarts, which can leave an action indeterminate.",
            hint="Set CONN_HEALTH_CHECKS to True.",
            id="sagaflow.W001",
        )
    per_request = [name for name, each in connections.settings.items() if each["ATOMIC_REQUESTS"]]
    if per_request and alias not in per_request:
        yield checks.Warning(
            f"ATOMIC_REQUESTS is on for {per_request[0]!r} but not for {alias!r}, which holds the "
            "saga log. A request that is rolled back leaves the runs that it started.",
            hint="Keep the saga log on the alias that your views write to, or turn it on for both.",
            id="sagaflow.W004",
        )
    for name, database in connections.settings.items():
        if type(database["OPTIONS"].get("isolation_level")) is int:
            yield checks.Warning(
                f"The isolation_level of DATABASES[{name!r}] is a bare number, as psycopg2's "
                "constants are. sagaflow installs psycopg 3, which Django then prefers, and "
                "which reads those numbers as weaker levels.",
                hint="Use a member of psycopg.IsolationLevel.",
                id="sagaflow.W002",
            )
    engine = project.engines().current()
    config = engine.celery.conf
    if not (config.broker_url or config.broker_write_url or engine.host.in_process):
        yield checks.Warning(
            "The Celery app has no broker_url.",
            hint="Set CELERY_BROKER_URL, and have the app read it: "
            "app.config_from_object('django.conf:settings', namespace='CELERY').",
            id="sagaflow.W003",
        )
