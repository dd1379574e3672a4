"""Keeps sagaflow's commit and another connection's from going separate ways."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import DatabaseError, connections

from sagaflow.contrib.django import connection_state as state
from sagaflow.contrib.django import hooks, tenants
from sagaflow.contrib.django.connection_state import Connection
from sagaflow.core.errors import SagaflowError
from sagaflow.store.db.session_state import Baseline, Driver, execute

_READ_ONLY = "SET TRANSACTION READ ONLY"
_SAVEPOINT = "sagaflow_read_only"
_requests = threading.local()


class NotAtomic(SagaflowError):
    """Something was asked that cannot commit together with the saga log."""


class Confinement:
    """While an atomic action runs, every connection but its own is read-only."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.baseline: Baseline | None = None  # Set while the action's own role may be on.
        # Kept, so that an action that catches it fails all the same.
        self.refusal: NotAtomic | None = None
        self._readers: dict[Connection, Driver] = {}
        self._undo = ExitStack()

    def refuse(self, what: str) -> NotAtomic:
        self.refusal = NotAtomic(
            f"An atomic action commits only on its own connection to {self.connection.alias!r}, "
            f"so {what} was refused. Move that to a step with idempotent=."
        )
        return self.refusal

    def as_host(self) -> AbstractContextManager[None]:
        if self.baseline is None:
            return nullcontext()
        return self.baseline.as_host(partial(state.first_row, self.connection))

    def admit(self, connection: Connection) -> None:
        if connection is self.connection:
            return
        connection.ensure_connection()
        driver = connection.connection
        if connection not in self._readers:
            self._undo.enter_context(state.from_any_thread(connection))
            # First, because execute_wrapper() removes the last when its block ends.
            connection.execute_wrappers.insert(0, self._explain)
            self._undo.callback(connection.execute_wrappers.remove, self._explain)
        with connection.wrap_database_errors:
            if self._readers.get(connection) is not driver:
                self._readers[connection] = None
                self._undo.enter_context(_read_only(connection))
                self._readers[connection] = driver
            elif state.between_transactions(connection):
                execute(driver, _READ_ONLY)

    def take_commit_hooks(self) -> list[Callable[[], object]]:
        """Those of the other connections, whose transactions will be rolled back."""
        return [hook for each in self._readers for hook in state.take_commit_hooks(each)]

    def end(self) -> None:
        self._undo.close()

    def _explain(
        self, run: Callable[..., Any], sql: object, values: object, many: bool, context: Any
    ) -> Any:
        connection = context["connection"]
        try:
            return run(sql, values, many, context)
        except DatabaseError as error:
            if _was_a_write(error.__cause__):
                same = connection.alias == self.connection.alias
                raise self.refuse(
                    "a write from another thread" if same else f"a write to {connection.alias!r}"
                ) from error
            if connection.vendor == "postgresql" and not connection.in_atomic_block:
                connection.rollback()  # As under autocommit, the next query is not affected.
            raise


_current: ContextVar[Confinement | None] = ContextVar("sagaflow_confinement", default=None)


@contextmanager
def confined_to(connection: Connection) -> Iterator[Confinement]:
    token = _current.set(confinement := Confinement(connection))
    try:
        with hooks.listening(hooks.USE, confinement.admit):
            yield confinement
    finally:
        _current.reset(token)
        confinement.end()


def confinement() -> Confinement | None:
    return _current.get()


def refuse_other_transactions(alias: str) -> None:
    """Putting the write off until the other commit would lose it in a crash, without a word."""
    if _current.get():
        return
    for other in connections.all(initialized_only=True):
        if other.alias != alias and state.in_transaction(other) and not _ends_with(other, alias):
            raise NotAtomic(
                "This start, signal, cancel, publish or recovery move would stand even if the open "
                f"transaction on {other.alias!r} were rolled back, because the saga log is on "
                f"{alias!r}. Call it after that transaction, or from "
                f"transaction.on_commit(..., using={other.alias!r})."
            )


def request_began(**_: object) -> None:
    _requests.serving = True


def request_ended(**_: object) -> None:
    _requests.serving = False


def _ends_with(other: Connection, alias: str) -> bool:
    """ATOMIC_REQUESTS on both aliases, where an exception in the view rolls both back."""
    ours = connections[alias]
    return (
        getattr(_requests, "serving", False)
        and all(each.settings_dict["ATOMIC_REQUESTS"] for each in (ours, other))
        and state.in_transaction(ours)
        and state.own_depth(other) == 1
    )


@contextmanager
def _read_only(connection: Connection) -> Iterator[None]:
    """By a transaction where the database allows it: a pooler would pass a setting on."""
    driver, nested = connection.connection, not connection.get_autocommit()
    if connection.vendor == "sqlite":
        [before] = execute(driver, "PRAGMA query_only")
        execute(driver, "PRAGMA query_only = 1")
        undo = [f"PRAGMA query_only = {before}"]
    elif nested:  # A test's transaction. Only PostgreSQL can restrict one that has begun.
        execute(driver, f"SAVEPOINT {_SAVEPOINT}")
        if connection.vendor == "postgresql":
            execute(driver, _READ_ONLY)
        undo = [f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}"]
    else:
        with _in_a_read_only_transaction(connection):
            yield
        return
    try:
        yield
    finally:
        if connection.connection is driver:
            for statement in undo:
                execute(driver, statement)
            connection.needs_rollback = False
            tenants.forget_search_path(connection)


@contextmanager
def _in_a_read_only_transaction(connection: Connection) -> Iterator[None]:
    driver = connection.connection
    connection.set_autocommit(False)
    try:
        execute(driver, _READ_ONLY)  # A database that lacks it cannot be used at all.
        yield
    finally:
        if connection.connection is driver:
            try:
                if state.in_mid_query(connection):
                    state.discard(connection)
                else:
                    connection.rollback()
                    connection.set_autocommit(True)
            except Exception:
                state.discard(connection)


def _was_a_write(error: Any) -> bool:
    """In PostgreSQL's, SQLite's and MySQL's words. Another's error is passed on as it is."""
    return (
        getattr(error, "sqlstate", None) == "25006"
        or getattr(error, "sqlite_errorname", None) == "SQLITE_READONLY"
        or getattr(error, "args", ())[:1] == (1792,)
    )
