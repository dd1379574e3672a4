"""Keeps a guarded view from committing around its guard, as a second session would."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy import Connection, event

from sagaflow.core.errors import SagaflowError

_guards: ContextVar[Connection | None] = ContextVar("sagaflow_guards_connection", default=None)


@contextmanager
def only_on(connection: Connection) -> Iterator[None]:
    """The engine's other connections may read meanwhile, but not commit."""
    if not event.contains(connection.engine, "commit", _refuse):
        event.listen(connection.engine, "commit", _refuse)
    token = _guards.set(connection)
    try:
        yield
    finally:
        _guards.reset(token)


def _refuse(connection: Connection) -> None:
    guards = _guards.get()
    if guards and guards is not connection and guards.engine.pool is connection.engine.pool:
        connection.connection.rollback()  # SQLAlchemy takes the transaction for ended.
        raise SagaflowError(
            "A guarded view tried to commit on a second connection, so a retry would repeat that "
            "write. Use the request's db.session: no new app context, and no db.session.remove()."
        )
