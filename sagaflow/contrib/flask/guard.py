"""The receiver's guard for Flask views. It needs neither Celery nor the Sagaflow extension."""

import inspect
import io
import shutil
import weakref
from collections.abc import Callable
from functools import partial, wraps
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from flask import current_app, request
from sqlalchemy.orm import Session, scoped_session
from werkzeug import Response
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from sagaflow.core.errors import DefinitionError, SagaflowError
from sagaflow.guard.http import FORM_TYPES, Form, Request, StoredResponse
from sagaflow.guard.sessions import SessionExchange
from sagaflow.guard.views import Answer, Caller, Unstored, View, ViewGuard

__all__ = ["Guard"]

_MAX_UPLOAD_IN_MEMORY = 1 << 20
_DEFAULT_MAX_BODY = 10 << 20  # Flask has no limit of its own, and the body is read into memory.


class Guard(ViewGuard[Response]):
    """The guard of a Flask app's views."""

    def __init__(self, session: scoped_session[Any], *, caller: Callable[[], Caller]) -> None:
        """`caller()` returns the id of the authenticated caller, or None to refuse."""
        if not isinstance(session, scoped_session):
            raise DefinitionError(
                "Guard takes the scoped session that your views write through, such as "
                f"db.session, not {type(session).__name__}."
            )
        super().__init__(caller)
        self._session = session

    def _wrap(self, view: View, answer: Answer[Response], supplied: tuple[str, ...]) -> View:
        async def on_its_loop(session: Session, *args: Any, **kwargs: Any) -> Any:
            if self._session() is not session:
                self._session.remove()
                raise SagaflowError(
                    "An async view runs on another thread, where this scoped session is another "
                    "session than the guard's. Scope it by app context, as Flask-SQLAlchemy does."
                )
            return await view(*args, **kwargs)

        @wraps(view)
        def guarded_view(*args: Any, **kwargs: Any) -> Response:
            session, bound = self._session(), partial(view, *args, **kwargs)
            if inspect.iscoroutinefunction(view):
                bound = partial(current_app.ensure_sync(on_its_loop), session, *args, **kwargs)
            caller = current_app.ensure_sync(self._caller)()
            return _FlaskExchange(session, caller).serve(answer, bound)

        return guarded_view


class _FlaskExchange(SessionExchange[Response]):
    """One Flask request to a guarded view."""

    def configured_keys(self) -> object:
        return current_app.config.get("SAGAFLOW_ENCRYPTION_KEYS")

    def header(self, name: str) -> str | None:
        return request.headers.get(name)

    def request(self) -> Request:
        path, query = request.script_root + request.path, request.query_string.decode("latin-1")
        return Request(request.method, path, query, request.mimetype, _body())

    def respond(self, view: Callable[[], Any]) -> Response:
        return _respond(view)

    def capture(self, response: Response) -> StoredResponse:
        body = None if response.is_streamed else response.get_data()
        return StoredResponse.of(response.status_code, response.headers, body)

    def build(self, stored: StoredResponse) -> Response:
        return current_app.response_class(stored.body, stored.status, stored.headers)


def _respond(view: Callable[[], Any]) -> Response:
    try:
        return current_app.make_response(view())
    except HTTPException as error:
        answer = current_app.handle_user_exception(error)
        # make_response would turn the exception itself into a stream.
        response = current_app.make_response(
            answer.get_response() if isinstance(answer, HTTPException) else answer
        )
        if response.status_code < 400:  # The view was cut short, whatever its handler answers.
            raise Unstored(response) from None
        return response


def _body() -> bytes | Form:
    """Leaves the view all of it, in whichever way it reads."""
    if request.max_content_length is None:
        request.max_content_length = _DEFAULT_MAX_BODY
    if request.mimetype == "multipart/form-data":
        return _form(_spooled())
    body = request.get_data()
    if request.content_length is None and len(body) >= request.max_content_length:
        raise RequestEntityTooLarge  # Werkzeug cuts a chunked body short without a word.
    request.stream = io.BytesIO(body)
    if request.mimetype in FORM_TYPES:
        return _form(request.stream)
    if len(body) < (request.content_length or 0):
        raise SagaflowError(
            "The request's stream was read before the guard could compare its body. "
            "Have your hooks use request.get_data(), which keeps it."
        )
    return body


def _spooled() -> IO[bytes]:
    copy = SpooledTemporaryFile(_MAX_UPLOAD_IN_MEMORY)  # noqa: SIM115
    weakref.finalize(request._get_current_object(), copy.close)  # type: ignore[attr-defined]
    shutil.copyfileobj(request.stream, copy)
    copy.seek(0)
    return copy


def _form(content: IO[bytes]) -> Form:
    request.stream = content
    files = [(name, f.filename, f.stream) for name, f in request.files.items(multi=True)]
    content.seek(0)
    request.stream = content  # Parsing has put an empty one in its place.
    return Form(request.form.lists(), files)
