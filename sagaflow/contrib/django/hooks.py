"""Tells an attempt when its code reaches for a Django connection, in whichever thread.

Each thread has connections of its own, and Django has no signal for this. The listeners are in a
context variable, which follows the async ORM and `asyncio.to_thread`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import connections
from django.db.utils import ConnectionHandler

from sagaflow.contrib.django.connection_state import Connection

Listener = Callable[[Connection], None]
Listeners = ContextVar[tuple[Listener, ...]]

LOOKUP: Listeners = ContextVar("sagaflow_on_lookup", default=())  # `connections[alias]`
USE: Listeners = ContextVar("sagaflow_on_use", default=())  # A cursor or a transaction.
# Each of those begins with one of these.
_FIRST_CALLS = ("close_if_health_check_failed", "ensure_connection")


@contextmanager
def listening(event: Listeners, listener: Listener) -> Iterator[None]:
    if not isinstance(connections, _Handler):  # Only in a process that runs attempts.
        connections.__class__ = _Handler
        connections.all(initialized_only=True)
    ended = False

    def while_it_lasts(connection: Connection) -> None:
        if not ended:  # A copy of the context may outlive the attempt.
            listener(connection)

    token = event.set((*event.get(), while_it_lasts))
    try:
        yield
    finally:
        ended = True
        event.reset(token)


class _Handler(ConnectionHandler):
    """Django's `connections`, telling the listeners."""

    def __getitem__(self, alias: str) -> Any:
        connection = super().__getitem__(alias)
        if _FIRST_CALLS[0] not in vars(connection):
            for name in _FIRST_CALLS:
                setattr(connection, name, partial(_use, connection, name))
        for listener in LOOKUP.get():
            listener(connection)
        return connection


@contextmanager
def muted() -> Iterator[None]:
    token = USE.set(())
    try:
        yield
    finally:
        USE.reset(token)


def _use(connection: Connection, method: str) -> None:
    if listeners := USE.get():
        with muted():  # They use the connection themselves.
            for listener in listeners:
                listener(connection)
    getattr(type(connection), method)(connection)
