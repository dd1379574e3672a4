"""Transactions that the saga log shares with someone else's writes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any, Protocol

import psycopg
import sqlalchemy
from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import await_only

from sagaflow.core.errors import ConfigurationError
from sagaflow.store.db.commit_listeners import HeldListeners
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.faults import Replicated, translate
from sagaflow.store.db.session_state import Baseline, baseline_of, clean_pooled, unprepared
from sagaflow.store.db.silence import watched
from sagaflow.store.db.threads import in_thread

SessionLike = Session | scoped_session[Any] | Connection

# They free the locks of a worker that is frozen or cut off.
_TIMEOUTS = "SET LOCAL statement_timeout = {}; SET LOCAL idle_in_transaction_session_timeout = {}"
_IDLE_BEFORE_COMMIT = 10
# A holdable cursor is evaluated at COMMIT, so until this one is closed any commit fails and
# rolls back, however it was asked for.
_CURSOR = "DECLARE sagaflow_atomic NO SCROLL CURSOR WITH HOLD FOR SELECT sagaflow.refuse_commit()"
_ACTION = "sagaflow.action"


def forbid_commit(seconds: float) -> str:
    return f"{_timeouts(seconds, seconds)}; {_CURSOR}"


def allow_commit(seconds: float, baseline: Baseline) -> str:
    """Fails if the action ended the transaction and began another."""
    timeouts = _timeouts(seconds, min(seconds, _IDLE_BEFORE_COMMIT))
    return f"CLOSE sagaflow_atomic; {baseline.before_commit}; {timeouts}"


def _timeouts(statement: float, idle: float) -> str:
    return _TIMEOUTS.format(*(math.ceil(seconds * 1000) + 1000 for seconds in (statement, idle)))


def autocommits(connection: Connection) -> bool:
    driver = connection.connection.dbapi_connection
    return getattr(driver, "autocommit", None) is True or connection._is_autocommit_isolation()


class CallerTransaction(Executor, Protocol):
    """A caller's open transaction. We write in it, and never end it."""

    @property
    def database(self) -> object:
        """Equal for transactions on the same database."""

    @property
    def announces_commit(self) -> bool:
        """Whether `after_commit` works. If not, the sweeper sends the wake-up."""

    def after_commit(self, callback: Callable[[], object]) -> None: ...

    def is_open(self) -> bool: ...

    def note_write(self) -> None:
        """Something was written in it that the caller would lose by not committing."""


class AtomicTransaction(Executor, Protocol):
    """An atomic action's transaction. Leaving its context without `commit` rolls it back."""

    # The application's callbacks, to call after leaving the context. Empty unless it committed.
    after_commit: list[Callable[[], object]]

    @property
    def connection(self) -> object:
        """SQLAlchemy's or Django's. It is the only one that the action may write on."""

    @property
    def session(self) -> Session | None: ...

    def end_action(self) -> None:
        """Flushes the action's writes, takes its role and settings off, and allows the commit."""

    def commit(self) -> None: ...


class OnConnection:
    """Runs sagaflow's statements on a SQLAlchemy connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        values = {f"p{index}": value for index, value in enumerate(parameters)}
        connection = self.connection
        baseline = connection.info.get(_ACTION)
        with (
            unprepared(connection.connection.dbapi_connection),
            baseline.as_host(partial(_run, connection)) if baseline else nullcontext(),
        ):
            return connection.scalar(_as_text(sql), values)


# Frees a transaction's locks if this process freezes.
FREE_IF_FROZEN = "SELECT set_config('idle_in_transaction_session_timeout', '5s', true)"


@contextmanager
def read_committed(database: Database) -> Iterator[Executor]:
    """A transaction of our own at that level, whatever the default. It commits unless it raises."""
    try:
        with database.connect() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            yield OnConnection(connection)
            connection.commit()
    except (psycopg.Error, sqlalchemy.exc.SQLAlchemyError) as error:
        raise translate(error) from None


@lru_cache(maxsize=64)
def _as_text(sql: str) -> sqlalchemy.TextClause:
    """Named parameters, so that the caller's driver may be any."""
    return sqlalchemy.text(sql % tuple(f":p{index}" for index in range(sql.count("%s"))))


class SqlAlchemyTransaction(OnConnection):
    """The transaction of a session or connection that a caller has passed."""

    def __init__(self, given: SessionLike) -> None:
        owner = given() if isinstance(given, scoped_session) else given
        if not isinstance(owner, Session | Connection):
            kind = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
            raise TypeError(
                f"session= takes a SQLAlchemy Session or Connection, not {kind}. "
                "With an AsyncSession, await astart, asignal or aanswer, and make any other call "
                "from its run_sync()."
            )
        connection = owner.connection() if isinstance(owner, Session) else owner
        if connection.dialect.name != "postgresql":
            raise ConfigurationError(
                f"session= is connected to {connection.dialect.name}. "
                "It must be on the PostgreSQL database that holds the sagaflow schema."
            )
        super().__init__(connection)
        self._owner = owner
        self._transaction = connection.get_transaction()
        # A connection has no event after its commit, and a session on one does not own it.
        self.announces_commit = isinstance(owner, Session) and not isinstance(
            owner.bind, Connection
        )

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        with watched(self.connection.connection.dbapi_connection):
            value = super().scalar(sql, parameters)
        self._transaction = self.connection.get_transaction()  # It may have begun just now.
        return value

    def is_open(self) -> bool:
        begun = self._transaction is not None and self._transaction.is_active
        return begun and not autocommits(self.connection)

    def note_write(self) -> None:
        pass

    @property
    def database(self) -> object:
        return self.connection.engine.url

    def after_commit(self, callback: Callable[[], object]) -> None:
        session = self._owner
        if _CALLBACKS not in session.info:
            session.info[_CALLBACKS] = []
            event.listen(session, "after_commit", _run_callbacks)
            event.listen(session, "after_transaction_end", _drop_callbacks)
        if self.connection.dialect.is_async:  # Its commit runs on the event loop, in a greenlet.
            callback = partial(_off_the_loop, callback)
        session.info[_CALLBACKS].append(callback)


_CALLBACKS = "sagaflow.after_commit"


def _off_the_loop(callback: Callable[[], object]) -> None:
    await_only(in_thread(callback))


def _run_callbacks(session: Session) -> None:
    if not session.in_nested_transaction():  # The event also fires for a savepoint.
        for callback in session.info[_CALLBACKS]:
            callback()


def _drop_callbacks(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        session.info[_CALLBACKS].clear()


class _SessionTransaction(OnConnection):
    """An atomic action's transaction, with the session that is its `ctx.db`."""

    def __init__(
        self,
        connection: Connection,
        baseline: Baseline,
        seconds: float,
        make_session: Callable[..., Session],
    ) -> None:
        super().__init__(connection)
        self.after_commit: list[Callable[[], object]] = []
        self._baseline = baseline
        self._seconds = seconds
        self._info = connection.info
        # The session's own commit() and rollback() then reach only a savepoint.
        self.session = make_session(bind=connection, join_transaction_mode="create_savepoint")
        self._listeners = HeldListeners(self.session)
        self._info[_ACTION] = baseline

    def end_action(self) -> None:
        self._listeners.load_what_they_may_read()
        self.session.expire_on_commit = False
        self.session.commit()
        del self._info[_ACTION]
        _run(self.connection, allow_commit(self._seconds, self._baseline))

    def commit(self) -> None:
        with Replicated(self.connection.connection.dbapi_connection):
            self.connection.commit()
        self.after_commit = self._listeners.release()

    def close(self) -> None:
        """Rolls back what is not committed, and leaves the connection clean or closed."""
        connection = self.connection
        self._info.pop(_ACTION, None)
        try:
            if connection.in_transaction():
                if not connection.invalidated:
                    self._baseline.before_rollback(connection.connection.dbapi_connection)
                connection.rollback()
            if not connection.invalidated:
                clean_pooled(connection.engine, connection.connection, self._baseline)
        except Exception:
            connection.invalidate()
            connection.rollback()
        finally:
            self.session.close()


@contextmanager
def atomic_transaction(
    database: Database | sqlalchemy.Engine,
    seconds: float,
    make_session: Callable[..., Session] = Session,
) -> Iterator[AtomicTransaction]:
    for last_try in (False, True):
        with database.connect() as connection:
            try:
                baseline = baseline_of(connection.connection.dbapi_connection)
                _run(connection, forbid_commit(seconds))
            except (sqlalchemy.exc.DBAPIError, connection.dialect.loaded_dbapi.Error):
                connection.invalidate()
                if last_try:
                    raise
                continue  # It may have died in the pool, which should not cost an attempt.
            with closing(_SessionTransaction(connection, baseline, seconds, make_session)) as begun:
                yield begun
            return


def _run(connection: Connection, sql: str) -> Any:
    result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
    return result.first() if result.returns_rows else None
