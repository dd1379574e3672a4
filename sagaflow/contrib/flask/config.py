"""Finds a Flask app's Celery app and settings."""

import os

from celery import Celery
from flask import Flask

from sagaflow.core.errors import ConfigurationError
from sagaflow.settings import Settings, load_settings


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
    if not given.get("database_url") and not os.environ.get("SAGAFLOW_DATABASE_URL"):
        url = app.config.get("SQLALCHEMY_DATABASE_URI")
        if not str(url).startswith("postgres"):
            raise ConfigurationError(
                f"sagaflow needs PostgreSQL, and SQLALCHEMY_DATABASE_URI is "
                f"{'another kind of database' if url else 'not set'}. "
                "Set that or SAGAFLOW_DATABASE_URL in app.config before init_app."
            )
        given["database_url"] = url
    return load_settings(**{name: value for name, value in given.items() if value != ""})
