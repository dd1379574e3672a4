"""The console as a blueprint, so that the app's own hooks, session and middleware apply to it."""

from collections.abc import Callable
from io import BytesIO
from urllib.parse import urlencode
from wsgiref.types import WSGIEnvironment

from flask import Blueprint, abort, current_app, request
from werkzeug import Response

from sagaflow.console import create_app
from sagaflow.contrib.flask.bound import BoundSagaflow
from sagaflow.core.errors import ConfigurationError

_USER, _VALUES = "sagaflow.flask_user", "sagaflow.flask_values"


def console_blueprint(
    sagas: Callable[[], BoundSagaflow],
    authorize: Callable[[], str | None],
    values: bool | Callable[[], bool],
) -> Blueprint:
    if not callable(authorize):
        raise ConfigurationError(
            "The console needs a function that returns the user's name, or None to refuse, "
            f"not {type(authorize).__name__}."
        )
    blueprint = Blueprint("sagaflow", __name__)

    @blueprint.route("/", methods=["GET", "POST"])
    @blueprint.route("/<path:page>", methods=["GET", "POST"])
    def console(page: str = "") -> Response:
        user = current_app.ensure_sync(authorize)()
        if not user:
            abort(403)
        bound = sagas()
        if bound.console is None:
            bound.console = create_app(
                bound,
                authorize=lambda environ: environ[_USER],
                values=lambda user: request.environ[_VALUES],
            )
        shown = current_app.ensure_sync(values)() if callable(values) else values
        environ = {**_environ_for(page), _USER: user, _VALUES: shown}
        return Response.from_app(bound.console, environ, buffered=True)

    return blueprint


def _environ_for(page: str) -> WSGIEnvironment:
    prefix = request.script_root + request.path.removesuffix(f"/{page}")
    # From the form and not the stream, which one of the app's hooks may have read.
    body = urlencode(list(request.form.items(multi=True))).encode()
    return {
        **request.environ,
        "SCRIPT_NAME": prefix.encode().decode("latin-1"),
        "PATH_INFO": f"/{page}".encode().decode("latin-1"),
        "CONTENT_TYPE": "application/x-www-form-urlencoded",
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": BytesIO(body),
    }
