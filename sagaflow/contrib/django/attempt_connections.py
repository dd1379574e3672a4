"""Gives each attempt working ORM connections, and cleans them afterwards, without reconnecting.

Celery closes Django's connections around a message, but one message runs many attempts. A dead
connection would cost an attempt, and would leave an action that is not atomic in doubt.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakKeyDictionary

import psycopg
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import Error
from django.db.backends.signals import connection_created

from sagaflow.contrib.django import connection_state as state
from sagaflow.contrib.django import hooks, tenants
from sagaflow.contrib.django.connection_state import Connection
from sagaflow.store.db import fibers
from sagaflow.store.db.session_state import Baseline, Driver, baseline_of, execute
from sagaflow.store.db.silence import watch

# A step that closes its connection may put it in Django's pool as it is.
_unclean: WeakKeyDictionary[Driver, Baseline] = WeakKeyDictionary()
_threads = threading.local()


class _Loan(NamedTuple):
    """A connection as it was when an attempt got it."""

    driver: Driver
    # None on another kind of database, whose connection can only be replaced.
    baseline: Baseline | None


class Loans:
    """The connections that one attempt has used."""

    def __init__(self, alias: str, *, in_process: bool) -> None:
        self._alias = alias
        self._in_process = in_process
        self._loans: dict[Connection, _Loan] = {}
        # In a transaction of an eager caller's or a test's, and not ours to close.
        self._kept: set[Connection] = set()

    def lend(self, connection: Connection) -> None:
        loan = self._loans.get(connection)
        if loan and loan.driver is connection.connection:
            return
        if not _is_busy(connection):
            self._make_fit(connection)
        elif loan is None:
            self._kept.add(connection)
        connection.ensure_connection()
        baseline = None
        if connection.vendor == "postgresql":
            if (left := _unclean.get(connection.connection)) and not _is_busy(connection):
                _clean(connection, left)
                connection.ensure_connection()
            with suppress(psycopg.Error):  # The action's own query will say what is wrong.
                baseline = baseline_of(connection.connection, callers=self._is_callers(connection))
        if baseline and not baseline.callers:
            _unclean[connection.connection] = baseline
        self._loans[connection] = _Loan(connection.connection, baseline)

    def baseline(self, connection: Connection) -> Baseline:
        """Of the session that the open transaction is on."""
        known = self._loans[connection].baseline
        if known and (known.direct or known.callers):
            return known
        with connection.wrap_database_errors:
            return baseline_of(connection.connection, callers=self._is_callers(connection))

    def take_back(self, connection: Connection) -> None:
        loan = self._loans.pop(connection, None)
        if loan is None or loan.driver is not connection.connection:
            return
        with state.from_any_thread(connection):
            if connection in self._kept:
                if loan.baseline and not state.will_roll_back(connection):
                    with suppress(psycopg.Error):
                        execute(loan.driver, loan.baseline.restore)
                    tenants.forget_search_path(connection)
            # A timeout can strike anywhere.
            elif state.in_mid_query(connection) or _is_busy(connection):
                state.discard(connection)
            elif loan.baseline:
                _clean(connection, loan.baseline)
            elif not self._in_process:
                state.discard(connection)

    def take_all_back(self) -> None:
        if self._loans:
            fibers.off_loop(self._take_all_back)

    def _take_all_back(self) -> None:
        for connection in list(self._loans):
            self.take_back(connection)
            if fibers.among_many.get():  # Its thread may never come back for it.
                with state.from_any_thread(connection), suppress(Error):
                    connection.close()

    def _make_fit(self, connection: Connection) -> None:
        """A new one is tested too, since it may come from a pool."""
        state.watch_pool(connection)
        connection.ensure_connection()
        if state.discard_if_unfit(connection, must_write=connection.alias == self._alias):
            connection.ensure_connection()
        connection.health_check_done = True
        if not self._in_process:
            watch(connection.connection)

    def _is_callers(self, connection: Connection) -> bool:
        return self._in_process or connection in self._kept


_current: ContextVar[Loans | None] = ContextVar("sagaflow_loans", default=None)


@contextmanager
def working_connections(alias: str, *, in_process: bool) -> Iterator[None]:
    token = _current.set(loans := Loans(alias, in_process=in_process))
    try:
        with (
            nullcontext() if in_process else _own_async_thread(),
            tenants.kept(),
            hooks.listening(hooks.USE, loans.lend),
        ):
            yield
    finally:
        _current.reset(token)
        loans.take_all_back()


def current_loans() -> Loans:
    loans = _current.get()
    assert loans is not None
    return loans


def _is_busy(connection: Connection) -> bool:
    return connection.in_atomic_block or state.in_transaction(connection)


def _clean(connection: Connection, baseline: Baseline) -> None:
    _unclean.pop(connection.connection, None)
    try:
        baseline.clean(connection.connection)
        if not baseline.callers:
            with hooks.muted():  # As when Django's pool hands a connection out again.
                connection.init_connection_state()
                connection_created.send(sender=type(connection), connection=connection)
    except Exception:
        state.discard(connection)
    tenants.forget_search_path(connection)


@contextmanager
def _own_async_thread() -> Iterator[None]:
    """The async ORM has one thread for a process, whose connection attempts would share at once."""
    among_many = fibers.among_many.get()
    if not (among_many or hasattr(_threads, "context")):
        _threads.context = ThreadSensitiveContext()
    context = ThreadSensitiveContext() if among_many else _threads.context
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if among_many and (thread := SyncToAsync.context_to_thread_executor.pop(context, None)):
            thread.shutdown(wait=False)
