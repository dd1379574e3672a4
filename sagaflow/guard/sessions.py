"""A request to a guarded view that writes through a SQLAlchemy session, in any framework."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction

from sagaflow.core.errors import SagaflowError
from sagaflow.guard.transactions import Transaction, join
from sagaflow.guard.views import Caller, Exchange, Response
from sagaflow.store.db.commit_listeners import HeldListeners


class SessionExchange(Exchange[Response]):
    """An exchange that commits the request's session, and keeps its view from doing so."""

    def __init__(self, session: Session, caller: Caller) -> None:
        super().__init__(caller)
        self._session = session

    @abstractmethod
    def respond(self, view: Callable[[], Any]) -> Response:
        """Calls the view, and makes a response of what it returns or raises."""

    def configured_keys(self) -> object:
        """The setting `encryption_keys`, if the framework has settings."""
        return None

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        try:
            listeners = HeldListeners(self._session)  # Until the commit below, the only real one.
            try:
                yield join(self._session, self.configured_keys())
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
                response = self.respond(view)
            return response
        finally:
            savepoint.end(keep=response is not None and response.status_code < 400)


class _ViewSavepoint:
    """The savepoint that a view's own commits reach, since such views commit for themselves.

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


# A task that the view starts keeps a copy of its context. Only emptying the list reaches that.
_guards: ContextVar[list[Connection]] = ContextVar("sagaflow_guards_connection")


@contextmanager
def _commits_only_on(connection: Connection) -> Iterator[None]:
    """Keeps a view from committing around its guard. The engine's other connections may read."""
    if not event.contains(connection.engine, "commit", _refuse_commit):
        event.listen(connection.engine, "commit", _refuse_commit)
    held = [connection]
    token = _guards.set(held)
    try:
        yield
    finally:
        held.clear()
        _guards.reset(token)


def _refuse_commit(connection: Connection) -> None:
    pool = connection.engine.pool
    if any(each is not connection and each.engine.pool is pool for each in _guards.get(())):
        connection.connection.rollback()  # SQLAlchemy takes the transaction for ended.
        raise SagaflowError(
            "A guarded view tried to commit on a second connection, so a retry would repeat that "
            "write. Use the session that the guard has, and open no other, as a new app "
            "context would."
        )
