"""The receiver's guard for Flask views. It needs neither Celery nor the Sagaflow extension."""

import io
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NoReturn

from flask import current_app, request
from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from werkzeug import Response
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from sagaflow.core.errors import DefinitionError, SagaflowError
from sagaflow.guard.http import FORM_TYPES, Form, Request, StoredResponse
from sagaflow.guard.transactions import Transaction, join
from sagaflow.guard.views import Caller, Exchange, Unstored, ViewGuard
from sagaflow.store.db.commit_listeners import HeldListeners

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

    def _exchange(self, *view_arguments: Any) -> Exchange[Response]:
        return _FlaskExchange(self._session(), self._caller())


class _FlaskExchange(Exchange[Response]):
    """One Flask request to a guarded view."""

    def __init__(self, session: Session, caller: Caller) -> None:
        super().__init__(caller)
        self._session = session

    def header(self, name: str) -> str | None:
        return request.headers.get(name)

    def request(self) -> Request:
        path, query = request.script_root + request.path, request.query_string.decode("latin-1")
        return Request(request.method, path, query, request.mimetype, _body())

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        try:
            listeners = HeldListeners(self._session)  # Until the commit below, the only real one.
            try:
                yield join(self._session)
            finally:
                listeners.release()
            self._session.commit()
        except BaseException:
            self._session.rollback()
            raise

    def call(self, view: Callable[[], Any]) -> Response:
        savepoint = _ViewSavepoint(self._session)
        response = None
        try:
            with _commits_only_on(self._session.connection()):
                response = _respond(view)
            return response
        finally:
            savepoint.end(keep=response is not None and response.status_code < 400)

    def status(self, response: Response) -> int:
        return response.status_code

    def capture(self, response: Response) -> StoredResponse:
        body = None if response.is_streamed else response.get_data()
        return StoredResponse.of(response.status_code, response.headers, body)

    def build(self, stored: StoredResponse) -> Response:
        return current_app.response_class(stored.body, stored.status, stored.headers)


class _ViewSavepoint:
    """The savepoint that a view's own commits reach, since Flask views commit for themselves.

    It is done on the request's own session, which objects such as the current user belong to.
    """

    def __init__(self, session: Session) -> None:
        if "commit" in vars(session):
            raise SagaflowError("A guarded view cannot call another. Share a plain function.")
        self._session = session
        self._savepoint = session.begin_nested()
        self._replaced = {
            "begin": self._begin,
            "commit": self._commit,
            "rollback": self._rollback,
            "close": lambda: _refuse("close or remove"),
        }
        vars(session).update(self._replaced)

    def end(self, *, keep: bool) -> None:
        for name in self._replaced:
            del vars(self._session)[name]
        if keep:
            self._savepoint.commit()
        else:
            self._savepoint.rollback()

    def _begin(self, nested: bool = False) -> SessionTransaction:
        if not nested:
            _refuse("begin a transaction on")
        return type(self._session).begin(self._session, nested=True)

    def _commit(self) -> None:
        self._savepoint.commit()
        if self._session.expire_on_commit:
            self._session.expire_all()  # As a real commit does.
        self._savepoint = self._session.begin_nested()

    def _rollback(self) -> None:
        self._savepoint.rollback()
        self._savepoint = self._session.begin_nested()


def _refuse(what: str) -> NoReturn:
    raise SagaflowError(
        f"A guarded view cannot {what} its session, which is in the guard's transaction. "
        "Leave that out: commit(), rollback() and begin_nested() work as usual."
    )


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


_guards: ContextVar[Connection | None] = ContextVar("sagaflow_guards_connection", default=None)


@contextmanager
def _commits_only_on(connection: Connection) -> Iterator[None]:
    """Keeps a view from committing around its guard. The engine's other connections may read."""
    if not event.contains(connection.engine, "commit", _refuse_commit):
        event.listen(connection.engine, "commit", _refuse_commit)
    token = _guards.set(connection)
    try:
        yield
    finally:
        _guards.reset(token)


def _refuse_commit(connection: Connection) -> None:
    guards = _guards.get()
    if guards and guards is not connection and guards.engine.pool is connection.engine.pool:
        connection.connection.rollback()  # SQLAlchemy takes the transaction for ended.
        raise SagaflowError(
            "A guarded view tried to commit on a second connection, so a retry would repeat that "
            "write. Use the request's db.session: no new app context, and no db.session.remove()."
        )
