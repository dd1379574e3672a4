"""Gives each attempt working ORM connections, without reconnecting for it.

Celery closes Django's connections around a message, but one message runs many attempts. A dead
connection would cost an attempt, and would leave an action that is not atomic in doubt.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from asgiref.sync import SyncToAsync
from django.db import connections

from sagaflow.contrib.django import connection_state as state


@contextmanager
def working_connections() -> Iterator[None]:
    callers = set()  # In a transaction of an eager caller's, and not ours to close.
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block or state.in_transaction(connection):
            callers.add(connection.alias)
        else:
            state.discard_if_dead(connection)
    try:
        yield
    finally:
        # A timeout can strike anywhere. The next attempt must not inherit what it left half done.
        for connection in connections.all(initialized_only=True):
            unfinished = state.in_mid_query(connection) or state.in_transaction(connection)
            if unfinished and connection.alias not in callers:
                state.discard(connection)


def working_async_connections() -> None:
    """The async ORM has a thread and connections of its own, which Celery never closes.

    The check goes ahead of the action's queries. It is not awaited, since that thread may be busy.
    """
    SyncToAsync.single_thread_executor.submit(_check)


def _check() -> None:
    with working_connections():
        pass
