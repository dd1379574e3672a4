"""What sagaflow takes from a project's settings: SAGAFLOW, a database and a Celery app."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from celery import Celery, current_app
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from kombu.utils.imports import symbol_by_name

from sagaflow.core.errors import ConfigurationError
from sagaflow.core.text import database_url as urls
from sagaflow.settings import Settings

_DJANGO_KEYS = ("CELERY_APP", "DATABASE")
_ENGINE_KEYS = tuple(name.upper() for name in Settings.model_fields if name != "database_url")


def given() -> Mapping[str, Any]:
    values = getattr(settings, "SAGAFLOW", {})
    if not isinstance(values, Mapping):
        raise ConfigurationError(f"SAGAFLOW must be a dict, not {type(values).__name__}.")
    for key in values:
        if key not in _DJANGO_KEYS and key not in _ENGINE_KEYS:
            raise ConfigurationError(
                f"SAGAFLOW has no key {key!r}. Use: {', '.join(_DJANGO_KEYS + _ENGINE_KEYS)}."
            )
    return values


def engine_arguments() -> dict[str, Any]:
    """For `load_settings`. Read afresh, because a test runner renames the database."""
    values = {key.lower(): value for key, value in given().items() if key in _ENGINE_KEYS}
    return {**values, "database_url": database_url()}


def alias() -> str:
    name = given().get("DATABASE", DEFAULT_DB_ALIAS)
    if not isinstance(name, str) or name not in connections:
        raise ConfigurationError(
            f"SAGAFLOW['DATABASE'] must be an alias in DATABASES: {', '.join(connections)}."
        )
    return name


def require_usable_database() -> None:
    connection = connections[alias()]
    if connection.vendor != "postgresql":
        raise ConfigurationError(
            f"sagaflow needs PostgreSQL, and DATABASES[{connection.alias!r}] is "
            f"{connection.display_name}. Set its ENGINE to 'django.db.backends.postgresql', or "
            "name a PostgreSQL alias in SAGAFLOW['DATABASE']."
        )
    if not connection.settings_dict["AUTOCOMMIT"]:
        raise ConfigurationError(
            f"DATABASES[{connection.alias!r}] turns AUTOCOMMIT off, so nothing would commit an "
            "action's writes. Remove that, and use atomic() or ATOMIC_REQUESTS."
        )


def database_url() -> str:
    """The same server, database, user and role as Django's own connections."""
    database = connections.settings[alias()]
    options = database["OPTIONS"]
    pool = options.get("pool")
    parts = {"conninfo": pool.get("conninfo", "")} if isinstance(pool, Mapping) else {}
    parts |= {"dbname": database["NAME"] or None}
    # The rest of OPTIONS is for Django or a custom backend: libpq would refuse it there too.
    parts |= {key: options[key] for key in options if key in {*urls.LIBPQ_KEYWORDS, "conninfo"}}
    parts |= {k.lower(): database[k] for k in ("USER", "PASSWORD", "HOST", "PORT") if database[k]}
    try:
        # The driver, too, takes each as its text, which a lazy secret counts on.
        ours = urls.from_arguments({k: str(v) for k, v in parts.items() if v is not None})
    except ValueError as error:
        raise ConfigurationError(f"DATABASES[{alias()!r}] is wrong: {error}.") from None
    if role := options.get("assume_role"):
        escaped = re.sub(r"[\\\s]", r"\\\g<0>", role)
        ours["options"] = f"{ours.get('options', '')} -c role={escaped}"
    return urls.write(ours)


def celery_app() -> Celery:
    if path := given().get("CELERY_APP"):
        return _named_app(path)
    project = (settings.SETTINGS_MODULE or "").partition(".")[0]
    if project and (found := _app_of_package(project)):
        return found
    app = current_app._get_current_object()  # noqa: SLF001
    if app.main == "default" and not app.fixups:  # What Celery makes up when there is none.
        raise ConfigurationError(
            f"This project has no Celery app. Create one in {project or 'project'}/celery.py, or "
            "name yours in SAGAFLOW['CELERY_APP'], such as 'project.worker.app'."
        )
    return app


def _named_app(path: object) -> Celery:
    try:
        app = symbol_by_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"SAGAFLOW['CELERY_APP'] cannot be imported ({error}). "
            "Give a dotted path, such as 'project.celery.app'."
        ) from error
    if not isinstance(app, Celery):
        raise ConfigurationError(
            f"SAGAFLOW['CELERY_APP'] names a {type(app).__name__}, not a Celery app. "
            "Give the path of the app itself, such as 'project.celery.app'."
        )
    return app


def _app_of_package(name: str) -> Celery | None:
    """Where `celery -A name` looks, so that web processes and workers agree."""
    modules = [importlib.import_module(name)]
    if hasattr(modules[0], "__path__") and importlib.util.find_spec(f"{name}.celery"):
        modules.append(importlib.import_module(f"{name}.celery"))
    values = (value for module in modules for value in vars(module).values())
    # type(), because isinstance would evaluate lazy objects and accept Celery's proxy.
    return next((value for value in values if issubclass(type(value), Celery)), None)
