"""One process's connections."""

from contextlib import suppress
from typing import Any, cast

import sqlalchemy
from psycopg.pq import TransactionStatus
from sqlalchemy import PoolProxiedConnection, QueuePool


class Pool:
    """SQLAlchemy's, with one connection kept at hand: a checkout costs as much as a statement."""

    def __init__(self, options: dict[str, Any], size: int) -> None:
        self._engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            connect_args={**options, "prepare_threshold": None},
            pool_size=size,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,  # They are inputs and results, and errors are logged.
        )
        self._size = size
        self._at_hand: dict[None, PoolProxiedConnection] = {}  # Its methods need no lock.

    def take(self) -> PoolProxiedConnection:
        return self._at_hand.pop(None, None) or self._engine.raw_connection()

    def give_back(self, pooled: PoolProxiedConnection) -> None:
        connection: Any = pooled.dbapi_connection
        idle = connection and connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not (idle and self._at_hand.setdefault(None, pooled) is pooled):
            pooled.close()
        elif cast(QueuePool, self._engine.pool).checkedout() >= self._size:
            self._let_go()  # Another thread may be waiting for it.

    def connect(self) -> sqlalchemy.Connection:
        self._let_go()
        return self._engine.connect()

    def close(self) -> None:
        self._let_go()
        self._engine.dispose()

    def _let_go(self) -> None:
        with suppress(KeyError):
            self._at_hand.pop(None).close()
