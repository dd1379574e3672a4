"""The console's Flask application: its routes, headers and error pages."""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote, unquote

from flask import Flask, g, make_response, redirect, request, url_for
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from sagaflow.app.operator import Operator
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.console import access, csrf
from sagaflow.console.frame import framed
from sagaflow.console.pages import PAGES, RENEW, Redirect, Right, Visit, serve
from sagaflow.core.errors import ConfigurationError, SagaflowError

Values = bool | Callable[[str], bool]

_MAX_FORM_BYTES = 4 * 2**20  # A result of 1 MiB, percent-encoded.
_NEWS = "sagaflow_news"  # A cookie, which lasts for one redirect.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build(
    sagas: Sagaflow, token: str | None, authorize: access.Authorize | None, values: Values
) -> Flask:
    if not isinstance(sagas, Sagaflow):
        raise ConfigurationError(
            f"The console takes your Sagaflow object first, not {type(sagas).__name__}."
        )
    if not (isinstance(values, bool) or (callable(values) and token is None)):
        raise ConfigurationError(
            "values must be True or False. It may be a function of the user's name only with "
            "authorize=, since whoever has the token can give any name."
        )
    app, operator = Flask(__name__), Operator(sagas)
    app.config.update(MAX_CONTENT_LENGTH=_MAX_FORM_BYTES, MAX_FORM_MEMORY_SIZE=_MAX_FORM_BYTES)
    csrf.protect(app)
    access.protect(app, operator, token, authorize)
    for name, page in PAGES.items():
        view = partial(_page, name, operator, values)
        app.add_url_rule(page.path, name, view, methods=["GET", "POST"])
    app.register_error_handler(SagaflowError, _explain)
    app.register_error_handler(HTTPException, _explain_http)
    app.after_request(_add_headers)
    return app


def _page(name: str, operator: Operator, values: Values) -> Response:
    sees_values = (values(g.user) if callable(values) else values) is True
    visit = Visit(
        operator,
        f"{g.user} (console)",
        may=lambda right: sees_values or right is not Right.VIEW_VALUES,
        path_of=url_for,
        query=request.args.to_dict(),
        form=request.form.to_dict() if request.method == "POST" else None,
        csrf=("csrf", csrf.csrf_token()),
        news="" if RENEW in request.args else unquote(request.cookies.get(_NEWS, "")),
    )
    answer, path = serve(name, visit), request.script_root or "/"
    if isinstance(answer, Redirect):
        response, news = redirect(answer.url, 303), quote(answer.news)
    else:
        response, news = make_response(framed("frame.html", **answer._asdict()), answer.status), ""
    if news or visit.news:
        age, secure = 30 if news else 0, request.is_secure
        response.set_cookie(
            _NEWS, news, age, path=path, secure=secure, httponly=True, samesite="Lax"
        )
    return response


def _explain(error: SagaflowError) -> tuple[str, int]:
    return framed("error.html", title="Unavailable", text=error), 503


def _explain_http(error: HTTPException) -> tuple[str, int]:
    return framed("error.html", title=error.name, text=error.description), error.code or 500


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
