"""The object that a Flask project declares its sagas on."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

import click
from celery import Celery
from flask import Blueprint, Flask, current_app, has_app_context

from sagaflow.app import sagaflow as base
from sagaflow.app.operator import Operator
from sagaflow.cli import main
from sagaflow.cli.root import Target
from sagaflow.contrib.flask.bound import BoundSagaflow
from sagaflow.contrib.flask.config import celery_of, settings_of
from sagaflow.contrib.flask.console import console_blueprint
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import ConfigurationError
from sagaflow.runtime.engine.engine import Engines

if TYPE_CHECKING:
    from sagaflow.operations.metrics import MetricsCollector


class Sagaflow(base.Sagaflow):
    """A Sagaflow that holds declarations only. Everything else belongs to the current Flask app."""

    def __init__(self, app: Flask | None = None, *, celery: Celery | None = None) -> None:
        self._catalog = Catalog()
        self._celery = celery
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask, *, celery: Celery | None = None) -> None:
        """Binds the sagas to `app`, by its `SAGAFLOW_*` config. Nothing connects yet."""
        if not isinstance(app, Flask):
            raise ConfigurationError(
                f"This Sagaflow takes your Flask app, not {type(app).__name__}. "
                "A Celery app goes in celery=."
            )
        if "sagaflow" in app.extensions:
            raise ConfigurationError(
                f"Flask app {app.name!r} already has a Sagaflow. Call init_app once for each app."
            )
        celery = celery_of(app, self._celery if celery is None else celery)
        bound = BoundSagaflow(app, celery, self._catalog, settings_of(app))
        app.extensions["sagaflow"] = bound
        app.cli.add_command(_commands(app, bound))

    def console(
        self, authorize: Callable[[], str | None], *, values: bool | Callable[[], bool] = False
    ) -> Blueprint:
        """The console, to register under a `url_prefix`.

        `authorize()` runs in each of its requests. It returns the user's name, or None to refuse.
        `values` shows runs' inputs, items and results. It may be a function that runs there too.
        """
        return console_blueprint(self._bound, authorize, values)

    def collector(self) -> "MetricsCollector":
        """One that is made in an app context stays with that app, since a scrape may have none."""
        return self._bound().collector() if has_app_context() else super().collector()

    @property
    def _engines(self) -> Engines:  # type: ignore[override]
        return self._bound().engines

    def _bound(self) -> BoundSagaflow:
        # No falling back on the only app: that would stop working once there is a second.
        if not has_app_context():
            raise ConfigurationError(
                "This Sagaflow needs a Flask app context. Use `with app.app_context():`, "
                "or on the command line, `flask sagaflow ...`."
            )
        bound = current_app.extensions.get("sagaflow")
        if not isinstance(bound, BoundSagaflow) or bound.engines.catalog is not self._catalog:
            raise ConfigurationError(
                f"This Sagaflow is not bound to Flask app {current_app.name!r}. "
                "Call its init_app(app) in your application factory."
            )
        return bound


def _commands(app: Flask, sagas: BoundSagaflow) -> click.Group:
    """`flask sagaflow`: the ordinary commands, with the app already found."""

    @click.pass_context
    def prepare(ctx: click.Context, /) -> None:
        ctx.obj = Target(app=sagas)
        ctx.with_resource(app.app_context())
        Operator(sagas).import_sagas()

    group = copy(main)
    group.name, group.callback = "sagaflow", prepare
    group.params = [option for option in main.params if option.name != "path"]
    return group
