"""A SQLAlchemy pool's connection, from when a run gets it until it is clean again."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Engine, PoolProxiedConnection

from sagaflow.store.db.session_state import Baseline

LOAN = "sagaflow.loan"  # In the connection's `info`, which SQLAlchemy empties if it reconnects.


@dataclass
class Loan:
    borrower: object
    # None on another kind of database, whose connection can only be replaced.
    baseline: Baseline | None


def clean(engine: Engine, pooled: PoolProxiedConnection, baseline: Baseline) -> None:
    """Raises if the connection has to be replaced instead."""
    driver: Any = pooled.dbapi_connection
    baseline.clean(driver)
    for listener in engine.pool.dispatch.connect:
        if getattr(listener, "__module__", None) != "sqlalchemy.engine.create":  # The dialect's.
            listener(driver, pooled._connection_record)
    driver.commit()
    pooled.info.pop(LOAN, None)
