"""The check that no other site submitted a form. It needs no secret, so any process will do."""

import secrets

from flask import Flask, Response, abort, g, request

_COOKIE = "sagaflow_csrf"


def protect(app: Flask) -> None:
    app.before_request(_check)
    app.after_request(_set_cookie)


def csrf_token() -> str:
    return request.cookies.get(_COOKIE) or str(g.setdefault("new_csrf", secrets.token_urlsafe()))


def _check() -> None:
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return
    if not _same_origin():
        abort(403, "That form came from another site, or a proxy has changed the Host header.")
    expected, given = request.cookies.get(_COOKIE, ""), request.form.get("csrf", "")
    if not expected or not secrets.compare_digest(expected.encode(), given.encode()):
        abort(
            403,
            "That form has expired, and nothing was done. Go back to the page, and send it again.",
        )


def _same_origin() -> bool:
    """The cookie alone would not do: a sibling domain, or another port, can overwrite it."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin")
    return origin is None or origin.partition("://")[2] == request.host


def _set_cookie(response: Response) -> Response:
    if "new_csrf" in g:
        response.set_cookie(
            _COOKIE,
            g.new_csrf,
            path=request.script_root or "/",
            secure=request.is_secure,
            httponly=True,
            samesite="Lax",
        )
    return response
