"""The application factory, configured from the environment."""

import os
import secrets

from celery import Celery
from flask import Flask, current_app, request
from sqlalchemy import make_url
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from .extensions import db, sagas
from .views import views


def create_app() -> Flask:
    app = Flask(__name__)
    app.config.update(
        SQLALCHEMY_DATABASE_URI=make_url(required("DATABASE_URL")).set(
            drivername="postgresql+psycopg"
        ),
        SQLALCHEMY_ENGINE_OPTIONS={"pool_pre_ping": True},
        PROVIDER_URL=required("PROVIDER_URL").rstrip("/"),
        CONSOLE_PASSWORD=os.environ.get("CONSOLE_PASSWORD"),
    )
    app.extensions["celery"] = Celery(app.name, broker=required("BROKER_URL"))
    db.init_app(app)
    sagas.init_app(app)
    app.register_blueprint(views)
    if app.config["CONSOLE_PASSWORD"]:
        app.register_blueprint(sagas.console(operator), url_prefix="/sagas")

    @app.cli.command("create-tables")
    def create_tables() -> None:
        """Create the example's own tables."""
        db.create_all()

    return app


def operator() -> str:
    """Stands in for your own login."""
    login, expected = request.authorization, current_app.config["CONSOLE_PASSWORD"]
    if login and secrets.compare_digest((login.password or "").encode(), expected.encode()):
        return login.username
    raise Unauthorized(www_authenticate=WWWAuthenticate("basic", {"realm": "sagas"}))


def required(name: str) -> str:
    if not os.environ.get(name):
        raise SystemExit(f"Set {name}. The example's README lists its variables.")
    return os.environ[name]
