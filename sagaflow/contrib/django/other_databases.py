"""Stops an atomic action from writing outside its transaction, before the write is sent."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db import connections

from sagaflow.contrib.django.connection_state import Connection
from sagaflow.core.errors import SagaflowError

_READ = re.compile(
    r"(?:\s|\(|/\*.*?\*/|--[^\n]*\n)*+(SELECT|WITH|SHOW|BEGIN|SAVEPOINT|RELEASE|ROLLBACK)\b",
    re.IGNORECASE | re.DOTALL,
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`")
# In a WITH, or after a semicolon. FOR UPDATE only locks.
_WRITE = re.compile(
    r"\b(INTO|DELETE|MERGE|(?<!FOR )(?<!KEY )UPDATE)\b|;\s*\S",
    re.IGNORECASE,
)


class NotAtomic(SagaflowError):
    """An atomic action did something that cannot commit together with its log entry."""


@dataclass
class Confinement:
    connection: Connection
    # Kept, so that an action that catches it fails all the same.
    refusal: NotAtomic | None = None


# A context variable, because it follows the async ORM to its thread and that thread's connection.
_current: ContextVar[Confinement | None] = ContextVar("sagaflow_confinement", default=None)


@contextmanager
def confined_to(connection: Connection) -> Iterator[Confinement]:
    for other in connections.all(initialized_only=True):
        watch(other)
    token = _current.set(confinement := Confinement(connection))
    try:
        yield confinement
    finally:
        _current.reset(token)


def watch(connection: Connection, **_: object) -> None:
    if _refuse_writes not in connection.execute_wrappers:
        # First, because execute_wrapper() removes the last when its block ends.
        connection.execute_wrappers.insert(0, _refuse_writes)


def refuse_in_atomic_action(what: str) -> None:
    if confinement := _current.get():
        confinement.refusal = NotAtomic(
            f"An atomic action commits only on its own connection to "
            f"{confinement.connection.alias!r}, so {what} was refused. "
            "Move that to a step with idempotent=."
        )
        raise confinement.refusal


def _refuse_writes(
    execute: Callable[..., Any], sql: object, params: object, many: bool, context: dict[str, Any]
) -> Any:
    confinement, connection = _current.get(), context["connection"]
    if confinement and connection is not confinement.connection and not _only_reads(sql):
        same = connection.alias == confinement.connection.alias
        refuse_in_atomic_action(
            "a write from another thread" if same else f"a write to {connection.alias!r}"
        )
    return execute(sql, params, many, context)


def _only_reads(sql: object) -> bool:
    return (
        isinstance(sql, str)
        and _READ.match(sql) is not None
        and _WRITE.search(_QUOTED.sub("''", sql)) is None
    )
