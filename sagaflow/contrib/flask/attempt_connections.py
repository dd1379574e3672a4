"""Gives each attempt working connections, and cleans them before anything else gets them.

Not as each goes back to the pool: a step that commits twice expects its settings to last.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from sqlalchemy import Engine, PoolProxiedConnection, QueuePool, event
from sqlalchemy.exc import DisconnectionError, InvalidatePoolError

from sagaflow.store.db import session_state, silence


class _Attempt:
    """The connections that one attempt has borrowed."""

    def __init__(self) -> None:
        self.ended = False
        self.reconnected = False
        self.borrowed: list[tuple[Engine, dict[Any, Any]]] = []


_current: ContextVar[_Attempt | None] = ContextVar("sagaflow_flask_attempt", default=None)


def watch(engine: Engine, *, must_write: bool) -> None:
    # An in-memory SQLite database has another kind of pool, and would go with its connection.
    if engine.dialect.name == "postgresql" or isinstance(engine.pool, QueuePool):
        # First, so that what the host's own listeners set at a checkout stays.
        event.listen(engine, "checkout", partial(_hand_over, engine, must_write), insert=True)


def watch_for_silence(engine: Engine) -> None:
    """From each connection's start, since `pool_pre_ping` uses it ahead of any other listener."""
    if engine.dialect.name == "postgresql":
        event.listen(engine, "connect", lambda driver, record: silence.watch(driver))
        engine.dispose()


@contextmanager
def cleaned_afterwards() -> Iterator[None]:
    token = _current.set(attempt := _Attempt())
    try:
        yield
    finally:
        _current.reset(token)
        attempt.ended = True
        for engine, info in attempt.borrowed:
            _recall(engine, info, attempt)


def _hand_over(
    engine: Engine, must_write: bool, driver: Any, record: object, pooled: PoolProxiedConnection
) -> None:
    """With either error the pool connects again. With the second, it renews its others too."""
    attempt, loan = _current.get(), pooled.info.get(session_state.LOAN)
    if loan and loan.borrower is attempt:
        return
    if loan and loan.baseline is None:
        raise DisconnectionError("another attempt has used it")
    try:
        if loan and loan.baseline:
            session_state.clean_pooled(engine, pooled, loan.baseline)
        if attempt and not attempt.ended:
            baseline = None
            if engine.dialect.name == "postgresql":
                driver.commit()  # What a connect listener has begun.
                if not session_state.can_write(driver) and must_write and not attempt.reconnected:
                    attempt.reconnected = True
                    session_state.abandon(driver)
                    raise DisconnectionError("a switchover has left it on a read-only node")
                baseline = session_state.baseline_of(driver)
                driver.commit()
            pooled.info[session_state.LOAN] = session_state.Loan(attempt, baseline)
            attempt.borrowed.append((engine, pooled.info))
    except Exception as error:
        raise InvalidatePoolError(type(error).__name__) from error


def _recall(engine: Engine, info: dict[Any, Any], attempt: _Attempt) -> None:
    """Checks out idle connections until this one has come up, so that its locks go now."""
    pool = engine.pool
    with ExitStack() as held, suppress(Exception):  # Its next checkout would clean it too.
        while (loan := info.get(session_state.LOAN)) and loan.borrower is attempt:
            if not isinstance(pool, QueuePool) or not pool.checkedin():
                return
            held.callback(pool.connect().close)
