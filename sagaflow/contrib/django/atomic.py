"""An atomic action's transaction: the ORM's writes and the log entry in one commit."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import psycopg
from django.db import connections, transaction

from sagaflow.contrib.django import connection_state as state
from sagaflow.contrib.django import hooks, other_databases, tenants
from sagaflow.contrib.django.attempt_connections import Loans, current_loans
from sagaflow.contrib.django.connection_state import Connection, first_row
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import DefinitionError, NotAtomic
from sagaflow.store.db.faults import Replicated
from sagaflow.store.db.session_state import Baseline
from sagaflow.store.db.transactions import AtomicTransaction, allow_commit, forbid_commit


def refuse_async(action: Action[Any, Any]) -> None:
    if action.contract.atomic and inspect.iscoroutinefunction(action.function):
        raise DefinitionError(
            f"{action} is atomic and async, but Django has no transactions in async code. "
            "Make it a plain def."
        )


@contextmanager
def atomic_transaction(alias: str, seconds: float) -> Iterator[AtomicTransaction]:
    connection = connections[alias]
    if state.in_transaction(connection):
        raise NotAtomic(
            f"A transaction on {alias!r} was already open, so this action could not commit. "
            "Do not wrap sagaflow's tasks in atomic(), in a Celery base class or a signal."
        )
    loans = current_loans()
    action = _OrmTransaction(connection, seconds)
    try:
        action.begin(loans)
        with hooks.listening(hooks.USE, partial(other_databases.restrict, set())):
            yield action
    finally:
        action.roll_back_unless_ended()
        loans.take_back(connection)  # The callbacks get it as the host set it up.


class _OrmTransaction:
    """An atomic action's transaction on a Django connection.

    Its statements go past Django's cursor, with which django-tenants would set a search path.
    """

    session = None

    def __init__(self, connection: Connection, seconds: float) -> None:
        self.connection = connection
        self.after_commit: list[Callable[[], object]] = []
        self._run = partial(first_row, connection)
        self._seconds = seconds
        self._depth = state.depth(connection)
        # There it is a savepoint, whose timeouts would stay for the rest of the test.
        self._in_test = state.in_test_case(connection)
        self._block: transaction.Atomic | None = None
        self._baseline: Baseline | None = None
        self._as_host: Callable[[], AbstractContextManager[None]] = nullcontext

    def begin(self, loans: Loans) -> None:
        block = transaction.atomic(self.connection.alias)
        block.__enter__()
        self._block = block
        self._baseline = loans.baseline(self.connection)
        self._as_host = partial(self._baseline.as_host, self._run)
        tenants.forget_search_path(self.connection)
        if not self._in_test:
            self._run(forbid_commit(self._seconds))

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        with self._as_host():
            row = self._run(sql, parameters)
        return row[0] if row else None

    def end_action(self) -> None:
        # In either case, leaving the block would look like a commit and not be one.
        if state.will_roll_back(self.connection):
            raise NotAtomic(
                "The action returned, but its transaction can only roll back. To catch a database "
                "error, put the query in a `with transaction.atomic():` of its own."
            )
        if state.depth(self.connection) != self._depth + 1:
            raise NotAtomic("The action returned without leaving each atomic() that it entered.")
        baseline, self._as_host = self._baseline, nullcontext
        assert baseline is not None
        self._run(
            baseline.before_commit if self._in_test else allow_commit(self._seconds, baseline)
        )

    def commit(self) -> None:
        callbacks = [] if self._in_test else state.take_commit_hooks(self.connection)
        with Replicated(self.connection.connection):
            self._leave()
        self.after_commit = callbacks

    def roll_back_unless_ended(self) -> None:
        connection = self.connection
        if self._block is None:
            return
        if state.in_mid_query(connection) or state.depth(connection) != self._depth + 1:
            state.discard(connection)
            return
        if self._baseline:
            with suppress(psycopg.Error):  # Then the rollback fails too, and closes it.
                self._baseline.before_rollback(connection.connection)
        connection.set_rollback(True)
        self._leave()

    def _leave(self) -> None:
        block, self._block = self._block, None
        assert block is not None
        block.__exit__(None, None, None)
