"""Takes off a PostgreSQL connection what a run left on it, and keeps what its host set up.

Custom settings such as `app.tenant` cannot be listed, so there is no telling whether a run left
any. Every setting is therefore reset. Those that can be listed are put back from a `Baseline`,
and the caller runs the host's connect hooks again for the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Engine, PoolProxiedConnection

Driver = Any  # A DB-API connection, of whichever driver the host has chosen.
Identity = tuple[str, str]  # The session's user and role, as SQL literals.

_WHO = "SELECT quote_literal(session_user), quote_literal(current_setting('role'))"
_WAS_SET = "FROM pg_settings WHERE source = 'session' AND NOT starts_with(name, 'transaction_')"
_LOOK = f"""{_WHO}, pg_backend_pid(),
(SELECT string_agg(format('set_config(%L, %L, false)', name, setting), ', ') {_WAS_SET})"""
_RESET_LISTED = f"SELECT set_config(name, NULL, false) {_WAS_SET}"

# DISCARD ALL would also drop the statements that drivers and hot.py have prepared.
_DISCARD = """
CLOSE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;
DO $$ DECLARE statement text; BEGIN
    FOR statement IN SELECT name FROM pg_prepared_statements WHERE from_sql LOOP
        EXECUTE format('DEALLOCATE %I', statement);
    END LOOP;
END $$"""
_UNLOCK = "SELECT pg_advisory_unlock_all()"
# Letting go before the commit would let the next holder read what is about to change.
_HOLD_LOCKS_UNTIL_COMMIT = """
SELECT CASE
    WHEN objsubid = 1 AND mode = 'ShareLock' THEN pg_advisory_xact_lock_shared(key)
    WHEN objsubid = 1 THEN pg_advisory_xact_lock(key)
    WHEN mode = 'ShareLock' THEN pg_advisory_xact_lock_shared(classid::int, objid::int)
    ELSE pg_advisory_xact_lock(classid::int, objid::int)
END
FROM pg_locks, LATERAL (SELECT classid::bigint << 32 | objid::bigint) AS whole (key)
WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""

_baselines: WeakKeyDictionary[Driver, "Baseline"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Baseline:
    """A session before a run had it."""

    identity: Identity
    settings: str
    backend: int
    # Behind a pooler, the next transaction may have another session.
    direct: bool
    # In eager mode the session is the caller's, whose locks and custom settings must stay.
    callers: bool = False

    @property
    def restore(self) -> str:
        """SQL that puts back the settings and the role."""
        reset = _RESET_LISTED if self.callers else "RESET ALL"
        become = _become(self.identity, "SESSION")
        return f"SET SESSION AUTHORIZATION DEFAULT; {reset}; SELECT {self.settings}; {become}"

    @property
    def before_commit(self) -> str:
        """SQL that ends a run's part of a transaction. Its deferred triggers fire first."""
        sql = f"SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; {self.restore}"
        if self.callers:
            return sql
        if self.direct:
            return f"{sql}; CLOSE ALL"
        return f"{sql}; {_DISCARD}; {_HOLD_LOCKS_UNTIL_COMMIT}; {_UNLOCK}"

    def before_rollback(self, driver: Driver) -> None:
        """Locks and prepared statements outlive a rollback, and a pooler then takes the session."""
        if not self.direct and not self.callers:
            execute(driver, f"ROLLBACK; BEGIN; {_DISCARD}; {_UNLOCK}")

    def clean(self, driver: Driver) -> None:
        """Once the run has no transaction open."""
        sql = self.restore if self.callers else f"{self.restore}; {_DISCARD}; {_UNLOCK}"
        if self.direct or self.callers:
            with _autocommit(driver, True):
                execute(driver, sql)
            return
        with _autocommit(driver, False):
            if execute(driver, "SELECT pg_backend_pid()")[0] == self.backend:
                execute(driver, sql)
            driver.commit()

    @contextmanager
    def as_host(self, run: Callable[[str], Any]) -> Iterator[None]:
        """For sagaflow's statements amid an action's, whose role may have no rights to our schema.

        After an error nothing more can be sent, and the rollback brings the action's role back.
        """
        actions = tuple(run(_WHO))
        if actions != self.identity:
            run(_become(self.identity, "LOCAL"))
        yield
        if actions != self.identity:
            run(_become(actions, "LOCAL"))


def baseline_of(driver: Driver, *, callers: bool = False) -> Baseline:
    """Call it before a run has the connection. Without autocommit, it may begin a transaction."""
    if not callers and (known := _baselines.get(driver)):
        return known
    user, role, backend, settings = execute(driver, _LOOK)
    # A pooler makes up the process id that it announces.
    direct = backend == getattr(getattr(driver, "info", None), "backend_pid", None)
    baseline = Baseline((user, role), settings or "", backend, direct)
    if callers:
        return replace(baseline, callers=True)
    if direct:  # Reading pg_settings takes longer than a quick step does.
        _baselines[driver] = baseline
    return baseline


def can_write(driver: Driver) -> bool:
    """Raises if the connection is dead."""
    with _autocommit(driver, True):
        return bool(execute(driver, "SHOW transaction_read_only")[0] == "off")


def abandon(driver: Driver) -> None:
    """Closes it in mid-transaction, so that a pooler drops its own connection to the server."""
    with suppress(Exception):
        execute(driver, "BEGIN")
    driver.close()


def execute(driver: Driver, sql: str) -> Any:
    """Past the host's hooks, which may send statements of their own. Gives the first row."""
    with unprepared(driver), closing(driver.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone() if cursor.description else None


@contextmanager
def unprepared(driver: Driver) -> Iterator[None]:
    """On a host's connection psycopg prepares what is repeated, which a pooler may then lose."""
    driver = getattr(driver, "driver_connection", driver)  # Under SQLAlchemy's async adapter.
    threshold = getattr(driver, "prepare_threshold", None)
    if threshold is None:
        yield
        return
    driver.prepare_threshold = None
    try:
        yield
    finally:
        driver.prepare_threshold = threshold


def _become(identity: tuple[str, ...], scope: str) -> str:
    user, role = identity
    return f"SET {scope} SESSION AUTHORIZATION {user}; SET {scope} ROLE {role}"


@contextmanager
def _autocommit(driver: Driver, wanted: bool) -> Iterator[None]:
    before = driver.autocommit
    if before != wanted:
        driver.autocommit = wanted
    yield
    if before != wanted:
        driver.autocommit = before


LOAN = "sagaflow.loan"  # In the connection's `info`, which SQLAlchemy empties if it reconnects.


@dataclass
class Loan:
    """A SQLAlchemy pool's connection, from when a run gets it until it is clean again."""

    borrower: object
    # None on another kind of database, whose connection can only be replaced.
    baseline: Baseline | None


def clean_pooled(engine: Engine, pooled: PoolProxiedConnection, baseline: Baseline) -> None:
    """Raises if the connection has to be replaced instead."""
    driver: Any = pooled.dbapi_connection
    baseline.clean(driver)
    for listener in engine.pool.dispatch.connect:
        if getattr(listener, "__module__", None) != "sqlalchemy.engine.create":  # The dialect's.
            listener(driver, pooled._connection_record)
    driver.commit()
    pooled.info.pop(LOAN, None)
