"""Runs sagas in the test's own thread, on a test database, with a clock that the test moves."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, Self

import sqlalchemy

from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Action, checked
from sagaflow.core.errors import ConfigurationError
from sagaflow.core.text.times import MAX_DURATION
from sagaflow.runtime.engine.engine import suppliers
from sagaflow.testing.clock import MovableClock
from sagaflow.testing.databases import KitDatabase, new_database
from sagaflow.testing.frameworks import uses_django
from sagaflow.testing.provider import in_seconds, kit_time, sandbox
from sagaflow.testing.worker import Worker


class Kit:
    """A test's database, clock and worker.

    While it is open, no Sagaflow in this process uses its own database or broker. A run moves
    only in `run.wait()`, which skips ahead through its waits, or in `advance`.
    """

    _open: ClassVar["Kit | None"] = None

    def __enter__(self) -> Self:
        if Kit._open:
            raise ConfigurationError("A Kit is already open, perhaps as saga_kit. Use that one.")
        with ExitStack() as stack:
            self._store = stack.enter_context(_database())
            self._clock = MovableClock(self._store.database)
            self._worker = Worker(self._store.database, self._clock)
            # Django keeps its database. Our own is dropped, with any session left open on it.
            stack.enter_context(self._clock.installed(remove=uses_django()))
            stack.enter_context(sandbox(self._clock))
            suppliers.append(self._worker)
            stack.callback(suppliers.clear)
            self._stack = stack.pop_all()
        Kit._open = self
        return self

    def __exit__(self, *_: object) -> None:
        Kit._open = None
        self._stack.close()

    @property
    def database_url(self) -> str:
        return self._store.url

    @cached_property
    def engine(self) -> sqlalchemy.Engine:
        """On the test database: for `metadata.create_all`, and for sessions."""
        engine = sqlalchemy.create_engine(self.database_url.replace("://", "+psycopg://", 1))
        self._stack.callback(engine.dispose)
        return engine

    def sql(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Runs SQL with `%s` parameters, or a script without any, and returns the rows."""
        return self._store.sql(statement, parameters)

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(kit_time(), UTC)

    @property
    def calls(self) -> list[str]:
        """Each attempt so far, in order, as `charge`, `reserve[2]` or `ship.verify`."""
        return list(self._worker.calls)

    def advance(self, duration: float | timedelta = 0) -> None:
        """Lets time pass, and does whatever falls due on the way, each thing at its time."""
        seconds = in_seconds(duration, "advance: the duration")
        if seconds > MAX_DURATION:
            raise ConfigurationError("advance takes at most 10 years. To end a run, use wait().")
        self._worker.run_until(self._clock.now() + seconds)

    def replace(
        self,
        action: Action[Any, Any],
        function: Callable[[Context[Any]], object] | None = None,
        *,
        verify: Callable[[Context[Any]], object] | None = None,
    ) -> None:
        """Swaps the code of a step or a compensation until the kit closes. Its options stay."""
        if not isinstance(action, Action) or not (function or verify):
            raise ConfigurationError(
                "replace takes a step or a compensation, then a function, verify=, or both."
            )
        if verify and not action.verifier:
            raise ConfigurationError(f"{action} has no verify to replace. Declare one first.")
        for attribute, given in (("function", function), ("verifier", verify)):
            if given:
                stand_in = checked(given, f"What replaces {action.name!r}")
                self._stack.callback(setattr, action, attribute, getattr(action, attribute))
                setattr(action, attribute, stand_in)


def _database() -> AbstractContextManager[KitDatabase]:
    if not uses_django():
        return new_database()
    from sagaflow.testing.django_database import django_database

    return django_database()
