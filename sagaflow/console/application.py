"""The console's Flask application: its routes, headers and error pages."""

from datetime import datetime

from flask import Flask, Response, render_template
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from sagaflow.app.operator import Operator
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.console import access, csrf
from sagaflow.console.pages import Pages
from sagaflow.core.errors import ConfigurationError, InvalidValue, RunNotFound, SagaflowError
from sagaflow.core.text.printing import printable
from sagaflow.core.text.times import span

_MAX_FORM_BYTES = 4 * 2**20  # A result of 1 MiB, percent-encoded.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build(sagas: Sagaflow, token: str | None, authorize: access.Authorize | None) -> Flask:
    if not isinstance(sagas, Sagaflow):
        raise ConfigurationError(
            f"The console takes your Sagaflow object first, not {type(sagas).__name__}."
        )
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=_MAX_FORM_BYTES, MAX_FORM_MEMORY_SIZE=_MAX_FORM_BYTES)
    app.jinja_options = {"finalize": _as_text, "undefined": StrictUndefined, "trim_blocks": True}
    app.add_template_filter(span)
    csrf.protect(app)
    access.protect(app, token, authorize)
    pages = Pages(Operator(sagas))
    app.get("/")(pages.overview)
    app.get("/runs")(pages.runs)
    app.get("/dead-letters")(pages.dead_letters)
    # The id is a parameter: in a path, browsers and proxies would rewrite its slashes and dots.
    app.route("/run", methods=["GET", "POST"])(pages.show)
    app.register_error_handler(SagaflowError, _explain)
    app.register_error_handler(HTTPException, _explain_http)
    app.after_request(_add_headers)
    return app


def _as_text(value: object) -> object:
    """Runs on all that a template prints, before Jinja escapes it."""
    if hasattr(value, "__html__"):
        return value
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else printable(str(value))


def _explain(error: SagaflowError) -> tuple[str, int]:
    if isinstance(error, RunNotFound):
        title, status = "Not Found", 404
    elif isinstance(error, InvalidValue):
        title, status = "Bad Request", 400
    else:
        title, status = "Unavailable", 503
    return render_template("error.html", title=title, text=error), status


def _explain_http(error: HTTPException) -> tuple[str, int]:
    page = render_template("error.html", title=error.name, text=error.description)
    return page, error.code or 500


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
