"""An atomic action's transaction: the ORM's writes and the log entry in one commit."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction

from sagaflow.contrib.django import connection_state as state
from sagaflow.contrib.django.joining import fetch
from sagaflow.contrib.django.other_databases import Confinement, NotAtomic, confined_to
from sagaflow.core.definitions import Action
from sagaflow.core.errors import DefinitionError
from sagaflow.store.transactions import ALLOW_COMMIT, AtomicTransaction, forbid_commit


def refuse_async(action: Action[Any, Any]) -> None:
    if action.terms.atomic and inspect.iscoroutinefunction(action.function):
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
    with confined_to(connection) as confinement:
        action = _OrmTransaction(confinement)
        try:
            action.begin(seconds)
            yield action
        finally:
            action.roll_back_unless_ended()


class _OrmTransaction:
    session = None

    def __init__(self, confinement: Confinement) -> None:
        self.after_commit: list[Callable[[], object]] = []
        self._confinement = confinement
        self._connection = confinement.connection
        self._depth = state.depth(self._connection)
        # There it is a savepoint, whose timeouts would stay for the rest of the test.
        self._in_test = state.in_test_case(self._connection)
        self._block: transaction.Atomic | None = None

    def begin(self, seconds: float) -> None:
        block = transaction.atomic(self._connection.alias)
        block.__enter__()
        self._block = block
        if not self._in_test:
            fetch(self._connection, forbid_commit(seconds))

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        rows = fetch(self._connection, sql, parameters)
        return rows[0][0] if rows else None

    def end_action(self) -> None:
        if self._confinement.refusal:
            raise self._confinement.refusal
        # In either case, leaving the block would look like a commit and not be one.
        if state.will_roll_back(self._connection):
            raise NotAtomic(
                "The action returned, but its transaction can only roll back. To catch a database "
                "error, put the query in a `with transaction.atomic():` of its own."
            )
        if state.depth(self._connection) != self._depth + 1:
            raise NotAtomic("The action returned without leaving each atomic() that it entered.")
        if self._in_test:
            self._connection.check_constraints()  # Foreign keys wait for a real commit.
        else:
            fetch(self._connection, ALLOW_COMMIT)

    def commit(self) -> None:
        hooks = [] if self._in_test else state.take_commit_hooks(self._connection)
        self._leave()
        self.after_commit = hooks

    def roll_back_unless_ended(self) -> None:
        connection = self._connection
        if self._block is None:
            return
        if state.in_mid_query(connection) or state.depth(connection) != self._depth + 1:
            state.discard(connection)
        else:
            connection.set_rollback(True)
            self._leave()

    def _leave(self) -> None:
        block, self._block = self._block, None
        assert block is not None
        block.__exit__(None, None, None)
