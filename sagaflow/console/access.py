"""Who is using the console: someone who has its token, or whoever the host application says."""

import hmac
from collections.abc import Callable, Iterable
from datetime import timedelta
from io import BytesIO
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, abort, g, redirect, render_template, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from sagaflow.core.errors import ConfigurationError

Authorize = Callable[[WSGIEnvironment], str | None]

MIN_TOKEN_LENGTH = 16
_MAX_NAME_LENGTH = 100
_USER = "sagaflow.user"


def protect(app: Flask, token: str | None, authorize: Authorize | None) -> None:
    if token is not None and authorize is None:
        _ask_for_token(app, token.strip())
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


def _ask_for_token(app: Flask, token: str) -> None:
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
        PERMANENT_SESSION_LIFETIME=timedelta(hours=12),
    )

    def form(problem: str | None = None) -> ResponseReturnValue:
        return render_template("sign_in.html", problem=problem, longest=_MAX_NAME_LENGTH), 401

    @app.before_request
    def require_session() -> ResponseReturnValue | None:
        if name := session.get("name"):
            g.user, g.can_sign_out = name, True
        elif request.endpoint not in ("static", "sign_in"):
            return form()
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
        session["name"] = name
        id = request.args.get("id")
        return redirect(url_for("show", id=id) if id else url_for("overview"), 303)

    @app.post("/sign-out")
    def sign_out() -> ResponseReturnValue:
        session.clear()
        return redirect(url_for("overview"), 303)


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
