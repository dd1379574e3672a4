"""The caller's side: sagaflow's statements go on Django's connection, and never commit it."""

from collections.abc import Callable, Sequence
from typing import Any

from django.db import Error, connections

from sagaflow.contrib.django import connection_state as state
from sagaflow.contrib.django.connection_state import Connection
from sagaflow.runtime.engine import open_action
from sagaflow.store.db.database import Database, Parameters, again_after_conflict
from sagaflow.store.db.faults import translate
from sagaflow.store.db.silence import watched


def fetch(connection: Connection, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
    state.watch_pool(connection)
    # Twice, because Django tests the connection that it has, and may then open another.
    with (
        watched(connection.connection),
        connection.cursor() as cursor,
        watched(connection.connection),
    ):
        cursor.execute(sql, parameters or None)  # type: ignore[arg-type]
        return [] if cursor.description is None else list(cursor.fetchall())


class JoinedConnection:
    """Django's connection, also outside a transaction, so that a test that forbids queries
    cannot start a real run."""

    def __init__(self, alias: str, *, in_process: bool) -> None:
        self.database = alias
        self._in_process = in_process

    @property
    def announces_commit(self) -> bool:
        return state.runs_commit_hooks(self._connection)

    def is_open(self) -> bool:
        connection = self._connection
        return state.in_transaction(connection) or (
            state.in_test_case(connection) and not self._in_process
        )

    def after_commit(self, callback: Callable[[], object]) -> None:
        if self.is_open():
            self._connection.on_commit(callback)
        else:
            callback()

    def note_write(self) -> None:
        pass

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        connection = self._connection
        action = open_action.current()
        if action and action.transaction.connection is connection:
            return action.transaction.scalar(sql, parameters)
        if action or connection.in_atomic_block or state.in_transaction(connection):
            rows = fetch(connection, sql, parameters)  # Its errors are its owner's to handle.
        else:
            rows = _fetch_again_if_dropped(connection, sql, parameters)
        return rows[0][0] if rows else None

    @property
    def _connection(self) -> Connection:
        """Looked up each time, since a Run may be handed to another thread."""
        return connections[self.database]


def joined_connection(alias: str, *, in_process: bool) -> JoinedConnection | None:
    """None on an event loop, where Django has no transactions and sagaflow's pool serves."""
    if state.on_event_loop():
        if action := open_action.current():
            raise action.refuse("a call of sagaflow from a coroutine")
        return None
    return JoinedConnection(alias, in_process=in_process)


def _fetch_again_if_dropped(
    connection: Connection, sql: str, parameters: Parameters
) -> list[tuple[Any, ...]]:
    """As on sagaflow's own connections, each of its statements is safe to run twice."""
    borrowed = connection.connection is None and connection.settings_dict["OPTIONS"].get("pool")
    try:
        try:
            return again_after_conflict(fetch, connection, sql, parameters)
        except Error:
            if not state.discard_if_unfit(connection, must_write=True):
                raise
            return again_after_conflict(fetch, connection, sql, parameters)
    except Error as error:
        raise translate(error) from None
    finally:
        if borrowed:  # A thread that serves no Django request, as in the console, would keep it.
            connection.close()


class ProjectDatabase(Database):
    """sagaflow's own pool, except in a TestCase, whose runs exist only in its transaction."""

    def __init__(self, url: str, pool_size: int, alias: str) -> None:
        super().__init__(url, pool_size)
        self._alias = alias

    def rows(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        if not state.on_event_loop() and state.in_test_case(connections[self._alias]):
            return fetch(connections[self._alias], sql, parameters)
        return super().rows(sql, parameters)
