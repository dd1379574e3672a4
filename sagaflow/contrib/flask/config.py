"""What sagaflow takes from a Flask app: its Celery app and its settings."""

import os
import re
import weakref
from collections.abc import Mapping
from typing import Any

from celery import Celery, bootsteps
from flask import Flask, appcontext_pushed
from pydantic import SecretStr

from sagaflow.core.errors import ConfigurationError
from sagaflow.core.text import database_url as urls
from sagaflow.settings import Settings, load_settings

_SAY_HOW = "Set SAGAFLOW_DATABASE_URL to a URL that says how sagaflow is to connect."
_INHERITED = urls.LIBPQ_KEYWORDS | {"conninfo", "dsn"}
_ABOUT_THE_SERVER = (
    "sslmode",
    "sslrootcert",
    "sslcrl",
    "sslcrldir",
    "ssl_min_protocol_version",
    "gssencmode",
)


def celery_of(app: Flask, given: object) -> Celery:
    celery = app.extensions.get("celery") if given is None else given
    if not isinstance(celery, Celery):
        found = "none" if celery is None else type(celery).__name__
        raise ConfigurationError(
            f"init_app needs a Celery app, and found {found}. "
            'Set app.extensions["celery"] before it, or pass celery=.'
        )
    if getattr(celery, "_has_sagaflow", False):
        raise ConfigurationError(
            "This Celery app already runs the sagas of another app, so its workers would use that "
            "app's database. Create the Celery app inside your application factory."
        )
    return celery


def settings_of(app: Flask) -> Settings:
    given = {
        name: value
        for name, value in app.config.get_namespace("SAGAFLOW_").items()
        # The command line's own variables, in case the config was filled from the environment.
        if name != "app" and not name.startswith("console_")
    }
    own = given.get("database_url") or os.environ.get("SAGAFLOW_DATABASE_URL")
    given["database_url"] = own or urls.write(_default_bind(app))
    settings = load_settings(**{name: value for name, value in given.items() if value != ""})
    if not own:
        return settings
    parameters = _with_its_binds(app, urls.read(settings.database_url.get_secret_value()))
    return settings.model_copy(update={"database_url": SecretStr(urls.write(parameters))})


def refuse_later_options(app: Flask, celery: Celery, settings: Settings) -> None:
    """What Flask-SQLAlchemy learns after init_app, such as a demand for TLS, would not reach us."""
    ours = urls.read(settings.database_url.get_secret_value())
    known, alive = _ways_to_connect(app), weakref.ref(app)

    def check(app: Flask, **_: object) -> None:
        if _ways_to_connect(app) != known:
            due = urls.read(settings_of(app).database_url.get_secret_value())
            if names := [name for name in sorted(due) if due[name] != ours.get(name)]:
                raise ConfigurationError(
                    f"sagaflow would connect without the engine's {', '.join(names)}, which it "
                    "could not know of yet. Call db.init_app(app) before sagaflow's init_app."
                )
        if "sqlalchemy" in app.extensions:
            appcontext_pushed.disconnect(check, app)

    class CheckOptions(bootsteps.Step):  # type: ignore[misc]
        """A bootstep that stops a worker which would connect without them."""

        def create(self, worker: object) -> None:
            if app := alive():
                check(app)

    celery.steps["worker"].add(CheckOptions)
    appcontext_pushed.connect(check, app, weak=False)


def _ways_to_connect(app: Flask) -> list[object]:
    return [(dict(bind.get("connect_args", {})), _own_code(bind)) for bind in _binds(app).values()]


def _own_code(bind: dict[str, Any]) -> str | None:
    """What an engine connects with in place of a URL. A sweeper has none of the app's code."""
    return next((name for name in ("creator", "pool", "do_connect") if bind.get(name)), None)


def _default_bind(app: Flask) -> dict[str, str]:
    bind = _binds(app).get(None, {})
    url = bind.get("url")
    if not str(url).startswith("postgres"):
        raise ConfigurationError(
            f"sagaflow needs PostgreSQL, and SQLALCHEMY_DATABASE_URI is "
            f"{'another kind of database' if url else 'not set'}. "
            "Set that or SAGAFLOW_DATABASE_URL in app.config before init_app."
        )
    if code := _own_code(bind):
        raise ConfigurationError(
            f"The default engine connects through its {code}, which sagaflow cannot use for "
            f"its own connections. {_SAY_HOW}"
        )
    source = "SQLALCHEMY_DATABASE_URI"
    try:
        parameters = _read_as_sqlalchemy(url)
        source = "The default engine's connect_args"
        return parameters | urls.from_arguments(bind.get("connect_args", {}))
    except ValueError as error:
        raise ConfigurationError(f"{source} cannot be used: {error}. {_SAY_HOW}") from None


def _with_its_binds(app: Flask, own: dict[str, str]) -> dict[str, str]:
    """What a bind asks of the same server holds for us too, unless our URL says otherwise."""
    for bind in _binds(app).values():
        arguments = bind.get("connect_args", {})
        try:
            asked = urls.from_arguments({k: arguments[k] for k in arguments.keys() & _INHERITED})
            theirs = _read_as_sqlalchemy(bind.get("url")) | asked
        except ValueError:
            continue  # It is not PostgreSQL as libpq knows it.
        if urls.place_of(theirs)[:2] == urls.place_of(own)[:2]:
            same_login = all(theirs.get(name) == own.get(name) for name in ("user", "dbname"))
            own = {k: v for k, v in asked.items() if same_login or k in _ABOUT_THE_SERVER} | own
    return own


def _read_as_sqlalchemy(url: object) -> dict[str, str]:
    """Naming a driver settles what a plus means."""
    if isinstance(url, str):
        url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)
    return urls.read(url)


def _binds(app: Flask) -> dict[str | None, dict[str, Any]]:
    """Each engine's options, the default one's first, put together as Flask-SQLAlchemy does."""
    db = app.extensions.get("sqlalchemy")
    common = db._engine_options if db else {}  # noqa: SLF001
    binds: dict[str | None, dict[str, Any]] = {None: {}}
    for key, bind in app.config.get("SQLALCHEMY_BINDS", {}).items():
        binds[key] = common | (dict(bind) if isinstance(bind, Mapping) else {"url": bind})
    default = common | app.config.get("SQLALCHEMY_ENGINE_OPTIONS", {})
    if url := app.config.get("SQLALCHEMY_DATABASE_URI"):
        default["url"] = url
    if "url" in default:
        binds[None] |= default
    if db and (engine := db._app_engines.get(app, {}).get(None)):  # noqa: SLF001
        binds[None]["do_connect"] = engine.dialect.dispatch.do_connect
    return binds
