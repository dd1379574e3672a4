"""Keeps an atomic action off every connection of the app's but its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy import Connection, Engine, event

from sagaflow.core.errors import SagaflowError

_up = ContextVar("sagaflow_fence", default=False)


def guard(engine: Engine) -> None:
    event.listen(engine, "engine_connect", _refuse)


def is_up() -> bool:
    return _up.get()


@contextmanager
def up() -> Iterator[None]:
    token = _up.set(True)
    try:
        yield
    finally:
        _up.reset(token)


def _refuse(connection: Connection) -> None:
    """Reads too: a SELECT can call a function that writes."""
    if is_up():
        connection.close()
        raise SagaflowError(
            f"An atomic action opened another connection, to {connection.engine.url.database!r}, "
            "which cannot commit together with the saga log. Use only db.session, on the database "
            "that holds the log, or move this work to a step with idempotent=."
        )
