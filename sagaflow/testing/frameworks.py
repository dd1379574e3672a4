"""Finds out whether Django or Flask is in use, without importing either."""

import sys

from sagaflow.core.errors import ConfigurationError
from sagaflow.runtime.engine.engine import Engine

_DJANGO_APP = "sagaflow.contrib.django"


def uses_django() -> bool:
    registry = sys.modules.get("django.apps")
    return bool(registry and registry.apps.ready and registry.apps.is_installed(_DJANGO_APP))


def require_reach(engine: Engine, database: str) -> None:
    """Refuses an app whose writes would not land in the kit's database, or its transaction."""
    if uses_django() and not type(engine.host).__module__.startswith(_DJANGO_APP):
        raise ConfigurationError(
            f"With {_DJANGO_APP} installed, the kit runs only the sagas declared on its `sagas`. "
            "Test this other Sagaflow in a suite without Django."
        )
    _require_flask_on(database)


def explain_breakdown(action: str, error: Exception) -> Exception:
    """For an attempt that could not be recorded."""
    if uses_django():
        from sagaflow.testing.django_database import is_spoilt

        if is_spoilt():
            return ConfigurationError(
                f"{action} met a database error, which has spoilt the test's transaction. A worker "
                "would have none open. Test it with django_db(transaction=True), or in a "
                "TransactionTestCase."
            )
    return error


def _require_flask_on(name: str) -> None:
    """Under Flask, atomic actions write through the app's own engine, which the kit cannot turn."""
    flask = sys.modules.get("flask")
    if not (flask and flask.has_app_context()):
        return
    extensions = flask.current_app.extensions
    if "sagaflow" not in extensions or "sqlalchemy" not in extensions:
        return
    host = extensions["sqlalchemy"].engines.get(None)
    if host and host.dialect.name == "postgresql" and host.url.database != name:
        raise ConfigurationError(
            f"This Flask app is on database {host.url.database!r}, which a test must not write "
            "to. Use the saga_kit fixture, and create the app with SQLALCHEMY_DATABASE_URI set "
            "to saga_kit.engine.url."
        )
