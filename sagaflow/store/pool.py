"""One process's connections."""

from contextlib import suppress
from typing import Any

import sqlalchemy
from psycopg.pq import TransactionStatus
from sqlalchemy import PoolProxiedConnection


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
        self._may_keep = size > 1  # Never the only one, for which another thread may be waiting.
        self._at_hand: dict[None, PoolProxiedConnection] = {}  # Its methods need no lock.

    def take(self) -> PoolProxiedConnection:
        return self._at_hand.pop(None, None) or self._engine.raw_connection()

    def give_back(self, pooled: PoolProxiedConnection) -> None:
        connection: Any = pooled.dbapi_connection
        idle = connection and connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not (idle and self._may_keep and self._at_hand.setdefault(None, pooled) is pooled):
            pooled.close()

    def connect(self) -> sqlalchemy.Connection:
        self._let_go()
        return self._engine.connect()

    def close(self) -> None:
        self._let_go()
        self._engine.dispose()

    def _let_go(self) -> None:
        with suppress(KeyError):
            self._at_hand.pop(None).close()
