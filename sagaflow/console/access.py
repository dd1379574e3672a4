"""Who is using the console: someone who has its token, or whoever the host application says."""

import hmac
import secrets
from collections.abc import Callable, Iterable
from datetime import timedelta
from io import BytesIO
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, abort, g, redirect, request, session
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from sagaflow.app.operator import Operator
from sagaflow.console.frame import framed, url_of
from sagaflow.console.pages import PAGES
from sagaflow.core.errors import ConfigurationError, SagaflowError

Authorize = Callable[[WSGIEnvironment], str | None]

MIN_TOKEN_LENGTH = 16
_MAX_NAME_LENGTH = 100
_USER = "sagaflow.user"
_LIFETIME = timedelta(hours=12)


def protect(app: Flask, operator: Operator, token: str | None, authorize: Authorize | None) -> None:
    if token is not None and authorize is None:
        _ask_for_token(app, operator, token.strip())
    elif token is None and callable(authorize):
        _ask_the_host(app, authorize)
    else:
        raise ConfigurationError(
            "The console always needs a login. Give it either token=, or authorize= with a "
            "function that returns the user's name."
        )


class _OwnCookie(SecureCookieSessionInterface):
    """A session cookie that is kept to the console's prefix, so that a host never sees it."""

    def get_cookie_path(self, app: Flask) -> str:
        return request.script_root or "/"

    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure


def _ask_for_token(app: Flask, operator: Operator, token: str) -> None:
    if len(token) < MIN_TOKEN_LENGTH:
        raise ConfigurationError(
            f"The console's token must have at least {MIN_TOKEN_LENGTH} characters. "
            "Make one with `openssl rand -hex 24`."
        )
    secret = token.encode(errors="replace")
    app.session_interface = _OwnCookie()
    app.config.update(
        # From the token, so that every process agrees, and a new token signs everyone out.
        SECRET_KEY=hmac.digest(secret, b"sagaflow console session", "sha256"),
        SESSION_COOKIE_NAME="sagaflow_session",
        SESSION_COOKIE_SAMESITE="Lax",
        PERMANENT_SESSION_LIFETIME=_LIFETIME,
    )

    def form(problem: str | None = None) -> ResponseReturnValue:
        is_own = request.endpoint in ("sign_in", "sign_out")
        return framed(
            "sign_in.html",
            title="Sign in",
            problem=problem,
            interrupted=request.method == "POST" and not is_own,
            action=url_of(
                "sign_in", next=request.args.get("next") if is_own else request.full_path
            ),
            name=request.form.get("name") if is_own else "",
            longest=_MAX_NAME_LENGTH,
        ), 401

    def is_signed_in() -> bool:
        """A cookie cannot be taken back, so the database lists those that were given up."""
        return "id" in session and not operator.is_signed_out(session["id"])

    @app.before_request
    def require_session() -> ResponseReturnValue | None:
        if request.endpoint in ("static", "sign_in", "sign_out"):
            return None
        if not is_signed_in():
            return form()
        g.user, g.can_sign_out = session["name"], True
        return None

    @app.route("/sign-in", methods=["GET", "POST"])
    def sign_in() -> ResponseReturnValue:
        if request.method != "POST":
            return form()
        name = request.form.get("name", "").strip()
        if not hmac.compare_digest(request.form.get("token", "").strip().encode(), secret):
            return form("That is not the console's token.")
        if not 0 < len(name) <= _MAX_NAME_LENGTH:
            return form(f"Give your name, in at most {_MAX_NAME_LENGTH} characters.")
        # The same id if there is one, so that signing out ends the earlier cookie too.
        session.update(name=name, id=session["id"] if is_signed_in() else secrets.token_hex(16))
        path, _, query = request.args.get("next", "").partition("?")
        page = next((name for name, each in PAGES.items() if each.path == path), "overview")
        return redirect(url_of(page, **dict(parse_qsl(query, keep_blank_values=True))), 303)

    @app.post("/sign-out")
    def sign_out() -> ResponseReturnValue:
        id = session.get("id")
        session.clear()
        try:
            if id:
                operator.sign_out(id, 2 * _LIFETIME)  # With room for clocks that differ.
        except SagaflowError as error:
            return form(
                "This browser is signed out, but a copy of its cookie would work until it expires "
                f"or the token changes. {error}"
            )
        return redirect(url_of("overview"), 303)


def _ask_the_host(app: Flask, authorize: Authorize) -> None:
    console = app.wsgi_app

    # Outside our Flask context, so that the host's `request` and `session` stay its own.
    def identify(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            # Without the body, which can be read only once.
            user = authorize({**environ, "wsgi.input": BytesIO(), "CONTENT_LENGTH": "0"})
        except HTTPException as answer:
            return answer(environ, start_response)
        if not isinstance(user, str | None):
            raise ConfigurationError(
                f"authorize must return the user's name or None, not {type(user).__name__}."
            )
        return console({**environ, _USER: user and user.strip()}, start_response)

    app.wsgi_app = identify  # type: ignore[method-assign]

    @app.before_request
    def require_user() -> None:
        if user := request.environ[_USER]:
            g.user = user
        elif request.endpoint != "static":
            abort(403, "Sign in to the application as someone who may use this console.")
