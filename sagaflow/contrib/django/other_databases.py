"""Keeps sagaflow's commit and another connection's from going separate ways."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import DatabaseError, connections

from sagaflow.contrib.django import connection_state as state
from sagaflow.contrib.django import tenants
from sagaflow.contrib.django.connection_state import Connection
from sagaflow.core.errors import NotAtomic
from sagaflow.runtime.engine import open_action
from sagaflow.runtime.engine.open_action import OpenAction
from sagaflow.store.db.read_only import between_transactions, make_read_only, was_a_write
from sagaflow.store.db.session_state import Driver

_requests = threading.local()


def restrict(restricted: set[Driver], connection: Connection) -> None:
    """Makes a connection read-only as an atomic action is about to use it, unless it is its own."""
    if action := open_action.restricting(connection):
        connection.ensure_connection()
        driver = connection.connection
        with connection.wrap_database_errors:
            if driver not in restricted:
                action.undo.enter_context(_read_only(action, connection))
                restricted.add(driver)
            elif between_transactions(driver):
                make_read_only(driver, connection.vendor)


@contextmanager
def _read_only(action: OpenAction, connection: Connection) -> Iterator[None]:
    driver, begun = connection.connection, not connection.get_autocommit()
    ours = not begun and connection.vendor != "sqlite"  # Whether we open a transaction for it.
    explain = partial(_explain, action)
    with state.from_any_thread(connection):
        if ours:
            connection.set_autocommit(False)
        try:
            undo = make_read_only(driver, connection.vendor, begun=begun)
        except Exception:
            if ours:
                state.discard(connection)
            raise
        # First, because execute_wrapper() removes the last when its block ends.
        connection.execute_wrappers.insert(0, explain)
        yield
        connection.execute_wrappers.remove(explain)
        if ours:  # The rollback would drop them.
            action.after_commit += state.take_commit_hooks(connection)
        if connection.connection is driver:
            try:
                if not state.in_mid_query(connection):
                    undo()
                if ours:
                    connection.set_autocommit(True)
            except Exception:
                state.discard(connection)
            connection.needs_rollback = False
            tenants.forget_search_path(connection)


def _explain(action: OpenAction, run: Callable[..., Any], *statement: Any) -> Any:
    connection = statement[-1]["connection"]
    try:
        return run(*statement)
    except DatabaseError as error:
        if was_a_write(error.__cause__):
            same = connection.alias == getattr(action.transaction.connection, "alias", None)
            where = "from another thread" if same else f"to {connection.alias!r}"
            raise action.refuse(f"a write {where}") from error
        if connection.vendor == "postgresql" and not connection.in_atomic_block:
            connection.rollback()  # As under autocommit, the next query is not affected.
        raise


def refuse_other_transactions(alias: str) -> None:
    """Putting the write off until the other commit would lose it in a crash, without a word."""
    if open_action.current():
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
